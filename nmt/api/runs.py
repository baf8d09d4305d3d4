"""`sweep` trains many runs at once, and `list_runs` compares them."""

import contextlib
import dataclasses
import functools
import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from nmt import limits
from nmt.api.call import Call, Common
from nmt.api.plan import Plan, planned
from nmt.api.run_planning import RunRequest
from nmt.config.overrides import combine
from nmt.config.validation import Flat, checked
from nmt.corpus.prepared import REVERSED
from nmt.errors import NmtError
from nmt.progress import Reporter
from nmt.runs.learning_curves import FORMATS, draw_curves
from nmt.runs.run import Run
from nmt.runs.run_table import RunTable, matching_runs, run_names
from nmt.storage.files import Location, content_hash
from nmt.storage.outputs import output_file

# These settings change the prepared corpus, which all runs share.
_OF_THE_CORPUS = ("corpus.", "cleaning.", "holdout.")
_PLAIN_VALUE = re.compile(r"[\w.+-]{1,32}")


@planned
def sweep(
    grid: Mapping[str, Sequence[Any]],
    corpus: str | Sequence[str] | None = None,
    *,
    run: str | None = None,
    jobs: int | None = None,
    init_from: Location | None = None,
    related: Mapping[str, str] | None = None,
    tokens_per_device: int | None = None,
    reverse: bool = False,
    mirror: Location | None = None,
    **common: Unpack[Common],
) -> Plan[list[Run]]:
    """Train a run for each combination of the values in `grid`, `jobs` of them at a time.

    Their names start with `run`, or else with the corpus's. The same call continues them.
    If any fails, the others are still trained, and then an `NmtError` is raised.
    """
    call = Call.of(**common).with_keywords("train", init_from=init_from, related_languages=related)
    jobs = checked("`jobs`", jobs, int | None, ge=1, le=limits.PROCESSES)
    points = _points(grid, call.given)
    if corpus and "corpus.name" in points[0]:
        raise NmtError("The corpus is swept, so leave out `corpus`.")
    if not corpus and "corpus.name" not in points[0]:
        call = call.with_corpus()
    named = "+".join(checked("`corpus`", corpus or [], list[str])) or call.given.get("corpus.name")
    if named and reverse:  # The name is the same whichever of the two directions was used last.
        named = call.forward_of(named) + REVERSED
    prefix = run or named or "sweep"
    shared = dataclasses.replace(call, reporter=_Once(call.reporter))
    requests = []
    for point in points:
        with _naming(point):
            own, name = shared.with_settings(point), _name(prefix, point)
            requests.append(RunRequest.of(own, corpus, name, reverse, tokens_per_device, True))

    def carry_out() -> list[Run]:
        from nmt.runs.sweep import train_all
        from nmt.training.distributed.launchers import placement
        from nmt.training.launch import launch_in_sweep

        if placement():
            raise NmtError(
                "A sweep starts its own processes. Run it without torchrun or MASTER_ADDR."
            )
        runs = []
        for point, request in zip(points, requests, strict=True):
            with _naming(point):  # All runs are checked before any is trained.
                runs.append(request.ready(mirror))
        train = functools.partial(launch_in_sweep, call.workspace)
        if failures := train_all(runs, train, jobs, call.reporter):
            raise NmtError(
                f"Of the sweep's {len(runs)} runs, these failed: {', '.join(failures)}. "
                f"`nmt runs '{prefix}-*'` compares them all. The same command tries them again."
            )
        return [each.run for each in runs]

    return Plan(requests[0].settings, carry_out)


@contextlib.contextmanager
def _naming(point: Flat) -> Iterator[None]:
    """Make an error say which of the sweep's runs it concerns."""
    try:
        yield
    except NmtError as error:
        words = " ".join(f"{key}={value}" for key, value in point.items())
        raise NmtError(f"With {words}: {error}") from None


