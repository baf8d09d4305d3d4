"""The `prepare` stage: from a corpus's description to clean splits in the workspace."""

import itertools
import shutil
from pathlib import Path
from typing import Any

from nmt.config.settings import Config, CorpusConfig
from nmt.config.validation import as_flat
from nmt.corpus import holdout
from nmt.corpus.download import bytes_to_fetch, fetch_all
from nmt.corpus.inputs import Inputs, doubts_about, find_inputs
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
from nmt.corpus.writing import SplitWriter
from nmt.errors import NmtError
from nmt.formats.reader import TextFile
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
from nmt.storage.migrations import FORMAT_1_SETTINGS
from nmt.storage.records import read_record, write_record
from nmt.storage.workspace import Workspace
from nmt.text.languages import are_distinct_languages, check_identifiable
from nmt.text.lines import read_lines

PARTIAL = ".partial"  # The files being written. They stay after an interruption, to be continued.
_ALPHABET_LINES = 20_000


def prepare(workspace: Workspace, config: Config, mirror: str | None, reporter: Reporter) -> Corpus:
    """Prepare the corpus, unless it was already made from the same text and settings."""
    name = _checked_name(config.corpus)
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
        inputs = find_inputs(config.corpus, fetch_all(config.corpus.downloads, mirror, reporter))
        try:
            report = _write_corpus(folder / PARTIAL, inputs, config, fingerprint, earlier, reporter)
        except NmtError:  # The input is at fault, so there is nothing to continue.
            shutil.rmtree(folder / PARTIAL, ignore_errors=True)
            raise
        for path in edited:
            kept = set_aside(path, "edited")
            reporter.warn(f"{path} had changed, so it was made again. The other one is {kept}.")
        (folder / PARTIAL).rename(folder / INCOMING)
        finish_moving_in(folder)

        corpus = Corpus.open(workspace, name)
        for path in sorted(set(earlier.all_files() if earlier else []) - set(corpus.all_files())):
            if path.exists():  # Not deleted: the files that it came from may be gone.
                kept = set_aside(path, "unused")
                reporter.note(f"{path.name} is no longer part of the corpus. It is now {kept}.")
    _describe(corpus, config, report, reporter)
    return corpus


def ensure_prepared(
    workspace: Workspace, config: Config, mirror: str | None, reporter: Reporter
) -> Corpus:
    """`prepare` for later stages: a corpus stays usable after the files it came from are gone."""
    name = config.corpus.name
    assert name
    if is_prepared(workspace.corpus_folder(name)):
        corpus = Corpus.open(workspace, name)
        corpus.refuse_edits()
        if not config.corpus.names_files:
            return corpus
        try:
            fingerprint_of(config)
        except NmtError as missing:
            return _as_prepared(corpus, config, missing, reporter)
    return prepare(workspace, config, mirror, reporter)


def _checked_name(config: CorpusConfig) -> str:
    if config.treebank and not config.names_files:
        raise NmtError(f"To prepare {config.name}, name its trees: `wsj=FOLDER` or `train=PATH`.")
    if not (config.name and config.names_files and config.source_lang and config.target_lang):
        raise NmtError(
            f"To prepare {config.name} from your own files, give `source_lang`, `target_lang` "
            "and `train`."
        )
    return config.name


def _as_prepared(corpus: Corpus, config: Config, missing: NmtError, reporter: Reporter) -> Corpus:
    changed = corpus.changed_inputs(*corpus.splits)
    if corpus.cleaning != deciding_settings(config):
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
    folder: Path, splits: list[str], inputs: Inputs, config: CorpusConfig, earlier: Corpus | None
) -> None:
    read = {file.path.resolve() for file in files_of(inputs)}
    ours = [*earlier.all_files(), *(folder / n for n in earlier.reports)] if earlier else []
    names = [f"{split}.{lang}" for split in splits for lang in config.languages]
    for path in [*(folder / name for name in [*names, REPORT, READABLE_REPORT, DROPPED]), *ours]:
        if path.exists() and (path not in ours or path.resolve() in read):
            raise NmtError(
                f"Preparing {config.name} would overwrite your file {path}. Give the corpus "
                f"another name, or move your files to a folder such as {folder}/raw."
            )


