"""Metrics by name, with the checks that sacreBLEU's Python API lacks."""

import dataclasses
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from sacrebleu.metrics import BLEU, CHRF, TER
from sacrebleu.metrics.base import Metric

from nmt.config import ScoreConfig
from nmt.errors import NmtError
from nmt.progress import Reporter, counted
from nmt.scoring.brackets import Rules, bracket_score
from nmt.scoring.result import Score, Text
from nmt.scoring.tokeniser import pick_tokeniser
from nmt.text import looks_split, looks_tokenised

SACREBLEU_METRICS = ("bleu", "chrf", "chrf++", "ter")


def score(
    hypotheses: Text, references: Sequence[Text], config: ScoreConfig, reporter: Reporter
) -> dict[str, Score]:
    """Each of `references` holds one reference for every sentence."""
    return compute(hypotheses, references, checked([hypotheses], references, config, reporter))


def checked(
    systems: Sequence[Text], references: Sequence[Text], config: ScoreConfig, reporter: Reporter
) -> ScoreConfig:
    """Refuse or warn of what is wrong with the texts. Return `config` with its tokeniser picked."""
    for system in systems:
        if not system.lines:
            raise NmtError(f"{system.name} is empty. Give a file of translations, one a line.")
    if set(config.metrics) - {"brackets"}:  # Trees may take several lines each.
        _check_lines([*systems, *references], reporter)
    if "bleu" not in config.metrics:
        return config
    return dataclasses.replace(config, tokenize=pick_tokeniser(config, references[0], reporter))


def compute(hypotheses: Text, references: Sequence[Text], config: ScoreConfig) -> dict[str, Score]:
    """For texts and settings that were `checked`."""
    return {name: _compute(name, hypotheses, references, config) for name in config.metrics}


def sacrebleu_metric(name: str, config: ScoreConfig, for_sentences: bool = False) -> Metric:
    if name == "bleu":
        # `force` only silences a warning that `_warn_if_not_raw` gives in our own words.
        return BLEU(
            config.lowercase, force=True, tokenize=config.tokenize, effective_order=for_sentences
        )
    if name in ("chrf", "chrf++"):
        return CHRF(word_order=2 * (name == "chrf++"), lowercase=config.lowercase)
    if name == "ter":
        return TER()
    raise NmtError(f"{name} has no scores by sentence. Use {', '.join(SACREBLEU_METRICS)}.")


def _compute(name: str, hypotheses: Text, references: Sequence[Text], config: ScoreConfig) -> Score:
    if name == "brackets":
        rules = Rules.read(Path(config.evalb_params)) if config.evalb_params else Rules.collins()
        return bracket_score(hypotheses, references, rules)
    if name in ("paper-bleu", "lc-tok-bleu"):
        from nmt.scoring.tokenised import lowercased_bleu, paper_bleu  # sacremoses loads slowly.

        tokenised_bleu = paper_bleu if name == "paper-bleu" else lowercased_bleu
        return tokenised_bleu(hypotheses, references, config.language)
    metric = sacrebleu_metric(name, config)
    result = metric.corpus_score(hypotheses.lines, [text.lines for text in references])
    return Score(result.name, result.score, str(metric.get_signature()))


def check_same_length(first: Text, other: Text) -> None:
    if len(other.lines) != len(first.lines):
        raise NmtError(
            f"{first.name} has {counted(len(first.lines), 'line')} but {other.name} has "
            f"{len(other.lines):,}. Line n of one must answer line n of the other: check that "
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
