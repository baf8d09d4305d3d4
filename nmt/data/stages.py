"""Turn `train.mix` and `train.stages` into the segments of a run."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence

from nmt.config.settings import Config
from nmt.data.batching import temperature_factors
from nmt.data.order import Segment
from nmt.data.shards import Shard
from nmt.errors import NmtError
from nmt.text.directions import Direction, listed


def stage_weights(config: Config) -> list[dict[str, float]]:
    """Return the mix of each stage. A run without `train.stages` has one."""
    usual = {str(config.corpus.name): 1.0} | config.train.mix
    return [usual | stage.mix for stage in config.train.stages] or [usual]


def corpus_weights(config: Config) -> dict[str, float]:
    """Return the most weight that each corpus has in any stage. An epoch is a pass over this mix.

    The main corpus comes first.
    """
    stages = stage_weights(config)
    names = dict.fromkeys([str(config.corpus.name), *sorted(set(itertools.chain(*stages)))])
    return {name: max(stage.get(name, 0.0) for stage in stages) for name in names}


def stage_steps(
    config: Config, last_step: int, shards: Sequence[Shard], growth: float
) -> list[range]:
    """Return the steps of each stage. In a very short run, a stage may have none.

    A stage with a small mix makes at most `train.max_epochs` passes over it, or it would learn its
    text by heart. The other stages share the updates that it gives up.
    """
    shares = [stage.share for stage in config.train.stages] or [1.0]
    draws = (_draws(each, shards, config) for each in stage_weights(config))
    epochs = config.train.max_epochs or math.inf
    most = [epochs * max(1, _updates_for(each, shards, config, growth)) for each in draws]
    *tighter, roomiest = sorted(range(len(shares)), key=lambda n: most[n] / shares[n])
    lengths, steps_left, share_left = [0.0] * len(shares), float(last_step), sum(shares)
    for n in tighter:
        lengths[n] = min(most[n], steps_left * shares[n] / share_left)
        steps_left, share_left = steps_left - lengths[n], share_left - shares[n]
    lengths[roomiest] = steps_left
    bounds = [1 + round(end) for end in itertools.accumulate(lengths, initial=0.0)]
    return list(itertools.starmap(range, itertools.pairwise(bounds)))


def make_segment(
    step: int, weights: Mapping[str, float], shards: Sequence[Shard], config: Config, growth: float
) -> Segment:
    """Size a round of a mix, whose targets the transforms make `growth` times as long."""
    weights = {shard.name: weights[shard.name] for shard in shards if weights.get(shard.name)}
    draws = _draws(weights, shards, config)
    if not any(draws):
        names = listed(weights)
        cause = f"no pair of {names} can be used" if names else "every corpus has the weight 0"
        raise NmtError(
            f"There is nothing to train on from step {step:,}: {cause}. Check train.mix and "
            "train.stages."
        )
    return Segment(step, weights, draws, _updates_for(draws, shards, config, growth))


def _updates_for(draws: list[int], shards: Sequence[Shard], config: Config, growth: float) -> int:
    updates = round(growth * sum(target_tokens(draws, shards)) / config.train.tokens_per_update)
    return min(sum(draws), max(1, updates))


def with_stages(
    segments: Sequence[Segment],
    done: int,
    stages: Sequence[range],
    shards: Sequence[Shard],
    config: Config,
    growth: float,
) -> list[Segment]:
    """Keep the `segments` that began in the first `done` steps, and plan all the later ones."""
    planned = [each for each in segments if each.step <= done]
    for weights, steps in zip(stage_weights(config), stages, strict=True):
        if (first := max(steps.start, done + 1)) < steps.stop:
            segment = make_segment(first, weights, shards, config, growth)
            if not planned or planned[-1].weights != segment.weights:
                planned.append(segment)
    return planned


def target_tokens(draws: Sequence[int], shards: Sequence[Shard]) -> list[float]:
    """Return the stored target tokens that these draws from the pools take from each shard."""
    counts = itertools.chain(draws, itertools.repeat(0))
    return [
        sum(next(counts) * (pool.target_tokens / max(1, pool.pairs)) for pool in shard.pools)
        for shard in shards
    ]


def _draws(weights: Mapping[str, float], shards: Sequence[Shard], config: Config) -> list[int]:
    """Return the pairs that a round takes from each pool, with the directions evened out."""

    def count(weight: float, pairs: int) -> int:
        return max(1, round(weight * pairs)) if weight and pairs else 0

    # Text of one language is no direction of translation, so it keeps the weight that it was given.
    pools = [
        (weights.get(shard.name, 0.0), pool.pairs, None if shard.is_monolingual else direction)
        for shard in shards
        for pool, direction in zip(shard.pools, shard.directions, strict=True)
    ]
    sizes = Counter[Direction | None]()
    for weight, pairs, direction in pools:
        if direction and weight and pairs:
            sizes[direction] += count(weight, pairs)
    temperature = config.train.direction_temperature
    evening = temperature_factors(list(sizes.values()), temperature) if sizes else []
    factors = dict(zip(sizes, evening, strict=True))
    return [count(weight * factors.get(each, 1.0), pairs) for weight, pairs, each in pools]
