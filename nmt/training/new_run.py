"""Begin a run: make its vocabulary and token files, check its data, and write its record."""

import dataclasses
from pathlib import Path

from nmt.config.effects import without_effect
from nmt.config.settings import Config
from nmt.corpus.prepared import Corpus
from nmt.data.binarize import ensure_tokens
from nmt.data.bpe import ensure_vocabulary
from nmt.data.capital_pieces import share_in_capitals
from nmt.data.flow import Flow
from nmt.data.shards import length_limit
from nmt.data.stages import corpus_weights, make_segment
from nmt.errors import NmtError
from nmt.finetuning.directions import directions_of_fine_tuning, refuse_multilingual_additions
from nmt.finetuning.pretrained_model import clear_start, fitted_start, store_start
from nmt.model.config import ModelConfig, Provenance, TokenConfig
from nmt.model.folder import WEIGHTS, ModelFolder
from nmt.model.languages import ModelLanguages
from nmt.progress import Reporter, counted
from nmt.runs.changed_settings import check_same_structure
from nmt.runs.contamination import decontaminate
from nmt.runs.provenance import with_run
from nmt.runs.run import CONFIG, LOG, RECORD, Run
from nmt.runs.seen_sentences import hash_of_numbers
from nmt.storage.files import file_hash
from nmt.storage.records import write_record
from nmt.storage.tensors import read_tensors
from nmt.storage.workspace import Workspace
from nmt.tokenizers.base import Vocabulary
from nmt.training.column_checks import check_weights, labels_of_factors
from nmt.training.data_checks import (
    check_members,
    check_transforms,
    check_usable_pairs,
    check_validation,
    has_paragraphs,
    leading_tags,
    sample_sources,
    warn_of_cut_tags,
    warn_of_much_monolingual_text,
    warn_of_unknown_targets,
)
from nmt.training.directions import (
    check_mixed_corpora,
    describe_sampling,
    directions_of_new_model,
    why_not_reversible,
    with_directions,
)
from nmt.training.job import Job
from nmt.training.run_data import (
    describe_corpus,
    make_shard,
    open_corpus,
    plan_segments,
    segment_entries,
    store_shard,
)
from nmt.training.schedules import total_steps
from nmt.training.watching import all_files, store_watched
from nmt.training.word_level_distillation import check_teachers


