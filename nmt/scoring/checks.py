"""The checks on texts that sacreBLEU's Python API lacks, and the choice of its tokeniser."""

import dataclasses
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sacrebleu.metrics import BLEU

from nmt.config.settings import ScoreConfig
from nmt.errors import NmtError
from nmt.progress import Reporter, counted
from nmt.text.compression import without_compression
from nmt.text.languages import language_of
from nmt.text.lines import Text
from nmt.text.words import count_words, looks_split, looks_tokenised

# sacreBLEU's default tokeniser splits at spaces, which these languages do not have.
# The first three are sacreBLEU's own choices.
_TOKENISERS = {"zh": "zh", "ja": "ja-mecab", "ko": "ko-mecab", "yue": "zh"} | dict.fromkeys(
    ["th", "lo", "km", "my", "bo", "dz"], "char"
)


def check_texts(
    systems: Sequence[Text], references: Sequence[Text], config: ScoreConfig, reporter: Reporter
) -> ScoreConfig:
    """Refuse or warn of what is wrong with the texts. Return `config` with its tokeniser picked."""
    for system in systems:
        if not system:
            raise NmtError(f"{system.name} is empty. Give a file of translations, one a line.")
    if set(config.metrics) - {"brackets"}:  # Trees may take several lines each.
        _check_lines([*systems, *references], reporter)
    if "bleu" not in config.metrics:
        return config
    return dataclasses.replace(config, tokenize=pick_tokeniser(config, references[0], reporter))


def check_same_length(first: Text, other: Text) -> None:
    if len(other) != len(first):
        raise NmtError(
            f"{first.name} has {counted(len(first), 'line')} but {other.name} has "
            f"{len(other):,}. Line n of one must answer line n of the other: check that "
            "they are of the same test set, and look for blank lines at the end."
        )


def _check_lines(texts: Sequence[Text], reporter: Reporter) -> None:
    for text in texts[1:]:
        check_same_length(texts[0], text)
    for text in texts:
        _warn_if_not_raw(text, reporter)
    decomposed = list(filter(_has_decomposed_accents, texts))
    if 0 < len(decomposed) < len(texts):
        reporter.warn(
            f"{decomposed[0].name} writes accents as separate characters (NFD), and another of "
            "the files does not. Such words cannot match: convert all files to NFC."
        )


def _has_decomposed_accents(text: Text) -> bool:
    return any(len(unicodedata.normalize("NFC", line)) < len(line) for line in text)


def _warn_if_not_raw(text: Text, reporter: Reporter) -> None:
    if looks_split(text):
        reporter.warn(
            f"{text.name} still looks split into subwords (▁ or @@). "
            "That inflates BLEU. Score plain text against the untouched reference."
        )
    elif sum(line.endswith("))") for line in text) > len(text) / 2:
        reporter.warn(
            f"{text.name} looks like parse trees. For those, use `score.metrics=brackets`."
        )
    elif looks_tokenised(text):
        reporter.warn(
            f"{text.name} looks tokenised: most lines end in a space and a full stop. "
            "Scores are comparable only on detokenised text."
        )


def pick_tokeniser(config: ScoreConfig, reference: Text, reporter: Reporter) -> Any:
    name: str = config.tokenize
    if name == "auto":
        name = _TOKENISERS.get(language_of(config.language or ""), "13a")
    sample = " ".join(reference[:100])
    if name == "13a" and count_words(sample) > 2 * len(sample.split()):
        reporter.warn(
            f"{reference.name} has few spaces, so BLEU on its words means little. Name the "
            "language with `score.language`, and leave score.tokenize at auto."
        )
    if name.endswith("mecab"):
        try:
            BLEU(tokenize=name)
        except RuntimeError:
            lack = f"The tokeniser {name} needs: pip install 'sacrebleu[{name[:2]}]'"
            if config.tokenize != "auto":
                raise NmtError(lack) from None
            reporter.warn(f"BLEU is on characters. {lack}")
            return "char"
    return name


def language_in_name(path: Path) -> str | None:
    ending = re.search(r"\.([a-z]{2}([-_][A-Za-z]{2,4})?)(\.txt)?$", without_compression(path.name))
    return ending[1] if ending else None
