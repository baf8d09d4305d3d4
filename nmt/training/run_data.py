"""Set up the shards and segments of a run, record them in run.json, and open them again."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nmt.config.settings import Config
from nmt.corpus.prepared import Corpus
from nmt.data.binarize import TokenFolder
from nmt.data.bpe import open_vocabulary
from nmt.data.order import Segment
from nmt.data.shards import Pool, Shard
from nmt.data.stages import stage_steps, target_tokens, with_stages
from nmt.model.config import ModelConfig
from nmt.model.languages import ModelLanguages
from nmt.progress import Reporter, counted
from nmt.runs.run import Run
from nmt.runs.seen_sentences import read_left_out, store_left_out
from nmt.storage.workspace import Workspace
from nmt.text.directions import Direction, listed
from nmt.tokenizers.language_tokens import LeadingIds


def open_corpus(workspace: Workspace, name: str) -> Corpus:
    """Open a corpus to train on. One of a single language gets that language on both sides."""
    corpus = Corpus.open(workspace, name)
    if not corpus.is_monolingual:
        return corpus
    same = Direction(corpus.target_lang, corpus.target_lang)
    bitexts = {split: {same: own[corpus.directions[0]]} for split, own in corpus.bitexts.items()}
    return dataclasses.replace(corpus, source_lang=same.source, directions=[same], bitexts=bitexts)


def describe_corpus(corpus: Corpus) -> dict[str, Any]:
    language = corpus.target_lang if corpus.is_monolingual else None
    return {"name": corpus.name, "tag": corpus.source_tag, "monolingual": language}


def make_shard(
    entry: dict[str, Any],
    tokens: TokenFolder,
    told: Sequence[Direction],
    languages: ModelLanguages,
    config: Config,
) -> Shard:
    """Make the shard of `entry`. `told` has its directions, if the model is told them."""
    language = entry["monolingual"]
    only = Direction(language, language) if language else Direction(*config.corpus.languages)
    leading = list(map(languages.leading_ids, told)) or [LeadingIds()]
    return Shard(entry["name"], tokens, told or [only], leading, entry["tag"], bool(language))


def store_shard(run: Run, number: int, entry: dict[str, Any], shard: Shard) -> dict[str, Any]:
    """Store the pairs that a counted shard leaves out, and return its entry for the record."""
    pools = [pool._asdict() for pool in shard.pools]
    return entry | {"pools": pools, "left_out": store_left_out(run, number, shard.left_out)}


def token_folders(run: Run, record: dict[str, Any]) -> list[Path]:
    return [run.folder.parents[1] / path for path in record["tokens"]]


def open_shards(
    run: Run, record: dict[str, Any], model_config: ModelConfig, config: Config
) -> list[Shard]:
    folders, shards = token_folders(run, record), []
    vocabulary = open_vocabulary(folders[0].parent)
    languages = ModelLanguages(model_config, vocabulary)
    own = zip(record["corpora"], folders, read_left_out(run), strict=True)
    for number, (entry, folder, left_out) in enumerate(own):
        told = [Direction(*d) for d in record["directions"][number]] if record["directions"] else []
        shard = make_shard(entry, TokenFolder.open(folder, vocabulary), told, languages, config)
        pools = [Pool(**each) for each in entry["pools"]]
        shards.append(dataclasses.replace(shard, pools=pools, left_out=left_out))
    return shards


def mix_settings(config: Config) -> dict[str, Any]:
    """Return the settings that the segments follow from, as the record holds them."""
    stages = list(map(dataclasses.asdict, config.train.stages))
    return {"mix": config.train.mix, "stages": stages}


def segment_entries(segments: Sequence[Segment], config: Config) -> dict[str, Any]:
    return {"segments": list(map(dataclasses.asdict, segments)), "mixed_by": mix_settings(config)}


def plan_segments(
    so_far: Sequence[Segment],
    done: int,
    last_step: int,
    shards: Sequence[Shard],
    config: Config,
    growth: float,
    reporter: Reporter,
) -> list[Segment]:
    """Plan the steps after `done`, and say what they train on if the run has several corpora."""
    stages = stage_steps(config, last_step, shards, growth)
    segments = with_stages(so_far, done, stages, shards, config, growth)
    for number, (stage, steps) in enumerate(zip(config.train.stages, stages, strict=False), 1):
        if not steps:
            reporter.warn(f"Stage {number} of train.stages gets none of the run's updates.")
        elif len(steps) < stage.share * last_step - 1:
            reporter.note(
                f"Stage {number} gets less than its share, since {counted(len(steps), 'update')} "
                f"are train.max_epochs={config.train.max_epochs} passes over its mix. With "
                "train.max_steps, the shares hold as they are."
            )
    ends = [*(each.step - 1 for each in segments[1:]), last_step]
    for segment, end in zip(segments, ends, strict=True):
        if segment.step > done and shards[1:]:
            tokens = target_tokens(segment.draws, shards)
            own = zip(shards, tokens, strict=True)
            shares = listed(f"{shard.name} {n / sum(tokens):.0%}" for shard, n in own if n)
            reporter.note(
                f"Steps {segment.step:,} to {end:,} get their target tokens from {shares}. "
                f"A pass over this mix takes {counted(segment.updates, 'update')}."
            )
    return segments
