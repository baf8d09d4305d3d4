"""Split and join text as other toolkits do: into subwords, perhaps after Moses's tokenisation.

The script of an export holds a copy of this code, so it must not import nmt.
"""

import functools
import io
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict

import regex

Style = Literal["sentencepiece", "bpe", "words"]

SPACE_MARK = "▁"  # SentencePiece writes this for a space.
LANGUAGE_TAG = re.compile(r">>.*?<<")
_BYTE_PIECES = re.compile(r"(?:<0x[0-9A-F]{2}>)+")
# transformers' `clean_up_tokenization_spaces` removes the spaces that this finds.
_SPACE_TO_CLEAN_UP = re.compile(r"^▁(?:(?=[.?!,]|n't|'(?:m|s|ve|re))|(')▁)")
NEVER_SEEN = "\U0010fffd"  # SentencePiece can only take this character for an unknown piece.


class OwnForm(NamedTuple):
    """These rules write accents, spaces and invisible characters as a model's training text did."""

    accents: Literal["NFC", "NFD"]
    rules: Sequence[tuple[str, str]]  # Each rule is a regular expression and its replacement.

    def apply(self, line: str) -> str:
        line = unicodedata.normalize(self.accents, line)
        for pattern, replacement in self.rules:
            line = regex.sub(pattern, replacement, line, flags=regex.VERSION1)
        return line


class AddedToken(TypedDict):
    """These options describe a token of transformers' `add_tokens`, which is split off first."""

    normalized: bool  # The token is matched after SentencePiece's normalisation, not before it.
    lstrip: bool  # The token absorbs the spaces before it.
    rstrip: bool  # The token absorbs the spaces after it.
    not_beside: str  # For a whole-word token, this pattern matches a word's characters.
    space_after: bool | None  # True forces a space after the token in decoding; False forbids it.
    cleans_up: bool  # Decoding drops a space between the token and a mark such as a comma.


