"""This package holds the scripts that run an export without nmt, and copies them into it."""

import dataclasses
import importlib
import json
import re
from pathlib import Path
from typing import Any

from nmt.errors import NmtError
from nmt.model.config import ModelConfig
from nmt.model.languages import ModelLanguages
from nmt.text.directions import sources_of, targets_of
from nmt.text.languages import english_name, language_of, writes_ordinals_with_dot
from nmt.text.pieces import Splitter
from nmt.tokenizers.base import Tokenizer
from nmt.tokenizers.imported import ImportedTokenizer
from nmt.tokenizers.presplit import PresplitTokenizer
from nmt.tokenizers.subwords import SentencePieceTokenizer

SCRIPT = "translate.py"

_LEAST_LIMIT = 256  # The limit on an output's tokens is at least this, if the positions allow.
_OWN_IMPORT = re.compile(r"^from (nmt[\w.]*) import (?:\([^)]*\)|.*)\n", re.MULTILINE)
# The script looks its few facts about languages up in translate.json, so that it needs no Babel.
_STAND_INS = {"nmt.text.languages": "nmt.interop.scripts.languages"}


def splitter_of(tokenizer: Tokenizer) -> Splitter:
    if isinstance(tokenizer, ImportedTokenizer | PresplitTokenizer):
        return tokenizer.splitter
    if not isinstance(tokenizer, SentencePieceTokenizer):
        raise NmtError("A parser cannot be exported: only nmt turns its output back into trees.")
    (model,) = tokenizer.files().values()
    return Splitter("sentencepiece", model, reads_unk=False)


def distinct_pieces(tokenizer: Tokenizer) -> list[str]:
    """Return the pieces, but rename each that a later one repeats, which only fairseq allows."""
    symbols = tokenizer.pieces(range(tokenizer.size))
    last = {piece: index for index, piece in enumerate(symbols)}
    return [p if last[p] == i else f"<shadowed{i}>" for i, p in enumerate(symbols)]


def write_json(path: Path, value: object) -> None:
    path.write_bytes(json.dumps(value, ensure_ascii=False, indent=1).encode())


def _longest_output(config: ModelConfig) -> int:
    """Return a fixed limit on output tokens, since neither library's limit grows with the input."""
    search, forces_language = config.search, config.tokens.language_tokens == "both_sides"
    wanted = int(search.max_len_a * search.max_input_tokens + search.max_len_b)
    return min(max(wanted, _LEAST_LIMIT), config.architecture.max_positions - 2 - forces_language)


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
    config, source = model.config, model.vocabulary.source
    splits = config.search.split_sentences
    settings |= {
        "beam": config.search.beam,
        "no_repeat_ngram": config.search.no_repeat_ngram or 0,
        "max_length": _longest_output(config),
        "max_input_tokens": config.search.max_input_tokens,
        "max_positions": config.architecture.max_positions,
        "split_sentences": not config.reads_paragraphs if splits is None else splits,
        "tags": source.tags,
        "own_form": source.own_form,
    }
    write_json(folder / "translate.json", settings | _language_settings(model))
    script = Path(__file__).with_name(f"{name}.py").read_text("utf-8")
    (folder / SCRIPT).write_bytes(_self_contained(script, set()).encode())


def _self_contained(code: str, included: set[str]) -> str:
    """Put the code of each of nmt's modules in the place of its first import."""

    def code_of(found: re.Match[str]) -> str:
        module = _STAND_INS.get(found[1], found[1])
        if module in included:
            return ""
        included.add(module)
        text = Path(importlib.import_module(module).__file__ or "").read_text("utf-8")
        return _self_contained(text.split('"""', 2)[2].strip(), included) + "\n\n\n"

    return _OWN_IMPORT.sub(code_of, code)


def _language_settings(model: ModelLanguages) -> dict[str, Any]:
    source = model.vocabulary.source
    ids = source.language_ids if model.placement else {}
    sources, targets = sources_of(model.directions), targets_of(model.directions)
    tokens = {code: source.pieces([index])[0] for code, index in ids.items()}
    config = model.config
    if model.placement == "prompt":  # Then `tokens` holds the prompt's word for each language.
        codes = model.codes or [code for code in model.any_direction() if code]
        tokens = {code: english_name(code) if model.names_languages else code for code in codes}
    only_source = config.default_source or (sources[0] if len(sources) == 1 else None)
    usual_source = only_source or config.source_lang or "en"
    of_text = {code.lower(): language_of(code) for code in [usual_source, *sources, *tokens]}
    return {
        "usual_source_lang": usual_source,
        "language_of": of_text,
        "ordinals_with_dot": sorted(filter(writes_ordinals_with_dot, set(of_text.values()))),
        "placement": model.placement,
        "prompt": config.tokens.prompt,
        "language_tokens": tokens,
        "only_source_lang": only_source,
        "only_target_lang": config.default_target or (targets[0] if len(targets) == 1 else None),
        "takes_typed_tags": not model.directions and not model.takes_any_direction,
    }
