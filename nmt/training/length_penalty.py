"""Pick a finished model's length penalty on the validation text."""

import dataclasses
import functools
from collections.abc import Callable

from nmt.model.transformer import Transformer
from nmt.progress import Reporter
from nmt.training.run import is_meant
from nmt.training.validation import Validator

STEP, MOST_STEPS = 0.4, 6
FEWEST_LINES = 200  # With fewer, chance would decide.
MOST_LINES = 2000  # Each try is a beam search over all of them.


def climb(score: Callable[[float], float], start: float) -> dict[float, float]:
    """Step away from `start` for as long as the score rises. Return all scores, the start's first.

    Longer output is tried first, since models tend to end too early.
    """
    scores = {start: score(start)}
    for step in (STEP, -STEP):
        here = start
        for _ in range(MOST_STEPS):
            if not 0 <= (there := round(here + step, 6)) <= 10:
                break
            scores[there] = score(there)
            if scores[there] <= scores[here]:
                break
            here = there
        if here != start:
            break
    return scores


def pick_lenpen(validator: Validator, model: Transformer, reporter: Reporter) -> float | None:
    """By the sets and the metric that choose the best model. None if there is nothing to pick."""
    search, train = validator.config.search, validator.config.train
    sets = [each for each in validator.sets if is_meant(each.name, train.best_set)]
    lines = sum(len(each.sources) for each in sets)
    stays = f"search.lenpen stays {search.lenpen:g}"
    if search.draws_samples or (search.beam == 1 and not search.mbr):
        reporter.note(f"{stays}, since the run's search does not use it.")
        return None
    if lines < FEWEST_LINES:
        reporter.note(f"{stays}: to pick one takes {FEWEST_LINES} validation lines.")
        return None

    every = -(-lines // MOST_LINES)
    sets = [
        dataclasses.replace(own, sources=own.sources[::every], references=own.references[::every])
        for own in sets
    ]
    metric = "chrf" if train.best_metric == "chrf" else validator.metrics[0]
    mean_score = functools.partial(validator.mean_score, model, sets, metric)
    scores = climb(lambda x: mean_score(dataclasses.replace(search, lenpen=x)), search.lenpen)
    best = max(scores, key=scores.__getitem__)
    tried = ", ".join(f"{scores[lenpen]:.2f} at {lenpen:g}" for lenpen in sorted(scores))
    reporter.note(f"Picked search.lenpen={best:g}. The validation {metric} is {tried}.")
    return best
