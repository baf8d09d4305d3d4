"""The `prepare` stage: from a corpus's description to clean splits in the workspace."""

import dataclasses
import shutil
from pathlib import Path
from typing import Any

from nmt.config import CleaningConfig, CorpusConfig
from nmt.corpus.cleaning import REASONS
from nmt.corpus.download import bytes_to_fetch, cache_folder, fetch_all
from nmt.corpus.files import TextFile
from nmt.corpus.inputs import Inputs, find_inputs
from nmt.corpus.prepared import INCOMING, MANIFEST, REPORT, Corpus, finish_moving_in, is_prepared
from nmt.corpus.space import check_free_space
from nmt.corpus.writing import SplitWriter
from nmt.errors import NmtError
from nmt.progress import Reporter, counted
from nmt.schema import build
from nmt.storage import content_hash, file_hash, read_record, taking_turns, write_record
from nmt.workspace import Workspace

PARTIAL = ".partial"  # The files being written. They stay after an interruption, to be continued.


def prepare(
    workspace: Workspace,
    config: CorpusConfig,
    cleaning: CleaningConfig,
    mirror: str | None,
    reporter: Reporter,
) -> Corpus:
    """Prepare the corpus, unless it was already made from the same text and settings."""
    if config.treebank and not config.names_files:
        raise NmtError(f"To prepare {config.name}, name its trees: --wsj FOLDER, or --train PATH.")
    if not (config.name and config.names_files and config.source_lang and config.target_lang):
        raise NmtError(
            f"To prepare {config.name} from your own files, give -s LANG, -t LANG and "
            "--train PREFIX."
        )
    folder = workspace.corpus_folder(config.name)
    fingerprint = _fingerprint(config, cleaning)
    with taking_turns(folder, reporter):
        finish_moving_in(folder)
        earlier = Corpus.open(workspace, config.name).all_files() if is_prepared(folder) else []
        if earlier and all(path.exists() for path in earlier):
            if read_record(folder / MANIFEST)["fingerprint"] == fingerprint:
                reporter.note(f"{folder} is up to date.")
                return Corpus.open(workspace, config.name)
            reporter.note(f"The files or settings of {config.name} changed: preparing it again.")

        _check_space(folder, config, mirror)
        inputs = find_inputs(config, fetch_all(config.downloads, mirror, reporter))
        _refuse_to_overwrite(folder, inputs, config, earlier)
        try:
            report = _write_corpus(
                folder / PARTIAL, inputs, config, cleaning, fingerprint, reporter
            )
        except NmtError:  # The input is at fault, so there is nothing to continue.
            shutil.rmtree(folder / PARTIAL)
            raise
        (folder / PARTIAL).rename(folder / INCOMING)
        finish_moving_in(folder)

        corpus = Corpus.open(workspace, config.name)
        for path in sorted(set(earlier) - set(corpus.all_files())):
            if path.exists():  # Not deleted: the files that it came from may be gone.
                kept = path.replace(path.with_name(f"{path.name}.unused"))
                reporter.note(f"{path.name} is no longer part of the corpus. It is now {kept}.")
    _describe(corpus, config, report, reporter)
    return corpus


def ensure_prepared(
    workspace: Workspace,
    config: CorpusConfig,
    cleaning: CleaningConfig,
    mirror: str | None,
    reporter: Reporter,
) -> Corpus:
    """`prepare` for later stages: a corpus stays usable after the files it came from are gone."""
    assert config.name
    if is_prepared(workspace.corpus_folder(config.name)):
        if not config.names_files:
            return Corpus.open(workspace, config.name)
        try:
            _fingerprint(config, cleaning)
        except NmtError as missing:
            return _as_prepared(Corpus.open(workspace, config.name), cleaning, missing, reporter)
    return prepare(workspace, config, cleaning, mirror, reporter)


def _as_prepared(
    corpus: Corpus, cleaning: CleaningConfig, missing: NmtError, reporter: Reporter
) -> Corpus:
    changed = corpus.changed_inputs(*corpus.splits)
    if build(CleaningConfig, read_record(corpus.folder / MANIFEST)["cleaning"]) != cleaning:
        changed.append("The cleaning")
    if changed:
        raise NmtError(
            f"{changed[0]} has changed, but {corpus.name} cannot be prepared again: {missing}"
        )
    reporter.note(f"Original files of {corpus.name} are gone: using it as prepared.")
    return corpus


