"""An imported model's tokenizer splits text as its toolkit did, and keeps the model's own ids."""

import dataclasses
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from nmt.errors import import_extra
from nmt.storage.records import DamagedFileError
from nmt.text.languages import language_of
from nmt.text.pieces import LANGUAGE_TAG, NEVER_SEEN, AddedToken, Splitter, Style
from nmt.tokenizers.base import Tokenizer
from nmt.tokenizers.sentencepiece_model import NewPiece, SentencePieceModel
from nmt.tokenizers.subwords import breaks_lines

SUBWORD_FILES = {"sentencepiece": "sentencepiece.model", "bpe": "bpe.codes"}
# Moses's punctuation rules move these or delete the space before them. They also turn a no-break
# space between digits into a dot.
_MOVED_BY_MOSES = '":;%\N{NO-BREAK SPACE}'


@dataclass(frozen=True)
class PieceTable:
    pieces: list[str]  # A piece's index is its id.
    style: Style
    pad_id: int
    unk_id: int
    start_id: int
    eos_id: int
    # The next fields mean the same as those of `Splitter`.
    moses: str | None = None
    moses_escapes: bool = False
    moses_splits_hyphens: bool = False
    lowercase: bool = False
    language_tags: bool = False
    normalises: bool = False
    keeps: str = ""
    added: dict[str, AddedToken] = field(default_factory=dict)
    # In a published multilingual model, this maps each language's code to its token.
    languages: dict[str, str] = field(default_factory=dict)
    reserved: list[str] = field(default_factory=list)  # These other pieces are not text either.


class ImportedTokenizer(Tokenizer):
    kind = "imported"
    needs_tag = True

    def __init__(self, table: PieceTable, subwords: bytes | None) -> None:
        """`subwords` is a SentencePiece model, or BPE codes in subword-nmt's format."""
        self.table, self.subwords, self.size = table, subwords, len(table.pieces)
        self.pad_id, self.unk_id = table.pad_id, table.unk_id
        self.start_id, self.eos_id = table.start_id, table.eos_id
        # If a piece occurs twice, its last id wins.
        self._ids = {piece: index for index, piece in enumerate(table.pieces)}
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
            normalises=table.normalises,
            keeps=table.keeps,
            added=table.added,
        )
        self.is_sentencepiece = table.style == "sentencepiece" and bool(subwords)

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
        """Return the table as JSON. `load` keeps the original, so a new field changes no hash."""
        fields = dataclasses.asdict(self.table)
        if not self.table.added:  # Omit the empty field, so that all releases give one hash.
            del fields["added"]
        return json.dumps(fields, ensure_ascii=False).encode()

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
        """Return the ids that search must not emit. <unk> is allowed: these models learned it."""
        breaks = [index for index, piece in enumerate(self.table.pieces) if breaks_lines(piece)]
        no_text = [*self.table.reserved, *self.table.languages.values()]
        return [self.pad_id, *breaks, *map(self._ids.__getitem__, no_text)]

    @cached_property
    def tags(self) -> list[str]:
        pieces = self.table.pieces if self.table.language_tags else []
        return list(filter(LANGUAGE_TAG.fullmatch, pieces))

    @cached_property
    def language_ids(self) -> dict[str, int]:
        tokens = {tag.strip("<>"): tag for tag in self.tags} | self.table.languages
        return {code: self._ids[token] for code, token in tokens.items()}

    def language_token(self, code: str) -> str:
        if not self.table.languages:
            return super().language_token(code)
        known, token = next(iter(self.table.languages.items()))
        # NLLB's tokens are bare codes. transformers would find a short one, such as gsw, in words.
        spelt = token.replace(known, code)
        could_be_text = spelt in self._ids or (spelt == code and "_" not in code)
        return f"__{code}__" if could_be_text else spelt

    def cut(self, line: str) -> list[str]:
        return self.splitter.split(line)

    def missing_pieces(self, lines: Iterable[str]) -> Iterator[str]:
        if not self.subwords:  # A vocabulary of whole words has no characters to spell with.
            return
        unknown = (piece for line in lines for piece in self.cut(line) if piece not in self._ids)
        for piece in unknown:
            if self.table.style == "bpe" or piece in self._scores:
                yield piece
            elif not LANGUAGE_TAG.fullmatch(piece):  # SentencePiece lacks these characters.
                yield from (c for c in piece if c not in self._ids and c != NEVER_SEEN)

    def normalised(self, character: str) -> str:
        if not self.is_sentencepiece:
            return character
        if self.table.normalises:  # No accent composes with q.
            character = self.splitter.tokenise(f"q{character}q")[1:-1]
        return self.splitter.as_sentencepiece_reads(character)

    def rewrites(self, character: str) -> bool:
        added = self.table.added.get(character)
        if character in self.table.keeps or (added and not added["normalized"]):
            return False
        if self.table.normalises and character in _MOVED_BY_MOSES:
            return True
        # Any space becomes a plain one, which loses nothing of what the text says.
        return not character.isspace() and super().rewrites(character)

    def keeping(self, characters: Sequence[str]) -> Self:
        new = list(filter(self.rewrites, characters))
        if not new:
            return self
        model = SentencePieceModel(self.subwords or b"")
        model.stop_normalising(each for each in new if not each.isspace())
        table = dataclasses.replace(self.table, keeps=self.table.keeps + "".join(new))
        return type(self)(table, model.serialised())

    def grown(self, pieces: Sequence[NewPiece]) -> Self:
        table, subwords = self.table, self.subwords
        if subwords and self.is_sentencepiece:
            # MADLAD's SentencePiece model holds its language tokens. Other models' do not.
            are_text = any(token in self._scores for token in table.languages.values())
            model = SentencePieceModel(subwords)
            model.add(pieces, language_kind="USER_DEFINED" if are_text else None)
            subwords = model.serialised()
        languages = {each.language: each.text for each in pieces if each.language}
        table = dataclasses.replace(
            table,
            pieces=[*table.pieces, *(each.text for each in pieces)],
            languages=table.languages | languages,
        )
        return type(self)(table, subwords)

    def trimmed(self, is_wanted: Callable[[str], bool]) -> tuple[Self, list[int]]:
        model = SentencePieceModel(self.subwords or b"")
        model.keep(is_wanted)
        names = ("pad_id", "unk_id", "start_id", "eos_id")
        special = {name: getattr(self, name) for name in names}
        # A table that two sides share must lose the same pieces for both, whatever their models.
        needed = {*special.values(), *self.banned_ids, *self.language_ids.values()}
        needed |= {self._ids[token] for token in self.table.added}
        kept = [
            index
            for index, piece in enumerate(self.table.pieces)
            if index in needed or is_wanted(piece) or (piece[:1], piece[-1:]) == ("<", ">")
        ]
        moved: dict[str, Any] = {name: kept.index(index) for name, index in special.items()}
        table = dataclasses.replace(self.table, pieces=self.pieces(kept), **moved)
        return type(self)(table, model.serialised()), kept

    @cached_property
    def _scores(self) -> dict[str, float]:
        """Return the scores of SentencePiece's own pieces, which need not all be in the table."""
        return SentencePieceModel(self.subwords or b"").scores()
