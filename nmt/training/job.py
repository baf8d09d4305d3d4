"""Get a run ready: its data made or found again, its settings checked, its checkpoint chosen.

One process does this, while it holds the run's lock. The others are sent the resulting `Job`.
"""

import dataclasses
import functools
import json
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from nmt.config.settings import Architecture, Config, is_fixed
from nmt.config.validation import as_flat
from nmt.corpus.prepare import ensure_prepared
from nmt.corpus.prepared import Corpus, is_prepared
from nmt.data.binarize import TokenFolder, ensure_tokens, token_folder
from nmt.data.bpe import ensure_vocabulary, open_vocabulary
from nmt.errors import NmtError
from nmt.model.config import WEIGHTS, ModelConfig, TokenConfig, read_model_config
from nmt.model.folder import read_vocabulary
from nmt.progress import Reporter, Silent, counted
from nmt.registry import with_part_settings
from nmt.storage.files import remove_leftovers
from nmt.storage.records import write_record
from nmt.storage.tensors import read_tensors
from nmt.storage.workspace import Workspace
from nmt.tokenizers.base import Tokenizer, Vocabulary
from nmt.training.batches import TrainingData, length_limit
from nmt.training.checkpoints import Checkpoint, Progress, newest_sound_checkpoint, prune, publish
from nmt.training.run import CONFIG, LOG, RECORD, Run
from nmt.training.schedules import total_steps
from nmt.training.seen import record_seen
from nmt.training.validation import validation_pairs

_OF_ONE_INVOCATION = [
    f"train.{key}" for key in ("max_steps", "max_epochs", "max_hours", "max_tokens", "patience")
]


@dataclass(frozen=True)
class Job:
    run: Run
    config: Config
    model_config: ModelConfig
    token_folders: list[Path]  # The main corpus's first.
    updates_per_epoch: int
    checkpoint: Checkpoint | None
    began: float  # When this invocation did, for `train.max_hours`.

    @property
    def last_step(self) -> int:
        return total_steps(self.config.train, self.updates_per_epoch)

    def open_data(self) -> tuple[Vocabulary, list[TokenFolder]]:
        vocabulary = open_vocabulary(self.token_folders[0].parent)
        return vocabulary, [TokenFolder.open(path, vocabulary) for path in self.token_folders]

    def why_finished(self, progress: Progress) -> str | None:
        train = self.config.train
        if progress.step >= self.last_step:
            key = "max_steps" if self.last_step == train.max_steps else "max_epochs"
            return f"it reached train.{key}={getattr(train, key)}"
        if train.patience and progress.validations_since_best(train.best_metric) >= train.patience:
            return f"the {train.best_metric} did not improve for train.patience={train.patience}"
        return None


def corpus_weights(config: Config) -> dict[str, float]:
    assert config.corpus.name
    return {config.corpus.name: 1.0} | dict(sorted(config.train.mix.items()))


def set_up(
    workspace: Workspace, run: Run, config: Config, mirror: str | None, reporter: Reporter
) -> Job | None:
    """None if the run is already finished."""
    for folder in (run.checkpoints, run.last, run.best):
        remove_leftovers(folder)
    if run.has_weights:
        job = _continued(workspace, run, config, reporter)
    else:
        job = _new(workspace, run, config, mirror, reporter)
    assert config.corpus.name
    workspace.mark_used("corpus", config.corpus.name)
    workspace.mark_used("run", run.name)
    return job


