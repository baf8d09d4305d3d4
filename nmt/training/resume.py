"""Resume a run from its newest sound checkpoint, with the text that it has had so far."""

import dataclasses
import itertools
from pathlib import Path
from typing import Any

from nmt.config.settings import Config
from nmt.corpus.prepared import is_prepared
from nmt.data.binarize import TokenFolder, ensure_tokens, token_folder
from nmt.data.shards import length_limit
from nmt.data.stages import corpus_weights, make_segment
from nmt.errors import NmtError
from nmt.model.folder import ModelFolder
from nmt.model.languages import ModelLanguages
from nmt.progress import Reporter, Silent
from nmt.runs.changed_settings import accepted_changes, record_changes, refuse_changes_to_finished
from nmt.runs.provenance import with_current_settings
from nmt.runs.run import Run
from nmt.storage.workspace import Workspace
from nmt.tokenizers.base import Vocabulary
from nmt.training.checkpoints import newest_sound_checkpoint, prune, publish
from nmt.training.data_checks import check_validation
from nmt.training.directions import listing
from nmt.training.job import Job
from nmt.training.new_mix import follow_mix
from nmt.training.run_data import (
    open_corpus,
    open_shards,
    segment_entries,
    store_shard,
    token_folders,
)
from nmt.training.word_level_distillation import check_teachers


def resume_run(workspace: Workspace, run: Run, config: Config, reporter: Reporter) -> Job | None:
    """Return the job that continues the run, or None if the run is finished."""
    changes = accepted_changes(run, config)
    checkpoint = newest_sound_checkpoint(run, reporter)
    model = ModelFolder(run.start if config.train.lora_rank else checkpoint.folder)
    model_config = dataclasses.replace(model.config, search=config.search)
    job = Job.read(run, config, model_config, checkpoint)

    has_new_mix = bool(changes.keys() & {"train.mix", "train.stages"})
    if reason := job.why_finished(checkpoint.progress(), has_new_mix):
        refuse_changes_to_finished(run, config, changes, reporter)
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

    vocabulary = model.vocabulary
    check_teachers(config, vocabulary, model_config.tokens)
    names = [each["name"] for each in job.record["corpora"]] or corpus_weights(run.read_config())
    for name, path in zip(names, token_folders(run, job.record), strict=True):
        _find_tokens_again(workspace, name, path, vocabulary, reporter)
    if not job.segments:
        _record_old_order(job)
        job = Job.read(run, config, model_config, checkpoint)
    check_validation(job.open_flow().shards[0], config, reporter)
    languages = ModelLanguages(model_config, vocabulary)
    follow_mix(workspace, job, checkpoint.step, languages, reporter)
    record_changes(run, checkpoint.step + 1, changes)
    reporter.note(f"Continuing {run.folder} from step {checkpoint.step:,}.")
    for change in changes.values():
        reporter.note(f"Changed {change}")
    run.write_config(config)
    publish(run, config.train)
    added = [each["added"] for each in run.read_record()["corpora"] if "added" in each]
    if languages.directions:  # A corpus that had no weight may have got one.
        weights = corpus_weights(config)
        told = zip(job.record["corpora"], job.directions, strict=True)
        more = (own for c, own in told if weights.get(c["name"]) and not c["monolingual"])
        model_config = listing(model_config, [*languages.directions, *itertools.chain(*more)])
    return Job.read(run, config, with_current_settings(model_config, config, added), checkpoint)


def _record_old_order(job: Job) -> None:
    """Give a run of nmt 0.10 or earlier its shards, and a segment that keeps its order."""
    run, stored = job.run, job.run.read_config()
    weights = corpus_weights(stored)
    unknown: dict[str, Any] = {"tag": None, "monolingual": None, "pools": []}
    entries = [unknown | {"name": name} for name in weights]
    shards = open_shards(run, run.read_record() | {"corpora": entries}, job.model_config, stored)
    shards = [shard.counted(length_limit(stored), shard.left_out) for shard in shards]
    segment = make_segment(1, weights, shards, stored, growth=1.0)
    segment = dataclasses.replace(segment, updates=job.updates_per_epoch, in_old_order=True)
    entries = [
        store_shard(run, n, *each) for n, each in enumerate(zip(entries, shards, strict=True))
    ]
    run.update_record(corpora=entries, **segment_entries([segment], stored))


def _find_tokens_again(
    workspace: Workspace, name: str, path: Path, vocabulary: Vocabulary, reporter: Reporter
) -> None:
    corpus = open_corpus(workspace, name) if is_prepared(workspace.corpus_folder(name)) else None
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
