"""The `prepare` stage turns a corpus's description into clean splits in the workspace."""

import itertools
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nmt.config.settings import Config, CorpusConfig
from nmt.config.validation import as_flat
from nmt.corpus import holdout
from nmt.corpus.download import bytes_to_fetch, fetch_all
from nmt.corpus.inputs import Inputs, doubts_about, files_of, find_inputs, is_the_training_text
from nmt.corpus.multilingual import BY_PAIR, training_file, write_multiway
from nmt.corpus.multilingual_inputs import find_multiway_inputs
from nmt.corpus.prepared import (
    DROPPED,
    INCOMING,
    MANIFEST,
    READABLE_REPORT,
    REPORT,
    Corpus,
    finish_moving_in,
    is_prepared,
)
from nmt.corpus.report import Report, as_text, explain_emptiness, make_report, summary
from nmt.corpus.split_names import check_split_names
from nmt.corpus.writing import SplitWriter
from nmt.errors import NmtError
from nmt.progress import Reporter
from nmt.registry import chosen_in
from nmt.storage.files import (
    cache_folder,
    check_free_space,
    content_hash,
    file_hash,
    set_aside,
    taking_turns,
    write_file,
)
from nmt.storage.migrations import deciding_settings
from nmt.storage.records import read_record, write_record
from nmt.storage.workspace import Workspace
from nmt.text.directions import Direction, languages_of, sources_of, targets_of
from nmt.text.languages import are_distinct_languages, check_identifiable
from nmt.text.lines import read_lines
from nmt.text.overlap import Hashes, SentenceSet

PARTIAL = ".partial"  # Files are written in this folder, from which an interrupted job resumes.
_ALPHABET_LINES = 20_000


class _Written(NamedTuple):
    """This holds the facts for the manifest and the report, once the splits' files are written."""

    contents: dict[str, Any]  # These entries of the manifest say what the files hold.
    files: list[str]
    sample: list[str]  # This names one file for each language.
    reports: dict[str, Report]  # Each pair of languages has a report.


def prepare(workspace: Workspace, config: Config, mirror: str | None, reporter: Reporter) -> Corpus:
    """Prepare the corpus, unless it was already made from the same text and settings."""
    name, config = _checked_name(config.corpus), _with_members_found(workspace, config)
    folder, fingerprint = workspace.corpus_folder(name), fingerprint_of(config)
    places = itertools.chain(*config.corpus.places.values())
    if folder.resolve() in (Path(place).resolve() for place in places if Path(place).is_dir()):
        raise NmtError(
            f"The prepared files go into {folder} too. Name your files in it one by one."
        )
    with taking_turns(folder, reporter):
        finish_moving_in(folder)
        earlier = Corpus.open(workspace, name) if is_prepared(folder) else None
        edited = earlier.edited_files() if earlier else []
        if earlier and not edited and all(path.exists() for path in earlier.all_files()):
            if read_record(folder / MANIFEST)["fingerprint"] == fingerprint:
                reporter.note(f"{folder} is up to date.")
                return earlier
            reporter.note(f"The files or settings of {name} changed: preparing it again.")

        _check_space(folder, config.corpus, mirror)
        downloaded = fetch_all(config.corpus.downloads, mirror, reporter)
        write = _write_multilingual if config.corpus.is_multilingual else _write_bilingual
        try:
            written = write(folder / PARTIAL, downloaded, config, fingerprint, earlier, reporter)
        except NmtError:  # The input is at fault, so there is nothing to continue.
            for unfinished in (PARTIAL, BY_PAIR):
                shutil.rmtree(folder / unfinished, ignore_errors=True)
            raise
        _write_records(folder / PARTIAL, written, config, fingerprint, earlier)
        shutil.rmtree(folder / BY_PAIR, ignore_errors=True)
        for path in edited:
            kept = set_aside(path, "edited")
            reporter.warn(f"{path} had changed, so it was made again. The changed file is {kept}.")
        (folder / PARTIAL).rename(folder / INCOMING)
        finish_moving_in(folder)

        corpus = Corpus.open(workspace, name)
        for path in sorted(set(earlier.all_files() if earlier else []) - set(corpus.all_files())):
            if path.exists():  # The file is kept, since the files that it came from may be gone.
                kept = set_aside(path, "unused")
                reporter.note(f"{path.name} is no longer part of the corpus. It is now {kept}.")
    _describe(corpus, config, written.reports, reporter)
    return corpus


