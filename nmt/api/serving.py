"""`serve` puts models behind LibreTranslate's API."""

import contextlib
import importlib.util
import re
from collections.abc import Sequence
from typing import Unpack

from nmt import limits
from nmt.api.call import Call
from nmt.api.plan import Plan, planned
from nmt.api.shortlists import ensure_shortlist
from nmt.api.translating import SearchKeywords, warn_of_idle_search
from nmt.config import defaults
from nmt.config.validation import checked, section
from nmt.documents.translator_adapter import check_usable
from nmt.errors import NmtError
from nmt.inference.glossary import Glossary, Terms
from nmt.inference.options import Options, Precision
from nmt.inference.translator import Translator
from nmt.model.folder import ModelFolder
from nmt.progress import Silent, counted
from nmt.runtime.allocator import keep_freed_memory
from nmt.runtime.backend_flags import with_tf32
from nmt.serving.glossaries import MOST_PAIRS, NARROW, glossaries_for
from nmt.serving.language_pairs import directions_of
from nmt.serving.memories import memories_for
from nmt.serving.server import Server, is_loopback, listening_socket
from nmt.serving.service import Service
from nmt.storage.files import Paths, as_paths
from nmt.text.directions import Direction, listed, split_codes, with_commas
from nmt.text.languages import spellings_of

_EXTRA = {
    "fastapi": "fastapi",
    "uvicorn": "uvicorn",
    "python_multipart": "python-multipart",
    "prometheus_client": "prometheus-client",
    "py3langid": "py3langid",
}
_ORIGIN = re.compile(r"\*|[a-z][a-z+-]*://[^/\s]+")


@planned
def serve(
    *,
    run: str | None = None,
    model: Paths = (),
    source_lang: str | Sequence[str] | None = None,
    target_lang: str | Sequence[str] | None = None,
    glossary: Terms | None = None,
    memory: Paths = (),
    host: str = defaults.HOST,
    port: int = defaults.PORT,
    root_path: str = "",
    api_keys: Sequence[str] = (),
    allow_origins: Sequence[str] = (),
    max_chars: int = defaults.MAX_CHARS,
    max_file_mb: float = defaults.MAX_FILE_MB,
    max_queue: int = defaults.MAX_QUEUE,
    precision: Precision | None = None,
    compile: bool = False,
    device: str | None = None,
    tune_allocator: bool = False,
    **search: Unpack[SearchKeywords],
) -> Plan[Server]:
    """Start a server in the background, and return once it answers. `port=0` takes a free port.

    Several folders as `model` each serve their own languages. With several language pairs,
    `glossary` and each `memory` must be files that name their languages. `root_path` is the path
    under which a proxy shows the server, such as /mt. The other keywords are `search.*` settings.
    """
    call = Call.for_search(**search)
    call.uses("search.")
    trained, folders = call.open_models(run, model)
    if missing := [name for module, name in _EXTRA.items() if not importlib.util.find_spec(module)]:
        raise NmtError(f"The server needs more packages: pip install {' '.join(missing)}")
    from nmt.serving.root_path import checked_root_path
    from nmt.serving.routes import PATHS_TO_GET, Policy, make_app

    megabytes = checked("`max_file_mb`", max_file_mb, float, ge=0, le=limits.DOCUMENT_BYTES / 1e6)
    policy = Policy(
        _keys(api_keys),
        _origins(allow_origins),
        checked("`max_chars`", max_chars, int, ge=1, le=limits.BODY_BYTES),
        int(1e6 * megabytes),
        checked("`max_queue`", max_queue, int, ge=1, le=limits.QUEUE),
        checked_root_path(checked("`root_path`", root_path, str), PATHS_TO_GET),
    )
    host, port = checked("`host`", host, str), checked("`port`", port, int, ge=0, le=65535)
    compile = checked("`compile`", compile, bool)
    served = _served(call, folders, _codes(source_lang), _codes(target_lang))
    glossaries = {} if glossary is None else _glossaries(call, glossary, folders, served)
    changes = section(call.given, "search")
    checked_options = [
        _options(call, folder, directions, next(iter(glossaries.values()), None))
        for folder, directions in zip(folders, served, strict=True)
    ]

    def carry_out() -> Server:
        if tune_allocator:
            keep_freed_memory()
        with contextlib.ExitStack() as on_failure:
            listener = on_failure.enter_context(listening_socket(host, port))
            if not (is_loopback(listener) or policy.api_keys):
                call.reporter.warn(f"Anyone who reaches {host} can use it. Consider `api_keys`.")
            models, pairs = [], [pair for directions in served for pair in directions]
            memories = memories_for(as_paths(memory), pairs, call.reporter) if memory else {}
            for folder, directions, options in zip(folders, served, checked_options, strict=True):
                call.reporter.note(f"{folder} translates {listed(sorted(directions))}.")
                ensure_shortlist(call, [folder], options)
                with with_tf32():
                    translator = Translator.of([folder], call.reporter, device, precision, compile)
                models.append((translator, directions))
            service = Service(models, changes, glossaries, memories)
            on_failure.callback(service.scheduler.close)
            app = make_app(service, policy, call.reporter)
            server = Server(app, listener, policy.queue, policy.root_path, service.scheduler.close)
            on_failure.pop_all()
        return server

    return Plan(lambda: call.settings_with(trained, folders[0]), carry_out)


