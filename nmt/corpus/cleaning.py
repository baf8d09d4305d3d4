"""Tidy each training pair, and decide whether to drop it, as far as the pair alone can tell."""

import functools
import re
import unicodedata
from collections.abc import Callable, Sequence

from nmt.config.settings import CleaningConfig
from nmt.registry import bind
from nmt.text.languages import are_distinct_languages, is_other_language, language_of
from nmt.text.words import is_encodable

REASONS = {
    "untranslated": "the file has no translation for it",
    "fuzzy": "the file marks it as fuzzy or as a draft",
    "obsolete": "the file marks it as obsolete",
    "other_languages": "the file has it in other languages",
    "malformed": "its row has too few or too many cells",
    "empty": "a side is empty",
    "not_utf8": "a side is not valid UTF-8",
    "too_long": "a side is longer than cleaning.max_words",
    "length_ratio": "the lengths differ by more than cleaning.max_ratio",
    "control_characters": "a side has control characters",
    "copy": "the target is a copy of the source",
    "wrong_language": "a side looks like another language",
    "overlap": "the source is also in a validation or test set",
    "duplicate": "the same pair came earlier",
}
CHANGES = {
    "control_characters": "had control characters, which were removed",
    "accents": "had decomposed accents, which were composed",
    "punctuation": "had their punctuation normalised",
}

# A terminal's colour codes too. Not ZWJ, ZWNJ, the zero-width space or direction marks:
# many scripts spell with those.
_CONTROLS = re.compile("\x1b\\[[0-9;]*m|[\x00-\x1f\x7f-\x9f\u2028\u2029\ufeff]")
_SPACING_CONTROLS = re.compile(" ?[\t-\r\x85\u2028\u2029]+ ?")


def explain(reason: str) -> str:
    return REASONS.get(reason, "a filter rejected it")


def compose(lines: Sequence[str]) -> list[str]:
    return [unicodedata.normalize("NFC", line) for line in lines]


def _remove_controls(lines: Sequence[str]) -> list[str]:
    return [
        line if line.isprintable() else _CONTROLS.sub("", _SPACING_CONTROLS.sub(" ", line))
        for line in lines
    ]


def _normalise_punctuation(language: str, lines: Sequence[str]) -> list[str]:
    from sacremoses import MosesPunctNormalizer  # It loads slowly.

    return list(map(MosesPunctNormalizer(language_of(language)).normalize, lines))


def tidying_steps(
    config: CleaningConfig, language: str
) -> dict[str, Callable[[Sequence[str]], list[str]]]:
    """By key of `CHANGES`, in the order to apply them."""
    steps: dict[str, Callable[[Sequence[str]], list[str]]] = {}
    if config.control_characters == "remove":
        steps["control_characters"] = _remove_controls
    if config.compose_accents:
        steps["accents"] = compose
    if config.normalise_punctuation:
        steps["punctuation"] = functools.partial(_normalise_punctuation, language)
    return steps


class PairFilter:
    def __init__(self, config: CleaningConfig, languages: tuple[str, str]) -> None:
        self.config, self.languages = config, languages
        self.drop_copies = config.drop_copies
        if self.drop_copies is None:
            self.drop_copies = are_distinct_languages(*languages)
        self.filters = {name: bind("filter", name, config.parts) for name in config.filters}

    def reason_to_drop(self, source: str, target: str, words: tuple[float, float]) -> str | None:
        """A key of `REASONS` or a filter's name, or None for a pair to keep."""
        config, shorter, longer = self.config, min(words), max(words)
        if not shorter and config.drop_empty:
            return "empty"
        if not is_encodable(source + target):
            return "not_utf8"
        if config.max_words and longer > config.max_words:
            return "too_long"
        if config.max_ratio and shorter and longer > config.max_ratio * shorter:
            return "length_ratio"
        if config.control_characters == "drop" and _CONTROLS.search(source + target):
            return "control_characters"
        if self.drop_copies and shorter == longer > 0 and source.casefold() == target.casefold():
            return "copy"
        if config.drop_wrong_language and any(
            map(is_other_language, (source, target), self.languages)
        ):
            return "wrong_language"
        for name, keeps in self.filters.items():
            if not keeps(source, target):
                return f"filter:{name}"
        return None