def ensure_prepared(
    workspace: Workspace, config: Config, mirror: str | None, reporter: Reporter
) -> Corpus:
    """Prepare the corpus for a later stage, or use it as it is if its original files are gone."""
    name = config.corpus.name
    assert name
    if is_prepared(workspace.corpus_folder(name)):
        corpus = Corpus.open(workspace, name)
        corpus.refuse_edits()
        if not config.corpus.names_files:
            return corpus
        try:
            fingerprint_of(_with_members_found(workspace, config))
        except NmtError as missing:
            return _as_prepared(corpus, config, missing, reporter)
    return prepare(workspace, config, mirror, reporter)


def folder_of_member(workspace: Workspace, member: str) -> Path:
    """Locate a joined corpus. One in this workspace goes by name, so the workspace can move."""
    return Path(member) if Path(member).is_absolute() else workspace.corpus_folder(member)


def _with_members_found(workspace: Workspace, config: Config) -> Config:
    folders = [str(folder_of_member(workspace, each).absolute()) for each in config.corpus.join]
    return replace(config, corpus=replace(config.corpus, join=folders))


def _checked_name(config: CorpusConfig) -> str:
    if config.treebank and not config.names_files:
        raise NmtError(f"To prepare {config.name}, name its trees: `wsj=FOLDER` or `train=PATH`.")
    if not (config.name and config.names_files and (config.join or config.directions)):
        raise NmtError(
            f"To prepare {config.name} from your own files, give `source_lang`, `target_lang` "
            "and `train`."
        )
    return config.name


def _as_prepared(corpus: Corpus, config: Config, missing: NmtError, reporter: Reporter) -> Corpus:
    changed = corpus.changed_inputs(*corpus.splits)
    if corpus.cleaning != deciding_settings(as_flat(config)):
        changed.append("The cleaning")
    if changed:
        raise NmtError(
            f"{changed[0]} has changed, but {corpus.name} cannot be prepared again: {missing}"
        )
    lacking = "files or filters" if config.cleaning.filters else "files"
    reporter.note(f"Original {lacking} of {corpus.name} are gone: using it as prepared.")
    return corpus


def _check_space(folder: Path, config: CorpusConfig, mirror: str | None) -> None:
    own = sum(Path(path).stat().st_size for files in own_files(config).values() for path in files)
    written = sum(path.stat().st_size for path in (folder / PARTIAL).glob("*"))
    text = max(0, own + config.text_gb * 1e9 - written)
    check_free_space([(folder, text), (cache_folder(), bytes_to_fetch(config.downloads, mirror))])


def _refuse_to_overwrite(
    folder: Path, names: list[str], inputs: Inputs, config: CorpusConfig, earlier: Corpus | None
) -> None:
    read = {file.path.resolve() for file in files_of(inputs)}
    ours = [*earlier.all_files(), *(folder / n for n in earlier.reports)] if earlier else []
    for path in [*(folder / name for name in [*names, REPORT, READABLE_REPORT, DROPPED]), *ours]:
        if path.exists() and (path not in ours or path.resolve() in read):
            raise NmtError(
                f"Preparing {config.name} would overwrite your file {path}. Give the corpus "
                f"another name, or move your files to a folder such as {folder}/raw."
            )


def _warn_of_doubts(
    inputs: Inputs, pairs: Iterable[Direction], config: Config, reporter: Reporter
) -> None:
    if config.cleaning.drop_wrong_language:
        for language in dict.fromkeys(code for pair in pairs for code in check_identifiable(pair)):
            reporter.warn(f"py3langid does not know {language}, so that side is not checked.")
    for warning in doubts_about(config.corpus, inputs):
        reporter.warn(warning)


