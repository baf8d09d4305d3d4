"""Get a run ready: its data made or found again, its settings checked, its checkpoint chosen.

One process does this, while it holds the run's lock. The others are sent the resulting `Job`.
"""

import dataclasses
import time
from dataclasses import dataclass
from pathlib import Path

from nmt.config.effects import without_effect
from nmt.config.settings import Config
from nmt.corpus.prepared import Corpus, is_prepared
from nmt.data.binarize import TokenFolder, ensure_tokens, token_folder
from nmt.data.bpe import ensure_vocabulary, open_vocabulary
from nmt.data.token_files import Ints
from nmt.errors import NmtError
from nmt.finetuning.directions import (
    RunDirections,
    directions_of_fine_tuning,
    refuse_multilingual_additions,
)
from nmt.finetuning.pretrained_model import clear_start, fitted_start, store_start
from nmt.model.config import WEIGHTS, ModelConfig, Provenance, TokenConfig, read_model_config
from nmt.model.folder import read_vocabulary
from nmt.model.languages import ModelLanguages
from nmt.progress import Reporter, Silent, counted
from nmt.runs.changed_settings import (
    accepted_changes,
    check_same_structure,
    refuse_changes_to_finished,
)
from nmt.runs.contamination import decontaminate
from nmt.runs.provenance import with_current_settings, with_run
from nmt.runs.run import CONFIG, LOG, RECORD, Run
from nmt.runs.seen_sentences import read_left_out, store_left_out
from nmt.storage.files import file_hash, remove_leftovers
from nmt.storage.records import write_record
from nmt.storage.tensors import read_tensors
from nmt.storage.workspace import Workspace
from nmt.text.directions import Direction
from nmt.tokenizers.base import Vocabulary
from nmt.training.batches import RunCorpus, TrainingData
from nmt.training.checkpoints import (
    Checkpoint,
    Progress,
    newest_sound_checkpoint,
    prune,
    publish,
)
from nmt.training.data_checks import (
    check_usable_pairs,
    check_validation,
    corpus_weights,
    has_paragraphs,
    leading_tags,
    warn_of_unknown_targets,
)
from nmt.training.directions import (
    check_mixed_corpora,
    describe_sampling,
    directions_of_new_model,
    why_not_reversible,
    with_directions,
)
from nmt.training.schedules import total_steps
from nmt.training.word_level_distillation import check_teachers


@dataclass(frozen=True)
class Job:
    run: Run
    config: Config
    model_config: ModelConfig
    token_folders: list[Path]  # The main corpus's first.
    directions: RunDirections
    updates_per_epoch: int
    checkpoint: Checkpoint | None
    began: float  # When this invocation did, for `train.max_hours`.
    new_rows: list[int]  # That the source's and the target's embeddings got for fine-tuning.
    left_out: Ints  # The pairs that have a held-out sentence, numbered through all corpora.
    both_ways_epochs: int = 0  # Settled when the run begins, so a higher limit does not move it.

    @property
    def start(self) -> Path:
        """The model to fine-tune."""
        is_own = self.config.train.lora_rank or self.run.start.exists()
        return self.run.start if is_own else Path(self.config.train.init_from or "")

    @property
    def last_step(self) -> int:
        return total_steps(self.config.train, self.updates_per_epoch)

    def open_data(self) -> tuple[Vocabulary, list[RunCorpus]]:
        vocabulary = open_vocabulary(self.token_folders[0].parent)
        languages, corpora = ModelLanguages(self.model_config, vocabulary), []
        weights = corpus_weights(self.config).values()
        for number, (path, weight) in enumerate(zip(self.token_folders, weights, strict=True)):
            directions = self.directions[number] if self.directions else []
            leading = list(map(languages.leading_ids, directions))
            corpora.append(
                RunCorpus(TokenFolder.open(path, vocabulary), weight, directions, leading)
            )
        return vocabulary, corpora

    def why_finished(self, progress: Progress) -> str | None:
        train = self.config.train
        if progress.step >= self.last_step:
            key = "max_steps" if self.last_step == train.max_steps else "max_epochs"
            return f"it reached train.{key}={getattr(train, key)}"
        if train.patience and progress.validations_since_best(train) >= train.patience:
            metric = progress.deciding_metric(train)
            return f"the {metric} did not improve for train.patience={train.patience}"
        return None


