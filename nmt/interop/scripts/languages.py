"""How an export's script is told its languages. The script holds a copy of this code."""

import argparse
import sys
from collections.abc import Callable
from typing import Any


def language_tokens(
    settings: dict[str, Any],
    source_lang: str | None,
    target_lang: str | None,
    split: Callable[[str], list[str]] = str.split,
) -> tuple[list[str], list[str]]:
    """The pieces that start the source, and those that are forced to start the target."""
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


def translate_standard_input(translate: Callable[..., list[str]], settings: dict[str, Any]) -> None:
    parser = argparse.ArgumentParser(description="Translate standard input, line for line.")
    if settings["placement"]:
        parser.add_argument("-s", "--source-lang")
        parser.add_argument("-t", "--target-lang")
    languages = {"source_lang": None, "target_lang": None} | vars(parser.parse_args())
    try:
        language_tokens(settings, languages["source_lang"], languages["target_lang"])
    except ValueError as error:
        parser.error(str(error))
    for line in sys.stdin:
        print(translate([line.strip()], **languages)[0] if line.strip() else "", flush=True)
