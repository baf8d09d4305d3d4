"""Test whether a difference is more than chance: between two outputs, or two groups of seeds."""

import dataclasses
import math
import re
from collections.abc import Sequence
from statistics import fmean, variance
from types import SimpleNamespace
from typing import Any

import numpy as np
from sacrebleu.metrics.base import Signature
from sacrebleu.significance import PairedTest
from sacrebleu.utils import sum_of_lists

from nmt.scoring.metric import Metric, Score, Statistics
from nmt.scoring.scorer import Measurement

_RESAMPLES, _SEED = 1000, 12345


class _ForSacrebleu:
    """This lets sacreBLEU's tests use any metric. Its "texts" are the rows of statistics."""

    def __init__(self, metric: Metric) -> None:
        self._metric = metric

    def _extract_corpus_statistics(self, rows: Statistics, _references: None) -> Statistics:
        return rows

    def _compute_score_from_stats(self, totals: Sequence[float]) -> SimpleNamespace:
        return SimpleNamespace(name="metric", score=self._metric.from_totals(totals))

    def _aggregate_and_compute(self, rows: Statistics) -> SimpleNamespace:
        return self._compute_score_from_stats(sum_of_lists(rows))

    def get_signature(self) -> Signature:
        return Signature({"num_refs": None})


def with_paired_test(systems: Sequence[Measurement], test: str) -> list[Score]:
    """Give each score its bootstrap interval, and all but the first a p-value against that."""
    method, results = _paired_test(systems, "bs")
    figures = [{"mean": float(each.mean), "ci": float(each.ci)} for each in results]
    if test == "randomisation" and len(systems) > 1:
        method, results = _paired_test(systems, "ar")
    for extra, result in zip(figures[1:], results[1:], strict=True):
        extra["p_value"] = float(result.p_value)
    return [
        dataclasses.replace(
            own.score,
            # sacreBLEU names its test after the number of references.
            signature=re.sub(r"\bnrefs:\w+|$", rf"\g<0>|{method}", own.score.signature, count=1),
            figures=own.score.figures | extra,
        )
        for own, extra in zip(systems, figures, strict=True)
    ]


def _paired_test(systems: Sequence[Measurement], kind: str) -> tuple[str, list[Any]]:
    """Return the test's part of the signature, and each system's result."""
    named: Any = [(str(number), each.statistics) for number, each in enumerate(systems)]
    metrics: Any = {"metric": _ForSacrebleu(systems[0].scorer.metric)}
    with systems[0].scorer.explaining_failure():
        signatures, results = PairedTest(named, metrics, None, test_type=kind)()
    info = signatures["metric"].info
    return f"{kind}:{info[kind]}|seed:{info['seed']}", results["metric"]


def p_between_groups(first: Sequence[Measurement], second: Sequence[Measurement]) -> float:
    """Return the two-sided p of Welch's t-test on the mean scores of two groups of seeds.

    Chance has two sources here: the seeds, and the choice of test sentences. The second's variance
    comes from a paired bootstrap, and is added to the first's.
    """
    groups = [[each.score.score for each in group] for group in (first, second)]
    # Each share of the variance has its degrees of freedom. A lone system is taken to vary as the
    # other group's runs do, since it is one draw too.
    shares = [
        (variance(own) * (1 / len(own) + (len(other) == 1)), len(own) - 1.0)
        for own, other in (groups, groups[::-1])
        if len(own) > 1
    ]
    if all(each.can_be_resampled for each in (*first, *second)):
        gaps = _resampled_means(first) - _resampled_means(second)
        shares.append((float(gaps.var()), max(1.0, len(first[0].statistics) - 1)))
    gap, total = abs(fmean(groups[0]) - fmean(groups[1])), sum(share for share, _ in shares)
    if not total:
        return 0.0 if gap and shares else 1.0
    freedom = 1 / sum((share / total) ** 2 / own for share, own in shares)  # Satterthwaite's rule
    return student_t_tails(gap / math.sqrt(total), freedom)


def _resampled_means(group: Sequence[Measurement]) -> np.ndarray:
    """Return the group's mean score on each resample. All groups get the same resamples."""
    rows, metric = np.array([each.statistics for each in group], float), group[0].scorer.metric
    random, lines, means = np.random.default_rng(_SEED), rows.shape[1], []
    with group[0].scorer.explaining_failure():
        for _ in range(_RESAMPLES):
            counts = np.bincount(random.integers(lines, size=lines), minlength=lines)
            means.append(fmean(map(metric.from_totals, (counts @ rows).tolist())))
    return np.array(means)


def student_t_tails(t: float, freedom: float) -> float:
    """Return the chance that Student's t lies further from zero than `t`."""

    # The angle arctan(t / sqrt(freedom)) has a density in proportion to cos ** (freedom - 1).
    def area_from(angle: float) -> float:
        angles = np.linspace(angle, math.pi / 2, 20_001)
        return float(np.trapezoid(np.cos(angles) ** (freedom - 1), angles))

    return area_from(math.atan(t / math.sqrt(freedom))) / area_from(0)
