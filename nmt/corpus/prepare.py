"""The `prepare` stage: from a corpus's description to clean splits in the workspace."""

import itertools
import shutil
from pathlib import Path

from nmt.config import Config, CorpusConfig
from nmt.corpus import holdout
from nmt.corpus.download import bytes_to_fetch, cache_folder, fetch_all
from nmt.corpus.identify import check_identifiable
from nmt.corpus.identity import deciding_settings, files_of, fingerprint_of, own_files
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
from nmt.corpus.space import check_free_space
from nmt.corpus.writing import SplitWriter
from nmt.errors import NmtError
from nmt.progress import Reporter
from nmt.storage import new_file, read_record, taking_turns, write_record
from nmt.text import read_lines
from nmt.workspace import Workspace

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
        if earlier and all(path.exists() for path in earlier.all_files()):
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
        (folder / PARTIAL).rename(folder / INCOMING)
        finish_moving_in(folder)

        corpus = Corpus.open(workspace, name)
        for path in sorted(set(earlier.all_files() if earlier else []) - set(corpus.all_files())):
            if path.exists():  # Not deleted: the files that it came from may be gone.
                kept = path.replace(path.with_name(f"{path.name}.unused"))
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
        if not config.corpus.names_files:
            return Corpus.open(workspace, name)
        try:
            fingerprint_of(config)
        except NmtError as missing:
            return _as_prepared(Corpus.open(workspace, name), config, missing, reporter)
    return prepare(workspace, config, mirror, reporter)


def _checked_name(config: CorpusConfig) -> str:
    if config.treebank and not config.names_files:
        raise NmtError(f"To prepare {config.name}, name its trees: --wsj FOLDER, or --train PATH.")
    if not (config.name and config.names_files and config.source_lang and config.target_lang):
        raise NmtError(
            f"To prepare {config.name} from your own files, give -s LANG, -t LANG and --train PATH."
        )
    return config.name


def _as_prepared(corpus: Corpus, config: Config, missing: NmtError, reporter: Reporter) -> Corpus:
    changed = corpus.changed_inputs(*corpus.splits)
    if read_record(corpus.folder / MANIFEST)["cleaning"] != deciding_settings(config):
        changed.append("The cleaning")
    if changed:
        raise NmtError(
            f"{changed[0]} has changed, but {corpus.name} cannot be prepared again: {missing}"
        )
    reporter.note(f"Original files of {corpus.name} are gone: using it as prepared.")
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
    ours = [*earlier.all_files(), *earlier.reports()] if earlier else []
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
    writer = SplitWriter(folder, config, fingerprint)
    splits = dict.fromkeys(inputs, 0)
    for split, readers in reversed(inputs.items()):  # Training text comes last.
        splits[split] = writer.write(split, readers, reporter)
        if not splits[split]:
            why = explain_emptiness(writer.findings, split)
            raise NmtError(f"{readers[0].files[0]} gives no {split} pairs. {why}")
        if split == "train":
            continue
        # Nobody names the same files by mistake: it is a check that a model can learn them.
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
        assigned = holdout.assign(facts["source"], list(splits), config.holdout)
        held_out, facts = holdout.count(assigned), facts[assigned == 0]
        splits["train"] = len(facts)
        _refuse_to_overwrite(folder.parent, list(held_out), inputs, corpus, earlier)
        for language in languages if held_out else ():
            holdout.deal_out(folder, language, assigned)

    manifest = {
        "description": corpus.description,
        "source_lang": corpus.source_lang,
        "target_lang": corpus.target_lang,
        "treebank": corpus.treebank,
        "splits": splits | held_out,
        "characters": _count_characters(
            [folder / f"{next(iter(splits))}.{lang}" for lang in languages]
        ),
        "began_in_format_1": bool(earlier and earlier.began_in_format_1),
        "inputs": own_files(corpus),
        "cleaning": deciding_settings(config),
        "fingerprint": fingerprint,
    }
    report = make_report(writer.findings, facts["words"], languages, held_out)
    write_record(folder / MANIFEST, manifest)
    write_record(folder / REPORT, report)
    with new_file(folder / READABLE_REPORT) as stream:
        stream.write("\n".join([*as_text(report), ""]).encode(errors="replace"))
    return report


def _count_characters(paths: list[Path]) -> int:
    """Distinct ones, in the first lines. A vocabulary must have room for them."""
    return len(
        set().union(
            *(set("".join(itertools.islice(read_lines(p), _ALPHABET_LINES))) for p in paths)
        )
    )


def _describe(corpus: Corpus, config: Config, report: Report, reporter: Reporter) -> None:
    if config.corpus.description:
        reporter.note(config.corpus.description)
    for line in summary(report):
        reporter.note(line)
    if "valid" not in corpus.splits and config.holdout.valid is None:
        reporter.note("The corpus is too small to hold pairs out for validation and testing.")
    for warning in report["warnings"]:
        reporter.warn(warning)
    sizes = ", ".join(f"{pairs:,} {split}" for split, pairs in corpus.splits.items())
    reporter.note(f"Wrote {corpus.folder}: {sizes} pairs, with {READABLE_REPORT} and {DROPPED}.")
