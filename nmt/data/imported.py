"""The text codec of an imported model: its toolkit's way of cutting text, and its own ids."""

import dataclasses
import io
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from nmt.corpus.pieces import Style, join_pieces, moses_detokenise, moses_tokenise
from nmt.data.codec import Codec
from nmt.data.subwords import breaks_lines, piece_splitter
from nmt.errors import import_extra
from nmt.storage import DamagedFileError

SUBWORD_FILES = {"sentencepiece": "sentencepiece.model", "bpe": "bpe.codes"}
_LANGUAGE_TAG = re.compile(r">>.*?<<")
_NEVER_SEEN = "\U0010fffd"  # A character that SentencePiece can only take for an unknown piece.


@dataclass(frozen=True)
class PieceTable:
    pieces: list[str]  # By id.
    style: Style
    pad_id: int
    unk_id: int
    start_id: int
    eos_id: int
    moses: str | None = None  # The language whose tokenisation comes before the subwords.
    moses_escapes: bool = False
    moses_splits_hyphens: bool = False
    lowercase: bool = False
    language_tags: bool = False  # A leading >>xx<< is one piece.


class ImportedCodec(Codec):
    kind = "imported"

    def __init__(self, table: PieceTable, subwords: bytes | None) -> None:
        """`subwords` is a SentencePiece model, or BPE codes in subword-nmt's format."""
        self.table, self.subwords, self.size = table, subwords, len(table.pieces)
        self.pad_id, self.unk_id = table.pad_id, table.unk_id
        self.start_id, self.eos_id = table.start_id, table.eos_id
        self._ids = {piece: index for index, piece in enumerate(table.pieces)}  # The last one wins.

    @classmethod
    def load(cls, paths: Sequence[Path]) -> Self:
        try:
            table = PieceTable(**json.loads(paths[0].read_bytes()))
        except (ValueError, TypeError) as error:
            raise DamagedFileError(paths[0], error) from None
        codec = cls(table, paths[1].read_bytes() if paths[1:] else None)
        codec._stored_table = paths[0].read_bytes()
        return codec

    @cached_property
    def _stored_table(self) -> bytes:
        """Kept as it was read, so that the hash stays the same if `PieceTable` gains a field."""
        return json.dumps(dataclasses.asdict(self.table), ensure_ascii=False).encode()

    def files(self) -> dict[str, bytes]:
        own = {SUBWORD_FILES[self.table.style]: self.subwords} if self.subwords else {}
        return {"pieces.json": self._stored_table, **own}

    def encode(self, lines: Sequence[str]) -> list[list[int]]:
        return [[self._ids.get(piece, self.unk_id) for piece in self._cut(x)] for x in lines]

    def decode(self, ids: Sequence[int]) -> str:
        text = join_pieces(self.pieces(ids), self.table.style)
        return moses_detokenise(text, self.table.moses) if self.table.moses else text

    def tokenised(self, line: str) -> str:
        table = self.table
        if table.moses:
            line = moses_tokenise(
                line, table.moses, table.moses_escapes, table.moses_splits_hyphens
            )
        return line.lower() if table.lowercase else line

    def joined(self, pieces: Sequence[str]) -> str:
        end = self.table.pieces[self.eos_id]
        return join_pieces([piece for piece in pieces if piece != end], self.table.style)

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
        return list(filter(_LANGUAGE_TAG.fullmatch, pieces))

    def _cut(self, line: str) -> list[str]:
        if self.table.language_tags and (tag := _LANGUAGE_TAG.match(line)):
            return [tag[0], *self._split(line[tag.end() :])]
        return self._split(self.tokenised(line))

    @cached_property
    def _split(self) -> Callable[[str], list[str]]:
        if not self.subwords:
            return str.split
        if self.table.style == "sentencepiece":
            split = piece_splitter(self.subwords)
            # Text that came back from token files has <unk> where a character was lost.
            return lambda line: split(line.replace("<unk>", _NEVER_SEEN))
        library = import_extra("subword_nmt.apply_bpe", "A model with BPE codes")
        codes = library.BPE(io.StringIO(self.subwords.decode()))
        return lambda line: codes.segment_tokens(line.split())
