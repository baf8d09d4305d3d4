"""Systems side by side: whether a gain is real, and where it comes from."""

import dataclasses
import itertools
import logging
from collections.abc import Sequence
from dataclasses import dataclass

from sacrebleu.significance import PairedTest

from nmt.config import ScoreConfig
from nmt.corpus.cleaning import count_words
from nmt.errors import NmtError
from nmt.progress import Reporter, Silent
from nmt.scoring.metrics import (
    SACREBLEU_METRICS,
    check_same_length,
    checked,
    compute,
    sacrebleu_metric,
)
from nmt.scoring.result import Score, Text

Scores = dict[str, Score]  # By metric.

_LENGTH_GROUPS = {"1-10": 10, "11-20": 20, "21-30": 30, "31-50": 50, "51+": float("inf")}


@dataclass(frozen=True)
class Comparison:
    systems: Sequence[Text]  # The first is the baseline.
    references: Sequence[Text]
    source: Text | None
    config: ScoreConfig

    @classmethod
    def of(
        cls,
        systems: Sequence[Text],
        references: Sequence[Text],
        source: Text | None,
        config: ScoreConfig,
        reporter: Reporter,
    ) -> "Comparison":
        config = checked(systems, references, config, reporter)
        for first, second in itertools.combinations(systems, 2):
            if first.name == second.name:
                raise NmtError(f"{first.name} is given twice. Give each system once.")
            if first.lines == second.lines:
                reporter.warn(f"{first.name} and {second.name} are the same, so p means nothing.")
        if source:
            check_same_length(systems[0], source)
        return cls(systems, references, source, config)

    def scores(self, with_statistics: bool, reporter: Reporter) -> list[Scores]:
        """For each system. The statistics go into the figures of sacreBLEU's own metrics."""
        scores = [compute(system, self.references, self.config) for system in self.systems]
        for name in self.config.metrics if with_statistics else ():
            if name in SACREBLEU_METRICS:
                signature, figures = self._statistics(name)
                for own, extra in zip(scores, figures, strict=True):
                    own[name] = dataclasses.replace(own[name], signature=signature, figures=extra)
            else:
                reporter.warn(f"{name} has no intervals or p-values: only sacreBLEU's metrics do.")
        return scores

    def by_sentence(self) -> list[dict[str, list[float]]]:
        """For each system and metric."""
        references = list(zip(*(text.lines for text in self.references), strict=True))
        metrics = {name: sacrebleu_metric(name, self.config, True) for name in self.config.metrics}
        return [
            {
                name: [
                    found.score for found in map(metric.sentence_score, system.lines, references)
                ]
                for name, metric in metrics.items()
            }
            for system in self.systems
        ]

    def by_length(self) -> dict[str, tuple[int, list[Scores]]]:
        """By range of source words: the number of sentences, and each system's scores."""
        assert self.source
        groups: dict[str, list[int]] = {label: [] for label in _LENGTH_GROUPS}
        for index, words in enumerate(map(count_words, self.source.lines)):
            groups[next(k for k, most in _LENGTH_GROUPS.items() if words <= most)].append(index)
        return {
            label: (len(lines), self._only(lines).scores(False, Silent()))
            for label, lines in groups.items()
            if lines
        }

    def _only(self, lines: list[int]) -> "Comparison":
        systems, references = (
            [Text(text.name, [text.lines[index] for index in lines]) for text in texts]
            for texts in (self.systems, self.references)
        )
        return Comparison(systems, references, None, self.config)

    def _statistics(self, name: str) -> tuple[str, list[dict[str, float]]]:
        """Intervals come from the bootstrap, and p-values from the test that was chosen."""
        signature, results = self._paired_test(name, "bs")
        figures = [{"mean": float(each.mean), "ci": float(each.ci)} for each in results]
        if self.config.test == "randomisation" and len(self.systems) > 1:
            signature, results = self._paired_test(name, "ar")
        for own, result in zip(figures[1:], results[1:], strict=True):
            own["p_value"] = float(result.p_value)
        return signature, figures

    def _paired_test(self, name: str, kind: str) -> tuple[str, list]:
        logging.getLogger("sacrebleu").setLevel(logging.WARNING)
        systems = [(system.name, system.lines) for system in self.systems]
        metrics = {name: sacrebleu_metric(name, self.config)}
        references = [text.lines for text in self.references]
        signatures, results = PairedTest(systems, metrics, references, test_type=kind)()
        ((label, signature),) = signatures.items()
        return str(signature), results[label]
