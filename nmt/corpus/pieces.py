"""Text as other toolkits keep it: cut into pieces, and perhaps tokenised by Moses before that."""

import functools
import re
from collections.abc import Sequence
from typing import Any, Literal

from nmt.languages import language_of

Style = Literal["sentencepiece", "bpe", "words"]

_BYTE_PIECES = re.compile(r"(?:<0x[0-9A-F]{2}>)+")


def style_of(vocabulary: Sequence[str]) -> Style:
    if sum(piece.startswith("▁") for piece in vocabulary) > len(vocabulary) / 50:
        return "sentencepiece"
    return "bpe" if sum(p.endswith("@@") for p in vocabulary) > len(vocabulary) / 50 else "words"


def join_pieces(pieces: Sequence[str], style: Style) -> str:
    if style == "sentencepiece":
        return _BYTE_PIECES.sub(_spelt_out, "".join(pieces).replace("▁", " ")).strip()
    text = " ".join(pieces)
    return f"{text} ".replace("@@ ", "").rstrip() if style == "bpe" else text


def _spelt_out(run: re.Match[str]) -> str:
    return bytes.fromhex(run[0].replace("<0x", "").replace(">", "")).decode(errors="replace")


@functools.cache
def _moses(language: str) -> tuple[Any, Any]:
    from sacremoses import MosesDetokenizer, MosesTokenizer  # It loads slowly.

    return MosesTokenizer(language_of(language)), MosesDetokenizer(language_of(language))


def moses_tokenise(text: str, language: str, escape: bool, split_hyphens: bool) -> str:
    options = {"escape": escape, "aggressive_dash_splits": split_hyphens, "return_str": True}
    return _moses(language)[0].tokenize(text, **options)


def moses_detokenise(text: str, language: str) -> str:
    return _moses(language)[1].detokenize(text.split())
