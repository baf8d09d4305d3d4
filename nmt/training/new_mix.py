"""Let a run continue with another mix, or with corpora that it has not had so far.

One write of the run's record makes the change. The steps so far keep their data, so a run that is
killed at any moment, or falls back to an earlier checkpoint, still ends the same.
"""

from nmt.corpus.prepared import Corpus
from nmt.data.binarize import ensure_tokens
from nmt.data.shards import Shard, length_limit
from nmt.data.stages import corpus_weights
from nmt.errors import NmtError
from nmt.finetuning.directions import directions_of_fine_tuning, refuse_multilingual_additions
from nmt.model.languages import ModelLanguages
from nmt.progress import Reporter
from nmt.runs.contamination import decontaminate_additions
from nmt.runs.provenance import described
from nmt.storage.workspace import Workspace
from nmt.text.directions import Direction, languages_of, listed
from nmt.training.column_checks import check_weights, labels_of_factors
from nmt.training.data_checks import (
    check_members,
    check_usable_pairs,
    warn_of_cut_tags,
    warn_of_unknown_targets,
)
from nmt.training.directions import check_mixed_corpora, directions_of_new_model
from nmt.training.job import Job
from nmt.training.run_data import (
    describe_corpus,
    make_shard,
    mix_settings,
    open_corpus,
    open_shards,
    plan_segments,
    segment_entries,
    store_shard,
)
from nmt.training.schedules import total_steps
from nmt.training.watching import all_files


def follow_mix(
    workspace: Workspace, job: Job, done: int, languages: ModelLanguages, reporter: Reporter
) -> None:
    """Plan the steps after `done` again, if the mix has changed or a lower limit would cut it."""
    run, config, record = job.run, job.config, job.run.read_record()
    is_shorter = job.last_step < total_steps(run.read_config().train, job.updates_per_epoch)
    has_stage_ahead = job.segments[-1].step > done
    if record["mixed_by"] == mix_settings(config) and not (is_shorter and has_stage_ahead):
        return
    check_members(config, reporter)
    shards = open_shards(run, record, job.model_config, config)
    if names := [name for name in corpus_weights(config) if name not in (s.name for s in shards)]:
        corpora = [open_corpus(workspace, name) for name in [shards[0].name, *names]]
        told = _directions_of_additions(corpora, job, languages, reporter)
        added = _added_shards(corpora, told, shards, job, languages, reporter)
        for number, (corpus, shard) in enumerate(zip(corpora[1:], added, strict=True), len(shards)):
            entry = describe_corpus(corpus) | {"added": described(corpus)}
            record["corpora"].append(store_shard(run, number, entry, shard))
            record["tokens"].append(shard.tokens.folder.relative_to(workspace.root).as_posix())
        record["directions"] += told
        shards += added
    growth = record["growth"]
    segments = plan_segments(job.segments, done, job.last_step, shards, config, growth, reporter)
    run.update_record(**record | segment_entries(segments, config))


def _directions_of_additions(
    corpora: list[Corpus], job: Job, languages: ModelLanguages, reporter: Reporter
) -> list[list[Direction]]:
    """Return the directions of all but the first corpus, if the model is told them."""
    refuse_multilingual_additions(corpora)
    told = []
    if job.directions and job.config.train.init_from:
        told = directions_of_fine_tuning(corpora, languages, job.run.folder)
    elif job.directions:
        told = directions_of_new_model(corpora, languages.vocabulary)
    known = job.trained_directions
    for corpus, own in zip(corpora[1:], told[1:], strict=False):
        if corpus.is_monolingual and own[0].target in languages_of(known):
            continue
        if new := [each for each in own if each not in known]:
            raise NmtError(
                f"{corpus.name} has {listed(new)}, but {job.run.folder} trains {listed(known)}. To "
                f"teach it a direction, start another `run` with `train.init_from={job.run.last}`."
            )
    check_mixed_corpora(corpora, told, reporter)
    return told[1:]


def _added_shards(
    corpora: list[Corpus],
    told: list[list[Direction]],
    earlier: list[Shard],
    job: Job,
    languages: ModelLanguages,
    reporter: Reporter,
) -> list[Shard]:
    """Encode all but the first corpus with the run's vocabulary, and check their pairs."""
    (main, *added), vocabulary, config = corpora, languages.vocabulary, job.config
    for corpus in added:
        corpus.check("train", reporter)
    check_weights(added, config, is_new_run=False)
    labels_of_factors(corpora, config, vocabulary.source)
    warn_of_cut_tags(added, vocabulary.source, "The run's vocabulary", reporter)
    folders = [ensure_tokens(corpus, vocabulary, reporter) for corpus in added]
    warn_of_unknown_targets(added, folders, vocabulary.target, reporter)
    tags = [*config.tags, *vocabulary.source.tags]
    tags += filter(None, [*(shard.tag for shard in earlier), *(c.source_tag for c in added)])
    # The run validates on the text that it began with, which the corpus may no longer have.
    validated = sorted(earlier[0].tokens.folder.glob("*.txt"))
    validated += all_files(job.run, job.record["watched"])
    held_out = decontaminate_additions(job.run, main, added, validated, tags, reporter)
    shards = [
        make_shard(describe_corpus(corpus), folder, told[n] if told else [], languages, config)
        for n, (corpus, folder) in enumerate(zip(added, folders, strict=True))
    ]
    own = zip(shards, held_out, strict=True)
    shards = [shard.counted(length_limit(config), numbers) for shard, numbers in own]
    check_usable_pairs(shards, held_out, earlier, config, reporter)
    return shards
