"""Use a translation model to compare sentences, in whichever of the two directions it has.

The model's own encoder will not do, since it may know only one of the languages. So one side is
translated, and then compared with the other by its letters, as Bleualign does with words.
"""

import itertools
import zlib
from collections.abc import Sequence

import numpy as np

from nmt.errors import NmtError
from nmt.inference.translator import Translator
from nmt.lexicon.rows import Floats
from nmt.progress import Reporter, Silent
from nmt.text.scripts import is_unspaced

_DIMENSIONS = 1024
_TEXTS_AT_ONCE = 2000


class TranslationModel:
    """This is an `Encoder`, and its `score_pairs` is a `PairScorer`."""

    def __init__(
        self, translator: Translator, languages: tuple[str, str], reporter: Reporter
    ) -> None:
        self.translator, self.reporter = translator, reporter
        self.read_side = _side_to_read(translator, languages)
        self.source, self.target = languages[self.read_side], languages[1 - self.read_side]

    def __call__(self, texts: Sequence[str], side: int) -> Floats:
        if side != self.read_side:
            return np.stack(list(map(_vector_of_letters, texts)))
        vectors: list[Floats] = []
        with self.reporter.task("Translating", "texts", len(texts)) as advance:
            for start in range(0, len(texts), _TEXTS_AT_ONCE):
                some = texts[start : start + _TEXTS_AT_ONCE]
                translations = self.translator.translate(
                    _as_lines(some), source_lang=self.source, target_lang=self.target, beam=1
                )
                vectors += map(_vector_of_letters, translations)
                advance(len(some))
        return np.stack(vectors)

    def score_pairs(self, sources: Sequence[str], targets: Sequence[str]) -> Floats:
        """Give how much likelier each side makes the other's tokens, as a mean log ratio.

        The comparison is with a blank input, so a rare sentence is not blamed for being unlikely.
        A pair that is too long for the model gets NaN.
        """
        read, written = map(_as_lines, (targets, sources) if self.read_side else (sources, targets))
        given, blind = (
            self.translator.log_probs(
                inputs, written, source_lang=self.source, target_lang=self.target
            )
            for inputs in (read, itertools.repeat("", len(read)))
        )
        pairs = zip(given, blind, strict=True)
        return np.array([(sum(a) - sum(b)) / len(a) if a else np.nan for a, b in pairs])


def _side_to_read(translator: Translator, languages: tuple[str, str]) -> int:
    """Return 0 if the model translates from the first language, and 1 if only into it."""
    fitting, refusal = [], None
    for side in (0, 1):
        try:
            chosen = translator.languages.choose(languages[side], languages[1 - side], Silent())
        except NmtError as error:
            refusal = refusal or error
        else:
            # A multilingual model also accepts a direction that it has not learned.
            fitting.append(((chosen.source, chosen.target) not in translator.directions, side))
    if not fitting:
        has = ", ".join(map("-".join, translator.directions))
        raise NmtError(
            f"The model does not translate between {' and '.join(languages)}"
            f"{f', only {has}' if has else ''}. Choose one that does, or a sentence encoder."
        ) from refusal
    return min(fitting)[1]


def _as_lines(texts: Sequence[str]) -> list[str]:
    return [" ".join(text.split()) for text in texts]


def _vector_of_letters(text: str) -> Floats:
    """Hash the text's runs of four characters, or two in a script without spaces, into a vector."""
    text = f" {' '.join(text.casefold().split())} "
    runs = {text[n : n + (2 if is_unspaced(letter) else 4)] for n, letter in enumerate(text)}
    hashes = np.array([zlib.crc32(run.encode(errors="replace")) for run in runs])
    vector = np.bincount((hashes >> 1) % _DIMENSIONS, 2.0 * (hashes & 1) - 1, _DIMENSIONS)
    return (vector / max(1e-9, float(np.linalg.norm(vector)))).astype(np.float32)
