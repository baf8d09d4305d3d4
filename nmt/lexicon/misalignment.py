"""Find the pairs of a corpus whose two sides do not belong together.

The corpus is read twice. A sample teaches a lexicon, which then weighs each pair. Pairs that were
shuffled on purpose show whether the lexicon can tell wrong from right at all. The evidence that
it takes to drop a pair depends on the share of wrong pairs, so a clean corpus loses almost none.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nmt.lexicon.judge import Judge, Text
from nmt.lexicon.rows import Floats, Ints, Mask
from nmt.lexicon.stems import stems_of
from nmt.progress import Reporter, Silent, counted

Blocks = Callable[[], Iterable[tuple[Sequence[str], Sequence[str]]]]
# A scorer gives a better pair a higher score, on any scale, and NaN to a pair that it cannot read.
PairScorer = Callable[[Sequence[str], Sequence[str]], Floats]

LEAST_PAIRS = 1000
LEAST_PAIRS_WITH_MODEL = 30
SAMPLE_CHARACTERS = 40_000_000
_TRIAL_PAIRS, _TRIAL_PAIRS_WITH_MODEL = 5000, 500
_LEAST_CAUGHT = 0.75  # This share of the shuffled pairs must have clear evidence against them.
_LEAST_RIGHT = 0.15  # This share of the real pairs must be better than nearly all shuffled ones.
_CLEAR = 1.0  # Evidence counts as clear beyond this.
_MOST_FROM_LENGTHS = 4.0  # So in a clean corpus, odd lengths alone never drop a pair.
_SHORT_ENTRY = 20  # A pair with fewer letters on each side says too little to be dropped.
_THRESHOLDS = np.arange(-12, 3.1, 0.25)
_COST_OF_LOSS = 1.2  # To lose a right pair is this much worse than to keep a wrong one.
_SURE = 8.0  # A pair with this much evidence is not tried against its neighbours.
# Each pair adds at most a step to the evidence for a shifted run. A run needs `_RUN_COST`.
_RUN_STEP, _RUN_COST, _RUN_DRIFT = 4.0, 18.0, 1.0


@dataclass(frozen=True)
class Misalignment:
    """Each array has an entry for each pair, in the order in which the blocks gave them."""

    is_misaligned: Mask  # These pairs should be dropped.
    is_shifted: Mask  # These are among them, and lie in a run whose targets are one line off.
    evidence: Floats  # This is the log of how much likelier the pair is to be right than random.
    doubt: str | None = None  # If nothing could be told, this clause gives the reason.

    @property
    def shifted_runs(self) -> list[range]:
        edges = np.flatnonzero(np.diff(self.is_shifted, prepend=False, append=False))
        return [range(start, end) for start, end in edges.reshape(-1, 2).tolist()]


class _Sample(NamedTuple):
    sources: list[str]
    targets: list[str]
    numbers: Ints  # These are the pairs' places in the corpus.
    total: int  # This counts the pairs of the whole corpus.


def find_misaligned(
    blocks: Blocks,
    *,
    model: PairScorer | None = None,
    dictionary: Sequence[tuple[str, str]] = (),
    reporter: Reporter | None = None,
) -> Misalignment:
    """Judge the pairs that `blocks()` yields, each block as its sources and its targets.

    `model` adds its judgement to the lexicon's. The result does not depend on chance. Beyond a
    fixed amount, the work needs about 20 bytes of memory for each pair.
    """
    reporter = reporter or Silent()
    sample, least = _draw_sample(blocks), LEAST_PAIRS_WITH_MODEL if model else LEAST_PAIRS
    if (pairs := len(sample.numbers)) < least:
        too_few = f"it takes {least:,} pairs to tell, and there are only {pairs:,} to learn from"
        return _undecided(sample.total, too_few)
    judge = Judge([stems_of(sample.sources), stems_of(sample.targets)], sample.numbers, dictionary)
    trial = _Trial(judge, model, sample)
    if model and not trial.as_evidence:
        reporter.warn(
            "The model scores these pairs hardly higher than shuffled ones, so it has no say in "
            "which are dropped. Check that it knows both languages."
        )
    if doubt := trial.doubt():
        return _undecided(sample.total, doubt)

    evidence, gains = np.zeros((2, sample.total), np.float32)
    is_short, first = np.zeros(sample.total, bool), 0
    with reporter.task("Checking the alignment", "pairs", sample.total) as advance:
        for lines in blocks():
            block = slice(first, first + len(lines[0]))
            sources, targets = (judge.read(side, first) for side in lines)
            evidence[block], is_short[block] = (
                _weigh(judge, sources, targets),
                _is_short(sources, targets),
            )
            gains[block] = _gain_by_shifting(judge, sources, targets, evidence[block])
            if model and trial.as_evidence and len(lines[0]):
                evidence[block] += trial.as_evidence(model(*lines))
            first = block.stop
            advance(len(lines[0]))

    is_shifted = _in_runs(gains)
    judged = sample.numbers[~(is_shifted | is_short)[sample.numbers]]
    is_wrong = ~is_short & (evidence < trial.threshold(evidence[judged]))
    return Misalignment(is_shifted | is_wrong, is_shifted, evidence)


def _undecided(pairs: int, doubt: str) -> Misalignment:
    nothing = np.zeros(pairs, bool)
    return Misalignment(nothing, nothing, np.zeros(pairs, np.float32), doubt)


def _draw_sample(blocks: Blocks) -> _Sample:
    """Give each pair a random rank, and keep fewer ranks whenever the sample outgrows its room."""
    random, share, characters, total = np.random.default_rng(0), 1.0, 0, 0
    drawn: list[tuple[float, int, str, str]] = []
    for sources, targets in blocks():
        ranks = random.random(len(sources))
        for index in np.flatnonzero(ranks < share).tolist():
            drawn.append((float(ranks[index]), total + index, sources[index], targets[index]))
            characters += _cost(sources[index], targets[index])
        total += len(sources)
        while characters > SAMPLE_CHARACTERS:
            share *= 0.75
            drawn = [each for each in drawn if each[0] < share]
            characters = sum(_cost(*each[2:]) for each in drawn)
    numbers = np.array([each[1] for each in drawn], int)
    return _Sample([each[2] for each in drawn], [each[3] for each in drawn], numbers, total)


def _cost(source: str, target: str) -> int:
    """Count a pair's characters, and some more for the Python objects that hold it."""
    return len(source) + len(target) + 50


