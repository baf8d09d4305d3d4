"""Load a metric once, and measure texts with it."""

import contextlib
import dataclasses
import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

from sacrebleu.utils import sum_of_lists

from nmt import __version__
from nmt.config.validation import PartSettings
from nmt.errors import NmtError
from nmt.progress import Reporter, Silent, counted
from nmt.registry import bind, explaining_failure_of, find
from nmt.scoring.metric import Metric, Score, Statistics, Texts
from nmt.storage.files import cache_folder, content_hash
from nmt.storage.records import read_disposable, write_record

_BLOCK_LINES = 1024  # A metric with a model reports its progress after this many lines.


class _Function(Metric):
    """This metric is a function of whole texts. A sentence is scored as a text of one line."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def of_text(self, texts: Texts) -> Any:
        return self._function(texts.hypotheses, texts.references, texts.config)

    def sentence_scores(self, texts: Texts) -> Sequence[float]:
        found = (self.of_text(texts.of_lines([n])) for n in range(len(texts.hypotheses)))
        return [each.score if isinstance(each, Score) else float(each) for each in found]


def class_of(name: str) -> type[Metric]:
    """Return a metric's class, which says what it needs without loading anything."""
    target = find("metric", name).target
    return target if inspect.isclass(target) and issubclass(target, Metric) else _Function


def takes_a_device(name: str) -> bool:
    return class_of(name).load is not Metric.load


class Scorer:
    """A scorer holds one metric. It loads any model when a score is first missing."""

    def __init__(self, name: str, shared: "Scorers") -> None:
        self.name, self.part, self._shared = name, find("metric", name), shared
        with self.explaining_failure():
            made: Any = bind("metric", name, shared.settings)
        self.metric: Metric = made if isinstance(made, Metric) else _Function(made)
        self._is_loaded = not takes_a_device(name)

    def explaining_failure(self) -> contextlib.AbstractContextManager[None]:
        return explaining_failure_of([] if self.part.is_built_in else [self.part])

    def load(self) -> None:
        if not self._is_loaded:
            from nmt.runtime.devices import pick_device  # Most metrics need no torch.

            device = pick_device(self._shared.device)
            with self.explaining_failure():
                self.metric.load(device)
            self._is_loaded = True

    def measure(self, texts: Texts) -> "Measurement":
        """Check that the metric has the texts that it needs. Scores are computed on request."""
        if self.metric.needs_source and texts.sources is None:
            raise NmtError(f"{self.name} needs `source`, the text that was translated.")
        if not self.metric.needs_reference:
            texts = dataclasses.replace(texts, references=[])
        elif not texts.references:
            raise NmtError(f"{self.name} needs `references`. Without any, choose comet-qe.")
        return Measurement(self, texts)

    def signature(self, texts: Texts) -> str:
        own = [f"{key}:{value}" for key, value in self._shared.settings.get(self.name, {}).items()]
        plain = "|".join(["plug-in", f"nrefs:{len(texts.references)}", *own])
        return self.metric.signature(texts) or plain

    def statistics(self, texts: Texts) -> Statistics:
        if not (self.metric.fingerprint and self._shared.caches):
            return self._computed(texts)
        config, settings = texts.config, self._shared.settings.get(self.name, {})
        how = settings, config.language, config.tokenize, config.lowercase
        metric = self.name, self.metric.fingerprint, __version__, how
        key = content_hash(metric, texts.hypotheses, texts.references, texts.sources)
        path = cache_folder() / "scores" / f"{key}.json"
        if not (rows := read_disposable(path).get("statistics")):
            rows = self._computed(texts)
            with contextlib.suppress(OSError):  # The cache may be read-only.
                write_record(path, {"statistics": rows})
        return rows

    def _computed(self, texts: Texts) -> Statistics:
        if self.part.is_built_in and isinstance(self.metric, _Function):
            raise NmtError(f"{self.name} has no scores by sentence. Choose another metric.")
        if not takes_a_device(self.name):
            return self._checked(texts)
        self.load()
        rows: list[Sequence[float]] = []
        lines = range(len(texts.hypotheses))
        with self._shared.reporter.task(f"Scoring by {self.name}", "lines", len(lines)) as advance:
            for start in lines[::_BLOCK_LINES]:
                rows += self._checked(texts.of_lines(block := lines[start : start + _BLOCK_LINES]))
                advance(len(block))
        return rows

    def _checked(self, texts: Texts) -> Statistics:
        if self.part.is_built_in:
            return self.metric.statistics(texts)
        with self.explaining_failure():
            rows = [list(map(float, row)) for row in self.metric.statistics(texts)]
            if len(rows) != len(texts.hypotheses):
                lines = counted(len(texts.hypotheses), "sentence")
                raise ValueError(f"It gave {counted(len(rows), 'result')} for {lines}.")
        return rows


@dataclasses.dataclass
class Scorers:
    """This makes each metric's scorer on first use, and keeps it. `settings` are the metrics'."""

    settings: PartSettings
    device: str | None = None
    reporter: Reporter = dataclasses.field(default_factory=Silent)
    caches: bool = False  # Scores are kept on disk only where the same text will come again.
    _made: dict[str, Scorer] = dataclasses.field(default_factory=dict)

    def open(self, names: Sequence[str]) -> list[Scorer]:
        """Make these scorers now, so that a failed download comes before any long work."""
        return [self[name] for name in names]

    def load(self, names: Sequence[str]) -> None:
        """Also load their models now, and not when a score is first missing."""
        for scorer in self.open(names):
            scorer.load()

    def __getitem__(self, name: str) -> Scorer:
        if name not in self._made:
            self._made[name] = Scorer(name, self)
        return self._made[name]


@dataclasses.dataclass
class Measurement:
    """A measurement holds what one metric says of one text. Each sentence is scored only once."""

    scorer: Scorer
    texts: Texts

    @functools.cached_property
    def statistics(self) -> Statistics:
        return self.scorer.statistics(self.texts)

    @functools.cached_property
    def score(self) -> Score:
        scorer, metric = self.scorer, self.scorer.metric
        with scorer.explaining_failure():
            if isinstance(metric, _Function):
                if isinstance(value := metric.of_text(self.texts), Score):
                    return value
                figures = {}
            else:
                totals = sum_of_lists(self.statistics)
                value, figures = metric.from_totals(totals), metric.figures(totals)
            name, signature = metric.name or scorer.name, scorer.signature(self.texts)
            return Score(name, float(value), signature, figures, metric.decimals)

    @property
    def sentence_scores(self) -> list[float]:
        with self.scorer.explaining_failure():
            return [float(self.scorer.metric.of_sentence(row)) for row in self.statistics]

    @functools.cached_property
    def can_be_resampled(self) -> bool:
        """Tell whether the statistics give the score. A function's do only if it is a mean."""
        if not isinstance(self.scorer.metric, _Function):
            return True
        try:
            totals = sum_of_lists(self.statistics)
        except Exception:  # A function of whole texts may fail in any way on a single line.
            return False
        return math.isclose(self.scorer.metric.from_totals(totals), self.score.score, rel_tol=1e-6)

    def of_lines(self, indices: Sequence[int]) -> "Measurement":
        part = Measurement(self.scorer, self.texts.of_lines(indices))
        if not isinstance(self.scorer.metric, _Function):
            part.statistics = [self.statistics[index] for index in indices]
        return part
