"""Handle the tokens that transformers' `add_tokens` or `add_special_tokens` gave a tokenizer.

transformers cuts them out of the text first, and gives each stretch between them to the subword
model. Its tokenizer classes differ in what they do with the spaces around such a token.
"""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from nmt.errors import NmtError, import_extra
from nmt.interop.huggingface.hub_files import read_json
from nmt.text.pieces import AddedToken
from nmt.tokenizers.imported import ImportedTokenizer

TokenizerKind = Literal["marian", "m2m100", "nllb", "mbart", "t5"]
Stored = dict[str, Any]  # transformers saves a token like this. Only "content" is always there.

# These two classes are written in Python, and the others use the tokenizers library. The value
# says whether decoding forces a space after a special token, or forbids one.
_IN_PYTHON = {"marian": True, "m2m100": False}


def read_added_tokens(
    folder: Path, whole: Mapping[str, Any], options: Mapping[str, Any]
) -> dict[int, Stored]:
    """Return the added tokens by id. `whole` is tokenizer.json, `options` tokenizer_config.json."""
    ids = read_json(folder / "added_tokens.json", optional=True)
    added = {index: {"content": text} for text, index in ids.items()}
    added |= {int(i): token for i, token in (options.get("added_tokens_decoder") or {}).items()}
    return added | {token["id"]: token for token in whole.get("added_tokens", [])}


def with_added_tokens(
    tokenizer: ImportedTokenizer, tokens: Mapping[int, Stored], kind: TokenizerKind, folder: Path
) -> ImportedTokenizer:
    """Return a tokenizer that finds these tokens in text, like transformers' class for `kind`."""
    if not tokens:
        return tokenizer
    options = read_json(folder / "tokenizer_config.json", optional=True)
    # transformers ignores this option for NLLB's kind of subwords.
    cleans_up = bool(options.get("clean_up_tokenization_spaces")) and kind != "nllb"
    pieces, added = list(tokenizer.table.pieces), {}
    for index, stored in tokens.items():
        text, token = stored["content"], _behaviour(stored, kind, cleans_up)
        if index >= len(pieces):
            raise NmtError(
                f"{folder} has the added token {text!r}, but no embedding for it. Call "
                "model.resize_token_embeddings(len(tokenizer)), and save the model again."
            )
        if token["normalized"]:  # The tokenizers library normalises the token as well as the text.
            text = tokenizer.splitter.as_sentencepiece_reads(text)
        if text:
            pieces[index], added[text] = text, token
    table = dataclasses.replace(tokenizer.table, pieces=pieces, added=added)
    return ImportedTokenizer(table, tokenizer.subwords)


def _behaviour(stored: Stored, kind: TokenizerKind, cleans_up: bool) -> AddedToken:
    is_special, in_python = stored.get("special", False), kind in _IN_PYTHON
    normalized = not in_python and stored.get("normalized", not is_special)
    # The other classes lose a space before the token, whatever the token asks for.
    keeps_space = kind == "nllb" or (kind == "mbart" and normalized)
    word = r"[^ ]" if in_python else r"\w"
    return AddedToken(
        normalized=normalized,
        lstrip=stored.get("lstrip", False) or not keeps_space,
        rstrip=stored.get("rstrip", False),
        not_beside=word if stored.get("single_word") else "",
        space_after=_IN_PYTHON.get(kind) if is_special else None,
        cleans_up=cleans_up,
    )


def for_transformers(added: Mapping[str, AddedToken]) -> list[Any]:
    """Convert added tokens to the objects that transformers' `add_tokens` takes."""
    make = import_extra("transformers", "This export").AddedToken
    return [
        make(
            text,
            normalized=token["normalized"],
            lstrip=token["lstrip"],
            rstrip=token["rstrip"],
            single_word=bool(token["not_beside"]),
            special=token["space_after"] is not None,
        )
        for text, token in added.items()
    ]
