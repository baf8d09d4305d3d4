"""The sentence pairs of several corpora, numbered as one."""

from collections.abc import Sequence

import numpy as np

from nmt.data.codec import Codec
from nmt.data.tokens import Ints, Sentences


class Side:
    """One language of the pairs."""

    def __init__(self, parts: Sequence[Sentences]) -> None:
        self.parts = parts
        self.starts = np.cumsum([0, *map(len, parts)])
        self.lengths: Ints = np.concatenate([part.lengths() for part in parts])

    def gather(self, indices: Ints) -> tuple[Ints, Ints]:
        """Ids end to end and lengths, grouped by corpus: in the same order on both sides."""
        owners = np.searchsorted(self.starts, indices, side="right") - 1
        ids, lengths = zip(
            *(
                part.gather(indices[owners == number] - self.starts[number])
                for number, part in enumerate(self.parts)
            ),
            strict=True,
        )
        return np.concatenate(ids), np.concatenate(lengths)

    def resegmented(self, codec: Codec, strength: float, seed: int, max_length: int) -> "Side":
        """The same text, split into subwords at random. The result is held in memory."""
        parts = []
        for number, part in enumerate(self.parts):
            plain = [part[index] for index in range(len(part))]
            sampled = codec.resegment(plain, strength, seed + number)
            fitting = [
                new if len(new) < max_length else old
                for old, new in zip(plain, sampled, strict=True)
            ]
            parts.append(Sentences.from_lists(fitting, codec.eos_id))
        return Side(parts)


class Pairs:
    def __init__(self, source: Side, target: Side) -> None:
        self.source, self.target = source, target

    @classmethod
    def joining(cls, corpora: Sequence[tuple[Sentences, Sentences]]) -> "Pairs":
        sources, targets = zip(*corpora, strict=True)
        return cls(Side(sources), Side(targets))

    def __len__(self) -> int:
        return len(self.source.lengths)

    def no_longer_than(self, max_length: int) -> list[Ints]:
        """For each corpus, the numbers of the pairs that fit."""
        fits = (self.source.lengths <= max_length) & (self.target.lengths <= max_length)
        numbers = np.arange(len(self), dtype=np.uint32)[fits]
        return np.split(numbers, np.searchsorted(numbers, self.source.starts[1:-1]))