def _files(inputs: Inputs, *splits: str) -> list[TextFile]:
    return [file for split in splits or inputs for reader in inputs[split] for file in reader.files]


def _unfetched(config: CorpusConfig) -> tuple[Inputs, dict[Path, str]]:
    """The inputs with a made-up path for each download, and the checksum behind each such path."""
    paths = {name: Path("<download>", name) for name in config.downloads}
    return find_inputs(config, paths), {paths[n]: d.checksum for n, d in config.downloads.items()}


def _fingerprint(config: CorpusConfig, cleaning: CleaningConfig) -> str:
    """Of everything that decides the result. Downloads count by checksum, and are not fetched."""
    inputs, checksums = _unfetched(config)
    files = {
        split: [
            (checksums.get(f.path) or file_hash(f.path), f.member) for f in _files(inputs, split)
        ]
        for split in inputs
    }
    return content_hash(config.languages, config.treebank, files, dataclasses.asdict(cleaning))


def _own_files(config: CorpusConfig) -> dict[str, dict[str, str]]:
    """By split, the hash of each file that is not a download."""
    inputs, checksums = _unfetched(config)
    own = {s: [f.path for f in _files(inputs, s) if f.path not in checksums] for s in inputs}
    return {split: {str(p.absolute()): file_hash(p) for p in paths} for split, paths in own.items()}


def _check_space(folder: Path, config: CorpusConfig, mirror: str | None) -> None:
    own = sum(Path(path).stat().st_size for files in _own_files(config).values() for path in files)
    written = sum(path.stat().st_size for path in (folder / PARTIAL).glob("*"))
    text = max(0, own + config.text_gb * 1e9 - written)
    check_free_space([(folder, text), (cache_folder(), bytes_to_fetch(config.downloads, mirror))])


def _refuse_to_overwrite(
    folder: Path, inputs: Inputs, config: CorpusConfig, earlier: list[Path]
) -> None:
    read = {file.path.resolve() for file in _files(inputs)}
    ours = [*earlier, folder / REPORT] if earlier else []
    names = [f"{split}.{lang}" for split in inputs for lang in config.languages]
    for path in (folder / name for name in [*names, REPORT]):
        if path.exists() and (path not in ours or path.resolve() in read):
            raise NmtError(
                f"Preparing {config.name} would overwrite your file {path}. Give the corpus "
                f"another name, or move your files out of {folder}."
            )


def _write_corpus(
    folder: Path,
    inputs: Inputs,
    config: CorpusConfig,
    cleaning: CleaningConfig,
    fingerprint: str,
    reporter: Reporter,
) -> dict[str, Any]:
    """Write the splits, the manifest and the report. Return the report."""
    writer = SplitWriter(folder, config.languages, fingerprint)
    splits = {}
    # Training text comes last: a fault in a small file should not wait for a large one.
    for split, readers in reversed(inputs.items()):
        splits[split] = writer.write(
            split, readers, cleaning if split == "train" else None, reporter
        )
        if not splits[split]:
            reasons = "".join(f" {line}" for line in _dropped_lines(writer.dropped))
            raise NmtError(
                f"{readers[0].files[0]} gives no {split} pairs.{reasons} "
                "Check that the files hold aligned text, one sentence a line."
            )
    manifest = {
        "description": config.description,
        "source_lang": config.source_lang,
        "target_lang": config.target_lang,
        "treebank": config.treebank,
        "splits": {split: splits[split] for split in inputs},
        "inputs": _own_files(config),
        "cleaning": dataclasses.asdict(cleaning),
        "fingerprint": fingerprint,
    }
    report = {"kept": splits["train"], "dropped": writer.dropped}
    write_record(folder / MANIFEST, manifest)
    write_record(folder / REPORT, report)
    writer.finish()
    return report


def _dropped_lines(dropped: dict[str, Any]) -> list[str]:
    return [
        f"Dropped {counted(entry['count'], 'training pair')}: {REASONS[reason]}."
        for reason, entry in dropped.items()
        if entry["count"]
    ]


def _describe(
    corpus: Corpus, config: CorpusConfig, report: dict[str, Any], reporter: Reporter
) -> None:
    if config.description:
        reporter.note(config.description)
    for line in _dropped_lines(report["dropped"]):
        reporter.note(line)
    sizes = ", ".join(f"{pairs:,} {split}" for split, pairs in corpus.splits.items())
    reporter.note(f"Wrote {corpus.folder}: {sizes} pairs, and {REPORT}.")
