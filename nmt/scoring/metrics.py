"""This module defines the built-in metrics, and computes any metric by its name."""

import functools
import importlib.metadata
import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import regex
from sacrebleu.metrics import BLEU, CHRF, TER
from sacrebleu.metrics.base import Metric

from nmt import limits
from nmt.config.settings import ScoreConfig
from nmt.errors import NmtError
from nmt.parsing.evalb import EvalbParameters, bracket_score
from nmt.registry import bind, explaining_failure_of, find, register
from nmt.text.languages import UNKNOWN_LANGUAGE, language_of, unspaced_script
from nmt.text.lines import Text
from nmt.text.scripts import RUN_ON

SACREBLEU_METRICS = ("bleu", "chrf", "chrf++", "ter")
# Tibetan marks its syllables. In the other scripts, a letter with its marks stands in for one.
_SYLLABLE = regex.compile(rf"(?:(?=\p{{Tibetan}})[\p{{L}}\p{{M}}])+་?|(?={RUN_ON})\X")
_WORDSPACE = regex.compile("(?<!፡)፡(?!፡)")  # Two of these marks are a full stop.
_QUOTES = str.maketrans("„“”‟«»‚‘’", '""""""\'\'\'')
# As in the original script, a match consumes both neighbours, so a-b-c is split only once.
_COMPOUND = re.compile(r"(\S)-(\S)")


@dataclass(frozen=True)
class Score:
    name: str
    score: float
    signature: str
    figures: dict[str, float] = field(default_factory=dict)  # These are shown beside the score.

    def __str__(self) -> str:
        beside = ", ".join(f"{key} {round(value, 2):,}" for key, value in self.figures.items())
        return f"{self.name} = {self.score:.2f}{f' ({beside})' if beside else ''}"


@dataclass(frozen=True)
class Likelihood:
    """A likelihood says how probable a model finds a translation. Add them up for a whole text."""

    log_prob: float = 0.0  # This is in nats.
    tokens: int = 0  # The count includes end-of-sentence tokens.

    def __add__(self, other: "Likelihood") -> "Likelihood":
        return Likelihood(self.log_prob + other.log_prob, self.tokens + other.tokens)

    def __radd__(self, _zero: int) -> "Likelihood":
        return self  # `sum` starts from 0.

    @property
    def per_token(self) -> float:
        """Return the mean log-probability, or -inf without tokens so that filters drop the pair."""
        return self.log_prob / self.tokens if self.tokens else -math.inf

    @property
    def perplexity(self) -> float:
        return math.exp(-self.per_token)


class _RespacedTER(TER):
    """This TER first adds spaces, or sacreBLEU would take a clause in some scripts for one word."""

    def __init__(self, unit: str, pattern: regex.Pattern[str], spaced: str) -> None:
        super().__init__()
        self.tokenizer_signature += f"+{unit}"
        self._respace = functools.partial(pattern.sub, spaced)

    def _preprocess_segment(self, sent: str) -> str:
        return super()._preprocess_segment(self._respace(sent))


def check_lengths_for_ter(texts: Sequence[Text], config: ScoreConfig) -> None:
    """Refuse lines that are too long for TER, whose time grows much faster than a line's length."""
    metric = sacrebleu_metric("ter", config)
    for text in texts:
        for number, line in enumerate(text, 1):
            words = metric._preprocess_segment(line[: 100 * limits.TER_WORDS]).split()
            if len(words) > limits.TER_WORDS:
                raise NmtError(
                    f"{text.name}, line {number}: TER takes at most {limits.TER_WORDS} words a "
                    "line. Score sentences and not documents, or choose another metric."
                )


def sacrebleu_metric(name: str, config: ScoreConfig, for_sentences: bool = False) -> Metric:
    if name == "bleu":
        # `force` only silences a warning that `_warn_if_not_raw` gives in our own words.
        return BLEU(
            config.lowercase, force=True, tokenize=config.tokenize, effective_order=for_sentences
        )
    if name == "ter":
        script = unspaced_script(config.language)
        if script in ("Hani", "Jpan"):
            return TER(normalized=True, asian_support=True)
        if script not in (None, "Kore"):
            return _RespacedTER("syllables", _SYLLABLE, r" \g<0> ")
        is_ethiopic = (config.language or "").endswith("_Ethi")
        return _RespacedTER("wordspaces", _WORDSPACE, " ") if is_ethiopic else TER()
    return CHRF(word_order=2 if name == "chrf++" else 0, lowercase=config.lowercase)


def _by_sacrebleu(name: str) -> Callable[[Text, Sequence[Text], ScoreConfig], Score]:
    def corpus_score(hypotheses: Text, references: Sequence[Text], config: ScoreConfig) -> Score:
        metric = sacrebleu_metric(name, config)
        result = metric.corpus_score(hypotheses, references)
        return Score(result.name, result.score, str(metric.get_signature()))

    return corpus_score


