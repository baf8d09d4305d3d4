"""Compute the loss and the scores on each validation set, sharing the work among processes."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch

from nmt.config.sections.corpus import VALID_PREFIX
from nmt.config.settings import Config
from nmt.data.columns import read_cells
from nmt.data.factors import Factors
from nmt.data.pairs import Pairs
from nmt.data.shards import Shard, length_limit, with_language_tokens
from nmt.formats.segments import Segments
from nmt.inference.options import Options
from nmt.inference.reranking import Reranker
from nmt.inference.segments import HIT_LIMIT, Translation, cut_into_chunks
from nmt.inference.translator import Translator
from nmt.model.languages import ChosenLanguages
from nmt.model.transformer import Transformer
from nmt.progress import Silent
from nmt.runs.run import is_meant
from nmt.runtime.out_of_memory import with_shrinking
from nmt.runtime.precision import mixed_precision
from nmt.scoring.comparison import score_quietly
from nmt.scoring.metric import Score
from nmt.scoring.report import aligned
from nmt.scoring.scorer import Scorers, class_of
from nmt.search.decoder import Decoder
from nmt.tokenizers.base import Vocabulary
from nmt.training.batches import GlobalBatch
from nmt.training.checkpoints import Validation
from nmt.training.distributed.context import DistributedContext
from nmt.training.fused_loss import negative_log_likelihood

SAMPLES = 3


@dataclasses.dataclass(frozen=True)
class ValidationSet:
    """A validation set holds one direction of one of the corpus's validation splits."""

    name: str  # The name is as long as it must be to be unique: news, en-de or news/en-de.
    for_loss: GlobalBatch  # The loss omits over-long pairs. The score translates them in parts.
    sources: list[str]
    references: list[str]
    languages: ChosenLanguages
    factors: list[tuple[str, ...]] | None  # Each source has a cell for each of the model's factors.

    def thinned(self, every: int) -> "ValidationSet":
        """Keep one in `every` of the lines to translate."""
        sources, references = self.sources[::every], self.references[::every]
        factors = self.factors and self.factors[::every]
        return dataclasses.replace(self, sources=sources, references=references, factors=factors)


def validation_sets(
    corpus: Shard, config: Config, factors: Factors | None = None
) -> list[ValidationSet]:
    tokens, directions, leading, sets = corpus.tokens, corpus.directions, corpus.leading, []
    for split in tokens.validation_sets:
        sides, sizes = corpus.open(split), tokens.sizes(split)
        for number, size in enumerate(sizes):
            if not size:
                continue
            rows = sum(sizes[:number]) + np.arange(size)
            pairs = Pairs.of(*(side.take(rows) for side in sides))
            cells = None
            if factors and factors.labels:
                stored = tokens.columns(split)
                columns = {n: np.array(read_cells(stored[n], rows), object) for n in factors.labels}
                pairs = dataclasses.replace(pairs, columns=columns).with_factors(factors)
                cells = list(zip(*columns.values(), strict=True))
            pairs = with_language_tokens(pairs, [leading[number]])
            fitting = np.flatnonzero(np.maximum(*pairs.lengths) <= length_limit(config))
            parts = [split.removeprefix(VALID_PREFIX)]
            if len(directions) > 1:
                own = [str(directions[number])]
                parts = own if tokens.validation_sets == ["valid"] else parts + own
            batch = GlobalBatch(pairs, fitting)
            languages = ChosenLanguages(*directions[number], leading[number])
            text = tokens.validation_text(split, number)
            sets.append(ValidationSet("/".join(parts), batch, *text, languages, cells))
    return sets


class _Measured(NamedTuple):
    loss: float
    scores: dict[str, Score]  # The keys are metrics. The first is the run's score.
    samples: list[str]
    lines: int

    @property
    def score(self) -> Score:
        return next(iter(self.scores.values()))

    def __str__(self) -> str:
        return _describe(self.loss, list(map(str, self.scores.values())))