def set_up(workspace: Workspace, run: Run, config: Config, reporter: Reporter) -> Job | None:
    """None if the run is already finished. A new run's corpus has been prepared."""
    for folder in (run.checkpoints, run.last, run.best):
        remove_leftovers(folder)
    if run.has_weights:
        job = _continued(workspace, run, config, reporter)
    else:
        job = _new(workspace, run, config, reporter)
    assert config.corpus.name
    workspace.mark_used("corpus", config.corpus.name)
    workspace.mark_used("run", run.name)
    return job


def _new(workspace: Workspace, run: Run, config: Config, reporter: Reporter) -> Job:
    began = time.time()
    for name in (CONFIG, LOG):
        if (run.folder / name).exists() and not (run.folder / RECORD).exists():
            raise NmtError(
                f"The run would overwrite your {run.folder / name}. Choose another `run`."
            )
    clear_start(run, config.train)
    corpora = [Corpus.open(workspace, name) for name in corpus_weights(config)]
    corpus = corpora[0]
    stored = {key: getattr(corpus, key) for key in ("source_lang", "target_lang", "treebank")}
    config = dataclasses.replace(config, corpus=dataclasses.replace(config.corpus, **stored))
    if config.model.next_word and not corpus.treebank:
        raise NmtError(
            f"model.next_word is for a parser, and {corpus.name} is no treebank. Leave it out."
        )
    for other in corpora[1:]:
        other.check("train", reporter)

    start, provenance = None, Provenance()
    if config.train.init_from:
        trained = read_model_config(folder := Path(config.train.init_from))
        check_same_structure(folder, trained.architecture, config.model)
        read_tensors(folder / WEIGHTS)  # Damage should show before the corpus is binarized.
        reporter.note(f"Starting from the weights and subwords of {folder}.")
        start = fitted_start(folder, corpora, config.train, reporter)
        vocabulary, tokens = start.languages.vocabulary, start.languages.config.tokens
        directions = directions_of_fine_tuning(corpora, start.languages, folder)
        mismatch = corpus.mismatch(folder, trained.source_lang, trained.target_lang)
        if mismatch and not (directions and start.languages.placement):
            reporter.warn(mismatch)
        provenance = trained.provenance
    else:
        refuse_multilingual_additions(corpora)
        vocabulary = _vocabulary_of_new_model(corpora, config, reporter)
        directions = directions_of_new_model(corpora, vocabulary)
        placement = config.train.language_tokens if directions else None
        tokens = dataclasses.replace(TokenConfig.of(vocabulary), language_tokens=placement)
    for tag in {each.source_tag for each in corpora} - {None, *vocabulary.source.tags}:
        reporter.warn(f"{config.train.vocabulary_model} has no piece for {tag}, so it is cut up.")

    check_mixed_corpora(corpora, directions, reporter)
    check_teachers(config, vocabulary, tokens)
    obstacle = why_not_reversible(corpora, directions, vocabulary)
    if obstacle and config.train.both_ways_epochs:
        raise NmtError(f"Leave out train.both_ways_epochs: {obstacle}.")

    folders = [ensure_tokens(each, vocabulary, reporter) for each in corpora]
    tags = [*config.tags, *vocabulary.source.tags, *filter(None, (c.source_tag for c in corpora))]
    left_out = decontaminate(run, corpora, config, tags, reporter)
    warn_of_unknown_targets(corpora, folders, vocabulary.target, reporter)
    model_config = ModelConfig(
        config.model,
        tokens,
        config.search,
        *config.corpus.languages,
        provenance=with_run(provenance, corpora, config),
    )
    paths = [each.folder for each in folders]
    job = Job(
        run,
        config,
        with_directions(model_config, directions, start.languages if start else None),
        paths,
        directions,
        updates_per_epoch=0,  # Until the data has been opened.
        checkpoint=None,
        began=began,
        new_rows=start.new_rows if start else [0, 0],
        left_out=left_out,
    )
    job = _fitted_to_data(job, reporter)
    both_ways_epochs = _both_ways_epochs(job, vocabulary, obstacle, reporter)
    job = dataclasses.replace(job, both_ways_epochs=both_ways_epochs)
    models = filter(None, [config.train.init_from, *config.train.teachers])
    record = {
        "vocabulary": vocabulary.hash,
        "tokens": [path.relative_to(workspace.root).as_posix() for path in paths],
        "directions": directions,
        "pairs": corpus.splits["train"],
        "updates_per_epoch": job.updates_per_epoch,
        "new_rows": job.new_rows,
        "both_ways_epochs": job.both_ways_epochs,
        "has_start": bool(start and (start.is_changed or config.train.lora_rank)),
        "left_out": store_left_out(run, left_out),
        "models": [file_hash(Path(each, WEIGHTS)) for each in models],
        "starts": [],
    }
    write_record(run.folder / RECORD, record)
    run.write_config(config)
    if start and record["has_start"]:
        store_start(run, start, job.model_config)
    return job


