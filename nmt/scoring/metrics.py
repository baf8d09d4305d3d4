"""Corpus-level metrics, computed by sacreBLEU, with the checks that its Python API lacks."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sacrebleu.metrics import BLEU, CHRF

from nmt.config import ScoreConfig
from nmt.errors import NmtError
from nmt.progress import Reporter, counted
from nmt.text import read_blocks, read_lines


@dataclass(frozen=True)
class Score:
    name: str
    score: float
    signature: str
    details: str


@dataclass(frozen=True)
class Text:
    """Lines, and what to call them in a message."""

    name: str
    lines: Sequence[str]

    @classmethod
    def read(cls, path: Path) -> "Text":
        return cls(str(path), list(read_lines(path)))

    @classmethod
    def from_stream(cls, stream: Any, name: str) -> "Text":
        return cls(name, [line for block in read_blocks(stream, name) for line in block])


def score(
    hypotheses: Text, references: Sequence[Text], config: ScoreConfig, reporter: Reporter
) -> dict[str, Score]:
    """Each of `references` holds one reference for every line."""
    if not hypotheses.lines:
        raise NmtError(f"{hypotheses.name} is empty. Give a file of translations, one a line.")
    for reference in references:
        if len(reference.lines) != len(hypotheses.lines):
            raise NmtError(
                f"{hypotheses.name} has {counted(len(hypotheses.lines), 'line')} but "
                f"{reference.name} has {len(reference.lines):,}. Line n of one must answer line "
                "n of the other: check that they are of the same test set."
            )
    for text in (hypotheses, *references):
        _warn_if_not_raw(text, reporter)

    scores: dict[str, Score] = {}
    for name in config.metrics:
        metric: BLEU | CHRF = CHRF(lowercase=config.lowercase)
        if name == "bleu":
            # `force` only silences a warning that `_warn_if_not_raw` gives in our own words.
            metric = BLEU(lowercase=config.lowercase, tokenize=config.tokenize, force=True)
        result = metric.corpus_score(hypotheses.lines, [text.lines for text in references])
        details = getattr(result, "verbose", "")
        scores[name] = Score(result.name, result.score, str(metric.get_signature()), details)
    return scores


def _warn_if_not_raw(text: Text, reporter: Reporter) -> None:
    split = sum("▁" in line or "@@ " in line for line in text.lines)
    if split > len(text.lines) / 100:
        reporter.warn(
            f"{text.name} still looks split into subwords: ▁ or @@ in {counted(split, 'line')}. "
            "That inflates BLEU. Score plain text against the untouched reference."
        )
    elif sum(line.endswith(" .") for line in text.lines) > len(text.lines) / 2:
        reporter.warn(
            f"{text.name} looks tokenised: most lines end in a space and a full stop. "
            "Scores are comparable only on detokenised text."
        )
