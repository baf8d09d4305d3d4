"""Corpus-level metrics by name, with the checks that sacreBLEU's Python API lacks."""

import dataclasses
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from sacrebleu.metrics import BLEU, CHRF

from nmt.config import ScoreConfig
from nmt.errors import NmtError
from nmt.progress import Reporter, counted
from nmt.scoring.brackets import Rules, bracket_score
from nmt.scoring.result import Score, Text
from nmt.scoring.tokeniser import pick_tokeniser
from nmt.text import looks_split, looks_tokenised


def score(
    hypotheses: Text, references: Sequence[Text], config: ScoreConfig, reporter: Reporter
) -> dict[str, Score]:
    """Each of `references` holds one reference for every sentence."""
    if not hypotheses.lines:
        raise NmtError(f"{hypotheses.name} is empty. Give a file of translations, one a line.")
    if set(config.metrics) - {"brackets"}:  # Trees may take several lines each.
        _check_lines(hypotheses, references, reporter)
    if "bleu" in config.metrics:
        config = dataclasses.replace(
            config, tokenize=pick_tokeniser(config, references[0], reporter)
        )
    return {name: _compute(name, hypotheses, references, config) for name in config.metrics}


def _compute(name: str, hypotheses: Text, references: Sequence[Text], config: ScoreConfig) -> Score:
    if name == "brackets":
        rules = Rules.read(Path(config.evalb_params)) if config.evalb_params else Rules.collins()
        return bracket_score(hypotheses, references, rules)
    if name in ("paper-bleu", "lc-tok-bleu"):
        from nmt.scoring.tokenised import lowercased_bleu, paper_bleu  # sacremoses loads slowly.

        tokenised_bleu = paper_bleu if name == "paper-bleu" else lowercased_bleu
        return tokenised_bleu(hypotheses, references, config.language)
    metric: BLEU | CHRF = CHRF(lowercase=config.lowercase)
    if name == "bleu":
        # `force` only silences a warning that `_warn_if_not_raw` gives in our own words.
        metric = BLEU(lowercase=config.lowercase, tokenize=config.tokenize, force=True)
    result = metric.corpus_score(hypotheses.lines, [text.lines for text in references])
    return Score(result.name, result.score, str(metric.get_signature()))


def _check_lines(hypotheses: Text, references: Sequence[Text], reporter: Reporter) -> None:
    for reference in references:
        if len(reference.lines) != len(hypotheses.lines):
            raise NmtError(
                f"{hypotheses.name} has {counted(len(hypotheses.lines), 'line')} but "
                f"{reference.name} has {len(reference.lines):,}. Line n of one must answer line "
                "n of the other: check that they are of the same test set, and look for blank "
                "lines at the end."
            )
    for text in (hypotheses, *references):
        _warn_if_not_raw(text, reporter)
    decomposed = [text for text in (hypotheses, *references) if _has_decomposed_accents(text)]
    if 0 < len(decomposed) <= len(references):
        reporter.warn(
            f"{decomposed[0].name} writes accents as separate characters (NFD), and another of "
            "the files does not. Such words cannot match: convert all files to NFC."
        )


def _has_decomposed_accents(text: Text) -> bool:
    return any(len(unicodedata.normalize("NFC", line)) < len(line) for line in text.lines)


def _warn_if_not_raw(text: Text, reporter: Reporter) -> None:
    if looks_split(text.lines):
        reporter.warn(
            f"{text.name} still looks split into subwords (▁ or @@). "
            "That inflates BLEU. Score plain text against the untouched reference."
        )
    elif sum(line.endswith("))") for line in text.lines) > len(text.lines) / 2:
        reporter.warn(f"{text.name} looks like parse trees. For those, use --metric brackets.")
    elif looks_tokenised(text.lines):
        reporter.warn(
            f"{text.name} looks tokenised: most lines end in a space and a full stop. "
            "Scores are comparable only on detokenised text."
        )