def _write_bilingual(
    folder: Path,
    downloaded: Mapping[str, Path],
    config: Config,
    fingerprint: str,
    earlier: Corpus | None,
    reporter: Reporter,
) -> _Written:
    corpus, languages = config.corpus, Direction(*config.corpus.languages)

    def names_of(splits: Iterable[str]) -> list[str]:
        return [f"{split}.{lang}" for split in splits for lang in languages]

    inputs = find_inputs(corpus, downloaded)
    check_split_names(corpus, list(inputs), [languages], earlier)
    _refuse_to_overwrite(folder.parent, names_of(inputs), inputs, corpus, earlier)
    _warn_of_doubts(inputs, [languages], config, reporter)
    writer = SplitWriter(folder, config, fingerprint, reporter)
    splits = dict.fromkeys(inputs, 0)
    given = [split for split in inputs if split != "train"]
    for split in [split for split in given if is_the_training_text(inputs, split)]:
        reporter.warn(f"The {split} split is the training text, so its scores will be too high.")
        given.remove(split)
    for split, readers in reversed(inputs.items()):  # Training text comes last.
        if split == "train":
            writer.held_out = writer.sentences_of(given)
        splits[split] = writer.write(split, readers)
        if not splits[split]:
            why = explain_emptiness(writer.findings, split)
            raise NmtError(f"{readers[0].files[0]} gives no {split} pairs. {why}")

    facts, assigned = writer.facts(), np.zeros(0, np.uint8)
    if "train" in splits:  # A data-bin that was published for testing has none.
        if not config.cleaning.drop_overlap:
            writer.report_overlap(writer.held_out)
        assigned = _hold_out(writer, facts["source"], list(splits), config, earlier)
    writer.finish()

    held_out, facts = holdout.count(assigned), facts[assigned == 0]
    if "train" in splits:
        splits["train"] = len(facts)
        _refuse_to_overwrite(folder.parent, names_of(held_out), inputs, corpus, earlier)
        if held_out:
            for language in languages:
                holdout.deal_out(folder, language, assigned)

    splits |= held_out
    contents = {
        "source_lang": corpus.source_lang,
        "target_lang": corpus.target_lang,
        "splits": splits,
        "validation_sets": [split for split in corpus.validation_sets if split in splits],
    }
    report = make_report(writer.findings, facts["words"], languages, held_out)
    return _Written(contents, names_of(splits), names_of(splits)[:2], {str(languages): report})


def _hold_out(
    writer: SplitWriter, sources: Hashes, splits: list[str], config: Config, earlier: Corpus | None
) -> NDArray[np.uint8]:
    """Return each training pair's split, and list the pairs that are dropped for the new sets."""
    given = holdout.with_validation_as_one(splits, config.corpus.validation_sets)
    if all(split in given or getattr(config.holdout, split) == 0 for split in ("valid", "test")):
        return np.zeros(len(sources), np.uint8)
    sentences, before = writer.sentences(), None
    if earlier:
        is_known = holdout.trained_on_so_far(earlier, config.tags).touches(sentences)
        before = holdout.Earlier.of(earlier).and_also({"train": sources[is_known]})
    assigned = holdout.assign(sources, given, config.holdout, before)
    if before:
        writer.findings["warnings"] += before.warnings_about(sources[assigned > 0])
    if config.cleaning.drop_overlap:
        is_dropped = SentenceSet([sentences[assigned > 0]]).touches(sentences) & (assigned == 0)
        assigned[is_dropped] = holdout.DROPPED_PAIR
        if assigned.all():
            raise NmtError(
                "Every training pair shares a sentence with a held-out pair. If the same targets "
                "are meant to recur, give cleaning.drop_overlap=false."
            )
        writer.record_held_out(is_dropped)
    return assigned


def _write_multilingual(
    folder: Path,
    downloaded: Mapping[str, Path],
    config: Config,
    fingerprint: str,
    earlier: Corpus | None,
    reporter: Reporter,
) -> _Written:
    inputs = find_multiway_inputs(config.corpus, downloaded)
    directions, together = inputs.directions, inputs.all_together()
    check_split_names(config.corpus, list(together), directions, earlier)
    sample = list(map(training_file, languages_of(directions)))
    _refuse_to_overwrite(folder.parent, sample, together, config.corpus, earlier)
    _warn_of_doubts(together, inputs.by_pair, config, reporter)
    bitexts, reports = write_multiway(folder, inputs, config, fingerprint, earlier, reporter)
    files = sorted(path.name for path in folder.iterdir() if path.name != DROPPED)
    _refuse_to_overwrite(folder.parent, files, together, config.corpus, earlier)

    def count_pairs(entries: list[dict[str, Any]]) -> int:
        sizes = {entry["languages"]: entry["pairs"] for entry in entries}
        return sum(sizes.get(each) or sizes.get(each.reversed, 0) for each in directions)

    contents = {
        "source_lang": ",".join(sources_of(directions)),
        "target_lang": ",".join(targets_of(directions)),
        "splits": {split: count_pairs(entries) for split, entries in bitexts.items()},
        "validation_sets": [s for s in bitexts if s in ("valid", *inputs.validation_sets)],
        "directions": directions,
        "bitexts": bitexts,
    }
    return _Written(contents, files, sample, reports)


