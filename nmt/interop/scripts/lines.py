"""An export's script holds a copy of this code, which divides lines as `nmt generate` does."""

import argparse
import sys
import warnings
from collections.abc import Callable

from nmt.interop.scripts.languages import language_tokens, read_settings
from nmt.text.pieces import OwnForm
from nmt.text.scripts import space_between
from nmt.text.sentences import best_cut, split_sentences


def translate_in_parts(
    lines: list[str],
    translate_parts: Callable[[list[str]], list[str]],
    split: Callable[[str], list[str]],
    leading_tokens: int,
    source_lang: str | None,
    by_sentence: bool,
) -> list[str]:
    """Divide each line into sentences that fit the model, translate them, and join the results."""
    settings = read_settings()
    language = source_lang or settings["usual_source_lang"]
    most_tokens = min(settings["max_input_tokens"], settings["max_positions"] - 1 - leading_tokens)

    def fitted(tag: str, text: str) -> list[str]:
        text = text.strip()
        if len(text) <= 1 or len(split(tag + text)) <= most_tokens:
            return [tag + text] if text else []
        cut = best_cut(text, language)
        return fitted(tag, text[:cut]) + fitted(tag, text[cut:])

    parts = []
    for line in map(OwnForm(*settings["own_form"]).apply, lines):
        text = line  # The tags that a line starts with go before each of its parts.
        while tag := max(filter(text.startswith, settings["tags"]), key=len, default=""):
            text = text.removeprefix(tag).lstrip()
        sentences = split_sentences(text, language) if by_sentence else [text]
        parts.append([part for each in sentences for part in fitted(line.removesuffix(text), each)])

    all_parts = [part for own in parts for part in own]
    translations, results = iter(translate_parts(all_parts) if all_parts else []), []
    for own in parts:
        result = ""
        for _ in own:
            translation = next(translations)
            result = f"{result}{space_between(result, translation)}{translation}".strip()
        results.append(result)
    return results


def warn_if_cut_off(length: int, max_length: int) -> None:
    if length >= max_length:
        warnings.warn(f"An output reached its length limit of {max_length} tokens.", stacklevel=2)


def translate_standard_input(translate: Callable[..., list[str]]) -> None:
    settings = read_settings()
    parser = argparse.ArgumentParser(description="Translate standard input, line for line.")
    parser.add_argument(
        "--split-sentences",
        action=argparse.BooleanOptionalAction,
        default=settings["split_sentences"],
        help="translate each line sentence by sentence",
    )
    if settings["placement"]:
        parser.add_argument("-s", "--source-lang")
        parser.add_argument("-t", "--target-lang")
    options = {"source_lang": None, "target_lang": None} | vars(parser.parse_args())
    try:
        language_tokens(options["source_lang"], options["target_lang"])
    except ValueError as error:
        parser.error(str(error))
    # The text is UTF-8 whatever the system's locale is, and only a line feed ends a line.
    for line in sys.stdin.buffer:
        (translation,) = translate([line.decode("utf-8-sig")], **options)
        sys.stdout.buffer.write(f"{translation}\n".encode())
        sys.stdout.buffer.flush()
