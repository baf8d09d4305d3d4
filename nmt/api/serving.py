"""`serve`: models behind LibreTranslate's API."""

import contextlib
import importlib.util
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from nmt import limits
from nmt.api.call import Call, Overrides
from nmt.api.shortlists import ensure_shortlist
from nmt.api.translating import warn_of_idle_search
from nmt.config.overrides import combine
from nmt.config.validation import checked, section
from nmt.documents.translator_adapter import check_usable
from nmt.errors import NmtError
from nmt.inference.options import Options, Precision, SearchOptions
from nmt.inference.translator import Translator
from nmt.model.languages import ModelLanguages
from nmt.progress import Reporter, Silent
from nmt.runtime.allocator import keep_freed_memory
from nmt.runtime.backend_flags import with_tf32
from nmt.serving.language_pairs import directions_of
from nmt.serving.server import Server, is_loopback, listening_socket
from nmt.serving.service import Service
from nmt.storage.files import Location, Paths
from nmt.text.directions import Direction, listed
from nmt.text.languages import spellings_of

_EXTRA = {
    "fastapi": "fastapi",
    "uvicorn": "uvicorn",
    "python_multipart": "python-multipart",
    "prometheus_client": "prometheus-client",
    "py3langid": "py3langid",
}
_ORIGIN = re.compile(r"\*|[a-z][a-z+-]*://[^/\s]+")


def serve(
    *,
    run: str | None = None,
    model: Paths = (),
    source_lang: str | Sequence[str] | None = None,
    target_lang: str | Sequence[str] | None = None,
    host: str = "127.0.0.1",
    port: int = 5000,
    api_keys: Sequence[str] = (),
    allow_origins: Sequence[str] = (),
    max_chars: int = 10_000,
    max_file_mb: float = 5,
    max_queue: int = 64,
    precision: Precision | None = None,
    compile: bool = False,
    device: str | None = None,
    tune_allocator: bool = False,
    overrides: Overrides | None = None,
    workdir: Location | None = None,
    config_dirs: Paths = (),
    user_dir: Paths = (),
    reporter: Reporter | None = None,
    **search: Unpack[SearchOptions],
) -> Server:
    """Start a server in the background, and return once it answers. `port=0` takes a free port.

    Several folders as `model` each serve their own languages. The
    other keywords are the `search.*` settings.
    """
    call = Call(overrides, workdir, config_dirs, user_dir, reporter)
    call.given = combine(call.given, {"search": search})
    call.uses("search.")
    _, folders = call.choose_models(run, model)
    if missing := [name for module, name in _EXTRA.items() if not importlib.util.find_spec(module)]:
        raise NmtError(f"The server needs more packages: pip install {' '.join(missing)}")
    from nmt.serving.routes import Policy, make_app

    megabytes = checked("`max_file_mb`", max_file_mb, float, ge=0, le=limits.DOCUMENT_BYTES / 1e6)
    policy = Policy(
        _keys(api_keys),
        _origins(allow_origins),
        checked("`max_chars`", max_chars, int, ge=1, le=limits.BODY_BYTES),
        int(1e6 * megabytes),
        checked("`max_queue`", max_queue, int, ge=1, le=limits.QUEUE),
    )
    port, compile = (
        checked("`port`", port, int, ge=0, le=65535),
        checked("`compile`", compile, bool),
    )
    directions = _directions(call, folders, _codes(source_lang), _codes(target_lang))
    if tune_allocator:
        keep_freed_memory()

    with contextlib.ExitStack() as on_failure:
        listener = on_failure.enter_context(listening_socket(checked("`host`", host, str), port))
        if not (is_loopback(listener) or policy.api_keys):
            call.reporter.warn(f"Anyone who reaches {host} can use it. Consider `api_keys`.")
        models = []
        for folder, own in zip(folders, directions, strict=True):
            call.reporter.note(f"{folder} translates {listed(sorted(own))}.")
            with with_tf32():
                translator = Translator.load(
                    folder,
                    device=device,
                    precision=precision,
                    compile=compile,
                    reporter=call.reporter,
                )
            models.append((translator, own))
        service = Service(models, section(call.given, "search"))
        on_failure.callback(service.scheduler.close)
        app = make_app(service, policy, call.reporter)
        server = Server(app, listener, policy.queue, service.scheduler.close)
        on_failure.pop_all()
    return server


def _directions(
    call: Call, folders: list[Path], sources: list[str], targets: list[str]
) -> list[dict[Direction, Direction]]:
    """For each model, the pairs that it will serve. All its settings are checked on the way."""
    changes, taken, result = section(call.given, "search"), set[Direction](), []
    for folder in folders:
        trained = ModelLanguages.read(folder)
        check_usable(trained, list(changes))
        own = {k: v for k, v in directions_of(folder, sources, targets).items() if k not in taken}
        if not own:
            raise NmtError(
                f"{folder} would get no requests: an earlier model has all its language pairs, or "
                "`source_lang` and `target_lang` leave it none."
            )
        languages = trained.choose(*next(iter(own.values())), Silent())
        options = Options.checked(trained.config.search, changes, None, False, None, languages)
        warn_of_idle_search(call, options)
        ensure_shortlist(call, [folder], options, None)
        taken |= set(own)
        result.append(own)
    for side, (name, wanted) in enumerate({"source_lang": sources, "target_lang": targets}.items()):
        served = {pair[side] for pair in taken}
        if unknown := [code for code in wanted if not spellings_of(code, served)]:
            raise NmtError(f"No model has {unknown[0]} on that side. Check `{name}`.")
    return result


def _codes(given: str | Sequence[str] | None) -> list[str]:
    parts = given.split(",") if isinstance(given, str) else given or ()
    return [code.strip() for code in parts if code.strip()]


def _keys(given: Sequence[str]) -> list[str]:
    keys = [given] if isinstance(given, str) else list(given)
    if not all(isinstance(key, str) and key.strip() and key.isprintable() for key in keys):
        raise NmtError("One of `api_keys` is empty, or is not printable text. Give another.")
    return keys


def _origins(given: Sequence[str]) -> list[str]:
    origins = [each.lower().rstrip("/") for each in ([given] if isinstance(given, str) else given)]
    if wrong := [each for each in origins if not _ORIGIN.fullmatch(each)]:
        raise NmtError(
            f"{wrong[0]} is no origin. Give `allow_origins` one like https://example.org, or *."
        )
    return origins
