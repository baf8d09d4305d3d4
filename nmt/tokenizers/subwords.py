"""This tokenizer runs SentencePiece, and spells in bytes whatever has no piece.

With a model that nmt learned, any text comes back exactly as it went in. A model that the user gave
keeps its normalisation.
"""

import io
import itertools
import math
import re
from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from random import Random
from typing import Any, Self

import numpy as np
import sentencepiece

from nmt.config.sections.subwords import SubwordConfig
from nmt.errors import NmtError
from nmt.runtime.processes import usable_cores
from nmt.storage.records import DamagedFileError
from nmt.text.pieces import SPACE_MARK, Splitter
from nmt.tokenizers.base import SPECIAL_PIECES, BlockEncoder, Encoded, Tokenizer, language_token
from nmt.tokenizers.sentencepiece_model import NewPiece, SentencePieceModel

_BYTE_PIECE = re.compile(r"<0x([0-9A-F]{2})>")
_UNIGRAM_CANDIDATES = 32
_LINES_FOR_THREADS = 16  # Fewer lines are encoded in less time than it takes to start threads.
_REMEMBERED_WORDS = 400_000  # A cache of this many words takes about 80 MB in each process.
_PRIVATE_USE = range(0xF0000, 0x110000)


class SentencePieceTokenizer(Tokenizer):
    kind = "sentencepiece"
    is_sentencepiece = True

    def __init__(self, model: bytes) -> None:
        self._model = model
        self._processor = sentencepiece.SentencePieceProcessor()
        self._processor.load_from_serialized_proto(model)
        self.size = self._processor.get_piece_size()
        self.pad_id = self._processor.pad_id()
        self.unk_id = self._processor.unk_id()
        self.start_id = self._processor.bos_id()
        self.eos_id = self._processor.eos_id()

    @classmethod
    def load(cls, paths: Sequence[Path]) -> Self:
        try:
            return cls(paths[0].read_bytes())
        except (RuntimeError, ValueError):
            raise DamagedFileError(paths[0], "SentencePiece cannot read it") from None

    def files(self) -> dict[str, bytes]:
        return {"sentencepiece.model": self._model}

    def encode(self, lines: Sequence[str], threads: int | None = None) -> list[list[int]]:
        if len(lines) < _LINES_FOR_THREADS:
            encoded = list(map(self._processor.encode, lines))
        else:
            encoded = self._processor.encode(list(lines), num_threads=threads or usable_cores())
        for index, line in enumerate(lines):
            if SPACE_MARK in line:
                encoded[index] = self._encode_with_literal_mark(line)
        return encoded

    def _block_encoder(self, threads: int) -> BlockEncoder:
        """Encode each distinct word once and then look it up, unless a given model forbids that."""
        if not self._parsed.encodes_words_alone:
            return lambda lines: self._end_to_end(self.encode(lines, threads))
        known: dict[str, bytes] = {}

        def encode(lines: Sequence[str]) -> Encoded:
            if not known or len(known) > _REMEMBERED_WORDS:
                known.clear()
                fixed = {"\n": self.eos_id, "": self._processor.piece_to_id(SPACE_MARK)}
                known.update({word: array("i", [index]).tobytes() for word, index in fixed.items()})
            words = " ".join([f"{line} \n" if line else "\n" for line in lines]).split(" ")
            new = list(set(words).difference(known))
            encoded = (array("i", ids).tobytes() for ids in self.encode(new, threads))
            known.update(zip(new, encoded, strict=True))
            ids = np.frombuffer(b"".join(map(known.__getitem__, words)), np.intc)
            return ids, np.flatnonzero(ids == self.eos_id) + 1

        return encode

    def __reduce__(self) -> tuple[type[Self], tuple[bytes]]:
        return type(self), (self._model,)

    @cached_property
    def _parsed(self) -> SentencePieceModel:
        return SentencePieceModel(self._model)

    @cached_property
    def _splitter(self) -> Splitter:
        return Splitter("sentencepiece", self._model)

    def normalised(self, character: str) -> str:
        return self._splitter.as_sentencepiece_reads(character)

    def rewrites(self, character: str) -> bool:
        # Any space becomes a plain one, which loses nothing of what the text says.
        return not character.isspace() and super().rewrites(character)

    def keeping(self, characters: Sequence[str]) -> Self:
        model = SentencePieceModel(self._model)
        model.stop_normalising(characters)
        return type(self)(model.serialised())

    def share_in_bytes(self, lines: Sequence[str]) -> float:
        """Return the share of the lines' tokens that are bytes of characters without a piece."""
        ids = list(itertools.chain.from_iterable(self.encode(lines)))
        return sum(map(self._processor.is_byte, ids)) / max(1, len(ids))

    def labels(self, ids: Sequence[int]) -> list[str]:
        labels: list[str] = []
        for are_bytes, run in itertools.groupby(ids, self._processor.is_byte):
            if not are_bytes:
                labels += [piece.lstrip(SPACE_MARK) or piece for piece in self.pieces(list(run))]
                continue
            data = bytes(int(piece[3:5], 16) for piece in self.pieces(list(run)))
            # Each byte is labelled with the character that it is part of.
            for character in data.decode(errors="surrogateescape"):
                size = len(character.encode(errors="surrogateescape"))
                labels += [character.encode(errors="replace").decode()] * size
        return labels

    def pieces(self, ids: Sequence[int]) -> list[str]:
        return list(map(self._pieces.__getitem__, ids))

    @cached_property
    def _pieces(self) -> list[str]:
        return self._processor.id_to_piece(list(range(self.size)))

    @property
    def can_resegment(self) -> bool:
        return self._parsed.model_type != "char"

    def resegment(self, sentences: list[list[int]], strength: float, seed: int) -> list[list[int]]:
        """Sample another segmentation of each sentence, with Python's random generator.

        SentencePiece's own sampling keeps to its seed only within one process. With it, ranks would
        disagree on an epoch's lengths, and a resumed run would differ from an unbroken one.
        """
        draw = self._draw_unigram if self._parsed.model_type == "unigram" else self._draw_bpe
        random = Random(seed)
        return [draw(ids, strength, random) for ids in sentences]

    def decode(self, ids: Sequence[int]) -> str:
        return self._processor.decode(list(ids)) if len(ids) else ""

    @cached_property
    def banned_ids(self) -> list[int]:
        pieces = self.pieces(range(self.size))
        breaks = [index for index, piece in enumerate(pieces) if breaks_lines(piece)]
        return [self.pad_id, self.unk_id, self.start_id, *breaks, *self.language_ids.values()]

    @cached_property
    def tags(self) -> list[str]:
        return self.pieces([i for i in self._added_ids if not self._processor.is_control(i)])

    @cached_property
    def language_ids(self) -> dict[str, int]:
        """Return each language token's id. They are control symbols, so no text encodes to them."""
        ids = list(range(len(SPECIAL_PIECES), self.size))
        controls = itertools.compress(ids, self._processor.is_control(ids))
        return {self.pieces([index])[0].strip("<>"): index for index in controls}

    def grown(self, pieces: Sequence[NewPiece]) -> Self:
        model = SentencePieceModel(self._model)
        model.add(pieces, language_kind="CONTROL")
        return type(self)(model.serialised())

    def trimmed(self, is_wanted: Callable[[str], bool]) -> tuple[Self, list[int]]:
        model = SentencePieceModel(self._model)
        kept = model.keep(is_wanted)
        return type(self)(model.serialised()), kept

    @property
    def _added_ids(self) -> range:
        """Return the ids of the original language tokens and the tags, which precede the bytes."""
        return range(len(SPECIAL_PIECES), self._processor.piece_to_id("<0x00>"))

    @cached_property
    def _scores(self) -> dict[str, float]:
        return self._parsed.learned_scores()

    def _draw_bpe(self, ids: list[int], rate: float, random: Random) -> list[int]:
        pieces: list[str] = []
        for mergeable, run in itertools.groupby(self.pieces(ids), self._scores.__contains__):
            if not mergeable:  # Tags and bytes stay as they are.
                pieces += run
                continue
            for word in re.split(f"(?={SPACE_MARK})", "".join(run)):
                pieces += merge_with_dropout(word, self._scores, rate, random)
        return self._processor.piece_to_id(pieces)

    def _draw_unigram(self, ids: list[int], alpha: float, random: Random) -> list[int]:
        if not ids or SPACE_MARK in (line := self.decode(ids)):
            return ids
        candidates = self._processor.nbest_encode(line, nbest_size=_UNIGRAM_CANDIDATES)
        scores = [sum(self._processor.get_score(candidate)) for candidate in candidates]
        return candidates[draw_by_score(scores, alpha, random)]

    def _encode_with_literal_mark(self, line: str) -> list[int]:
        """Encode a line with each "▁" spelt in bytes, or SentencePiece would read it as a space."""
        stand_in = next(
            character
            for character in map(chr, _PRIVATE_USE)
            if character not in line and self._processor.piece_to_id(character) == self.unk_id
        )
        # Ids are held as characters, so that `str.replace` can swap one run of them for another.
        ids = "".join(map(chr, self._processor.encode(line.replace(SPACE_MARK, stand_in))))
        return list(map(ord, ids.replace(self._spelt(stand_in), self._spelt(SPACE_MARK))))

    def _spelt(self, character: str) -> str:
        pieces = [f"<0x{byte:02X}>" for byte in character.encode()]
        return "".join(map(chr, self._processor.piece_to_id(pieces)))


