"""This module defines the built-in metrics."""

import functools
import importlib.metadata
import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, Literal

import regex
from sacrebleu.metrics import BLEU, CHRF, TER
from sacrebleu.tokenizers import tokenizer_spm

from nmt import limits
from nmt.config.sections.score import ScoreConfig
from nmt.errors import NmtError, first_line
from nmt.parsing.evalb import EvalbParameters, bracket_score
from nmt.registry import register
from nmt.scoring.comet_files import CometFiles
from nmt.scoring.metric import Metric, Score, Statistics, Texts
from nmt.storage.files import content_hash, file_hash
from nmt.text.languages import UNKNOWN_LANGUAGE, language_of, unspaced_script
from nmt.text.lines import Text
from nmt.text.scripts import RUN_ON

if TYPE_CHECKING:
    import torch

# Tibetan marks its syllables. In the other scripts, a letter with its marks stands in for one.
_SYLLABLE = regex.compile(rf"(?:(?=\p{{Tibetan}})[\p{{L}}\p{{M}}])+་?|(?={RUN_ON})\X")
_WORDSPACE = regex.compile("(?<!፡)፡(?!፡)")  # Two of these marks are a full stop.
_QUOTES = str.maketrans("„“”‟«»‚‘’", '""""""\'\'\'')
# As in the original script, a match consumes both neighbours, so a-b-c is split only once.
_COMPOUND = re.compile(r"(\S)-(\S)")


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


class _NormalisingBLEU(BLEU):
    def _preprocess_segment(self, sent: str) -> str:
        return super()._preprocess_segment(unicodedata.normalize("NFKC", sent))


def check_lengths_for_ter(texts: Sequence[Text], config: ScoreConfig) -> None:
    """Refuse lines that are too long for TER, whose time grows much faster than a line's length."""
    metric = _ter_for(config)
    for text in texts:
        for number, line in enumerate(text, 1):
            words = metric._preprocess_segment(line[: 100 * limits.TER_WORDS]).split()
            if len(words) > limits.TER_WORDS:
                raise NmtError(
                    f"{text.name}, line {number}: TER takes at most {limits.TER_WORDS} words a "
                    "line. Score sentences and not documents, or choose another metric."
                )


def _ter_for(config: ScoreConfig) -> TER:
    script = unspaced_script(config.language)
    if script in ("Hani", "Jpan"):
        return TER(normalized=True, asian_support=True)
    if script not in (None, "Kore"):
        return _RespacedTER("syllables", _SYLLABLE, r" \g<0> ")
    is_ethiopic = (config.language or "").endswith("_Ethi")
    return _RespacedTER("wordspaces", _WORDSPACE, " ") if is_ethiopic else TER()


class _OfSacrebleu(Metric):
    """sacreBLEU computes this metric. Only its statistics depend on the settings."""

    formula: Any  # This metric of sacreBLEU's turns statistics into a score.

    def counter(self, config: ScoreConfig) -> Any:
        """Return the metric of sacreBLEU's that takes the statistics."""
        raise NotImplementedError

    def statistics(self, texts: Texts) -> Statistics:
        counter = self.counter(texts.config)
        return counter._extract_corpus_statistics(texts.hypotheses, texts.references)

    def from_totals(self, totals: Sequence[float]) -> float:
        return self.formula._compute_score_from_stats(totals).score

    def signature(self, texts: Texts) -> str:
        counter = self.counter(texts.config)
        counter.num_refs = len(texts.references)
        return str(counter.get_signature())


@register("metric", "bleu")
class Bleu(_OfSacrebleu):
    name, formula = "BLEU", BLEU(tokenize="none")
    _FOR_SENTENCES: Any = BLEU(tokenize="none", effective_order=True)

    def counter(self, config: ScoreConfig) -> Any:
        # `force` only silences a warning that `_warn_if_not_raw` gives in our own words.
        return BLEU(config.lowercase, force=True, tokenize=config.tokenize)

    def of_sentence(self, row: Sequence[float]) -> float:
        return self._FOR_SENTENCES._compute_score_from_stats(list(row)).score


@register("metric", "chrf")
class Chrf(_OfSacrebleu):
    name, formula = "chrF2", CHRF()

    def counter(self, config: ScoreConfig) -> Any:
        return CHRF(word_order=self.formula.word_order, lowercase=config.lowercase)


@register("metric", "chrf++")
class ChrfWithWords(Chrf):
    name, formula = "chrF2++", CHRF(word_order=2)


@register("metric", "ter")
class Ter(_OfSacrebleu):
    name, formula, higher_is_better = "TER", TER(), False

    def counter(self, config: ScoreConfig) -> Any:
        return _ter_for(config)


@register("metric", "spbleu")
class SpBleu(Bleu):
    """spBLEU is BLEU on the pieces of FLORES's SentencePiece model, which sacreBLEU downloads."""

    name = "spBLEU"

    def __init__(self, model: Literal["flores200", "flores101"] = "flores200") -> None:
        try:
            self._bleu = BLEU(force=True, tokenize=model)
        except (Exception, SystemExit) as error:  # sacreBLEU exits if a certificate is refused.
            url = tokenizer_spm.SPM_MODELS[model]["url"]
            path = Path(tokenizer_spm.SACREBLEU_DIR, "models", url.rpartition("/")[2])
            raise NmtError(
                f"spBLEU's subword model could not be downloaded or read ({first_line(error)}). "
                f"Fetch {url} yourself, and save it as {path}."
            ) from None

    def counter(self, config: ScoreConfig) -> Any:
        self._bleu.lowercase = config.lowercase
        return self._bleu


