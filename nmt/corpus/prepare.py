"""The `prepare` stage turns a corpus's description into clean splits in the workspace.

Every corpus takes the same steps, over one pair of languages or many: read, clean, hold out, write.
"""

import itertools
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from nmt.config.sections.corpus import CorpusConfig
from nmt.config.settings import Config
from nmt.config.validation import as_flat
from nmt.corpus.cleaning import clean
from nmt.corpus.documents import Mining, add_documents
from nmt.corpus.download import bytes_to_fetch, fetch_all
from nmt.corpus.holdout import hold_out
from nmt.corpus.inputs import CorpusInputs, find_inputs
from nmt.corpus.misaligned import drop_misaligned
from nmt.corpus.opus import OpusCorpus, choose_corpora
from nmt.corpus.origin import Origin, origin_of
from nmt.corpus.places import doubts_about, files_of
from nmt.corpus.prepared import (
    INCOMING,
    MANIFEST,
    REPORTS,
    REVERSED,
    Corpus,
    finish_moving_in,
    is_prepared,
)
from nmt.corpus.public import Credit, credits_of, with_public_data
from nmt.corpus.report import Reports, describe, write_reports
from nmt.corpus.split_names import check_split_names
from nmt.corpus.unpacked import find_unpacked, with_unpacked
from nmt.corpus.writing import foreseen_files, write_manifest, write_splits
from nmt.errors import NmtError
from nmt.progress import Reporter
from nmt.storage.files import cache_folder, check_free_space, set_aside, staged, taking_turns
from nmt.storage.migrations import deciding_settings
from nmt.storage.records import read_record
from nmt.storage.workspace import Workspace
from nmt.text.languages import check_identifiable

PARTIAL = ".partial"  # This folder holds the cleaned text, from which an interrupted job resumes.


def prepare(
    workspace: Workspace, config: Config, mirror: str | None, mining: Mining, reporter: Reporter
) -> Corpus:
    """Prepare the corpus, unless it was already made from the same text and settings."""
    name = _checked_name(config.corpus)
    folder, archives = workspace.corpus_folder(name), list(config.corpus.downloads)
    config, origin = _located(workspace, config, mirror, mining, reporter)
    places = itertools.chain(*config.corpus.places.values())
    if folder.resolve() in (Path(place).resolve() for place in places if Path(place).is_dir()):
        raise NmtError(
            f"The prepared files go into {folder} too. Name your files in it one by one."
        )
    with taking_turns(folder, reporter):
        earlier = Corpus.open(workspace, name) if is_prepared(folder) else None
        if earlier and not earlier.edited_files() and all(map(Path.exists, earlier.all_files())):
            if read_record(folder / MANIFEST)["fingerprint"] == origin.fingerprint:
                reporter.note(f"{folder} is up to date.")
                return earlier
            reporter.note(f"The files or settings of {name} changed: preparing it again.")

        if origin.unpacked:
            reporter.warn(
                f"The mirror's files stand in for {', '.join(archives)}. They have no published "
                "checksums, so they are taken as they are."
            )
        _check_space(folder, config.corpus, origin, mirror)
        downloaded = fetch_all(config.corpus.downloads, mirror, reporter)
        try:
            reports = _build(folder, downloaded, config, origin, earlier, mining, reporter)
        except NmtError:  # The input is at fault, so there is nothing to continue.
            shutil.rmtree(folder / PARTIAL, ignore_errors=True)
            raise
        finish_moving_in(folder)
        corpus = Corpus.open(workspace, name)
        for path in sorted(set(earlier.all_files() if earlier else []) - set(corpus.all_files())):
            if path.exists():  # The file is kept, since the files that it came from may be gone.
                kept = set_aside(path, "unused")
                reporter.note(f"{path.name} is no longer part of the corpus. It is now {kept}.")
    describe(corpus, config, reports, reporter)
    return corpus


def _build(
    folder: Path,
    downloaded: dict[str, Path],
    config: Config,
    origin: Origin,
    earlier: Corpus | None,
    mining: Mining,
    reporter: Reporter,
) -> Reports:
    """Make a new version of the corpus, ready to move into `folder`."""
    inputs = find_inputs(config.corpus, downloaded)
    add_documents(inputs, config, mining)
    check_split_names(config.corpus, list(inputs.all_together()), inputs.directions, earlier)
    _refuse_to_overwrite(folder, foreseen_files(inputs), inputs, earlier)
    _warn_of_doubts(inputs, config, reporter)

    pairs = clean(folder / PARTIAL, inputs, config, origin.fingerprint, reporter)
    drop_misaligned(pairs, config, earlier, mining)
    hold_out(pairs, inputs.validation_sets, config, earlier)

    reports = {str(pair.languages): pair.report() for pair in pairs}
    credits = _inherited_credits(folder, config.corpus)
    credits += credits_of(config.corpus, origin.opus, downloaded)
    with staged(folder / INCOMING) as new:
        new.mkdir()
        splits = write_splits(new, pairs, inputs)
        _refuse_to_overwrite(folder, sorted(path.name for path in new.iterdir()), inputs, earlier)
        write_manifest(new, splits, inputs, config, origin, earlier, credits)
        write_reports(new, reports, config.corpus.is_multilingual)
        shutil.rmtree(folder / PARTIAL, ignore_errors=True)
        for path in earlier.edited_files() if earlier else []:
            kept = set_aside(path, "edited")
            reporter.warn(f"{path} had changed, so it was made again. The changed file is {kept}.")
        new.rename(folder / INCOMING)  # A sync would be slow, and the checksums show any damage.
    return reports


