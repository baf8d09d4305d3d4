"""Select the pairs of each training step, and turn them into tensors."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from nmt.config.settings import Config
from nmt.data.batching import (
    EpochPlan,
    Pool,
    count_updates,
    cut_micro_batches,
    plan_epoch,
    temperature_factors,
)
from nmt.data.binarize import TokenFolder
from nmt.data.token_files import Ints, Pairs
from nmt.model.attention_backends import FusedAttention, KeysValues
from nmt.model.layout import Layout, RunLayer, call_layer, pack, project_each
from nmt.storage.files import content_hash
from nmt.text.directions import Direction
from nmt.tokenizers.base import Vocabulary
from nmt.tokenizers.language_tokens import LeadingIds
from nmt.training.distributed.context import DistributedContext


def derive_seed(*parts: object) -> int:
    return int(content_hash(parts), 16) >> 33


def length_limit(config: Config) -> int:
    """Return the most tokens that a side may have, its end-of-sentence token included."""
    return min(config.train.max_length, config.model.max_positions)


class Route(NamedTuple):
    """A route holds the kernels and functions that a pass uses. `RunnerFactory` makes it."""

    attention: FusedAttention = FusedAttention()
    run_layer: RunLayer = call_layer
    project_sources: Callable[..., list[KeysValues]] = project_each
    residual_dtype: torch.dtype | None = None


class Batch(NamedTuple):
    """A batch holds a micro-batch's tensors, in the order of the model's arguments."""

    source: Tensor  # [source tokens]
    source_layout: Layout
    target: Tensor  # [target tokens]
    target_layout: Layout

    def along(self, route: Route) -> Self:
        how: dict[str, Any] = route._asdict()
        how["backend"] = how.pop("attention")
        return self._replace(
            source_layout=replace(self.source_layout, **how),
            target_layout=replace(self.target_layout, **how),
        )

    @classmethod
    def blank(cls, rows: int, width: int, device: torch.device) -> Self:
        """Return a dummy batch of zeros, for passes whose result does not count."""
        ids = torch.zeros(rows * width, dtype=torch.long, device=device)
        lengths = np.full(rows, width)
        # Each side gets its own layout, or a compiler would assume that their shapes always match.
        return cls(ids, Layout.of(lengths, device), ids, Layout.of(lengths, device))


@dataclass(frozen=True)
class GlobalBatch:
    """A global batch names the pairs of an update or a validation set, or some, on the host."""

    pairs: Pairs
    numbers: Ints

    @property
    def lengths(self) -> tuple[Ints, Ints]:
        return self.pairs.source.lengths[self.numbers], self.pairs.target.lengths[self.numbers]

    @property
    def target_tokens(self) -> int:
        return int(self.lengths[1].sum())

    def micro_batches(
        self,
        distributed: DistributedContext,
        max_tokens: int,
        is_padded: bool = True,
        fewest_parts: int = 1,
    ) -> list["GlobalBatch"]:
        """Split this process's share into micro-batches. Any padding counts in `max_tokens`."""
        lengths = self.pairs.source.lengths, self.pairs.target.lengths
        rank, ranks = distributed.rank, distributed.size
        cut = cut_micro_batches(
            self.numbers, *lengths, max_tokens, rank, ranks, is_padded, fewest_parts
        )
        return [GlobalBatch(self.pairs, numbers) for numbers in cut]

    def on(self, device: torch.device) -> Batch:
        sides = self.pairs.source, self.pairs.target
        source, target = (pack(*side.gather(self.numbers), device) for side in sides)
        return Batch(*source, *target)


class RunCorpus(NamedTuple):
    tokens: TokenFolder
    weight: float = 1.0  # An epoch sees each pair this often, before directions are evened out.
    # The next two fields are empty unless the model is told its languages.
    directions: Sequence[Direction] = ()
    leading: Sequence[LeadingIds] = ()


class TrainingData:
    def __init__(
        self,
        corpora: Sequence[RunCorpus],
        vocabulary: Vocabulary,
        config: Config,
        both_ways_epochs: int = 0,
        left_out: Ints | None = None,
    ) -> None:
        """`left_out` lists the pairs with a held-out sentence, numbered across all corpora."""
        self.vocabulary, self.config, self.both_ways_epochs = vocabulary, config, both_ways_epochs
        self.stored = Pairs.joining(
            [corpus.tokens.sentences("train") for corpus in corpora],
            [size for corpus in corpora for size in corpus.tokens.sizes("train")],
            [ids for corpus in corpora for ids in corpus.leading],
        )
        # There is a pool for each direction of each corpus, unless none of its pairs can be used.
        usable = self.stored.no_longer_than(length_limit(config), left_out)
        self.usable_pairs = list(map(len, usable))
        weights = [corpus.weight for corpus in corpora for _ in corpus.tokens.sizes("train")]
        directions = [each for corpus in corpora for each in corpus.directions]
        self.pools = list(itertools.compress(map(Pool, usable, weights), self.usable_pairs))
        self.directions = list(itertools.compress(directions, self.usable_pairs))
        if self.directions:
            self.pools = _evened_out(
                self.pools, self.directions, config.train.direction_temperature
            )
        self._epoch: tuple[int, Pairs, EpochPlan] | None = None

    def count_updates(self) -> int:
        lengths = self._segmented(0).target.lengths
        return count_updates(self.pools, lengths, self.config.train.tokens_per_update)

    def update(self, step: int, updates_per_epoch: int) -> GlobalBatch:
        """Return the pairs of update `step`, counting from 1."""
        epoch, index = divmod(step - 1, updates_per_epoch)
        is_both_ways = epoch < self.both_ways_epochs
        if self._epoch is None or self._epoch[0] != epoch:
            self._epoch = None  # Free one plan before making the next.
            pairs, seed = self._segmented(epoch), self.config.seed
            plan = plan_epoch(self.pools, pairs.target.lengths, updates_per_epoch, seed, epoch)
            self._epoch = epoch, pairs.with_reverses() if is_both_ways else pairs, plan
        _, pairs, plan = self._epoch
        numbers = plan[index]
        if is_both_ways:
            random = np.random.default_rng(derive_seed(self.config.seed, step, "reversed"))
            numbers = numbers + len(self.stored) * random.integers(2, size=len(numbers))
        return GlobalBatch(pairs, numbers)

    def longest(self) -> int:
        """Return the most tokens that a side of a training pair can have."""
        if self.config.train.subword_sampling:
            return length_limit(self.config)
        sides = (self.stored.source, self.stored.target)
        return max(int(side.lengths[pool.pairs].max()) for side in sides for pool in self.pools)

    def _segmented(self, epoch: int) -> Pairs:
        if not (strength := self.config.train.subword_sampling):
            return self.stored
        sides = zip((self.stored.source, self.stored.target), self.vocabulary, strict=True)
        source, target = (
            side.resegmented(
                tokenizer,
                strength,
                derive_seed(self.config.seed, epoch, n),
                length_limit(self.config),
            )
            for n, (side, tokenizer) in enumerate(sides)
        )
        return Pairs(source, target)


def _evened_out(pools: list[Pool], directions: list[Direction], temperature: float) -> list[Pool]:
    sizes = dict.fromkeys(directions, 0.0)
    for pool, direction in zip(pools, directions, strict=True):
        sizes[direction] += pool.draws
    factors = dict(zip(sizes, temperature_factors(list(sizes.values()), temperature), strict=True))
    own = zip(pools, directions, strict=True)
    return [Pool(pool.pairs, pool.weight * factors[d], takes_turns=True) for pool, d in own]