class _TokenisedBleu(Bleu):
    """This is BLEU on tokenised text, as older papers report it. It runs higher than sacreBLEU."""

    name, formula = "", BLEU(tokenize="none", smooth_method="none", force=True)

    def method(self, config: ScoreConfig) -> tuple[str, Callable[[str], str]]:
        """Return the signature's account of the tokenisation, and the function that does it."""
        raise NotImplementedError

    def statistics(self, texts: Texts) -> Statistics:
        _, tokenise = self.method(texts.config)
        hypotheses, *references = (
            list(map(tokenise, text)) for text in (texts.hypotheses, *texts.references)
        )
        return self.formula._extract_corpus_statistics(hypotheses, references)

    def figures(self, totals: Sequence[float]) -> dict[str, float]:
        return {"hyp_len": totals[0], "ref_len": totals[1]}

    def signature(self, texts: Texts) -> str:
        method, version = self.method(texts.config)[0], importlib.metadata.version("sacremoses")
        references = len(texts.references)
        return f"not-sacreBLEU|nrefs:{references}|{method}|smooth:none|sacremoses:{version}"


@register("metric", "paper-bleu")
class PaperBleu(_TokenisedBleu):
    """This BLEU is cased, makes Unicode punctuation and quotes plain, splits German compounds."""

    def method(self, config: ScoreConfig) -> tuple[str, Callable[[str], str]]:
        language, normaliser, tokeniser = _moses_tools(config.language)

        def tokenise(line: str) -> str:
            plain = normaliser.replace_unicode_punct(line).translate(_QUOTES)
            tokens = tokeniser.tokenize(plain, return_str=True)
            return _COMPOUND.sub(r"\1 ##AT##-##AT## \2", tokens) if language == "de" else tokens

        compounds = "split" if language == "de" else "whole"
        method = f"case:mixed|tok:moses-{language}|punct:unicode+quotes|compounds:{compounds}"
        return method, tokenise


@register("metric", "lc-tok-bleu")
class LowercasedBleu(_TokenisedBleu):
    """This is the BLEU of Multi30k papers: lower-cased, then normalised and tokenised by Moses."""

    def method(self, config: ScoreConfig) -> tuple[str, Callable[[str], str]]:
        language, normaliser, tokeniser = _moses_tools(config.language)

        def tokenise(line: str) -> str:
            return tokeniser.tokenize(normaliser.normalize(line.lower()), return_str=True)

        return f"case:lc|tok:moses-{language}|punct:moses", tokenise


@register("metric", "char-bleu")
class CharacterBleu(Bleu):
    """This is BLEU on lower-cased NFKC characters, which no word splitter's output can change."""

    name = "char-bleu"

    def counter(self, config: ScoreConfig) -> Any:
        return _NormalisingBLEU(lowercase=True, force=True, tokenize="char")

    def signature(self, texts: Texts) -> str:
        return f"norm:NFKC|{super().signature(texts)}"


@functools.cache
def _moses_tools(code: str | None) -> tuple[str, Any, Any]:
    from sacremoses import MosesPunctNormalizer, MosesTokenizer  # This import is slow.

    if (language := language_of(code or UNKNOWN_LANGUAGE)) == UNKNOWN_LANGUAGE:
        raise NmtError("Moses tokenisation needs the language, as in `score.language=de`.")
    return language, MosesPunctNormalizer(language), MosesTokenizer(language)


@register("metric", "comet")
class Comet(Metric):
    """`model` is a name on the Hugging Face Hub, or a folder. Several references are averaged."""

    needs_source, decimals = True, 4

    def __init__(self, model: str = "Unbabel/wmt22-comet-da") -> None:
        files = self._files = CometFiles.find(model)
        if not (self.needs_reference or files.works_without_reference):
            raise NmtError(f"{model} needs a reference. Use it with the metric comet.")
        self.needs_source = "src" in files.segments
        self.needs_reference &= "ref" in files.segments
        self.name = "COMET" if self.needs_reference else "COMET-QE"
        self._weights = file_hash(files.weights)
        self.fingerprint = content_hash(
            self._weights, files.kind, files.segments, files.uses_softmax
        )

    def load(self, device: "torch.device") -> None:
        from nmt.scoring.comet import Estimator  # The other metrics need no torch.

        self._estimator = Estimator(self._files, device)

    def sentence_scores(self, texts: Texts) -> Sequence[float]:
        sources = [texts.sources] if self.needs_source and texts.sources else []
        score = functools.partial(self._estimator.scores, texts.hypotheses, *sources)
        if not texts.references:
            return score()
        return list(map(fmean, zip(*map(score, texts.references), strict=True)))

    def signature(self, texts: Texts) -> str:
        return f"nrefs:{len(texts.references)}|model:{self._files.name}|weights:{self._weights[:8]}"


@register("metric", "comet-qe")
class CometWithoutReference(Comet):
    needs_reference = False

    def __init__(self, model: str = "Unbabel/wmt22-cometkiwi-da") -> None:
        super().__init__(model)


@register("metric", "brackets")
def brackets(hypotheses: Text, references: Sequence[Text], config: ScoreConfig) -> Score:
    if len(references) != 1:
        raise NmtError(f"The brackets metric takes one reference, not {len(references)}.")
    path = config.evalb_params
    rules = EvalbParameters.read(Path(path)) if path else EvalbParameters.collins()
    f1, figures = bracket_score(hypotheses, references[0], rules)
    signature = f"evalb|params:{rules.name}|labelled:{'yes' if rules.labelled else 'no'}|length:all"
    return Score("F1", f1, signature, figures)