def breaks_lines(piece: str) -> bool:
    if byte := _BYTE_PIECE.fullmatch(piece):
        piece = bytes.fromhex(byte[1]).decode(errors="replace")
    return piece.splitlines() != [piece]


def read_foreign_model(path: Path) -> tuple[bytes, set[str]]:
    """Return the bytes and the pieces of a SentencePiece model that another toolkit learned."""
    tokenizer = SentencePieceTokenizer.load([path])
    if tokenizer.size < 1:
        raise DamagedFileError(path, "it has no pieces")
    return path.read_bytes(), set(tokenizer.pieces(range(tokenizer.size)))


def adopt_subwords(
    path: Path, tags: Sequence[str], languages: Sequence[str] = ()
) -> SentencePieceTokenizer:
    """Take the user's model, and give it nmt's special ids, the tags and the languages' tokens."""
    try:
        model = SentencePieceModel(read_foreign_model(path)[0])
    except DamagedFileError:
        raise NmtError(
            f"{path} is no SentencePiece model. Give the .model file that spm_train wrote. For "
            "text that another tool has cut, set subwords.algorithm=none."
        ) from None
    if model.model_type == "word":
        raise NmtError(
            f"{path} is a model of whole words. In its place, set subwords.algorithm=none."
        )
    model.lay_out(SPECIAL_PIECES, list(map(language_token, languages)), tags)
    return SentencePieceTokenizer(model.serialised())


