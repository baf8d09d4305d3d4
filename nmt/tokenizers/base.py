"""A tokenizer turns one side's text into token ids and back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from nmt.storage.files import content_hash
from nmt.text.pieces import OwnForm
from nmt.text.scripts import is_unspaced
from nmt.tokenizers.own_form import own_form_of
from nmt.tokenizers.sentencepiece_model import NewPiece

SPECIAL_PIECES = ("<pad>", "<unk>", "<s>", "</s>")  # The first ids of a vocabulary that nmt learns.
_NEVER_JOINED = "\U0010fffc"  # No piece holds this character together with another.

Encoded = tuple[np.ndarray, np.ndarray]  # Ids end to end, and the offset where each line ends.


def language_token(code: str) -> str:
    """OPUS-MT's spelling, which the tokenizer of an export to transformers takes for one token."""
    return f">>{code}<<"


class Tokenizer(ABC):
    kind: ClassVar[str]  # Its name in stored files.
    can_resegment: ClassVar[bool] = False
    needs_tag: ClassVar[bool] = False  # If it has tags, whether each line must start with one.
    is_sentencepiece = False  # Then it can be trimmed, and get new subwords.
    size: int
    pad_id: int
    unk_id: int
    start_id: int
    eos_id: int

    @classmethod
    @abstractmethod
    def load(cls, paths: Sequence[Path]) -> Self:
        """From copies of its `files`, in their order."""

    @abstractmethod
    def files(self) -> dict[str, bytes]:
        """All that defines the tokenizer, by file name."""

    @abstractmethod
    def encode(self, lines: Sequence[str]) -> list[list[int]]:
        """Ids for each line, without an end-of-sentence id."""

    def encode_blocks(self, blocks: Iterable[Sequence[str]]) -> Iterator[Encoded]:
        """`encode` for a whole corpus, with an end-of-sentence id after each line."""
        for lines in blocks:
            sentences = [[*ids, self.eos_id] for ids in self.encode(lines)]
            yield np.concatenate(sentences), np.cumsum(list(map(len, sentences)))

    @abstractmethod
    def decode(self, ids: Sequence[int]) -> str: ...

    def tokenised(self, line: str) -> str:
        """`line` just before it is cut into subwords, such as after Moses's tokenisation."""
        return line

    def joined(self, pieces: Sequence[str]) -> str | None:
        """Output in the form that `tokenised` gives, or None if `decode` gives that."""
        return None

    @property
    def tags(self) -> list[str]:
        """Pieces such as <2de>. At the start of a line, one tells the model what to do with it."""
        return []

    @property
    def language_ids(self) -> dict[str, int]:
        """Of a multilingual vocabulary: each language's token, by its code."""
        return {}

    def language_token(self, code: str) -> str:
        """How it would spell the token of a new language."""
        return language_token(code)

    def cut(self, line: str) -> list[str]:
        """Into pieces. One that the vocabulary lacks keeps its text."""
        return self.pieces(self.encode([line])[0])

    def missing_pieces(self, lines: Iterable[str]) -> Iterator[str]:
        """What it would need to spell these lines, once for each use."""
        return iter(())

    def normalised(self, character: str) -> str:
        """What becomes of it within a word, before that is cut into subwords."""
        return character

    def rewrites(self, character: str) -> bool:
        """Whether its normalisation changes the character, or the spaces around it."""
        return self.normalised(character) != character

    def keeping(self, characters: Sequence[str]) -> Self:
        """With a normalisation that leaves these as they are."""
        return self

    def grown(self, pieces: Sequence[NewPiece]) -> Self:
        """With these pieces after its own, whose ids stay as they are."""
        raise NotImplementedError

    def trimmed(self, is_wanted: Callable[[str], bool]) -> tuple[Self, list[int]]:
        """Without the pieces of text that are not wanted, and the former ids of those that stay."""
        raise NotImplementedError

    def split_tag(self, line: str) -> tuple[str, str]:
        """The tags at the start of `line`, and the rest."""
        rest = line
        while self.tags and (tag := max(filter(rest.startswith, self.tags), key=len, default="")):
            rest = rest.removeprefix(tag).lstrip()
        return line.removesuffix(rest).rstrip(), rest

    def encode_term(self, term: str) -> list[int]:
        """Its ids within a sentence. In a script without spaces, none may be put before it."""
        ids, mark, marked = self.encode([term, _NEVER_JOINED, _NEVER_JOINED + term])
        if is_unspaced(term[0]) and len(marked) > len(mark) and marked[: len(mark)] == mark:
            return marked[len(mark) :]
        return ids

    def pieces(self, ids: Sequence[int]) -> list[str]:
        """The vocabulary's own name for each id."""
        return self.labels(ids)

    @abstractmethod
    def labels(self, ids: Sequence[int]) -> list[str]:
        """A label for each id, for people to read."""

    def resegment(self, sentences: list[list[int]], strength: float, seed: int) -> list[list[int]]:
        """Other ids for the same text, drawn at random where there is a choice."""
        return sentences

    def in_own_form(self, line: str) -> str:
        """The line with its accents, spaces and invisible characters as the model knows them."""
        is_plain = line.isascii() and line.isprintable() and "  " not in line
        return line.strip() if is_plain else self.own_form.apply(line)

    @cached_property
    def own_form(self) -> OwnForm:
        return own_form_of(self.pieces(range(self.size)), self.normalised)

    @property
    def brackets(self) -> NDArray[np.int64] | None:
        """Of a parser's symbols, by id: k if it opens label k, -k if it closes it, and else 0."""
        return None

    def as_source(self, line: str) -> str:
        """What a model with this target side is given for the user's `line`."""
        return line.strip()

    def finish(self, output: str, source: str) -> str:
        """What the user gets for the decoded `output` of the line `source`."""
        return output

    @property
    @abstractmethod
    def banned_ids(self) -> list[int]:
        """What search must never emit: special tokens and line breaks."""

    @cached_property
    def hash(self) -> str:
        return content_hash(self.kind, *self.files().values())


class Vocabulary(NamedTuple):
    """The tokenizers of both sides. With a joint vocabulary they are the same object."""

    source: Tokenizer
    target: Tokenizer

    @property
    def has_same_pieces(self) -> bool:
        """Whether each id is the same piece on both sides."""
        source, target = (side.pieces(range(side.size)) for side in self)
        return source == target

    @property
    def hash(self) -> str:
        if self.source.hash == self.target.hash:
            return self.source.hash
        return content_hash(self.source.hash, self.target.hash)