def _write_records(
    folder: Path, written: _Written, config: Config, fingerprint: str, earlier: Corpus | None
) -> None:
    manifest = {
        "description": config.corpus.description,
        **written.contents,
        "treebank": config.corpus.treebank,
        "characters": _count_characters([folder / name for name in written.sample]),
        "kept_settings": earlier.kept_settings if earlier else {},
        "reports": [REPORT, READABLE_REPORT, DROPPED],
        "checksums": {name: file_hash(folder / name) for name in written.files},
        "inputs": own_files(config.corpus),
        "cleaning": deciding_settings(as_flat(config)),
        "fingerprint": fingerprint,
    }
    write_record(folder / MANIFEST, manifest)
    if config.corpus.is_multilingual:
        report: Report = {"pairs": written.reports}
        lines = [
            line for pair, own in written.reports.items() for line in (pair, *as_text(own), "")
        ]
    else:
        (report,) = written.reports.values()
        lines = [*as_text(report), ""]
    write_record(folder / REPORT, report, editable=True)
    write_file(folder / READABLE_REPORT, "\n".join(lines).encode(errors="replace"))


def _count_characters(paths: list[Path]) -> int:
    """Count the distinct characters in the first lines. A vocabulary must have room for them."""
    lines = [line for path in paths for line in itertools.islice(read_lines(path), _ALPHABET_LINES)]
    return len(set("".join(lines)))


def _describe(
    corpus: Corpus, config: Config, reports: dict[str, Report], reporter: Reporter
) -> None:
    if config.corpus.description:
        reporter.note(config.corpus.description)
    warnings = []
    for pair, report in reports.items():
        label = f"{pair}: " if corpus.is_multilingual else ""
        for line in summary(report):
            reporter.note(label + line)
        warnings += [label + warning for warning in report["warnings"]]
    if not corpus.validation_sets and config.holdout.valid is None:
        reporter.note("The corpus is too small to hold pairs out for validation and testing.")
    for source, target in corpus.bitexts[next(iter(corpus.splits))]:
        if config.cleaning.drop_copies is None and not are_distinct_languages(source, target):
            reporter.note(
                f"{source} and {target} are not taken for two languages, so pairs whose target "
                "is their source stay. See cleaning.drop_copies."
            )
    if config.corpus.tests and "test" not in corpus.splits and config.holdout.test is None:
        reporter.note(
            f"The test sets are {', '.join(config.corpus.tests)}, and none is held out of the "
            "training pairs. To hold one out as well, give holdout.test=N."
        )
    for warning in warnings:
        reporter.warn(warning)
    if corpus.is_multilingual:
        for direction in corpus.directions:
            own = [split for split in corpus.splits if direction in corpus.directions_of(split)]
            sizes = ", ".join(f"{corpus.bitext(split, direction).pairs:,} {split}" for split in own)
            reporter.note(f"{direction}: {sizes} pairs.")
    sizes = ", ".join(f"{pairs:,} {split}" for split, pairs in corpus.splits.items())
    reporter.note(f"Wrote {corpus.folder}: {sizes} pairs, with {READABLE_REPORT} and {DROPPED}.")


def _unfetched(config: CorpusConfig) -> tuple[Inputs, dict[Path, str]]:
    """Return the inputs with a placeholder path for each download, and those paths' checksums."""
    paths = {name: Path("<download>", name) for name in config.downloads}
    checksums = {paths[name]: each.checksum for name, each in config.downloads.items()}
    if config.is_multilingual:
        return find_multiway_inputs(config, paths).all_together(), checksums
    return find_inputs(config, paths), checksums


def fingerprint_of(config: Config) -> str:
    """Return a hash that changes when the corpus must be remade. Downloads count by checksum."""
    corpus = config.corpus
    inputs, checksums = _unfetched(corpus)
    hashes = {p: checksums.get(p) or file_hash(p) for p in {f.path for f in files_of(inputs)}}
    files = {s: [(hashes[f.path], f.member) for f in files_of(inputs, s)] for s in inputs}
    filters = [
        (part.source_code(), part.settings(config.cleaning.parts))
        for part in chosen_in(config.cleaning)
    ]
    settings = deciding_settings(as_flat(config))
    languages: object = corpus.source_lang, corpus.target_lang
    if corpus.is_multilingual:
        members = [Corpus.at(Path(each)).directions for each in corpus.join]
        languages = corpus.directions, corpus.both_ways, members
    return content_hash(languages, corpus.treebank, files, settings, *filters)


def own_files(config: CorpusConfig) -> dict[str, dict[str, str]]:
    """Return the hash of each file that is not a download, by split and then by path."""
    inputs, checksums = _unfetched(config)
    own = {
        split: dict.fromkeys(f.path for f in files_of(inputs, split) if f.path not in checksums)
        for split in inputs
    }
    return {split: {str(p.absolute()): file_hash(p) for p in paths} for split, paths in own.items()}
