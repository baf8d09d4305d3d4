"""Translations of test sets, which are kept so that scoring need not make them again."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nmt import __version__
from nmt.api.call import Call
from nmt.errors import NmtError
from nmt.model.config import CONFIG, WEIGHTS, find_shortlist
from nmt.runs.run import INDEX, KeptTranslations, read_index
from nmt.storage.files import content_hash, file_hash
from nmt.storage.records import read_disposable, write_record
from nmt.text.directions import Direction
from nmt.text.lines import Text


def ensure_translated(call: Call, kept: KeptTranslations, device: str | None = None) -> Text:
    """The kept translations, made first if they are missing or stale."""
    call.inputs.append(kept.path)
    entries, index = read_index(kept.run), kept.run.folder / INDEX
    if index.exists() and not entries:
        call.reporter.warn(f"{index} is damaged, so the model's own search settings are used.")
    entry = entries.get(kept.name, {})
    search, extras = entry.get("search", {}), entry.get("with", [])
    if entry and kept.path.exists():
        if entry.get("output") not in (None, file_hash(kept.path)):
            raise NmtError(
                f"{kept.path} has changed since nmt wrote it. Score it as it is with `hypotheses`, "
                "or run `nmt generate` to replace it."
            )
        if entry["made_from"] == kept.made_from(kept.run.model()):
            if how := [*(f"search.{key}={value}" for key, value in search.items()), *extras]:
                call.reporter.note(f"{kept.path} was made with {', '.join(how)}.")
            return Text.read(kept.path)
        changed = f"The model or the text changed since {kept.path} was made"
        if extras:
            raise NmtError(f"{changed}, with {' and '.join(extras)}. Run `nmt generate` again.")
        call.reporter.note(f"{changed}.")

    from nmt.api.translating import generate  # Late: scoring needs no torch.

    generated = generate(
        run=kept.run.name,
        split=kept.split,
        source_lang=kept.direction.source,
        target_lang=kept.direction.target,
        device=device,
        precision=entry.get("precision"),
        workdir=call.workspace.root,
        reporter=call.reporter,
        **search,
    )
    return Text(str(generated.kept or "the translations"), generated.translations or [])


def translated_elsewhere(
    call: Call,
    model: Path,
    files: tuple[Path, Path],
    direction: Direction,
    search: Mapping[str, Any],
    device: str | None,
) -> list[str]:
    """For a model or a text that is not a run's own. The workspace keeps them, by their content."""
    deciding = model / WEIGHTS, model / CONFIG, files[0], *filter(None, [find_shortlist(model)])
    hashes = list(map(file_hash, deciding))
    key = content_hash(hashes, direction, search, __version__)
    path = call.workspace.translations / f"{key}.json"
    if lines := read_disposable(path).get("lines"):
        return lines

    from nmt.api.translating import translate_prepared

    lines = translate_prepared(call, model, files, direction, search, device)
    with contextlib.suppress(OSError):  # The workspace may be read-only.
        write_record(path, {"lines": lines})
    return lines
