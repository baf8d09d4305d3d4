"""A run's translations of its corpus's splits, kept so that `nmt score` can find them."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from nmt.corpus.prepared import Corpus
from nmt.errors import NmtError
from nmt.model.config import WEIGHTS
from nmt.progress import Reporter
from nmt.runs.run import Run
from nmt.storage import file_hash, new_file, read_record, write_record
from nmt.text import encode_lines, read_lines
from nmt.workspace import Workspace

if TYPE_CHECKING:
    from nmt.decoding.bulk import Job

INDEX = "index.json"  # What each file was made from, the newest last.


def corpus_of(run: Run, workspace: Workspace) -> Corpus:
    config = run.read_config().corpus
    assert config.name
    corpus = Corpus.open(workspace, config.name)
    if mismatch := corpus.mismatch(run.folder, config.source_lang, config.target_lang):
        raise NmtError(f"{mismatch} Name the files: --input to generate, --hyp and --ref to score.")
    return corpus


def keep_translations(
    run: Run,
    corpus: Corpus,
    split: str,
    job: "Job",
    translations: list[str],
    origin: dict[str, str],
    had_prefixes: bool = False,
) -> Path:
    """Store what `job` made of a split, and return the file.

    `origin` is `made_from` as it was beforehand, since training may replace the model meanwhile.
    """
    model = job.models[0]
    path = _file(run, corpus, split)
    with new_file(path) as stream:
        stream.write(encode_lines(translations))
    others = {name: entry for name, entry in _read_index(run).items() if name != split}
    entry: dict[str, Any] = {"model": model.name, "search": dict(job.search), "made_from": origin}
    extras = {"an ensemble": job.models[1:], "a glossary": job.glossary, "prefixes": had_prefixes}
    entry |= {"precision": job.precision, "with": list(filter(extras.get, extras))}
    write_record(path.with_name(INDEX), {"splits": others | {split: entry}})
    return path


def last_translated_split(run: Run) -> str | None:
    return next(reversed(_read_index(run)), None)


def ensure_translated(run: Run, corpus: Corpus, split: str, reporter: Reporter) -> Path:
    """The kept translations, made first if they are missing or stale."""
    entry, path = _read_index(run).get(split), _file(run, corpus, split)
    if entry and path.exists():
        if entry["made_from"] == made_from(run.model(), corpus, split):
            if how := [
                *(f"search.{k}={v}" for k, v in entry["search"].items()),
                *entry.get("with", []),
            ]:
                reporter.note(f"{path} was made with {', '.join(how)}.")
            return path
        changed = f"The model or the text changed since {path} was made"
        if extras := entry.get("with"):
            raise NmtError(f"{changed}, with {' and '.join(extras)}. Run `nmt generate` again.")
        reporter.note(f"{changed}.")

    from nmt.decoding.bulk import Job  # Late: scoring needs no torch.

    earlier, source = entry or {}, corpus.files(split)[0]
    job = Job(
        [run.model()], earlier.get("search", {}), precision=earlier.get("precision", "float32")
    )
    reporter.note(f"Translating {source} with {job.models[0]}.")
    origin = made_from(job.models[0], corpus, split)
    translations = job.load(reporter).translate(list(read_lines(source)))
    return keep_translations(run, corpus, split, job, translations, origin)


def _file(run: Run, corpus: Corpus, split: str) -> Path:
    return run.folder / "translations" / f"{split}.{corpus.target_lang}"


def made_from(model: Path, corpus: Corpus, split: str) -> dict[str, str]:
    return {"weights": file_hash(model / WEIGHTS), "text": file_hash(corpus.files(split)[0])}


def _read_index(run: Run) -> dict[str, Any]:
    path = run.folder / "translations" / INDEX
    return read_record(path)["splits"] if path.exists() else {}