def _write_corpus(
    folder: Path,
    inputs: Inputs,
    config: Config,
    fingerprint: str,
    earlier: Corpus | None,
    reporter: Reporter,
) -> Report:
    """Write the splits, the manifest and the report. Return the report."""
    corpus, languages = config.corpus, config.corpus.languages
    _refuse_to_overwrite(folder.parent, list(inputs), inputs, corpus, earlier)
    if config.cleaning.drop_wrong_language:
        for language in check_identifiable(languages):
            reporter.warn(f"py3langid does not know {language}, so that side is not checked.")
    for warning in doubts_about(corpus, inputs):
        reporter.warn(warning)
    writer = SplitWriter(folder, config, fingerprint, reporter)
    splits = dict.fromkeys(inputs, 0)
    for split, readers in reversed(inputs.items()):  # Training text comes last.
        splits[split] = writer.write(split, readers)
        if not splits[split]:
            why = explain_emptiness(writer.findings, split)
            raise NmtError(f"{readers[0].files[0]} gives no {split} pairs. {why}")
        if split == "train":
            continue
        # Testing on the training files is a deliberate check that a model can learn them.
        if "train" in inputs and files_of(inputs, split) == files_of(inputs, "train"):
            reporter.warn(
                f"The {split} split is the training text, so its scores will be too high."
            )
        else:
            writer.keep_out_of_training(split)
    facts = writer.facts()
    writer.finish()

    held_out: dict[str, int] = {}
    if "train" in splits:  # A data-bin that was published for testing has none.
        may_hold_out = any(
            split not in splits and getattr(config.holdout, split) != 0
            for split in ("valid", "test")
        )
        before = holdout.Earlier.of(earlier) if earlier and may_hold_out else None
        assigned = holdout.assign(facts["source"], list(splits), config.holdout, before)
        if before and (moved := before.had_in("train", facts["source"][assigned > 0]).sum()):
            writer.findings["warnings"].append(
                f"{moved:,} of the held-out pairs were training text until now, so they cannot "
                "test a model that was trained before."
            )
        held_out, facts = holdout.count(assigned), facts[assigned == 0]
        splits["train"] = len(facts)
        _refuse_to_overwrite(folder.parent, list(held_out), inputs, corpus, earlier)
        if held_out:
            for language in languages:
                holdout.deal_out(folder, language, assigned)

    file_names = [f"{split}.{lang}" for split in splits | held_out for lang in languages]
    manifest = {
        "description": corpus.description,
        "source_lang": corpus.source_lang,
        "target_lang": corpus.target_lang,
        "treebank": corpus.treebank,
        "splits": splits | held_out,
        "characters": _count_characters(
            [folder / f"{next(iter(splits))}.{lang}" for lang in languages]
        ),
        "kept_settings": earlier.kept_settings if earlier else {},
        "reports": [REPORT, READABLE_REPORT, DROPPED],
        "checksums": {name: file_hash(folder / name) for name in file_names},
        "inputs": own_files(corpus),
        "cleaning": deciding_settings(config),
        "fingerprint": fingerprint,
    }
    report = make_report(writer.findings, facts["words"], languages, held_out)
    write_record(folder / MANIFEST, manifest)
    write_record(folder / REPORT, report, editable=True)
    write_file(folder / READABLE_REPORT, "\n".join([*as_text(report), ""]).encode(errors="replace"))
    return report


def _count_characters(paths: list[Path]) -> int:
    """Distinct ones, in the first lines. A vocabulary must have room for them."""
    lines = [line for path in paths for line in itertools.islice(read_lines(path), _ALPHABET_LINES)]
    return len(set("".join(lines)))


def _describe(corpus: Corpus, config: Config, report: Report, reporter: Reporter) -> None:
    if config.corpus.description:
        reporter.note(config.corpus.description)
    for line in summary(report):
        reporter.note(line)
    if "valid" not in corpus.splits and config.holdout.valid is None:
        reporter.note("The corpus is too small to hold pairs out for validation and testing.")
    if config.cleaning.drop_copies is None and not are_distinct_languages(*config.corpus.languages):
        reporter.note(
            f"{corpus.source_lang} and {corpus.target_lang} are not taken for two languages, so "
            "pairs whose target is their source stay. See cleaning.drop_copies."
        )
    if config.corpus.tests and "test" not in corpus.splits and config.holdout.test is None:
        reporter.note(
            f"The test sets are {', '.join(config.corpus.tests)}, and none is held out of the "
            "training pairs. For one of that kind too, give holdout.test=N."
        )
    for warning in report["warnings"]:
        reporter.warn(warning)
    sizes = ", ".join(f"{pairs:,} {split}" for split, pairs in corpus.splits.items())
    reporter.note(f"Wrote {corpus.folder}: {sizes} pairs, with {READABLE_REPORT} and {DROPPED}.")


def deciding_settings(config: Config) -> dict[str, Any]:
    """Those that decide, with the files, what the splits hold."""
    flat, cleaning = as_flat(config), config.cleaning
    settings: dict[str, Any] = {"max_words": cleaning.max_words, "max_ratio": cleaning.max_ratio}
    settings |= {key: flat[key] for key, old in FORMAT_1_SETTINGS.items() if flat[key] != old}
    return settings | ({"cleaning.filters": cleaning.filters} if cleaning.filters else {})


def files_of(inputs: Inputs, *splits: str) -> list[TextFile]:
    return [file for split in splits or inputs for reader in inputs[split] for file in reader.files]


def _unfetched(config: CorpusConfig) -> tuple[Inputs, dict[Path, str]]:
    """The inputs with a made-up path for each download, and the checksum behind each such path."""
    paths = {name: Path("<download>", name) for name in config.downloads}
    return find_inputs(config, paths), {paths[n]: d.checksum for n, d in config.downloads.items()}


def fingerprint_of(config: Config) -> str:
    """A corpus is made again only when this changes. Downloads count by checksum, unfetched."""
    corpus = config.corpus
    inputs, checksums = _unfetched(corpus)
    files = {
        split: [
            (checksums.get(f.path) or file_hash(f.path), f.member) for f in files_of(inputs, split)
        ]
        for split in inputs
    }
    filters = [
        (part.source_code(), part.settings(config.cleaning.parts))
        for part in chosen_in(config.cleaning)
    ]
    settings = deciding_settings(config)
    return content_hash(corpus.languages, corpus.treebank, files, settings, *filters)


def own_files(config: CorpusConfig) -> dict[str, dict[str, str]]:
    """By split, the hash of each file that is not a download."""
    inputs, checksums = _unfetched(config)
    own = {s: [f.path for f in files_of(inputs, s) if f.path not in checksums] for s in inputs}
    return {split: {str(p.absolute()): file_hash(p) for p in paths} for split, paths in own.items()}
