"""The scripts that run an export without nmt, and how they get into its folder."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from nmt.errors import NmtError
from nmt.text import pieces
from nmt.text.pieces import Splitter
from nmt.tokenizers.base import Tokenizer, Vocabulary
from nmt.tokenizers.imported import ImportedTokenizer
from nmt.tokenizers.subwords import SentencePieceTokenizer

SCRIPT = "translate.py"


def splitter_of(tokenizer: Tokenizer) -> Splitter:
    if isinstance(tokenizer, ImportedTokenizer):
        return tokenizer.splitter
    if not isinstance(tokenizer, SentencePieceTokenizer):
        raise NmtError("A parser cannot be exported: only nmt turns its output back into trees.")
    (model,) = tokenizer.files().values()
    return Splitter("sentencepiece", model, reads_unk=False)


def distinct_pieces(tokenizer: Tokenizer) -> list[str]:
    """fairseq lets a later symbol shadow an earlier one, and no other toolkit does."""
    symbols = tokenizer.pieces(range(tokenizer.size))
    last = {piece: index for index, piece in enumerate(symbols)}
    return [p if last[p] == i else f"<shadowed{i}>" for i, p in enumerate(symbols)]


def write_json(path: Path, value: object) -> None:
    path.write_bytes(json.dumps(value, ensure_ascii=False, indent=1).encode())


def write_script(folder: Path, name: str, vocabulary: Vocabulary, **settings: Any) -> None:
    """Copy the script `name`, and write the subword files and the translate.json that it reads."""
    for side, splitter in zip(("source", "target"), map(splitter_of, vocabulary), strict=True):
        file = None
        if splitter.subwords:
            file = f"{side}.{'spm' if splitter.style == 'sentencepiece' else 'codes'}"
            (folder / file).write_bytes(splitter.subwords)
        settings[side] = dataclasses.asdict(splitter) | {"subwords": file}
    write_json(folder / "translate.json", settings)
    script = Path(__file__).with_name(f"{name}.py").read_text("utf-8")
    code_of_splitter = Path(pieces.__file__).read_text("utf-8").split('"""', 2)[2].strip()
    script = script.replace("from nmt.text.pieces import Splitter", f"{code_of_splitter}\n")
    (folder / SCRIPT).write_bytes(script.encode())