def check_tags(tags: Iterable[str], languages: Sequence[str]) -> None:
    language_tokens = list(map(language_token, languages))
    for tag in tags:
        reserved = tag in (*SPECIAL_PIECES, *language_tokens) or _BYTE_PIECE.fullmatch(tag)
        if reserved or tag.split() != [tag] or SPACE_MARK in tag:
            raise NmtError(
                f"{tag!r} cannot be a tag. Use one like <2de>: no spaces, and none of "
                f"{' '.join([*SPECIAL_PIECES, *language_tokens])}."
            )


def learn_subwords(
    lines: Iterable[str], config: SubwordConfig, languages: Sequence[str] = ()
) -> SentencePieceTokenizer:
    """Learn subwords, and give each of `languages` a token. A small text may give fewer pieces."""
    language_tokens = list(map(language_token, languages))
    # A bilingual vocabulary is learned without this option, which would change its hash.
    of_languages: dict[str, Any] = {"control_symbols": language_tokens} if languages else {}
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_writer=model,
            model_type=config.algorithm,
            vocab_size=config.vocab_size,
            hard_vocab_limit=False,
            user_defined_symbols=list(dict.fromkeys(config.tags)),
            **of_languages,
            character_coverage=config.character_coverage,
            byte_fallback=True,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            max_sentence_length=1 << 15,
            pad_id=0,
            unk_id=1,
            bos_id=2,
            eos_id=3,
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        if needed := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error)):
            raise NmtError(
                f"A vocabulary of {config.vocab_size} is too small: this text's characters, the "
                f"256 bytes and the special pieces need {needed[1]}. Raise `subwords.vocab_size`."
            ) from None
        raise NmtError(
            f"SentencePiece could not learn {config.vocab_size} pieces from this text. Check the "
            f"training files, or try another `subwords.vocab_size`. It said: {error}"
        ) from None
    return SentencePieceTokenizer(model.getvalue())


def merge_with_dropout(
    word: str, scores: Mapping[str, float], rate: float, random: Random
) -> list[str]:
    """Apply BPE-dropout (Provilkov et al., 2020): each round skips a merge with chance `rate`."""
    parts = list(word)
    while True:
        best, place = -math.inf, None
        for index, (left, right) in enumerate(itertools.pairwise(parts)):
            score = scores.get(left + right, -math.inf)
            if score > best and random.random() >= rate:
                best, place = score, index
        if place is None:
            return parts
        parts[place : place + 2] = [parts[place] + parts[place + 1]]


def draw_by_score(scores: Sequence[float], alpha: float, random: Random) -> int:
    """Draw an index with weight P^alpha, given each log P (subword regularisation; Kudo, 2018)."""
    top = max(scores)
    weights = [math.exp(alpha * (score - top)) for score in scores]
    return random.choices(range(len(scores)), weights)[0]
