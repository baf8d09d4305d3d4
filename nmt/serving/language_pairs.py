"""List the language pairs that are served, under the codes that clients know."""

import functools
import itertools
from collections.abc import Sequence

from nmt.errors import NmtError
from nmt.model.folder import ModelFolder
from nmt.serving.language_detection import Detector, Guess
from nmt.text.directions import Direction
from nmt.text.languages import english_name, is_known_language, language_of, spellings_of

_ALIASES = {"zt": "zh-Hant", "pb": "pt-BR"}  # These are LibreTranslate's own codes.
_LONGEST_CODE = 40
_NOT_ONE_LANGUAGE = ("und", "mul", "zxx")  # These mean undetermined, several, and no language.


def directions_of(
    folder: ModelFolder, sources: Sequence[str], targets: Sequence[str]
) -> dict[Direction, Direction]:
    """Map each language pair as clients write it to the pair as the model writes it.

    `sources` and `targets` narrow the choice, or name the languages of a model that names none.
    """
    trained = folder.languages
    config, codes = trained.config, trained.codes
    if not (own := trained.directions):
        stated = (config.source_lang, config.target_lang)
        theirs = codes if trained.takes_any_direction else list(filter(None, stated[:1]))
        ours = codes or list(filter(None, stated[1:]))
        pairs = itertools.product(
            theirs or sources or filter(None, [config.default_source]),
            ours or targets or filter(None, [config.default_target]),
        )
        own = [Direction(*pair) for pair in pairs if pair[0] != pair[1]]
    if not own:
        raise NmtError(
            f"{folder} does not name its languages. Give `source_lang` and `target_lang`."
        )
    for side, wanted in enumerate((sources, targets)):
        present = {each[side] for each in own}
        kept = {code for each in wanted for code in spellings_of(each, present)}
        own = [each for each in own if each[side] in kept or not wanted]
    public = functools.cache(trained.locale_of)
    return {Direction(*map(public, each)): each for each in reversed(own)}


class Pairs:
    def __init__(self, directions: Sequence[tuple[Direction, Direction]]) -> None:
        """Index `directions`. Each has a pair in the clients' codes, and then in its model's."""
        self.targets: dict[str, list[str]] = {}  # This maps each language to its target languages.
        self._public: dict[str, str] = {}  # This maps each code of a model to the clients' code.
        for public, own in directions:
            self.targets.setdefault(public.source, []).append(public.target)
            self.targets.setdefault(public.target, [])
            self._public |= zip(own, public, strict=True)
        self.detector = Detector(self.targets)
        self._spelt = functools.lru_cache(256)(self._spelling)

    def find(self, code: str) -> str:
        """Return the listed code for any usual way to write a language."""
        if not (found := self._spelt(code[: _LONGEST_CODE + 1])):
            raise NmtError(f"{code[:_LONGEST_CODE]} is not supported. See /languages")
        return found

    def check(self, pair: Direction) -> None:
        if pair.target not in self.targets[pair.source]:
            source, target = map(_described, pair)
            raise NmtError(f"{target} is not available as a target language from {source}")

    def source_of(self, text: str, target: str, what: str) -> Guess:
        """Detect a text's language, which must be `target` or one that is translated into it.

        `what` names the text in the error for any other language.
        """
        sources = [code for code, own in self.targets.items() if target in own]
        guesses = self.detector.source_of(text, sources or [target])
        if guesses[0].language not in (*sources, target):
            names = " or ".join(_described(each.language) for each in guesses)
            raise _not_served(f"{what} seems to be in {names}", target)
        return guesses[0]

    def stated_source(self, stated: str, target: str, what: str) -> str | None:
        """Return the served language that a file states, or None if `stated` names no language."""
        found = self._spelt(stated[: _LONGEST_CODE + 1])
        if found and (found == target or target in self.targets[found]):
            return found
        if found or (is_known_language(stated) and language_of(stated) not in _NOT_ONE_LANGUAGE):
            raise _not_served(f"{what} says that it is in {_described(stated)}", target)
        return None

    def _spelling(self, code: str) -> str | None:
        if len(code) > _LONGEST_CODE:
            return None
        wanted = _ALIASES.get(code.lower(), code)
        listed = [each for each in self.targets if each.lower() == wanted.lower()]
        found = listed or [self._public[each] for each in spellings_of(wanted, self._public)]
        return next(iter(found), None)


def name_of(code: str) -> str:
    variety = code.partition("-")[2]
    return f"{english_name(code)} ({variety})" if variety else english_name(code)


def _described(code: str) -> str:
    return f"{english_name(code)} ({code[:_LONGEST_CODE]})"


def _not_served(finding: str, target: str) -> NmtError:
    return NmtError(
        f"{finding}, and this server does not translate from that into {_described(target)}. If "
        "it is in another language, give that as the source."
    )