def _both_ways_epochs(
    job: Job, vocabulary: Vocabulary, obstacle: str | None, reporter: Reporter
) -> int:
    train, key = job.config.train, "train.both_ways_share"
    # If the settings alone show that the share is idle, a user who gave it has been told.
    if not train.both_ways_share or any(without_effect(job.config, [key])):
        return train.both_ways_epochs
    if vocabulary.source.tags:  # Also those of a vocabulary that another model brought.
        obstacle = obstacle or "the sources have tags"
    epochs = int(train.both_ways_share * job.last_step / job.updates_per_epoch)
    if obstacle or not epochs:
        reporter.note(f"{key} does not apply to this run: {obstacle or 'it is under an epoch'}.")
        return 0
    reporter.note(f"Training both ways for the first {counted(epochs, 'epoch')} ({key}).")
    return epochs


def _fitted_to_data(job: Job, reporter: Reporter) -> Job:
    """Check the pairs, and fill in what follows from them."""
    vocabulary, corpora = job.open_data()
    data = TrainingData(corpora, vocabulary, job.config, left_out=job.left_out)
    check_usable_pairs(data, corpora, job.left_out, reporter)
    check_validation(corpora[0], job.config, reporter)
    if len(set(data.directions)) > 1:
        reporter.note(describe_sampling(data))
    tags = leading_tags(data, vocabulary.source)
    model_config = dataclasses.replace(
        job.model_config, source_tags=tags, reads_paragraphs=has_paragraphs(data, job.config)
    )
    return dataclasses.replace(
        job, model_config=model_config, updates_per_epoch=data.count_updates()
    )


def _continued(workspace: Workspace, run: Run, config: Config, reporter: Reporter) -> Job | None:
    began = time.time()
    changes = accepted_changes(run, config)
    checkpoint = newest_sound_checkpoint(run, reporter)
    record = run.read_record()
    model = run.start if config.train.lora_rank else checkpoint.folder
    model_config = dataclasses.replace(read_model_config(model), search=config.search)
    model_config = with_current_settings(model_config, config)
    paths = [workspace.root / path for path in record["tokens"]]
    directions = [[Direction(*each) for each in own] for own in record["directions"]]
    updates, new_rows = record["updates_per_epoch"], record["new_rows"]
    left_out = read_left_out(run)
    job = Job(
        run, config, model_config, paths, directions, updates, checkpoint, began, new_rows, left_out
    )
    both_ways_epochs = config.train.both_ways_epochs or record["both_ways_epochs"]
    job = dataclasses.replace(job, both_ways_epochs=both_ways_epochs)

    if reason := job.why_finished(checkpoint.progress()):
        refuse_changes_to_finished(run, changes, reporter)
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

    vocabulary = read_vocabulary(model)
    check_teachers(config, vocabulary, model_config.tokens)
    for name, path in zip(corpus_weights(config), paths, strict=True):
        _find_tokens_again(workspace, name, path, vocabulary, reporter)
    check_validation(job.open_data()[1][0], config, reporter)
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
            "and settings, or start another `run` with this run's last model as `train.init_from`."
        )


def _vocabulary_of_new_model(
    corpora: list[Corpus], config: Config, reporter: Reporter
) -> Vocabulary:
    if not (folder := config.train.vocabulary_from):
        return ensure_vocabulary(corpora, config.subwords, reporter)
    reporter.note(f"Taking the subwords of {folder}.")
    return fitted_start(Path(folder), corpora, config.train, reporter).languages.vocabulary