@dataclasses.dataclass(frozen=True)
class ValidationReport:
    step: int
    sets: dict[str, _Measured]

    @property
    def trained(self) -> list[str]:
        """Name the sets that count in the means, which those that are only watched do not."""
        return [name for name in self.sets if is_meant(name, None)]

    @property
    def result(self) -> Validation:
        figures = {
            name: {"loss": own.loss, "score": own.score.score}
            | {metric: own.scores[metric].score for metric in list(own.scores)[1:]}
            for name, own in self.sets.items()
        }
        loss, score = (fmean(figures[n][key] for n in self.trained) for key in ("loss", "score"))
        signatures = {
            name: {metric: each.signature for metric, each in own.scores.items()}
            for name, own in self.sets.items()
        }
        lines = {name: own.lines for name, own in self.sets.items()}
        lower = [m for m in next(iter(signatures.values())) if not class_of(m).higher_is_better]
        return Validation(self.step, loss, score, figures, signatures, lines, lower_is_better=lower)

    @property
    def samples(self) -> str:
        """Return a few translations to look at, from as many sets as possible."""
        rows = zip(*(own.samples for own in self.sets.values()), strict=False)
        return "\n".join([sample for row in rows for sample in row][:SAMPLES])

    def lines(self) -> list[str]:
        """Return a summary line, followed by a line for each set if there are several."""
        first, *others = self.sets.values()
        if not others:
            return [str(first)]
        means = self.for_log()
        scores = [
            f"{s.name} = {s.rounded(means[f'valid_{metric}'])}"
            for metric, s in first.scores.items()
        ]
        summary = _describe(means["valid_loss"], scores)
        if len(self.trained) == 1:
            return [summary, *(f"  {name}: {own}" for name, own in list(self.sets.items())[1:])]
        summary += f", as means over {len(self.trained)} sets"
        return [summary, *(f"  {name}: {own}" for name, own in self.sets.items())]

    def for_log(self) -> dict[str, float]:
        """Return the means over the sets, and each set's own figures if there are several."""
        by_set = {
            name: {"loss": own.loss, "perplexity": _perplexity(own.loss)}
            | {metric: score.score for metric, score in own.scores.items()}
            | own.score.figures
            for name, own in self.sets.items()
        }
        keys = next(iter(by_set.values()))
        entry = {f"valid_{key}": fmean(by_set[n][key] for n in self.trained) for key in keys}
        entry["valid_perplexity"] = _perplexity(entry["valid_loss"])
        if len(by_set) > 1:
            for name, own in by_set.items():
                entry |= {f"valid_{key}/{name}": value for key, value in own.items()}
        return entry


def _perplexity(loss: float) -> float:
    return math.exp(min(loss, 100))


def _describe(loss: float, scores: list[str]) -> str:
    return ", ".join([f"loss {loss:.3f}", f"perplexity {_perplexity(loss):.2f}", *scores])


def before_and_after(before: Validation, after: Validation) -> str:
    """Tabulate each set's figures before and after fine-tuning, so that forgetting stands out."""
    names = {"loss": "Loss", "score": "BLEU", "chrf": "chrF"}
    if "chrf" not in next(iter(before.sets.values())):
        names = {"loss": "Loss", "score": "F1"}
    rows = [["", *names.values()]]
    for name, old in before.sets.items():
        new = after.sets[name]
        changes = (f"{old[k]:.2f} -> {new[k]:.2f} ({new[k] - old[k]:+.2f})" for k in names)
        rows.append([name, *changes])
    title = f"Before fine-tuning, and at the best step, {after.step:,}:"
    return "\n  ".join([title, *aligned(rows)])


class Trial(NamedTuple):
    """A trial holds the result of one length penalty on the validation text."""

    score: float  # This is the mean over the sets. It is negated if a lower one is better.
    cut_off: int  # The output of this many lines reached the length limit.


@contextlib.contextmanager
def _evaluating(model: Transformer) -> Iterator[None]:
    """Turn dropout off, and compute in the weights' type, which only LoRA may have halved."""
    model.eval()
    with mixed_precision(model.device, model.output_weight.dtype):
        yield
    model.train()