def ensure_prepared(
    workspace: Workspace, config: Config, mirror: str | None, mining: Mining, reporter: Reporter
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
            _located(workspace, config, mirror, mining, reporter)
        except NmtError as missing:
            return _as_prepared(corpus, config, missing, reporter)
    return prepare(workspace, config, mirror, mining, reporter)


def _located(
    workspace: Workspace, config: Config, mirror: str | None, mining: Mining, reporter: Reporter
) -> tuple[Config, Origin]:
    """Say where each input is. What an earlier call found out about downloads still holds."""
    config = _with_members_found(workspace, config)
    corpus, manifest = config.corpus, workspace.corpus_folder(str(config.corpus.name)) / MANIFEST
    has_earlier = (corpus.downloads or corpus.opus) and manifest.exists()
    earlier: dict[str, Any] = read_record(manifest) if has_earlier else {}
    unpacked = find_unpacked(corpus, mirror, earlier.get("unpacked", {}))
    config, opus = with_unpacked(config, unpacked), []
    if corpus.opus:
        chosen = [OpusCorpus(**each) for each in earlier.get("opus", [])]
        asked = earlier.get("opus_request") == corpus.opus_request
        opus = (
            chosen if asked else choose_corpora(corpus.opus_names, corpus.pairs, chosen, reporter)
        )
    config = replace(config, corpus=with_public_data(config.corpus, opus))
    return config, origin_of(config, mining)._replace(unpacked=unpacked, opus=opus)


def _inherited_credits(folder: Path, config: CorpusConfig) -> list[Credit]:
    """Collect the credits of the corpora that this one joins or reverses."""
    parents = {Path(place).parent for place in config.train if folder.name.endswith(REVERSED)}
    folders = [*map(Path, config.join), *(each for each in parents if (each / MANIFEST).exists())]
    credits = (credit for each in folders for credit in Corpus.at(each).credits)
    return list({(credit["name"], credit["version"]): credit for credit in credits}.values())


def folder_of_member(workspace: Workspace, member: str) -> Path:
    """Locate a joined corpus. One in this workspace goes by name, so the workspace can move."""
    return Path(member) if Path(member).is_absolute() else workspace.corpus_folder(member)


def _with_members_found(workspace: Workspace, config: Config) -> Config:
    folders = [str(folder_of_member(workspace, each).absolute()) for each in config.corpus.join]
    return replace(config, corpus=replace(config.corpus, join=folders))


def _checked_name(config: CorpusConfig) -> str:
    if config.opus and not config.opus_names:
        raise NmtError("`opus` names no corpus. `nmt corpora` lists what there is.")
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


def _check_space(folder: Path, config: CorpusConfig, origin: Origin, mirror: str | None) -> None:
    own = sum(Path(path).stat().st_size for files in origin.own_files.values() for path in files)
    written = sum(path.stat().st_size for path in (folder / PARTIAL).glob("*/*"))
    text = max(0, own + config.text_gb * 1e9 - written)
    check_free_space([(folder, text), (cache_folder(), bytes_to_fetch(config.downloads, mirror))])


def _refuse_to_overwrite(
    folder: Path, names: list[str], inputs: CorpusInputs, earlier: Corpus | None
) -> None:
    read = {file.path.resolve() for file in files_of(inputs.all_together())}
    ours = [*earlier.all_files(), *(folder / n for n in earlier.reports)] if earlier else []
    for path in [*(folder / name for name in [*names, *REPORTS]), *ours]:
        if path.exists() and (path not in ours or path.resolve() in read):
            raise NmtError(
                f"Preparing {folder.name} would overwrite your file {path}. Give the corpus "
                f"another name, or move your files to a folder such as {folder}/raw."
            )


def _warn_of_doubts(inputs: CorpusInputs, config: Config, reporter: Reporter) -> None:
    if config.cleaning.drop_wrong_language:
        unknown = (code for pair in inputs.by_pair for code in check_identifiable(pair))
        for language in dict.fromkeys(unknown):
            reporter.warn(f"py3langid does not know {language}, so that side is not checked.")
    for warning in doubts_about(config.corpus, inputs.all_together()):
        reporter.warn(warning)
