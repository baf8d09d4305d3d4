"""Training data flows one way: from shards, to the pairs of update N, through seeded transforms.

An update follows from the seed, its number and the run's segments alone. So any process can make
any update at any time, and a checkpoint needs no state of an iterator.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property

import numpy as np

from nmt.config.settings import Config
from nmt.data.batching import equal_shares
from nmt.data.bpe import open_vocabulary
from nmt.data.epoch_order import OldEpoch
from nmt.data.factors import Labels
from nmt.data.order import Segment, dealt, segment_at, walk, window_at
from nmt.data.pairs import Origins, Pairs
from nmt.data.pipeline import Pipeline
from nmt.data.shards import Shard, ShardReader, length_limit
from nmt.tokenizers.base import Vocabulary

_SAMPLE_PAIRS = 2000


@dataclass
class Flow:
    shards: list[Shard]  # The main corpus comes first.
    segments: Sequence[Segment]
    config: Config
    reversed_steps: int = 0
    is_told_languages: bool = False
    labels: Labels = field(default_factory=dict)  # These are the model's source factors.
    # These keep the pairs of the window that was used last, by step, or else an old run's epoch.
    _window: dict[int, Origins] = field(default_factory=dict, init=False)
    _epoch: OldEpoch | None = field(default=None, init=False)

    def __reduce__(self) -> tuple[type["Flow"], tuple[object, ...]]:
        """Let a worker open the files for itself."""
        return Flow, tuple(getattr(self, each.name) for each in fields(self) if each.init)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return open_vocabulary(self.shards[0].tokens.folder.parent)

    @cached_property
    def reader(self) -> ShardReader:
        return ShardReader(self.shards)

    @cached_property
    def pipeline(self) -> Pipeline:
        return Pipeline(self.shards, self.vocabulary, self.config, self.reversed_steps, self.labels)

    def segment_at(self, step: int) -> Segment:
        return self.segments[segment_at(self.segments, step)]

    def update(self, step: int) -> Pairs:
        """Return the pairs of update `step`, counting from 1, as the model gets them."""
        if (segment := self.segment_at(step)).in_old_order:
            return self.pipeline(self._in_old_order(segment, step), step, is_sampled=True)
        self._epoch = None
        if step not in self._window:
            self._window = self._draw_window(step)
        return self.pipeline(self.reader.read(self._window[step]), step)

    def longest(self) -> int:
        """Return the most tokens that a side of a training pair can have."""
        if self.pipeline.may_lengthen:
            return length_limit(self.config)
        return max(pool.longest for shard in self.shards for pool in shard.pools)

    def sample(self, draws: Sequence[int]) -> Origins:
        """Return a sample of the pairs, with the pools in the proportions of `draws`."""
        counts = np.array(dealt(_SAMPLE_PAIRS, draws))
        return self.reader.origins(*walk(self.reader.sizes, 0 * counts, counts, self.config.seed))

    def growth(self, draws: Sequence[int]) -> float:
        """Measure on a sample how many times as long the transforms make the targets."""
        origins = self.sample(draws)
        transformed = self.pipeline(self.reader.read(origins), step=0)
        return len(transformed.target.ids) / int(self.reader.target_lengths(origins).sum())

    def _draw_window(self, step: int) -> dict[int, Origins]:
        """Draw the pairs of some updates, and cut them into equal shares of target tokens.

        An update is a random sample, with all lengths in it. That costs little, because only
        attention ever sees padding, and `cut_micro_batches` keeps that small.
        """
        sizes = self.reader.sizes
        steps, starts, ends = window_at(self.segments, step, len(sizes))
        origins = self.reader.origins(*walk(sizes, starts, ends, self.config.seed))
        bounds = equal_shares(self.reader.target_lengths(origins), len(steps))
        # The window may run on into a later segment, whose steps have windows of their own.
        shares = zip(steps, np.split(origins, bounds[1:-1]), strict=True)
        own = self.segment_at(step)
        return {each: share for each, share in shares if self.segment_at(each) is own}

    def _in_old_order(self, segment: Segment, step: int) -> Pairs:
        number, index = divmod(step - 1, segment.updates)
        if self._epoch is None or self._epoch.number != number:
            self._epoch = None  # Free one epoch before making the next.
            shards = self.shards[: len(segment.weights)]  # Later ones were added since.
            details = self.vocabulary, self.config, self.is_told_languages
            self._epoch = OldEpoch(number, segment, shards, *details)
        return self._epoch.update(index)