for _name in SACREBLEU_METRICS:
    register("metric", _name)(_by_sacrebleu(_name))


@register("metric", "paper-bleu")
def paper_bleu(hypotheses: Text, references: Sequence[Text], config: ScoreConfig) -> Score:
    """Compute cased BLEU with Unicode punctuation and quotes made plain, German compounds split."""
    language, normaliser, tokeniser = _moses_tools(config)

    def tokenise(line: str) -> str:
        plain = normaliser.replace_unicode_punct(line).translate(_QUOTES)
        tokens = tokeniser.tokenize(plain, return_str=True)
        return _COMPOUND.sub(r"\1 ##AT##-##AT## \2", tokens) if language == "de" else tokens

    compounds = "split" if language == "de" else "whole"
    method = f"case:mixed|tok:moses-{language}|punct:unicode+quotes|compounds:{compounds}"
    return _tokenised_bleu("paper-bleu", method, tokenise, [hypotheses, *references])


@register("metric", "lc-tok-bleu")
def lowercased_bleu(hypotheses: Text, references: Sequence[Text], config: ScoreConfig) -> Score:
    """Compute BLEU as Multi30k papers do: lower-cased, then normalised and tokenised by Moses."""
    language, normaliser, tokeniser = _moses_tools(config)

    def tokenise(line: str) -> str:
        return tokeniser.tokenize(normaliser.normalize(line.lower()), return_str=True)

    method = f"case:lc|tok:moses-{language}|punct:moses"
    return _tokenised_bleu("lc-tok-bleu", method, tokenise, [hypotheses, *references])


@register("metric", "char-bleu")
def character_bleu(hypotheses: Text, references: Sequence[Text], config: ScoreConfig) -> Score:
    """Compute BLEU on lower-cased NFKC characters, which no word splitter's output can change."""
    output, *wanted = (
        [unicodedata.normalize("NFKC", line) for line in text] for text in (hypotheses, *references)
    )
    bleu = BLEU(lowercase=True, force=True, tokenize="char")
    result = bleu.corpus_score(output, wanted)
    return Score("char-bleu", result.score, f"norm:NFKC|{bleu.get_signature()}")


def _moses_tools(config: ScoreConfig) -> tuple[str, Any, Any]:
    from sacremoses import MosesPunctNormalizer, MosesTokenizer  # This import is slow.

    if (language := language_of(config.language or UNKNOWN_LANGUAGE)) == UNKNOWN_LANGUAGE:
        raise NmtError("Moses tokenisation needs the language, as in `score.language=de`.")
    return language, MosesPunctNormalizer(language), MosesTokenizer(language)


def _tokenised_bleu(
    name: str, method: str, tokenise: Callable[[str], str], texts: Sequence[Text]
) -> Score:
    """Compute BLEU on tokenised text, as older papers report it. It runs higher than sacreBLEU."""
    hypotheses, *references = (list(map(tokenise, text)) for text in texts)
    bleu = BLEU(tokenize="none", smooth_method="none", force=True)
    result = bleu.corpus_score(hypotheses, references)
    version = importlib.metadata.version("sacremoses")
    signature = f"not-sacreBLEU|nrefs:{len(references)}|{method}|smooth:none|sacremoses:{version}"
    lengths: dict[str, float] = {"hyp_len": result.sys_len, "ref_len": result.ref_len}
    return Score(name, result.score, signature, lengths)


@register("metric", "brackets")
def brackets(hypotheses: Text, references: Sequence[Text], config: ScoreConfig) -> Score:
    if len(references) != 1:
        raise NmtError(f"The brackets metric takes one reference, not {len(references)}.")
    path = config.evalb_params
    rules = EvalbParameters.read(Path(path)) if path else EvalbParameters.collins()
    f1, figures = bracket_score(hypotheses, references[0], rules)
    signature = f"evalb|params:{rules.name}|labelled:{'yes' if rules.labelled else 'no'}|length:all"
    return Score("F1", f1, signature, figures)


def compute(hypotheses: Text, references: Sequence[Text], config: ScoreConfig) -> dict[str, Score]:
    """Return each metric's score. Each of `references` holds one reference for every sentence."""
    scores = {}
    for name in config.metrics:
        part = find("metric", name)
        with explaining_failure_of([] if part.is_built_in else [part]):
            result = bind("metric", name, config.parts)(hypotheses, references, config)
            if not isinstance(result, Score):
                own = [f"{key}:{value}" for key, value in config.parts.get(name, {}).items()]
                signature = "|".join(["plug-in", f"nrefs:{len(references)}", *own])
                result = Score(name, float(result), signature)
        scores[name] = result
    return scores
