"""A run's translations of its corpus's splits, kept so that `nmt score` can find them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nmt.corpus.prepared import Corpus
from nmt.errors import NmtError
from nmt.model.config import WEIGHTS
from nmt.progress import Reporter
from nmt.runs.run import Run
from nmt.storage import file_hash, new_file, read_record, write_record
from nmt.text import encode_lines, read_lines
from nmt.workspace import Workspace

INDEX = "index.json"  # What each file was made from, the newest last.


def corpus_of(run: Run, workspace: Workspace) -> Corpus:
    config = run.read_config().corpus
    assert config.name
    corpus = Corpus.open(workspace, config.name)
    if mismatch := corpus.mismatch(run.folder, config.source_lang, config.target_lang):
        raise NmtError(f"{mismatch} Name the files: --input to generate, --hyp and --ref to score.")
    return corpus


def translate_split(
    run: Run,
    corpus: Corpus,
    split: str,
    search: Mapping[str, Any],
    device: str | None,
    reporter: Reporter,
) -> Path:
    """Translate with the run's present model, and return the file."""
    from nmt.decoding.translator import load_line_translator  # Late: scoring needs no torch.

    model, made_from = run.model(), _made_from(run, corpus, split)
    reporter.note(f"Translating {corpus.files(split)[0]} with {model}.")
    translator = load_line_translator(model, device, search, reporter)
    translations = translator.translate(list(read_lines(corpus.files(split)[0])))
    path = _file(run, corpus, split)
    with new_file(path) as stream:
        stream.write(encode_lines(translations))
    others = {name: entry for name, entry in _read_index(run).items() if name != split}
    entry = {"model": model.name, "search": dict(search), "made_from": made_from}
    write_record(path.with_name(INDEX), {"splits": others | {split: entry}})
    return path


def last_translated_split(run: Run) -> str | None:
    return next(reversed(_read_index(run)), None)


def ensure_translated(run: Run, corpus: Corpus, split: str, reporter: Reporter) -> Path:
    """The kept translations, made first if they are missing or stale."""
    entry, path = _read_index(run).get(split), _file(run, corpus, split)
    if entry and path.exists():
        if entry["made_from"] == _made_from(run, corpus, split):
            return path
        reporter.note(f"The model or the text changed since {path} was made.")
    return translate_split(run, corpus, split, entry["search"] if entry else {}, None, reporter)


def _file(run: Run, corpus: Corpus, split: str) -> Path:
    return run.folder / "translations" / f"{split}.{corpus.target_lang}"


def _made_from(run: Run, corpus: Corpus, split: str) -> dict[str, str]:
    return {"weights": file_hash(run.model() / WEIGHTS), "text": file_hash(corpus.files(split)[0])}


def _read_index(run: Run) -> dict[str, Any]:
    path = run.folder / "translations" / INDEX
    return read_record(path)["splits"] if path.exists() else {}