def _points(grid: Mapping[str, Sequence[Any]], given: Flat) -> list[Flat]:
    """List each combination of the values. The last key changes fastest."""
    is_grid = isinstance(grid, Mapping) and grid
    if not is_grid or not all(isinstance(v, list | tuple | range) and v for v in grid.values()):
        raise NmtError("A sweep needs a list of values for a setting, such as 1,2,3 for the seed.")
    if math.prod(map(len, grid.values())) > limits.SWEEP_RUNS:
        raise NmtError(f"A sweep may have {limits.SWEEP_RUNS:,} runs at most. Give fewer values.")
    axes = [[combine({key: value}) for value in values] for key, values in grid.items()]
    for key, axis in zip(grid, axes, strict=True):
        if any(value in axis[:place] for place, value in enumerate(axis)):
            raise NmtError(f"A value of {key} comes twice in the sweep. Give each once.")
    points = [combine(*values) for values in itertools.product(*axes)]
    for key in points[0]:
        if key in given:
            raise NmtError(f"{key} is swept, and also given by itself. Keep one.")
        if key.startswith(_OF_THE_CORPUS) and key != "corpus.name":
            raise NmtError(
                f"{key} changes the prepared corpus, which a sweep's runs share. Prepare a corpus "
                "for each value, and sweep over those, as in corpus=a,b."
            )
    return points


def _name(prefix: str, point: Flat) -> str:
    """Name a run as in mine-lr_0.01-seed_2, by its own values alone, so that a sweep can grow."""
    short = {key: "corpus" if key == "corpus.name" else key.rpartition(".")[2] for key in point}
    words = [prefix]
    for key in sorted(point):
        label = short[key] if list(short.values()).count(short[key]) == 1 else key
        text = point[key] if isinstance(point[key], str) else json.dumps(point[key])
        if not _PLAIN_VALUE.fullmatch(text):  # It may be a path or a list.
            text = "_".join([*re.findall(r"\w{1,12}", text)[-2:], content_hash(text)[:6]])
        words.append(f"{label}_{text}")
    return "-".join(words)


class _Once(Reporter):
    """This reporter passes on each message once, since planning repeats them for most runs."""

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(reporter.quiet)
        self.note = functools.cache(reporter.note)  # type: ignore[method-assign]
        self.warn = functools.cache(reporter.warn)  # type: ignore[method-assign]


@planned
def list_runs(
    names: str | Run | Sequence[str | Run] = (),
    *,
    plot: Location | None = None,
    **common: Unpack[Common],
) -> Plan[RunTable]:
    """Compare runs: those named, where * stands for any text, or else all in the workspace.

    `plot` is a .png, .svg or .pdf file for their learning curves.
    """
    call = Call.of(**common)
    call.uses()
    format = Path(plot or "").suffix.lower().lstrip(".")
    if plot and format not in FORMATS:
        raise NmtError(f"`plot` must end in .png, .svg or .pdf, and {plot} does not.")
    runs = _matching(call, [names] if isinstance(names, str | Run) else names)

    def carry_out() -> RunTable:
        table = RunTable.of(runs)
        if plot:
            begun = [run for run, summary in zip(runs, table.runs, strict=True) if summary.step]
            if not begun:
                raise NmtError("Nothing can be plotted: none of these runs has made an update yet.")
            with output_file(Path(plot), call.inputs) as stream:
                draw_curves(begun, stream, format)
            call.reporter.note(f"Wrote {plot}.")
        return table

    return Plan(call.new_settings, carry_out)


def _matching(call: Call, names: Sequence[str | Run]) -> list[Run]:
    workspace, runs = call.workspace, list[Run]()
    for name in names or run_names(workspace):
        runs += [name] if isinstance(name, Run) else matching_runs(workspace, name)
    if not runs:
        call.reporter.note(f"There are no runs in {workspace.runs}. Make one with `nmt train`.")
    return list({run.folder: run for run in runs}.values())