def _weigh(judge: Judge, sources: Text, targets: Text) -> Floats:
    of_lengths = judge.length_evidence(sources, targets).clip(min=-_MOST_FROM_LENGTHS)
    return judge.word_evidence(sources, targets) + of_lengths


def _is_short(sources: Text, targets: Text) -> Mask:
    return np.maximum(sources.log_lengths, targets.log_lengths) < np.log(_SHORT_ENTRY)


class _Trial:
    """A trial weighs some pairs of the sample as they are, and again with shuffled targets."""

    def __init__(self, judge: Judge, model: PairScorer | None, sample: _Sample) -> None:
        most = _TRIAL_PAIRS_WITH_MODEL if model else _TRIAL_PAIRS
        own = np.random.default_rng(0).permutation(len(sample.numbers))[:most]
        orders = own, np.roll(own, 1)
        sources, targets = judge.sample[0].take(own), [judge.sample[1].take(n) for n in orders]
        self.real, self.shuffled = (_weigh(judge, sources, each) for each in targets)
        self.is_judged = ~_is_short(sources, targets[1])
        self.as_evidence = None
        if model:
            lines = [sample.sources[index] for index in own]
            # In one call, an encoder sees each sentence once.
            scores = model(2 * lines, [sample.targets[n] for each in orders for n in each])
            real, shuffled = np.split(scores, 2)
            self.as_evidence = _calibration(real, shuffled)
            if self.as_evidence:
                self.real += self.as_evidence(real)
                self.shuffled += self.as_evidence(shuffled)

    def doubt(self) -> str | None:
        """Return the reason to drop nothing, if there is one."""
        if (caught := (self.is_judged & (self.shuffled < -_CLEAR)).mean()) < _LEAST_CAUGHT:
            return (
                f"of {counted(len(self.real), 'pair')} that were shuffled as a trial, only "
                f"{caught:.0%} were noticed. The entries may be too short or share too few words, "
                "or the two sides may not belong together"
            )
        if (self.real > np.quantile(self.shuffled, 0.98)).mean() < _LEAST_RIGHT:
            return (
                "the pairs fit hardly better than shuffled ones. Check that the two sides belong "
                "together, and that neither has a missing or extra line near its start"
            )
        return None

    def threshold(self, evidence: Floats) -> float:
        """Return the evidence below which to drop, given the evidence for a sample of the pairs.

        The wrong pairs are taken to be spread like the shuffled ones, and the rest to be right.
        """
        below, shuffled_below = (
            np.sort(each).searchsorted(_THRESHOLDS) / max(1, len(each))
            for each in (evidence, self.shuffled[self.is_judged])
        )
        wrong = _share_of_wrong_pairs(evidence) * shuffled_below
        return float(_THRESHOLDS[np.argmax(wrong - _COST_OF_LOSS * (below - wrong))])


