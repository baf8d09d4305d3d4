"""An export's script holds a copy of this code, which handles its language options."""

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any


@functools.cache
def read_settings() -> dict[str, Any]:
    return json.loads(Path(__file__).with_name("translate.json").read_bytes())


def language_of(code: str) -> str:
    """Return a code's language, such as 'en' for eng_Latn."""
    return read_settings()["language_of"].get(code.lower(), code)


def writes_ordinals_with_dot(language: str) -> bool:
    return language in read_settings()["ordinals_with_dot"]


def language_tokens(
    source_lang: str | None,
    target_lang: str | None,
    split: Callable[[str], list[str]] = str.split,
) -> tuple[list[str], list[str]]:
    """Return the pieces that start the source, and those that are forced to start the target."""
    settings = read_settings()
    tokens, placement = settings["language_tokens"], settings["placement"]

    def token(code: str | None, side: str) -> str:
        code = code or settings[f"only_{side}_lang"]
        for known, piece in tokens.items():
            if code and known.lower() == code.lower():
                return piece
        raise ValueError(f"Give the {side} language, as one of {', '.join(tokens)}.")

    if prompt := settings["prompt"]:
        for side, code in (("source", source_lang), ("target", target_lang)):
            if f"{{{side}}}" in prompt:
                prompt = prompt.replace(f"{{{side}}}", token(code, side))
        return split(prompt), []
    if placement == "both_sides":
        return [token(source_lang, "source")], [token(target_lang, "target")]
    if placement and (target_lang or not settings["takes_typed_tags"]):
        return [token(target_lang, "target")], []
    return [], []
