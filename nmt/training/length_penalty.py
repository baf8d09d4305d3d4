"""Pick a finished model's length penalty on the validation text."""

import functools
from collections.abc import Callable

from nmt.errors import NmtError
from nmt.model.transformer import Transformer
from nmt.progress import Reporter, counted
from nmt.runs.run import is_meant
from nmt.scoring.scorer import class_of
from nmt.training.checkpoints import FEWEST_LINES_FOR_BLEU, NEGLIGIBLE_SCORE
from nmt.training.validation import Trial, Validator

STEP, MOST_STEPS = 0.4, 6
MOST_LINES = 2000  # The lines are capped, since each trial is a beam search over all of them.


def climb(attempt: Callable[[float], Trial], start: float) -> tuple[float, dict[float, Trial]]:
    """Move the penalty from `start` while the score rises. Return the best one, and all trials.

    Longer output is tried first, since models tend to end too early. A penalty that makes more
    lines run to the length limit is no better, whatever its score: where a few validation lines
    repeat themselves without end, a third of the lines from another domain may.
    """
    here, trials = start, {start: attempt(start)}
    for step in (STEP, -STEP):
        for _ in range(MOST_STEPS):
            if not 0 <= (there := round(here + step, 6)) <= 10:
                break
            old, new = trials[here], attempt(there)
            trials[there] = new
            if new.score <= old.score or new.cut_off > old.cut_off:
                break
            here = there
        if here != start:
            break
    return here, trials


def pick_lenpen(validator: Validator, model: Transformer, reporter: Reporter) -> float | None:
    """Pick the penalty by the sets and metric that choose `best`, or return None."""
    search, train = validator.config.search, validator.config.train
    sets = [each for each in validator.sets if is_meant(each.name, train.best_set)]
    lines = sum(len(each.sources) for each in sets)
    stays = f"search.lenpen stays {search.lenpen:g}"
    if search.draws_samples or (search.beam == 1 and not search.mbr):
        reporter.note(f"{stays}, since the run's search does not use it.")
        return None
    if lines < FEWEST_LINES_FOR_BLEU:
        reporter.note(f"{stays}: picking one takes {FEWEST_LINES_FOR_BLEU} validation lines.")
        return None

    every = -(-lines // MOST_LINES)
    sets = [own.thinned(every) for own in sets]
    metric = train.best_metric if train.best_metric in validator.metrics else validator.metrics[0]
    attempt = functools.partial(validator.try_lenpen, model, sets, metric)
    try:
        best, trials = climb(attempt, search.lenpen)
    except NmtError as error:
        raise NmtError(
            f"Picking the length penalty failed: {error}\n"
            "To finish the run without that, continue it with train.pick_lenpen=false."
        ) from None
    if metric in ("bleu", "chrf", "brackets") and trials[best].score < NEGLIGIBLE_SCORE:
        reporter.note(f"{stays}, since the validation {metric} is near zero with any.")
        return None
    tried = ", ".join(
        f"{score:.{class_of(metric).decimals}f} at {lenpen:g}"
        + (f" ({counted(cut, 'line')} cut off)" if cut else "")
        for lenpen, (score, cut) in sorted(trials.items())
    )
    reporter.note(f"Picked search.lenpen={best:g}. The validation {metric} is {tried}.")
    return best
