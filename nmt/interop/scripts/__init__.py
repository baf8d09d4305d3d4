"""The scripts that run an export without nmt, and how they get into its folder."""

import dataclasses
import json
import re
from pathlib import Path
from typing import Any

from nmt.errors import NmtError
from nmt.interop.scripts import languages
from nmt.model.languages import ModelLanguages
from nmt.text import pieces
from nmt.text.directions import sources_of, targets_of
from nmt.text.languages import english_name
from nmt.text.pieces import Splitter
from nmt.tokenizers.base import Tokenizer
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


def write_script(folder: Path, name: str, model: ModelLanguages, **settings: Any) -> None:
    """Copy the script `name`, and write the subword files and the translate.json that it reads."""
    for side, splitter in zip(
        ("source", "target"), map(splitter_of, model.vocabulary), strict=True
    ):
        file = None
        if splitter.subwords:
            file = f"{side}.{'spm' if splitter.style == 'sentencepiece' else 'codes'}"
            (folder / file).write_bytes(splitter.subwords)
        settings[side] = dataclasses.asdict(splitter) | {"subwords": file}
    write_json(folder / "translate.json", settings | _language_settings(model))
    script = Path(__file__).with_name(f"{name}.py").read_text("utf-8")
    for module in (languages, pieces):  # Each one's code takes the place of its import.
        code = Path(module.__file__ or "").read_text("utf-8").split('"""', 2)[2].strip()
        if found := re.search(rf"from {re.escape(module.__name__)} import .*", script):
            script = script.replace(found[0], f"{code}\n\n")
    (folder / SCRIPT).write_bytes(script.encode())


def _language_settings(model: ModelLanguages) -> dict[str, Any]:
    source = model.vocabulary.source
    ids = source.language_ids if model.placement else {}
    sources, targets = sources_of(model.directions), targets_of(model.directions)
    tokens = {code: source.pieces([index])[0] for code, index in ids.items()}
    config = model.config
    if model.placement == "prompt":  # Then they are what the prompt has for each language.
        codes = model.codes or [code for code in model.any_direction() if code]
        tokens = {code: english_name(code) if model.names_languages else code for code in codes}
    return {
        "placement": model.placement,
        "prompt": config.tokens.prompt,
        "language_tokens": tokens,
        "only_source_lang": config.default_source or (sources[0] if len(sources) == 1 else None),
        "only_target_lang": config.default_target or (targets[0] if len(targets) == 1 else None),
        "takes_typed_tags": not model.directions and not model.takes_any_direction,
    }