def _served(
    call: Call, folders: list[ModelFolder], sources: list[str], targets: list[str]
) -> list[dict[Direction, Direction]]:
    """Return the language pairs that each model will serve, in the clients' codes and its own."""
    changes, taken, result = section(call.given, "search"), set[Direction](), []
    for folder in folders:
        check_usable(folder.languages, list(changes))
        own = {k: v for k, v in directions_of(folder, sources, targets).items() if k not in taken}
        if not own:
            raise NmtError(
                f"{folder} would get no requests: an earlier model has all its language pairs, or "
                "`source_lang` and `target_lang` leave it none."
            )
        taken |= set(own)
        result.append(own)
    for side, (name, wanted) in enumerate({"source_lang": sources, "target_lang": targets}.items()):
        served = {pair[side] for pair in taken}
        if unknown := [code for code in wanted if not spellings_of(code, served)]:
            raise NmtError(f"No model has {unknown[0]} on that side. Check `{name}`.")
    return result


def _glossaries(
    call: Call, terms: Terms, folders: list[ModelFolder], served: list[dict[Direction, Direction]]
) -> dict[Direction, Glossary]:
    if sum(map(len, served)) > MOST_PAIRS:
        raise NmtError(f"`glossary` goes with at most {MOST_PAIRS} language pairs. {NARROW}.")
    pairs = {
        public: folder.languages.choose(*own, Silent())
        for folder, directions in zip(folders, served, strict=True)
        for public, own in directions.items()
    }
    found = glossaries_for(terms, pairs, call.reporter)
    for pair, own in found.items():
        call.reporter.note(
            f"The glossary has {counted(len(own.targets), 'term')} for {listed([pair])}."
        )
    return found


def _options(
    call: Call,
    folder: ModelFolder,
    directions: dict[Direction, Direction],
    glossary: Glossary | None,
) -> Options:
    """Check the search settings now, so that no request is the first to meet a wrong one."""
    languages = folder.languages.choose(*next(iter(directions.values())), Silent())
    changes = section(call.given, "search")
    options = Options.checked(folder.config.search, changes, languages, glossary)
    warn_of_idle_search(call, options)
    return options


def _codes(given: str | Sequence[str] | None) -> list[str]:
    return list(filter(None, split_codes(with_commas(given))))


def _keys(given: Sequence[str]) -> list[str]:
    keys = [given] if isinstance(given, str) else list(given)
    if not all(isinstance(key, str) and key.strip() and key.isprintable() for key in keys):
        raise NmtError("One of `api_keys` is empty, or is not printable text. Give another.")
    return [key.strip() for key in keys]


def _origins(given: Sequence[str]) -> list[str]:
    origins = [each.lower().rstrip("/") for each in ([given] if isinstance(given, str) else given)]
    if wrong := [each for each in origins if not _ORIGIN.fullmatch(each)]:
        raise NmtError(
            f"{wrong[0]} is no origin. Give `allow_origins` one like https://example.org, or *."
        )
    return origins
