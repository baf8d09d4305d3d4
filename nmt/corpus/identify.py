"""Language identification, by py3langid."""

import functools
from typing import Any

from nmt.errors import NmtError, import_extra
from nmt.languages import language_of

_SAME = {"nb": "no", "nn": "no", "fil": "tl", "iw": "he"}
_FEWEST_LETTERS = 20  # A shorter text could be anything.
_UNLIKELY = 0.001


@functools.cache
def _identifier() -> Any:
    langid = import_extra("py3langid.langid", "Language identification")
    return langid.LanguageIdentifier.from_model_file(langid.MODEL_FILE, norm_probs=True)


def _label(code: str) -> str:
    return _SAME.get(language_of(code), language_of(code))


def is_identifiable(code: str) -> bool:
    return _label(code) in map(_label, _identifier().nb_classes)


def check_identifiable(languages: tuple[str, str]) -> list[str]:
    """Those that are not. It is an error if neither is."""
    unknown = [code for code in languages if not is_identifiable(code)]
    if len(unknown) == 2:
        raise NmtError(
            f"py3langid knows neither {' nor '.join(unknown)}. Leave out "
            "cleaning.drop_wrong_language."
        )
    return unknown


def identify(text: str) -> str:
    return _label(_identifier().classify(text.encode(errors="ignore").decode())[0])


def is_language(found: str, code: str) -> bool:
    return found == _label(code)


def is_other_language(text: str, code: str) -> bool:
    """Only where the identifier is sure, since it often mistakes a language for its neighbour."""
    if len(text) < _FEWEST_LETTERS:
        return False
    chances = [p for label, p in _identifier().rank(text) if _label(label) == _label(code)]
    return bool(chances) and sum(chances) < _UNLIKELY
