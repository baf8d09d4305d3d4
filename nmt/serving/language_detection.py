"""Tell the language of a text among all languages, for `source=auto` and `/detect`."""

import functools
import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from nmt.text.languages import is_identifiable, language_chances, script_of, spellings_of
from nmt.text.placeholders import IN_ANY_TEXT
from nmt.text.scripts import share_in_script

# A word or two fit dozens of languages, so the served ones get a prior weight, the lead. It shrinks
# from 400 to 1 at 5 characters to 25 to 1 at 60. docs/reference/http-api.md has the error rates.
_LEAD = 9
# Where a wrong guess refuses no request, served languages get only this lead, to win a near tie.
_SMALL_LEAD = 10
# These languages are far more common than their neighbours, so "Привет" is Russian, not Serbian.
_WIDESPREAD = dict.fromkeys(["ar", "de", "en", "es", "fr", "hi", "ja", "pt", "ru", "zh"], 3.0)
_SURE = 0.9
_WORTH_LISTING = 0.05
_ENOUGH = 5000  # Only this many characters of a text are read.


class Guess(NamedTuple):
    language: str
    chance: float  # This is the probability among all languages, without any lead.


class Detector:
    def __init__(self, served: Collection[str]) -> None:
        self._served = [code for code in served if is_identifiable(code)]
        self._as_served = functools.cache(self._find)

    def rank(self, texts: Sequence[str], fallback: str) -> list[Guess]:
        """Return the likely languages, the best first. Each text is weighted by its length."""
        texts = list(map(_prose, texts))
        chances, length = defaultdict[str, float](float), sum(map(len, texts))
        for text in texts:
            for code, chance in self._chances(text, ()).items():
                chances[code] += chance * len(text) / length
        if not chances:
            return [Guess(fallback, 0.0)]
        best = _best(chances, self._served, _SMALL_LEAD, " ".join(texts)[:_ENOUGH])
        others = _others(chances, best)
        return [best, *(each for each in others if _WORTH_LISTING <= each.chance <= best.chance)]

    def source_of(self, text: str, sources: Sequence[str]) -> list[Guess]:
        """Return the best guess of a text's language, and up to two that are nearly as likely.

        `sources` are the languages that can be translated into the wanted one. A text without
        letters gets the first of them.
        """
        text = _prose(text)
        if not (chances := self._chances(text, sources)):
            return [Guess(sources[0], 0.0)]
        best = _best(chances, sources, math.exp(_LEAD / len(text) ** 0.25), text)
        # The identifier takes a language that it does not know for several others at once.
        if best.chance < _SURE and not any(code in self._served for code in sources):
            fitting = [code for code in sources if _may_be_in(text, code)]
            best = Guess(fitting[0], 0.0) if fitting else best
        return [
            best,
            *(each for each in _others(chances, best)[:2] if each.chance > best.chance / 2),
        ]

    def _chances(self, text: str, sources: Sequence[str]) -> dict[str, float]:
        chances: dict[str, float] = {}
        for label, chance in language_chances(text):
            # Of two varieties, such as en-US and en-GB, the text is in the one to be translated.
            codes = self._as_served(label)
            code = next((each for each in codes if each in sources), codes[0])
            chances[code] = chances.get(code, 0.0) + chance
        return chances

    def _find(self, label: str) -> list[str]:
        return spellings_of(label, self._served) or [label]


def _best(chances: dict[str, float], favoured: Collection[str], lead: float, text: str) -> Guess:
    """Return the likeliest language, given that the favoured ones share the weight `lead`.

    Among many favoured languages, English gets a larger share.
    """
    fitting = [code for code in favoured if code in chances and _may_be_in(text, code)]
    weights = _WIDESPREAD | {
        code: _WIDESPREAD.get(code, 1) + lead / len(fitting) for code in fitting
    }
    if "en" in fitting:
        weights["en"] *= min(len(fitting), _SMALL_LEAD)
    return Guess(*max(chances.items(), key=lambda each: each[1] * weights.get(each[0], 1)))


def _others(chances: dict[str, float], best: Guess) -> list[Guess]:
    others = (Guess(*each) for each in chances.items() if each[0] != best.language)
    return sorted(others, key=lambda each: -each.chance)


def _may_be_in(text: str, code: str) -> bool:
    script = script_of(code)
    return not script or share_in_script(text, script) > 0


def _prose(text: str) -> str:
    """Remove addresses, tags and placeholders, which look like English in any text."""
    return " ".join(IN_ANY_TEXT.sub(" ", text).split())[:_ENOUGH]
