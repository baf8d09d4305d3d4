"""Take an update's stored pairs through every transform, in one fixed order.

First comes reversal, and then the transforms of text in the order of `train.transforms`. Subword
sampling, span masking and source factors follow, and the language tokens come last. Each step has a
generator that is seeded by the run's seed, the update's number and the step's name. So nothing
depends on the process that does the work.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.random import Generator

from nmt.config.settings import Config
from nmt.data.batching import derive_seed
from nmt.data.columns import weight_of
from nmt.data.factors import Factors, Labels
from nmt.data.pairs import Pairs
from nmt.data.shards import Shard, length_limit, with_language_tokens
from nmt.data.texts import Texts
from nmt.data.token_files import Ints, Sentences
from nmt.errors import NmtError
from nmt.registry import Part, bind, explaining_failure_of, find
from nmt.tokenizers.base import Vocabulary
from nmt.tokenizers.bpe_dropout import BpeDropout

SPAN_MASK = "span_mask"


class Pipeline:
    def __init__(
        self,
        shards: Sequence[Shard],
        vocabulary: Vocabulary,
        config: Config,
        reversed_steps: int,
        labels: Labels,
    ) -> None:
        """In the first `reversed_steps` updates, half of the pairs are reversed."""
        self.vocabulary, self.config, self.reversed_steps = vocabulary, config, reversed_steps
        self._factors = Factors(labels, vocabulary.source)
        self._directions = [each for shard in shards for each in shard.directions]
        self._leading = [ids for shard in shards for ids in shard.leading]
        self._has_tag = np.array([bool(shard.tag) for shard in shards])
        self._is_monolingual = np.array([shard.is_monolingual for shard in shards])
        self._tags = [*config.tags, *vocabulary.source.tags, *(s.tag for s in shards if s.tag)]
        # This holds the most tokens of each side and pool, before its language tokens are added.
        counts = np.array([list(map(len, ids)) for ids in self._leading])
        self._rooms = length_limit(config) - counts.T
        names = dict.fromkeys(name for name in config.train.transforms if name != SPAN_MASK)
        self._of_text = {name: _on_texts(find("transform", name), config) for name in names}
        # Text of one language is always masked, or the model would only learn to copy it.
        self._span_mask = bind("transform", SPAN_MASK, config.train.parts)

    @property
    def may_lengthen(self) -> bool:
        return bool(self._of_text or self.config.train.subword_sampling)

    def __call__(self, pairs: Pairs, step: int, is_sampled: bool = False) -> Pairs:
        """Transform the pairs of update `step`. With `is_sampled`, they keep their subwords."""

        def random(name: str) -> Generator:
            return np.random.default_rng(derive_seed(self.config.seed, step, name))

        if 0 < step <= self.reversed_steps:
            pairs = self._half_reversed(pairs, random("reversed"))
        if self._of_text:
            rooms = self._rooms[:, pairs.origins["pool"]]
            texts = Texts(pairs, self.vocabulary, self._directions, self._tags, rooms)
            for name, transform in self._of_text.items():
                transform(texts, random(f"transform {name}"))
            pairs = texts.encoded()
        if (strength := self.config.train.subword_sampling) and not is_sampled:
            pairs = self._resegmented(pairs, strength, random("subwords"))
        if self._is_monolingual.any():
            pairs = self._masked(pairs, random(SPAN_MASK))
        if column := self.config.train.weight_column:
            weights = np.fromiter(map(weight_of, pairs.columns[column]), np.float32)
            pairs = dataclasses.replace(pairs, weights=weights)
        return with_language_tokens(pairs.with_factors(self._factors), self._leading)

    def _half_reversed(self, pairs: Pairs, random: Generator) -> Pairs:
        origins = pairs.origins.copy()
        origins["is_reversed"] = random.integers(2, size=len(pairs))
        origins["is_reversed"] &= ~self._has_tag[origins["corpus"]]  # No target may have a tag.
        rows = np.flatnonzero(origins["is_reversed"])
        source, target = pairs.sides
        sides = source.replaced(rows, target.take(rows)), target.replaced(rows, source.take(rows))
        return Pairs(*sides, origins, pairs.columns)

    @cached_property
    def _bpe_dropouts(self) -> list[BpeDropout | None]:
        return list(map(functools.cache(BpeDropout.of), self.vocabulary))

    def _resegmented(self, pairs: Pairs, strength: float, random: Generator) -> Pairs:
        """Draw other subwords for each sentence. One that gets too long keeps those that it had."""
        sides = []
        for side, old in enumerate(pairs.sides):
            if dropout := self._bpe_dropouts[side]:
                ids, ends = dropout((old.ids, old.offsets[1:]), strength, random)
                new = Sentences(ids.astype(np.int32), np.append(0, ends))
            else:
                tokenizer, seed = self.vocabulary[side], int(random.random() * 2**53)
                drawn = tokenizer.resegment([old[row] for row in range(len(old))], strength, seed)
                new = Sentences.from_lists(drawn, tokenizer.eos_id)
            rows = np.flatnonzero(new.lengths() > self._rooms[side, pairs.origins["pool"]])
            sides.append(new.replaced(rows, old.take(rows)))
        return pairs.with_sides(*sides)

    @cached_property
    def _unmasked_ids(self) -> Ints:
        tokenizer = self.vocabulary.source
        tags = (ids[-1] for ids in tokenizer.encode(tokenizer.tags))
        return np.array([tokenizer.eos_id, *tags])

    def _masked(self, pairs: Pairs, random: Generator) -> Pairs:
        """Mask with <unk>, which every vocabulary has, and which one of nmt's own never uses."""
        source = pairs.source
        may_mask = np.repeat(self._is_monolingual[pairs.origins["corpus"]], source.lengths())
        may_mask &= np.isin(source.ids, self._unmasked_ids, invert=True)
        masked = self._span_mask(source, may_mask, self.vocabulary.source.unk_id, random)
        return pairs.with_sides(masked, pairs.target)


def _on_texts(part: Part, config: Config) -> Callable[[Texts, Generator], Any]:
    """Return a built-in transform as it is. A plug-in is called for each pair in turn."""
    transform = bind("transform", part.name, config.train.parts)
    if part.is_built_in:
        return transform

    wants_columns = "columns" in inspect.signature(transform).parameters

    def on_each_pair(texts: Texts, random: Generator) -> None:
        with explaining_failure_of([part]):
            for row in range(len(texts)):
                more = {"columns": texts.cells(row)} if wants_columns else {}
                match result := transform(*texts[row], random, **more):
                    case [str(source), str(target)]:
                        texts[row] = source, target
                    case _:
                        raise NmtError(
                            f"The transform {part.name} returned {result!r:.80}. It must return "
                            "the source and the target, as two strings."
                        )

    return on_each_pair
