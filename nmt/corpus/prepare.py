"""The `prepare` stage: from a corpus's description to clean splits in the workspace."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from nmt.config import CleaningConfig, CorpusConfig
from nmt.corpus.cleaning import REASONS, reason_to_drop
from nmt.corpus.download import fetch_all
from nmt.corpus.prepared import INCOMING, MANIFEST, REPORT, Corpus, finish_moving_in, is_prepared
from nmt.corpus.readers import Pair, find_side, names_for, read_pairs
from nmt.errors import NmtError
from nmt.progress import Advance, Reporter, counted
from nmt.storage import content_hash, file_hash, new_folder, read_record, taking_turns, write_record
from nmt.text import encode_lines
from nmt.workspace import Workspace

EXAMPLES_PER_REASON = 5
_PAIRS_PER_WRITE = 10_000

Inputs = dict[str, list[tuple[Path, Path]]]  # Split -> its source and target files.


def prepare(
    workspace: Workspace,
    config: CorpusConfig,
    cleaning: CleaningConfig,
    mirror: str | None,
    reporter: Reporter,
) -> Corpus:
    """Prepare the corpus, unless it was already made from the same text and settings."""
    if not (config.name and config.train and config.source_lang and config.target_lang):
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

        inputs = _find_inputs(config, fetch_all(config.downloads, mirror, reporter))
        _refuse_to_overwrite(folder, inputs, config, earlier)
        with new_folder(folder / INCOMING) as staging:
            report = _write_corpus(staging, inputs, config, cleaning, fingerprint, reporter)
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
    if not config.train:
        return Corpus.open(workspace, config.name)
    if is_prepared(workspace.corpus_folder(config.name)):
        try:
            _fingerprint(config, cleaning)
        except NmtError:
            reporter.note(f"The original files of {config.name} are gone: using it as prepared.")
            return Corpus.open(workspace, config.name)
    return prepare(workspace, config, cleaning, mirror, reporter)


def _languages(config: CorpusConfig) -> tuple[str, str]:
    assert config.source_lang and config.target_lang
    return config.source_lang, config.target_lang


def _prefixes(config: CorpusConfig) -> dict[str, list[str]]:
    held_out = {"valid": config.valid, "test": config.test}
    return {"train": config.train} | {split: [p] for split, p in held_out.items() if p}


def _find_inputs(config: CorpusConfig, downloaded: dict[str, Path]) -> Inputs:
    def find(prefix: str, lang: str) -> Path:
        names = [name for name in names_for(prefix, lang) if name in downloaded]
        return downloaded[names[0]] if names else find_side(prefix, lang)

    source, target = _languages(config)
    return {
        split: [(find(prefix, source), find(prefix, target)) for prefix in prefixes]
        for split, prefixes in _prefixes(config).items()
    }


def _fingerprint(config: CorpusConfig, cleaning: CleaningConfig) -> str:
    """Of everything that decides the result. Downloads count by checksum, and are not fetched."""
    checksums = {name: sha for d in config.downloads for name, sha in d.files.items()}

    def identify(prefix: str, lang: str) -> str:
        listed = [checksums[name] for name in names_for(prefix, lang) if name in checksums]
        return listed[0] if listed else file_hash(find_side(prefix, lang))

    files = {
        split: [identify(prefix, lang) for prefix in prefixes for lang in _languages(config)]
        for split, prefixes in _prefixes(config).items()
    }
    return content_hash(_languages(config), files, dataclasses.asdict(cleaning))


def _refuse_to_overwrite(
    folder: Path, inputs: Inputs, config: CorpusConfig, earlier: list[Path]
) -> None:
    read = {path.resolve() for files in inputs.values() for pair in files for path in pair}
    ours = [*earlier, folder / REPORT] if earlier else []
    names = [f"{split}.{lang}" for split in inputs for lang in _languages(config)]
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
    dropped: dict[str, Any] = {reason: {"count": 0, "examples": []} for reason in REASONS}
    splits = {}
    # Training text comes last: a fault in a small file should not wait for a large one.
    for split, files in reversed(inputs.items()):
        pairs = _cleaned(files, cleaning, dropped) if split == "train" else read_pairs(*files[0])
        paths = [folder / f"{split}.{lang}" for lang in _languages(config)]
        with reporter.task(f"Preparing {split}", "pairs") as advance:
            splits[split] = _write_pairs(pairs, paths, advance)
        if not splits[split]:
            reasons = "".join(f" {line}" for line in _dropped_lines(dropped))
            raise NmtError(
                f"{files[0][0]} gives no {split} pairs.{reasons} "
                "Check that the files hold aligned text, one sentence a line."
            )
    source_lang, target_lang = _languages(config)
    manifest = {
        "description": config.description,
        "source_lang": source_lang,
        "target_lang": target_lang,
        "splits": {split: splits[split] for split in inputs},
        "fingerprint": fingerprint,
    }
    report = {"kept": splits["train"], "dropped": dropped, "cleaning": dataclasses.asdict(cleaning)}
    write_record(folder / MANIFEST, manifest)
    write_record(folder / REPORT, report)
    return report


def _cleaned(
    files: list[tuple[Path, Path]], cleaning: CleaningConfig, dropped: dict[str, Any]
) -> Iterator[Pair]:
    """The pairs to keep. The others are counted in `dropped`."""
    for source_file, target_file in files:
        for line, (source, target) in enumerate(read_pairs(source_file, target_file), start=1):
            reason = reason_to_drop(source, target, cleaning)
            if reason is None:
                yield source.strip(), target.strip()
                continue
            dropped[reason]["count"] += 1
            if len(examples := dropped[reason]["examples"]) < EXAMPLES_PER_REASON:
                place = {"file": source_file.name, "line": line}
                examples.append(place | {"source": source[:200], "target": target[:200]})


def _write_pairs(pairs: Iterable[Pair], paths: list[Path], advance: Advance) -> int:
    remaining, written = iter(pairs), 0
    with contextlib.ExitStack() as stack:
        streams = [stack.enter_context(path.open("wb")) for path in paths]
        while block := list(itertools.islice(remaining, _PAIRS_PER_WRITE)):
            for stream, lines in zip(streams, zip(*block, strict=True), strict=True):
                stream.write(encode_lines(lines))
            written += len(block)
            advance(len(block))
    return written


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