def _new(
    workspace: Workspace, run: Run, config: Config, mirror: str | None, reporter: Reporter
) -> Job:
    began = time.time()
    for name in (CONFIG, LOG):
        if (run.folder / name).exists() and not (run.folder / RECORD).exists():
            raise NmtError(
                f"The run would overwrite your {run.folder / name}. Choose another `run`."
            )
    corpus = ensure_prepared(workspace, config, mirror, reporter)
    corpora = [corpus, *(Corpus.open(workspace, name) for name in list(corpus_weights(config))[1:])]
    stored = {key: getattr(corpus, key) for key in ("source_lang", "target_lang", "treebank")}
    config = dataclasses.replace(config, corpus=dataclasses.replace(config.corpus, **stored))
    for other in corpora[1:]:
        if mismatch := corpus.mismatch(other.folder, other.source_lang, other.target_lang):
            reporter.warn(mismatch)
        other.check("train", reporter)

    if config.train.init_from:
        trained = read_model_config(folder := Path(config.train.init_from))
        _check_same_structure(folder, trained.architecture, config.model)
        if mismatch := corpus.mismatch(folder, trained.source_lang, trained.target_lang):
            reporter.warn(mismatch)
        vocabulary, tokens = read_vocabulary(folder), trained.tokens
        read_tensors(folder / WEIGHTS)  # Damage should show before the corpus is binarized.
        _check_subwords_suit(folder, vocabulary.source, corpora, config, reporter)
        reporter.note(f"Starting from the weights and subwords of {folder}.")
    else:
        vocabulary = ensure_vocabulary(corpora, config.subwords, reporter)
        tokens = TokenConfig.of(vocabulary)

    folders = [ensure_tokens(each, vocabulary, reporter) for each in corpora]
    data = TrainingData(folders, list(corpus_weights(config).values()), vocabulary, config)
    _check_lengths(data, folders, corpora, config, reporter)
    _check_validation(folders[0], config, reporter)
    languages, tags = config.corpus.languages, _leading_tags(data, vocabulary.source)
    model_config = ModelConfig(config.model, tokens, config.search, *languages, tags)
    paths = [each.folder for each in folders]
    job = Job(run, config, model_config, paths, data.count_updates(), None, began)
    record = {
        "vocabulary": vocabulary.hash,
        "tokens": [path.relative_to(workspace.root).as_posix() for path in paths],
        "updates_per_epoch": job.updates_per_epoch,
        "seen": record_seen(run, folders, config.train.init_from),
        "starts": [],
    }
    write_record(run.folder / RECORD, record)
    run.write_config(config)
    return job


def _continued(workspace: Workspace, run: Run, config: Config, reporter: Reporter) -> Job | None:
    began = time.time()
    changes = _accepted_changes(run, config)
    checkpoint = newest_sound_checkpoint(run, reporter)
    record = run.read_record()
    model_config = dataclasses.replace(read_model_config(checkpoint.folder), search=config.search)
    paths = [workspace.root / path for path in record["tokens"]]
    job = Job(run, config, model_config, paths, record["updates_per_epoch"], checkpoint, began)

    if reason := job.why_finished(checkpoint.progress()):
        _refuse_changes_to_finished(run, changes, reporter)
        # A kill just after the last checkpoint may have left these undone.
        publish(run, run.read_config().train)
        prune(run, run.read_config().train)
        if not run.finished:
            run.update_record(finished=True, stopped=reason)
        reporter.note(
            f"{run.folder} is finished at step {checkpoint.step:,}: {reason}. Nothing to do. "
            "Raise that limit to train on, or give the run another name to start afresh."
        )
        return None

    vocabulary = read_vocabulary(checkpoint.folder)
    for name, path in zip(corpus_weights(config), paths, strict=True):
        _find_tokens_again(workspace, name, path, vocabulary, reporter)
    _check_validation(job.open_data()[1][0], config, reporter)
    reporter.note(f"Continuing {run.folder} from step {checkpoint.step:,}.")
    for change in changes.values():
        reporter.note(f"Changed {change}")
    run.write_config(config)
    publish(run, config.train)
    return job


def _find_tokens_again(
    workspace: Workspace, name: str, path: Path, vocabulary: Vocabulary, reporter: Reporter
) -> None:
    corpus = Corpus.open(workspace, name) if is_prepared(workspace.corpus_folder(name)) else None
    if corpus and not all(file.exists() for file in corpus.all_files()):
        corpus = None
    if corpus and token_folder(corpus, vocabulary) == path:
        ensure_tokens(corpus, vocabulary, Silent())
    elif path.exists():
        TokenFolder.open(path, vocabulary).verified(vocabulary)
        if corpus:
            reporter.note(f"{name} has changed, but the run keeps the text that it began with.")
    else:
        raise NmtError(
            f"The run's token files, {path}, are gone. Prepare {name} again from the same text "
            "and settings, or start another `run` with this run's last model as `init_from`."
        )


def _check_subwords_suit(
    folder: Path, tokenizer: Tokenizer, corpora: list[Corpus], config: Config, reporter: Reporter
) -> None:
    if config.train.subword_sampling and not tokenizer.can_resegment:
        raise NmtError(
            f"train.subword_sampling needs subwords that nmt learned, and {folder} has imported "
            "ones. Leave it out."
        )
    for corpus in corpora:
        if corpus.source_tag and corpus.source_tag not in tokenizer.tags:
            reporter.warn(f"{folder} has no piece for {corpus.source_tag}, so it is cut up.")


