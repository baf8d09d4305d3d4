"""Work out how a fairseq model's text was prepared, which its checkpoint does not record."""

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nmt.errors import NmtError
from nmt.formats.fairseq import SPECIALS, read_dictionary, style_of
from nmt.progress import Reporter
from nmt.text.lines import encode_lines, read_lines
from nmt.text.pieces import Style
from nmt.tokenizers.imported import ImportedTokenizer, PieceTable
from nmt.tokenizers.subwords import read_foreign_model

_OPTIONS = {"sentencepiece": "`spm`", "bpe": "`bpe_codes`"}
_OF_MOSES = {"&apos;s", "&apos;", "&quot;", "@-@"}


@dataclass(frozen=True)
class TextHandling:
    style: Style
    files: Sequence[Path]  # There is one subword model for both sides, one for each, or none.
    moses: bool | None  # If this is None, `with_moses_settled` decides.


def with_moses_settled(
    text: TextHandling, dictionaries: Sequence[Path], reporter: Reporter
) -> TextHandling:
    """Turn `moses` on if it is unset and a BPE dictionary has the Moses tokeniser's escapes."""
    if text.moses is not None:
        return text
    marked = (each for each in dictionaries if _OF_MOSES & set(read_dictionary(each)))
    if not (dictionary := next(marked, None)):
        return text
    # Other styles only get a warning. Without subwords, the user may mean to give text that is
    # already split. And SentencePiece may have learned the escapes from crawled text.
    if text.style != "bpe":
        reporter.warn(f"{dictionary} looks tokenised by Moses. For raw text, import with `moses`.")
        return text
    reporter.note(f"{dictionary} was tokenised by Moses, so the model will tokenise its input.")
    return dataclasses.replace(text, moses=True)


def make_tokenizer(
    dictionary: Path, language: str, side: int, text: TextHandling, reporter: Reporter
) -> ImportedTokenizer:
    pieces = read_dictionary(dictionary)
    if (evident := style_of(pieces)) not in (text.style, "words"):
        advice = f"{dictionary} holds {evident} pieces. Give their model with {_OPTIONS[evident]}"
        if text.style != "words":
            raise NmtError(f"{advice}, not {_OPTIONS[text.style]}.")
        reporter.warn(f"{advice}, or else the model reads and writes text that is already split.")
    moses = bool(text.moses)
    lowercase = moses and all(piece == piece.lower() for piece in pieces)
    if lowercase:
        reporter.note(f"{dictionary} has no capitals, so {language} text will be lower-cased.")
    pad, eos, unk = map(SPECIALS.index, ("<pad>", "</s>", "<unk>"))
    table = PieceTable(
        pieces,
        text.style,
        pad_id=pad,
        unk_id=unk,
        start_id=eos,
        eos_id=eos,
        moses=language if moses else None,
        moses_escapes=moses and not any("'" in piece or '"' in piece for piece in pieces),
        moses_splits_hyphens=moses and _splits_hyphens(pieces),
        lowercase=lowercase,
    )
    if not text.files:
        return ImportedTokenizer(table, None)
    path = text.files[min(side, len(text.files) - 1)]
    subwords, its_pieces = (
        read_foreign_model(path) if text.style == "sentencepiece" else _read_codes(path)
    )
    common = [piece.removesuffix("@@") for piece in pieces[len(SPECIALS) :][:500]]
    longer = [piece for piece in common if len(piece) > 1 and not piece.startswith("madeupword")]
    if sum(piece in its_pieces for piece in longer) < 0.8 * len(longer):
        reporter.warn(f"{path} lacks many of the pieces of {dictionary}. Is it the right one?")
    return ImportedTokenizer(table, subwords)


def _splits_hyphens(pieces: list[str]) -> bool:
    """Detect Moses's @-@. A small vocabulary may show only its parts and no hyphenated word."""
    spelt = any(piece.removesuffix("@@") in ("@", "@-") for piece in pieces)
    return "@-@" in pieces or (spelt and not any(re.search(r"\w-|-\w", piece) for piece in pieces))


def _read_codes(path: Path) -> tuple[bytes, set[str]]:
    """Return BPE codes in subword-nmt's format, and their pieces. fastBPE's counts are dropped."""
    lines = [line.strip(" ") for line in read_lines(path)]
    header = lines[:1] if lines[:1] in (["#version: 0.1"], ["#version: 0.2"]) else []
    merges = [line.split(" ") for line in lines[len(header) :] if line]
    is_fastbpe = not header and bool(merges) and len(merges[0]) == 3
    for number, merge in enumerate(merges or [[]], 1 + len(header)):
        if len(merge) != 2 + is_fastbpe:
            raise NmtError(
                f"{path}, line {number}: expected two pieces to merge. Give the codes that "
                "subword-nmt or fastBPE learned."
            )
    header = ["#version: 0.2"] if is_fastbpe else header
    made = {"".join(merge[:2]).removesuffix("</w>") for merge in merges}
    return encode_lines([*header, *(" ".join(merge[:2]) for merge in merges)]), made
