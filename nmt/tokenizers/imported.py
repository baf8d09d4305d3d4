"""The tokenizer of an imported model: its toolkit's way of cutting text, and its own ids."""

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from nmt.errors import import_extra
from nmt.storage.records import DamagedFileError
from nmt.text.languages import language_of
from nmt.text.pieces import LANGUAGE_TAG, Splitter, Style
from nmt.tokenizers.base import Tokenizer
from nmt.tokenizers.subwords import breaks_lines

SUBWORD_FILES = {"sentencepiece": "sentencepiece.model", "bpe": "bpe.codes"}


@dataclass(frozen=True)
class PieceTable:
    pieces: list[str]  # By id.
    style: Style
    pad_id: int
    unk_id: int
    start_id: int
    eos_id: int
    # These are as in `Splitter`.
    moses: str | None = None
    moses_escapes: bool = False
    moses_splits_hyphens: bool = False
    lowercase: bool = False
    language_tags: bool = False


class ImportedTokenizer(Tokenizer):
    kind = "imported"
    needs_tag = True

    def __init__(self, table: PieceTable, subwords: bytes | None) -> None:
        """`subwords` is a SentencePiece model, or BPE codes in subword-nmt's format."""
        self.table, self.subwords, self.size = table, subwords, len(table.pieces)
        self.pad_id, self.unk_id = table.pad_id, table.unk_id
        self.start_id, self.eos_id = table.start_id, table.eos_id
        self._ids = {piece: index for index, piece in enumerate(table.pieces)}  # The last one wins.
        if table.style == "bpe" and subwords:
            import_extra("subword_nmt", "A model with BPE codes")
        self.splitter = Splitter(
            table.style,
            subwords,
            table.moses and language_of(table.moses),
            table.moses_escapes,
            table.moses_splits_hyphens,
            table.lowercase,
            table.language_tags,
        )

    @classmethod
    def load(cls, paths: Sequence[Path]) -> Self:
        try:
            table = PieceTable(**json.loads(paths[0].read_bytes()))
        except (ValueError, TypeError) as error:
            raise DamagedFileError(paths[0], error) from None
        tokenizer = cls(table, paths[1].read_bytes() if len(paths) > 1 else None)
        tokenizer._stored_table = paths[0].read_bytes()
        return tokenizer

    @cached_property
    def _stored_table(self) -> bytes:
        """Kept as it was read, so that the hash stays the same if `PieceTable` gains a field."""
        return json.dumps(dataclasses.asdict(self.table), ensure_ascii=False).encode()

    def files(self) -> dict[str, bytes]:
        own = {SUBWORD_FILES[self.table.style]: self.subwords} if self.subwords else {}
        return {"pieces.json": self._stored_table, **own}

    def encode(self, lines: Sequence[str]) -> list[list[int]]:
        split = self.splitter.split
        return [[self._ids.get(piece, self.unk_id) for piece in split(line)] for line in lines]

    def decode(self, ids: Sequence[int]) -> str:
        return self.splitter.join(self.pieces(ids))

    def tokenised(self, line: str) -> str:
        return self.splitter.tokenise(line)

    def joined(self, pieces: Sequence[str]) -> str:
        end = self.table.pieces[self.eos_id]
        return self.splitter.join_subwords([piece for piece in pieces if piece != end])

    def pieces(self, ids: Sequence[int]) -> list[str]:
        return [self.table.pieces[index] for index in ids]

    def labels(self, ids: Sequence[int]) -> list[str]:
        return [piece.lstrip("▁").removesuffix("@@") or piece for piece in self.pieces(ids)]

    @cached_property
    def banned_ids(self) -> list[int]:
        """Not <unk>, which these models were trained to write."""
        return [self.pad_id, *(i for i, p in enumerate(self.table.pieces) if breaks_lines(p))]

    @cached_property
    def tags(self) -> list[str]:
        pieces = self.table.pieces if self.table.language_tags else []
        return list(filter(LANGUAGE_TAG.fullmatch, pieces))

    @cached_property
    def language_ids(self) -> dict[str, int]:
        return {tag.strip("<>"): self._ids[tag] for tag in self.tags}