def _leading_tags(data: TrainingData, tokenizer: Tokenizer) -> list[str]:
    """The tags that the training sources start with, if all in a sample do."""
    if not tokenizer.tags:
        return []
    found = {
        tokenizer.split_tag(tokenizer.decode(part[index]))[0].partition(" ")[0]
        for part in data.stored.source.parts
        for index in range(0, len(part), len(part) // 2000 + 1)
    }
    return [] if "" in found else sorted(found)


def _check_lengths(
    data: TrainingData,
    folders: list[TokenFolder],
    corpora: list[Corpus],
    config: Config,
    reporter: Reporter,
) -> None:
    for corpus, folder, pool in zip(corpora, folders, data.pools, strict=True):
        over = f"over {length_limit(config)} tokens (train.max_length, model.max_positions)"
        if not len(pool.pairs):
            raise NmtError(f"Every training pair of {corpus.name} is {over}. Raise the limit.")
        if left_out := folder.splits["train"]["pairs"] - len(pool.pairs):
            reporter.warn(f"Leaving out {counted(left_out, 'pair')} of {corpus.name}: {over}.")


def _check_validation(tokens: TokenFolder, config: Config, reporter: Reporter) -> None:
    if "valid" not in tokens.splits:
        lack = f"{config.corpus.name} has no validation set"
        if config.train.patience:
            raise NmtError(f"{lack}, which train.patience needs. Prepare it with `valid`.")
        reporter.warn(
            f"{lack}, so the run will have no best model. Prepare it with `valid` for one."
        )
        return
    usable, limit = validation_pairs(tokens, config), length_limit(config)
    if not len(usable.numbers):
        raise NmtError(f"Every validation pair is over {limit} tokens. Raise train.max_length.")
    if left_out := len(usable.pairs) - len(usable.numbers):
        reporter.warn(
            f"The validation loss leaves out {counted(left_out, 'pair')} over {limit} tokens. "
            "The score counts every line."
        )


def _differences(old: Mapping[str, object], new: Mapping[str, object]) -> dict[str, str]:
    shown = functools.partial(json.dumps, ensure_ascii=False)
    return {
        key: f"{key}: {shown(old.get(key))} -> {shown(new.get(key))}"
        for key in {**old, **new}
        if old.get(key) != new.get(key)
    }


def _accepted_changes(run: Run, config: Config) -> dict[str, str]:
    """Describe how `config` differs from the run's, or refuse it."""
    stored = run.read_config()
    # A plug-in may have gained a setting since, and its default is no change.
    stored = dataclasses.replace(stored, model=with_part_settings(stored.model))
    changes = _differences(as_flat(stored), as_flat(config))
    if refused := [change for key, change in changes.items() if is_fixed(key)]:
        raise NmtError(
            f"{run.folder} cannot continue with these changes:\n  " + "\n  ".join(refused) + "\n"
            "Leave them out to continue it, or name another run with `run`. "
            f"Add `init_from={run.last}` to keep its weights."
        )
    return changes


def _refuse_changes_to_finished(run: Run, changes: dict[str, str], reporter: Reporter) -> None:
    """A script that is run again may give other limits or devices, which only get a warning."""
    # The recipes of earlier releases had no pause between saves.
    harmless = ("train.devices", "train.min_save_minutes")
    changes = {key: change for key, change in changes.items() if key not in harmless}
    if refused := [change for key, change in changes.items() if key not in _OF_ONE_INVOCATION]:
        raise NmtError(
            f"{run.folder} is finished, so these were not applied:\n  "
            + "\n  ".join(refused)
            + "\n"
            "To train with them, start another run with `run=NEW`, or raise this one's limit."
        )
    for change in changes.values():
        reporter.warn(f"{run.folder} is finished, so this was not applied: {change}")


def _check_same_structure(folder: Path, trained: Architecture, wanted: Architecture) -> None:
    if changes := _differences(with_part_settings(trained).structure(), wanted.structure()):
        raise NmtError(
            f"The architecture comes from {folder}, and only its dropout rates may change:\n  "
            + "\n  ".join(changes.values())
            + "\nLeave these settings out, or train without `init_from`."
        )