class Validator:
    def __init__(
        self,
        sets: list[ValidationSet],
        vocabulary: Vocabulary,
        config: Config,
        distributed: DistributedContext,
    ) -> None:
        self.vocabulary, self.config, self.distributed = vocabulary, config, distributed
        self.sets = sets
        usual = ["brackets"] if config.corpus.treebank else ["bleu", "chrf"]
        self.metrics = list(dict.fromkeys([*usual, *config.train.more_metrics]))
        # Only rank 0 scores, so all ranks see the same figures. It loads any metric's model now,
        # so that a fault shows at once, and the micro-batches are fitted to what memory is left.
        self.scorers = Scorers(config.score.parts, str(distributed.device))
        self.reranker = Reranker()
        if config.train.more_metrics:
            distributed.from_main(lambda: self.scorers.load(self.metrics), is_slow=True)

    def validate(self, model: Transformer, step: int, max_tokens: int) -> ValidationReport:
        with _evaluating(model):
            losses = [self._loss(model, each.for_loss, max_tokens) for each in self.sets]
            outputs = self._translate(model, self.sets, beam=self.config.train.valid_beam)
        measured = map(self._measure, self.sets, losses, outputs)
        return ValidationReport(step, {s.name: m for s, m in zip(self.sets, measured, strict=True)})

    def try_lenpen(
        self, model: Transformer, sets: list[ValidationSet], metric: str, lenpen: float
    ) -> Trial:
        with _evaluating(model):
            outputs = self._translate(model, sets, lenpen=lenpen)
        scores = (self._score(*pair, metric).score for pair in zip(sets, outputs, strict=True))
        cut_off = sum(HIT_LIMIT in each.warnings for own in outputs for each in own)
        return Trial(fmean(scores) * (1 if class_of(metric).higher_is_better else -1), cut_off)

    def _score(self, own: ValidationSet, translations: list[Translation], metric: str) -> Score:
        language = self.config.score.language or own.languages.target
        settings = dataclasses.replace(self.config.score, metrics=[metric], language=language)
        texts = [each.text for each in translations]
        return self.distributed.from_main(
            lambda: score_quietly(texts, own.references, settings, own.sources, self.scorers)
        )

    def _measure(
        self, own: ValidationSet, loss: float, translations: list[Translation]
    ) -> _Measured:
        scores = {metric: self._score(own, translations, metric) for metric in self.metrics}
        texts = [each.text for each in translations]
        rows = list(zip(own.sources, own.references, texts, strict=True))[:SAMPLES]
        labels = "source", "reference", "output"
        samples = [
            "\n".join(f"  {label:9}  {text[:200]}" for label, text in zip(labels, row, strict=True))
            for row in rows
        ]
        return _Measured(loss, scores, samples, len(own.sources))

    @torch.no_grad()
    def _loss(self, model: Transformer, pairs: GlobalBatch, max_tokens: int) -> float:
        """Return the negative log-likelihood per target token, whatever the criterion."""
        output = model.output_weight, model.output_bias

        def own_sum(max_tokens: int) -> torch.Tensor:
            parts = pairs.micro_batches(self.distributed, max_tokens)
            batches = (part.on(model.device) for part in parts)
            sums = (
                negative_log_likelihood(each.through(model).decoder_states, *output, each.target)
                for each in batches
            )
            return sum(sums, start=torch.zeros((), device=model.device))

        # Batches shrink if need be, since what fitted in half precision may not fit in float32.
        nll, _ = with_shrinking(own_sum, max_tokens)
        return self.distributed.all_reduce_sums({"nll": nll})["nll"] / pairs.target_tokens

    def _translate(
        self, model: Transformer, sets: list[ValidationSet], **changes: Any
    ) -> list[list[Translation]]:
        """Translate each set, with these `changes` to the run's search settings."""
        search = dataclasses.replace(self.config.search, nbest=1, shortlist=False, **changes)
        decoder = Decoder.fastest([model], Silent())
        translator = Translator(decoder, self.vocabulary, Silent(), reranker=self.reranker)
        rank, size, outputs = self.distributed.rank, self.distributed.size, []
        for own in sets:
            options, lines, found = Options(search, languages=own.languages), len(own.sources), []
            share = [Segments(own.sources[rank::size])]
            factors, is_sampling = own.factors and own.factors[rank::size], search.draws_samples
            for chunk in cut_into_chunks(share, lines, factors=factors, is_sampling=is_sampling):
                found += [best for best, *_ in translator.translate_chunk(chunk, options)]
            shares = self.distributed.gather(found)
            outputs.append([shares[line % size][line // size] for line in range(lines)])
        return outputs