def begin_run(workspace: Workspace, run: Run, config: Config, reporter: Reporter) -> Job:
    """Set up a run that has no weights yet. Its corpora must have been prepared."""
    for name in (CONFIG, LOG):
        if (run.folder / name).exists() and not (run.folder / RECORD).exists():
            raise NmtError(
                f"The run would overwrite your {run.folder / name}. Choose another `run`."
            )
    clear_start(run, config.train)
    corpora = [open_corpus(workspace, name) for name in corpus_weights(config)]
    corpus = corpora[0]
    check_transforms(corpora, config, reporter)
    check_members(config, reporter)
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
        trained = ModelFolder(folder := Path(config.train.init_from)).config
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
        tying = config.model.tie_embeddings
        if tying in ("all", "inputs") and not vocabulary.has_same_pieces:
            raise NmtError(
                f"model.tie_embeddings={tying} needs a joint vocabulary. Use target or none."
            )
        directions = directions_of_new_model(corpora, vocabulary)
        placement = config.train.language_tokens if directions else None
        tokens = dataclasses.replace(TokenConfig.of(vocabulary), language_tokens=placement)
    check_weights(corpora, config)
    if (labels := labels_of_factors(corpora, config, vocabulary.source)) and not start:
        tokens = dataclasses.replace(tokens, factors=labels)
    warn_of_cut_tags(corpora, vocabulary.source, str(config.train.vocabulary_model), reporter)

    check_mixed_corpora(corpora, directions, reporter)
    check_teachers(config, vocabulary, tokens)
    obstacle = why_not_reversible(corpora, directions, vocabulary)
    if obstacle and config.train.both_ways_epochs:
        raise NmtError(f"Leave out train.both_ways_epochs: {obstacle}.")

    folders = [ensure_tokens(each, vocabulary, reporter) for each in corpora]
    tags = [*config.tags, *vocabulary.source.tags, *filter(None, (c.source_tag for c in corpora))]
    model_config = ModelConfig(
        config.model,
        tokens,
        config.search,
        *config.corpus.languages,
        provenance=with_run(provenance, corpora, config),
    )
    weights = corpus_weights(config)
    pairs = [
        own
        for own, each in zip(directions, corpora, strict=False)
        if weights[each.name] and not each.is_monolingual
    ]
    model_config = with_directions(model_config, pairs, start.languages if start else None)
    languages = ModelLanguages(model_config, vocabulary)
    at_first = start.languages if start else languages
    watched = store_watched(workspace, run, corpus, config, at_first, reporter)
    held_out = decontaminate(run, corpora, all_files(run, watched), config, tags, reporter)
    warn_of_unknown_targets(corpora, folders, vocabulary.target, reporter)
    entries = list(map(describe_corpus, corpora))
    shards = [
        make_shard(entry, folder, told, languages, config).counted(length_limit(config), numbers)
        for entry, folder, told, numbers in zip(
            entries, folders, directions or [[]] * len(corpora), held_out, strict=True
        )
    ]
    check_usable_pairs(shards, held_out, [], config, reporter)
    check_validation(shards[0], config, reporter)
    data = Flow(shards, [], config, labels=tokens.factors)
    draws = make_segment(1, weights, shards, config, growth=1.0).draws
    warn_of_much_monolingual_text(shards, draws, config, reporter)
    if len({each for own in pairs for each in own}) > 1:
        reporter.note(describe_sampling(shards, draws, config.train.direction_temperature))
    sources = sample_sources(data, draws)
    model_config = dataclasses.replace(
        model_config,
        source_tags=leading_tags(sources, vocabulary.source),
        reads_paragraphs=has_paragraphs(sources),
    )
    growth = data.growth(draws) if data.pipeline.may_lengthen else 1.0
    updates_per_epoch = make_segment(1, weights, shards, config, growth).updates
    last_step = total_steps(config.train, updates_per_epoch)
    segments = plan_segments([], 0, last_step, shards, config, growth, reporter)
    models = filter(None, [config.train.init_from, *config.train.teachers])
    record = {
        "vocabulary": vocabulary.hash,
        "tokens": [each.folder.relative_to(workspace.root).as_posix() for each in folders],
        "directions": directions,
        "pairs": corpus.splits["train"],
        "updates_per_epoch": updates_per_epoch,
        "new_rows": start.new_rows if start else [0, 0],
        "both_ways_epochs": _both_ways_epochs(data, updates_per_epoch, obstacle, reporter),
        "has_start": bool(start and (start.is_changed or config.train.lora_rank)),
        "left_out": hash_of_numbers(held_out, [each.splits["train"] for each in corpora]),
        "corpora": [store_shard(run, n, entries[n], shard) for n, shard in enumerate(shards)],
        "watched": watched,
        "growth": growth,
        **segment_entries(segments, config),
        "changes": [],
        "models": [file_hash(Path(each, WEIGHTS)) for each in models],
        "starts": [],
    }
    write_record(run.folder / RECORD, record)
    run.write_config(config)
    if start and record["has_start"]:
        store_start(run, start, model_config)
    return Job.read(run, config, model_config, checkpoint=None)


def _both_ways_epochs(
    data: Flow, updates_per_epoch: int, obstacle: str | None, reporter: Reporter
) -> int:
    train, key = data.config.train, "train.both_ways_share"
    # If the settings alone show that the share is idle, a user who gave it has been told.
    if not train.both_ways_share or any(without_effect(data.config, [key])):
        return train.both_ways_epochs
    if data.vocabulary.source.tags:  # A vocabulary from another model may have brought tags.
        obstacle = obstacle or "the sources have tags"
    epochs = int(train.both_ways_share * total_steps(train, updates_per_epoch) / updates_per_epoch)
    if obstacle or not epochs:
        reporter.note(f"{key} does not apply to this run: {obstacle or 'it is under an epoch'}.")
        return 0
    reporter.note(f"Training both ways for the first {counted(epochs, 'epoch')} ({key}).")
    return epochs


def _vocabulary_of_new_model(
    corpora: list[Corpus], config: Config, reporter: Reporter
) -> Vocabulary:
    if not (folder := config.train.vocabulary_from):
        capitals = share_in_capitals(corpora[0], config)
        return ensure_vocabulary(corpora, config.subwords, reporter, capitals)
    reporter.note(f"Taking the subwords of {folder}.")
    return fitted_start(Path(folder), corpora, config.train, reporter).languages.vocabulary
