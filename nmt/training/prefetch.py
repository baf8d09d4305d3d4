"""Prepare updates ahead of the trainer, and share that work among the ranks and their workers."""

import contextlib
from collections.abc import Generator

from nmt.data.flow import Flow
from nmt.data.pairs import Pairs
from nmt.errors import NmtError
from nmt.progress import Reporter
from nmt.registry import find
from nmt.runtime.processes import map_in_processes, usable_cores
from nmt.training.distributed.context import DistributedContext

# These many workers feed a fast GPU: with built-in transforms, and with work on every pair.
_FOR_FEW_PAIRS, _FOR_EVERY_PAIR = 2, 8


def count_workers(flow: Flow, step: int, distributed: DistributedContext) -> int:
    """Return how many workers this rank should start, to train from `step` on."""
    train = flow.config.train
    if train.data_workers is not None:
        return train.data_workers
    # On a CPU they would take the model's cores. In the old order, each would hold a whole epoch.
    if distributed.device.type == "cpu" or flow.segment_at(step).in_old_order:
        return 0
    has_plugins = not all(find("transform", name).is_built_in for name in train.transforms)
    wanted = _FOR_EVERY_PAIR if train.subword_sampling or has_plugins else _FOR_FEW_PAIRS
    return max(0, min(wanted, usable_cores() // min(distributed.size, 8) - 1))


def updates(
    flow: Flow, steps: range, workers: int, distributed: DistributedContext, reporter: Reporter
) -> Generator[Pairs, None, None]:
    """Yield the pairs of each step. The ranks take turns to make them, and all get each update."""
    size = distributed.size
    with contextlib.closing(_made(flow, steps[distributed.rank :: size], workers, reporter)) as own:
        for start in range(0, len(steps), size):
            made = next(own, None)  # All ranks do this at once.
            for rank in range(len(steps[start : start + size])):
                pairs = distributed.from_rank(rank, made)
                assert pairs is not None
                yield pairs


def _made(
    flow: Flow, steps: range, workers: int, reporter: Reporter
) -> Generator[Pairs, None, None]:
    """Yield the updates. If a worker fails, this process makes the rest, which are the same.

    So a cluster's signal to every process of a job still lets the trainer save. An error in a
    transform comes up again here.
    """
    done = 0
    if workers:
        ahead = map_in_processes(flow.update, steps, workers)
        with contextlib.suppress(NmtError), contextlib.closing(ahead):  # type: ignore[type-var]
            for pairs in ahead:
                done += 1
                yield pairs
    for step in steps[done:]:
        pairs = flow.update(step)
        if workers and step == steps[done]:
            reporter.warn("A data worker has ended, so the trainer prepares its updates itself.")
        yield pairs