def _calibration(real: Floats, shuffled: Floats) -> Callable[[Floats], Floats] | None:
    """Treat the scores of right and of random pairs as two normal distributions of one width.

    Return a function from scores to evidence, or None if the scores do not tell the two apart.
    """
    shuffled = shuffled[np.isfinite(shuffled)]
    right = real[real > np.quantile(shuffled, 0.9)] if len(shuffled) else real[:0]
    if len(right) < 2 * _LEAST_RIGHT * len(real):
        return None
    high, low = np.median(right), np.median(shuffled)
    slope = (high - low) / max(right.var(), shuffled.var(), 1e-9)
    return lambda scores: np.nan_to_num(slope * (scores - (high + low) / 2))


def _share_of_wrong_pairs(evidence: Floats) -> float:
    """Find the likeliest share by expectation maximisation. A neutral pair has no say in it."""
    ratios, share = np.exp(evidence.clip(-30, 30)), 0.1
    for _ in range(30):
        share = float(((share / (share + (1 - share) * ratios)).sum() + 0.5) / (len(ratios) + 1))
    return share


def _gain_by_shifting(judge: Judge, sources: Text, targets: Text, evidence: Floats) -> Floats:
    """Give the evidence that each source belongs to the target before or after its own."""
    gains = np.full(len(evidence), -_RUN_STEP)
    doubtful = np.flatnonzero(evidence < _SURE)
    own = sources.take(doubtful)
    neighbours = (targets.take((doubtful + step).clip(0, len(evidence) - 1)) for step in (-1, 1))
    best = np.maximum(*(_weigh(judge, own, each) for each in neighbours))
    gains[doubtful] = best - evidence[doubtful].clip(min=-_RUN_STEP) - _RUN_DRIFT
    # Where a pair is wrong, one of two random neighbours often fits better by chance.
    gains[doubtful] = np.minimum(gains[doubtful], best)
    return gains.clip(-_RUN_STEP, _RUN_STEP)


def _in_runs(gains: Floats) -> Mask:
    """Mark the runs whose gains outweigh the cost of a run. This is Viterbi with two states."""
    edge = _RUN_COST / 2

    def carry(lead: float, gain: float) -> float:
        lead += gain
        return -edge if lead < -edge else edge if lead > edge else lead

    def leads(steps: Floats) -> Floats:
        walk = itertools.accumulate(map(float, steps), carry, initial=-edge)
        return np.fromiter(walk, np.float32, len(steps))

    return leads(gains) + gains + leads(gains[::-1])[::-1] > 0