@dataclass(frozen=True)
class Splitter:
    style: Style
    subwords: bytes | None = None  # This is a SentencePiece model, or subword-nmt's BPE codes.
    moses: str | None = None  # Moses tokenises the text as this language before subword splitting.
    moses_escapes: bool = False
    moses_splits_hyphens: bool = False
    lowercase: bool = False
    language_tags: bool = False  # A leading >>xx<< is one piece.
    # Text that came back from token files has <unk> where a character was lost.
    reads_unk: bool = True
    # This applies NLLB's steps: Moses's punctuation, spaces for invisible characters, then NFKC.
    normalises: bool = False
    keeps: str = ""  # That normalisation leaves these characters alone.
    added: dict[str, AddedToken] = field(default_factory=dict)  # The keys are the tokens' texts.

    @classmethod
    def load(cls, folder: Path, settings: dict[str, Any]) -> "Splitter":
        """Build a splitter from the fields in `settings`, where `subwords` is a file's name."""
        file = settings["subwords"]
        settings = settings | {"subwords": (folder / file).read_bytes() if file else None}
        return cls(**settings)

    def split(self, line: str) -> list[str]:
        if self.language_tags and (tag := LANGUAGE_TAG.match(line)):
            return [tag[0], *self._split_text(line[tag.end() :])]
        return self._split_text(line)

    def _split_text(self, line: str) -> list[str]:
        parts = self._around_added(line) if self.added else [line]
        if len(parts) == 1:
            return self.cut(self.tokenise(line))
        pieces = []
        for text, token in zip(parts[:-1:2], parts[1::2], strict=True):
            # SentencePiece drops a space at the end of its input, but transformers keeps this one.
            space = ["▁"] if text[-1:].isspace() else []
            pieces += [*self.cut(self.tokenise(text)), *space, token]
        return pieces + self.cut(self.tokenise(parts[-1]))

    def _around_added(self, line: str) -> list[str]:
        """Split a line into text and added tokens in turn. Text, even "", comes first and last."""
        as_written, as_normalised = self._added_patterns
        parts = []
        for index, part in enumerate(as_written.split(line)):
            if index % 2:
                parts.append(part)
            else:
                found = as_normalised.split(self.as_sentencepiece_reads(part))
                parts += found if len(found) > 1 else [part]
        return parts

    def as_sentencepiece_reads(self, text: str) -> str:
        """Apply SentencePiece's normalisation to `text`.

        A q at each end protects the spaces there, and no accent composes with that letter.
        """
        return self._processor.normalize(f"q{text}q").replace("▁", " ").strip()[1:-1]

    @functools.cached_property
    def _added_patterns(self) -> list[regex.Pattern[str]]:
        """Return patterns for tokens that are not `normalized` and that are. The longest wins."""
        choices: list[list[str]] = [[], []]
        for text in sorted(self.added, key=len, reverse=True):
            token, pattern = self.added[text], f"({regex.escape(text)})"
            if word := token["not_beside"]:
                pattern = f"(?<!{word}){pattern}(?!{word})"
            before, after = (r"\s*" if token[side] else "" for side in ("lstrip", "rstrip"))
            choices[token["normalized"]].append(before + pattern + after)
        # In a group with "?|", all choices share one capture. "(?!)" never matches.
        return [regex.compile(f"(?|{'|'.join(each) or '(?!)'})") for each in choices]

    def join(self, pieces: Sequence[str]) -> str:
        text = self.join_subwords(pieces)
        return _moses(self.moses)[1].detokenize(text.split()) if self.moses else text

    def tokenise(self, line: str) -> str:
        if self.normalises:
            line = _normalised(line, self.keeps)
        if self.moses:
            line = _moses(self.moses)[0].tokenize(
                line, self.moses_splits_hyphens, return_str=True, escape=self.moses_escapes
            )
        return line.lower() if self.lowercase else line

    def join_subwords(self, pieces: Sequence[str]) -> str:
        if self.style == "sentencepiece":
            text = self._joined_with_added(pieces) if self.added else "".join(pieces)
            return _BYTE_PIECES.sub(_spelt_out, text.replace("▁", " ")).strip()
        text = " ".join(pieces)
        return f"{text} ".replace("@@ ", "").rstrip() if self.style == "bpe" else text

    def _joined_with_added(self, pieces: Sequence[str]) -> str:
        text = ""
        for piece in reversed(pieces):  # An added token changes the start of what follows it.
            if token := self.added.get(piece):
                if token["space_after"] is not None:
                    text = ("▁" if token["space_after"] else "") + text.removeprefix("▁")
                if token["cleans_up"]:
                    text = _SPACE_TO_CLEAN_UP.sub(r"\1", text)
            text = piece + text
        return text

    @functools.cached_property
    def _processor(self) -> Any:
        from sentencepiece import SentencePieceProcessor

        return SentencePieceProcessor(model_proto=self.subwords)

    @functools.cached_property
    def cut(self) -> Callable[[str], list[str]]:
        """Return a function that splits a line into subwords, without tokenising it first."""
        if not self.subwords:
            return str.split
        if self.style == "sentencepiece":
            unk = NEVER_SEEN if self.reads_unk else "<unk>"
            return lambda line: self._processor.encode(line.replace("<unk>", unk), out_type=str)
        from subword_nmt.apply_bpe import BPE

        codes = BPE(io.StringIO(self.subwords.decode()))
        return lambda line: codes.segment_tokens(line.split())


def _normalised(line: str, keeps: str) -> str:
    # Meanwhile private-use characters, which no rule changes, stand in for those that are kept.
    stand_ins = "".join(chr(ord(NEVER_SEEN) - 1 - index) for index in range(len(keeps)))
    line = _moses_punctuation().normalize(line.translate(str.maketrans(keeps, stand_ins)))
    visible = (" " if unicodedata.category(c) in ("Cc", "Cf") else c for c in line)
    line = unicodedata.normalize("NFKC", "".join(visible))
    return line.translate(str.maketrans(stand_ins, keeps))


def _spelt_out(run: re.Match[str]) -> str:
    return bytes.fromhex(run[0].replace("<0x", "").replace(">", "")).decode(errors="replace")


@functools.cache
def _moses(language: str) -> tuple[Any, Any]:
    from sacremoses import MosesDetokenizer, MosesTokenizer  # sacremoses loads slowly.

    return MosesTokenizer(language), MosesDetokenizer(language)


@functools.cache
def _moses_punctuation() -> Any:
    from sacremoses import MosesPunctNormalizer

    return MosesPunctNormalizer("en")
