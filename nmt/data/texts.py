"""Show an update's pairs to transforms as text. Only the pairs that they ask for are decoded."""

import re
from collections.abc import Sequence

import numpy as np

from nmt.data.pairs import Pairs
from nmt.data.token_files import Ints, Sentences
from nmt.text.directions import Direction
from nmt.text.scripts import space_between
from nmt.tokenizers.base import Vocabulary

Text = tuple[str, str]


class Texts:
    """Row n is the source and the target of pair n, without any tags that start the source."""

    def __init__(
        self,
        pairs: Pairs,
        vocabulary: Vocabulary,
        directions: Sequence[Direction],
        tags: Sequence[str],
        rooms: Ints,
    ) -> None:
        """`directions` has each pool's languages, and `rooms` the token limits [side, row]."""
        self.pairs, self.vocabulary, self.rooms = pairs, vocabulary, rooms
        self._directions = directions
        choices = "|".join(map(re.escape, sorted(tags, key=len, reverse=True)))
        self._leading_tags = re.compile(rf"(?:\s*(?:{choices})\s*)*" if choices else "")
        self._stored: dict[int, Text] = {}
        self._tags: dict[int, str] = {}
        self._changed: dict[int, Text] = {}
        self._joined: dict[int, int] = {}  # This maps a row to the one that was appended to it.

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, row: int) -> Text:
        if row not in self._stored:
            source = self.vocabulary.source.decode(self.pairs.source[row])
            target = self.vocabulary.target.decode(self.pairs.target[row])
            tags = self._leading_tags.match(source)
            self._tags[row] = tags[0] if tags else ""
            self._stored[row] = source.removeprefix(self._tags[row]), target
        return self._changed.get(row) or self._stored[row]

    def __setitem__(self, row: int, text: Text) -> None:
        if text != self[row]:
            self._changed[row] = text

    def cells(self, row: int) -> dict[str, str]:
        return {name: cells[row] for name, cells in self.pairs.columns.items()}

    def languages(self, row: int) -> Direction:
        origin = self.pairs.origins[row]
        direction = self._directions[origin["pool"]]
        return direction.reversed if origin["is_reversed"] else direction

    def join(self, row: int, other: int) -> None:
        """Append the pair `other` to the pair `row`, unless their tags differ or one is unfit."""
        first, second = self[row], self[other]
        if self._tags[row] == self._tags[other] and not any(map(self._has_unknown, (row, other))):
            source, target = (
                a + space_between(a, b) + b for a, b in zip(first, second, strict=True)
            )
            self[row], self._joined[row] = (source, target), other

    def encoded(self) -> Pairs:
        """Return the pairs with their changes. A pair that a change made unfit stays as stored."""
        fit = {row: ids for row in self._changed if (ids := self._ids_if_fit(row))}
        if not fit:
            return self.pairs
        rows, new = np.array(list(fit)), zip(*fit.values(), strict=True)
        sides = zip(self.pairs.sides, new, self.vocabulary, strict=True)
        pairs = self.pairs.with_sides(
            *(old.replaced(rows, Sentences.from_lists(ids, t.eos_id)) for old, ids, t in sides)
        )
        appended = [other for row, other in self._joined.items() if row in fit]
        return pairs.take(np.delete(np.arange(len(pairs)), appended)) if appended else pairs

    def _ids_if_fit(self, row: int) -> list[list[int]] | None:
        """Encode a changed pair, unless a side is now empty or too long, or cannot be spelt."""
        if self._has_unknown(row):  # Its decoded text has lost what <unk> stood for.
            return None
        sides = []
        for side, (old, new) in enumerate(zip(self._stored[row], self[row], strict=True)):
            ids, tokenizer = self.pairs.sides[side][row], self.vocabulary[side]
            if new != old:
                (ids,) = tokenizer.encode([new if side else self._tags[row] + new])
                if not new.strip() or len(ids) >= self.rooms[side, row] or tokenizer.unk_id in ids:
                    return None
            sides.append(ids)
        return sides

    def _has_unknown(self, row: int) -> bool:
        sides = zip(self.pairs.sides, self.vocabulary, strict=True)
        return any(tokenizer.unk_id in side[row] for side, tokenizer in sides)
