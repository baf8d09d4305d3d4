"""This tokenizer takes text that is already cut into pieces or words, with spaces between them."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Self

from nmt.formats.fairseq import style_of
from nmt.storage.records import DamagedFileError
from nmt.text.pieces import SPACE_MARK, Splitter
from nmt.tokenizers.base import SPECIAL_PIECES, Tokenizer, language_token
from nmt.tokenizers.sentencepiece_model import NewPiece


class PresplitTokenizer(Tokenizer):
    """`encode` and `decode` work on cut text. Only the user's final output is joined into words."""

    kind = "presplit"
    takes_raw_text = False
    pad_id, unk_id, start_id, eos_id = range(len(SPECIAL_PIECES))

    def __init__(self, pieces: list[str], tags: list[str], languages: list[str]) -> None:
        """`pieces` lists every piece by its id, with the tags and the languages' tokens."""
        self._pieces, self._tags, self._languages = pieces, tags, languages
        self.size = len(pieces)
        # A text that holds </s> or a language's token must not end there, or change its language.
        no_text = {*SPECIAL_PIECES, *map(language_token, languages)}
        self._ids = {piece: index for index, piece in enumerate(pieces) if piece not in no_text}
        self.splitter = Splitter("sentencepiece" if style_of(pieces) == "sentencepiece" else "bpe")

    @classmethod
    def of_commonest(
        cls, counts: Counter[str], size: int, tags: list[str], languages: list[str]
    ) -> Self:
        reserved = dict.fromkeys([*SPECIAL_PIECES, *map(language_token, languages), *tags])
        learned = [piece for piece, _ in counts.most_common() if piece not in reserved]
        return cls([*reserved, *learned[: max(1, size - len(reserved))]], tags, languages)

    @classmethod
    def load(cls, paths: Sequence[Path]) -> Self:
        try:
            return cls(**json.loads(paths[0].read_bytes()))
        except (ValueError, TypeError, AttributeError) as error:
            raise DamagedFileError(paths[0], error) from None

    def files(self) -> dict[str, bytes]:
        table = {"pieces": self._pieces, "tags": self._tags, "languages": self._languages}
        return {"pieces.json": json.dumps(table, ensure_ascii=False).encode()}

    def encode(self, lines: Sequence[str]) -> list[list[int]]:
        return [[self._ids.get(piece, self.unk_id) for piece in line.split()] for line in lines]

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join(self.pieces(ids))

    def finish(self, output: str, source: str) -> str:
        return self.splitter.join(output.split())

    def cut(self, line: str) -> list[str]:
        return line.split()

    def pieces(self, ids: Sequence[int]) -> list[str]:
        return [self._pieces[index] for index in ids]

    def labels(self, ids: Sequence[int]) -> list[str]:
        return [self.splitter.join([piece]) or piece for piece in self.pieces(ids)]

    def missing_pieces(self, lines: Iterable[str]) -> Iterator[str]:
        known = set(self._pieces)
        return (piece for line in lines for piece in line.split() if piece not in known)

    def grown(self, pieces: Sequence[NewPiece]) -> Self:
        languages = [*self._languages, *filter(None, (each.language for each in pieces))]
        return type(self)([*self._pieces, *(each.text for each in pieces)], self._tags, languages)

    @property
    def tags(self) -> list[str]:
        return self._tags

    @cached_property
    def language_ids(self) -> dict[str, int]:
        return {code: self._pieces.index(language_token(code)) for code in self._languages}

    @property
    def banned_ids(self) -> list[int]:
        """Return the ids that search must not emit. <unk> is allowed, since rare words have it."""
        return [self.pad_id, self.start_id, *self.language_ids.values()]


def joined_into_words(line: str) -> str:
    """Undo SentencePiece's or subword-nmt's cuts. A line without their marks keeps its words."""
    return Splitter("sentencepiece" if SPACE_MARK in line else "bpe").join(line.split())
