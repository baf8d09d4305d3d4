"""A tokenizer turns one side's text into token ids and back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nmt.runtime.processes import map_in_processes, usable_cores
from nmt.storage.files import content_hash
from nmt.text.pieces import OwnForm
from nmt.text.scripts import is_unspaced
from nmt.tokenizers.own_form import own_form_of
from nmt.tokenizers.sentencepiece_model import NewPiece

SPECIAL_PIECES = ("<pad>", "<unk>", "<s>", "</s>")  # A learned vocabulary starts with these.
_NEVER_JOINED = "\U0010fffc"  # No piece holds this character together with another.

Encoded = tuple[np.ndarray, np.ndarray]  # These are concatenated ids, and each line's end offset.
BlockEncoder = Callable[[Sequence[str]], Encoded]


def language_token(code: str) -> str:
    """Spell a language's token as OPUS-MT does, so an export to transformers keeps it whole."""
    return f">>{code}<<"


class Tokenizer(ABC):
    kind: ClassVar[str]  # Stored files name the tokenizer's class by this string.
    takes_raw_text: ClassVar[bool] = True  # If false, lines must come cut into pieces already.
    needs_tag: ClassVar[bool] = False  # If true, and the tokenizer has tags, each line needs one.
    is_sentencepiece = False  # Only a SentencePiece tokenizer can be trimmed or get new subwords.
    size: int
    pad_id: int
    unk_id: int
    start_id: int
    eos_id: int

    @classmethod
    @abstractmethod
    def load(cls, paths: Sequence[Path]) -> Self:
        """Load a tokenizer from stored copies of its `files`, given in the same order."""

    @abstractmethod
    def files(self) -> dict[str, bytes]:
        """Return the contents of the files that define the tokenizer, by file name."""

    @abstractmethod
    def encode(self, lines: Sequence[str]) -> list[list[int]]:
        """Return the ids of each line, without an end-of-sentence id."""

    def encode_blocks(
        self, blocks: Iterable[Sequence[str]], processes: int = 1
    ) -> Iterator[Encoded]:
        """Encode a corpus block by block, with an end-of-sentence id after each line."""
        encode = self._block_encoder(threads=max(1, usable_cores() // processes))
        return map_in_processes(encode, blocks, processes) if processes > 1 else map(encode, blocks)

    def _block_encoder(self, threads: int) -> BlockEncoder:
        """Return the function that encodes one block. Each process gets a copy of it."""
        return lambda lines: self._end_to_end(self.encode(lines))

    def _end_to_end(self, sentences: Iterable[list[int]]) -> Encoded:
        closed = [[*ids, self.eos_id] for ids in sentences]
        return np.concatenate(closed), np.cumsum(list(map(len, closed)))

    @abstractmethod
    def decode(self, ids: Sequence[int]) -> str: ...

    def tokenised(self, line: str) -> str:
        """Return `line` as it is just before subword splitting, as after Moses's tokenisation."""
        return line

    def joined(self, pieces: Sequence[str]) -> str | None:
        """Join output pieces into the form that `tokenised` gives. None means `decode` does so."""
        return None

    @property
    def tags(self) -> list[str]:
        """Return pieces such as <2de>, which start a line and tell the model what to do with it."""
        return []

    @property
    def language_ids(self) -> dict[str, int]:
        """Return the id of each language's token by its code, if the vocabulary is multilingual."""
        return {}

    def language_token(self, code: str) -> str:
        """Return the spelling that this vocabulary would give the token of a new language."""
        return language_token(code)

    def cut(self, line: str) -> list[str]:
        """Split `line` into pieces. A piece that the vocabulary lacks keeps its text."""
        return self.pieces(self.encode([line])[0])

    def missing_pieces(self, lines: Iterable[str]) -> Iterator[str]:
        """Yield the pieces that `lines` need and the vocabulary lacks, once for each use."""
        return iter(())

    def normalised(self, character: str) -> str:
        """Return the normalised form of `character` within a word, before subword splitting."""
        return character

    def rewrites(self, character: str) -> bool:
        """Return whether normalisation changes `character` or the spaces around it."""
        return self.normalised(character) != character

    def keeping(self, characters: Sequence[str]) -> Self:
        """Return a tokenizer whose normalisation leaves `characters` as they are."""
        return self

    def grown(self, pieces: Sequence[NewPiece]) -> Self:
        """Return a tokenizer with `pieces` appended. The existing pieces keep their ids."""
        raise NotImplementedError

    def trimmed(self, is_wanted: Callable[[str], bool]) -> tuple[Self, list[int]]:
        """Return a tokenizer without the unwanted text pieces, and the old ids of those kept."""
        raise NotImplementedError

    def split_tag(self, line: str) -> tuple[str, str]:
        """Return the tags at the start of `line`, and the rest of the line."""
        rest = line
        while self.tags and (tag := max(filter(rest.startswith, self.tags), key=len, default="")):
            rest = rest.removeprefix(tag).lstrip()
        return line.removesuffix(rest).rstrip(), rest

    def encode_term(self, term: str) -> list[int]:
        """Return the ids of `term` in mid-sentence. In an unspaced script, no space starts it."""
        ids, mark, marked = self.encode([term, _NEVER_JOINED, _NEVER_JOINED + term])
        if is_unspaced(term[0]) and len(marked) > len(mark) and marked[: len(mark)] == mark:
            return marked[len(mark) :]
        return ids

    def pieces(self, ids: Sequence[int]) -> list[str]:
        """Return the piece for each id, spelt as the vocabulary stores it."""
        return self.labels(ids)

    @abstractmethod
    def labels(self, ids: Sequence[int]) -> list[str]:
        """Return a label for each id, for people to read."""

    @property
    def can_resegment(self) -> bool:
        return False

    def resegment(self, sentences: list[list[int]], strength: float, seed: int) -> list[list[int]]:
        """Return other ids for the same text, drawn at random where there is a choice."""
        return sentences

    def in_own_form(self, line: str) -> str:
        """Write the line's accents, spaces and invisible characters as the training text did."""
        is_plain = line.isascii() and line.isprintable() and "  " not in line
        return line.strip() if is_plain else self.own_form.apply(line)

    @cached_property
    def own_form(self) -> OwnForm:
        return own_form_of(self.pieces(range(self.size)), self.normalised)

    @property
    def brackets(self) -> NDArray[np.int64] | None:
        """For each id of a parser, return k if it opens label k, -k if it closes it, or else 0."""
        return None

    def as_source(self, line: str) -> str:
        """Return the input that a model with this target side gets for the user's `line`."""
        return line.strip()

    def finish(self, output: str, source: str) -> str:
        """Return the text that the user gets, given the decoded `output` for the line `source`."""
        return output

    @property
    @abstractmethod
    def banned_ids(self) -> list[int]:
        """Return the ids that search must never emit: special tokens and line breaks."""

    @cached_property
    def hash(self) -> str:
        return content_hash(self.kind, *self.files().values())


class Vocabulary(NamedTuple):
    """A vocabulary holds both sides' tokenizers. In a joint one, they are the same object."""

    source: Tokenizer
    target: Tokenizer

    @property
    def has_same_pieces(self) -> bool:
        """Return whether each id stands for the same piece on both sides."""
        source, target = (side.pieces(range(side.size)) for side in self)
        return source == target

    @property
    def hash(self) -> str:
        if self.source.hash == self.target.hash:
            return self.source.hash
        return content_hash(self.source.hash, self.target.hash)
