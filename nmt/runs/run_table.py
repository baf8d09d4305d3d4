"""Tabulate runs by their progress, their best validation and the settings in which they differ."""

import dataclasses
import datetime
import fnmatch
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from nmt.config.sections.train import TrainConfig
from nmt.config.settings import Config, effect_of
from nmt.config.validation import as_flat
from nmt.errors import NmtError, suggest
from nmt.model.folder import WEIGHTS
from nmt.runs.run import ASKED_TO_STOP, CONFIG, Run, State, is_meant
from nmt.scoring.report import Rows, aligned
from nmt.storage.files import content_hash
from nmt.storage.tensors import read_notes
from nmt.storage.workspace import Workspace

FIGURES = {"bleu": "BLEU", "chrf": "chrF", "brackets": "F1", "loss": "Loss"}

_AS_TYPED = {"presets.model": "model", "presets.recipe": "recipe", "corpus.name": "corpus"}
# This maps a corpus, a preset or a pretrained model to the settings that follow from it.
_IMPLIED = {
    "corpus": ("corpus.", "cleaning.", "holdout.", "data"),
    "train.mix": ("data",),
    "model": ("model.",),
    "train.init_from": ("model.", "search.", "data"),
}
_MOST_COLUMNS = 4  # If more settings differ, they are listed below the table.
_NOTHING = "-"

Figures = dict[str, float]


@dataclass(frozen=True)
class RunSummary:
    name: str
    state: State
    reason: str | None = None  # This says why the run stopped, or what is damaged.
    step: int = 0
    target_tokens: int = 0
    seconds: float = 0.0
    best_step: int | None = None
    best: Figures = field(default_factory=dict)  # These are that step's validation figures.
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def is_done(self) -> bool:
        """Tell whether the run reached its end, or a callback ended it."""
        return self.state == "finished" or str(self.reason).endswith(ASKED_TO_STOP)


@dataclass(frozen=True)
class SeedGroup:
    """A group holds finished runs that had the same data and settings, but other seeds."""

    runs: list[str]
    settings: dict[str, Any]
    mean: Figures
    standard_deviation: Figures


def run_names(workspace: Workspace) -> list[str]:
    """List the workspace's runs, in an order in which seed_2 comes before seed_10."""

    def in_number_order(name: str) -> list[str | float]:
        parts = re.split(r"([0-9]+(?:\.[0-9]+)?(?:e-[0-9]+)?)", name)
        return [float(part) if place % 2 else part for place, part in enumerate(parts)]

    names = (path.parent.name for path in workspace.runs.glob(f"*/{CONFIG}"))
    return sorted(names, key=in_number_order)


def is_pattern(workspace: Workspace, name: object) -> bool:
    """Tell whether `name` has wildcards, and is not itself the name of a run or a folder."""
    if not (isinstance(name, str) and set(name) & set("*?[")):
        return False
    return not ((workspace.runs / name).exists() or Path(name).exists())


def matching_runs(workspace: Workspace, name: str) -> list[Run]:
    """Return the run of this name, or else those that match it as a pattern."""
    folder, known = workspace.runs, run_names(workspace)
    pattern = Path(name).name if Path(name).parent.name == folder.name else name
    if not (found := [pattern] if pattern in known else fnmatch.filter(known, pattern)):
        raise NmtError(f"There is no run {name} in {folder}. {suggest(pattern, known)}")
    return [Run(folder / each) for each in found]


def by_seed(runs: Sequence[RunSummary]) -> list[list[RunSummary]]:
    """Group the runs that differ only in their seed. A group has one run of each seed."""
    alike: dict[str, dict[Any, RunSummary]] = {}
    for run in runs:
        # Two runs of one seed are one draw, and would make the spread look smaller.
        group = alike.setdefault(json.dumps(run.settings | {"seed": None}, sort_keys=True), {})
        group[run.settings.get("seed")] = run
    return [list(group.values()) for group in alike.values()]


def name_of_group(names: Sequence[str]) -> str:
    """Write the runs' names as one, with * for the words and numbers in which they differ."""
    parts = [re.findall(r"\d+|[^\W\d_]+|.", name, re.DOTALL) for name in names]

    def shared_start(lists: list[list[str]]) -> list[str]:
        same = itertools.takewhile(lambda each: len(set(each)) == 1, zip(*lists, strict=False))
        return [each[0] for each in same]

    start = shared_start(parts)
    end = shared_start([each[len(start) :][::-1] for each in parts])[::-1]
    return "".join([*start, "*", *end]) if start or end else "+".join(names)


def validation_figures(entry: dict[str, Any], config: TrainConfig) -> Figures:
    """Return any validation figures of a log entry, on the sets that choose the best model."""
    figures = {}
    for figure in dict.fromkeys([*FIGURES, *config.more_metrics]):
        start = f"valid_{figure}/"
        by_set = {key.removeprefix(start): entry[key] for key in entry if key.startswith(start)}
        chosen = [value for name, value in by_set.items() if is_meant(name, config.best_set)]
        values = chosen or [entry.get(f"valid_{figure}")]
        if None not in values:
            figures[figure] = fmean(values)
    return figures


def summarise(run: Run) -> RunSummary:
    """Summarise the run, with all of its settings."""
    try:
        config, state, history = run.read_config(), run.state, run.history
        record = {} if state == "waiting" else run.read_record()
        reason = None if state == "training" else record.get("stopped")
        history = [entry for entry in history if isinstance(entry, dict) and "step" in entry]
        best_step = _best_step(run, history)
    except NmtError as error:
        return RunSummary(run.name, "damaged", str(error))
    at_best: dict[str, Any] = next(
        (entry for entry in reversed(history) if entry["step"] == best_step), {}
    )
    last = history[-1] if history else {}
    return RunSummary(
        run.name,
        state,
        reason,
        step=last.get("step", 0),
        target_tokens=last.get("target_tokens", 0),
        seconds=last.get("wall_seconds", 0.0),
        best_step=best_step,
        best=validation_figures(at_best, config.train),
        settings={
            _AS_TYPED.get(key, key): value
            for key, value in as_flat(config).items()
            if effect_of(key, config) != "operation"
        }
        | {"data": _fingerprint_of_data(record)}
        | ({"changes": changes} if (changes := _changes_on_the_way(record, config)) else {}),
    )


def _changes_on_the_way(record: dict[str, Any], config: Config) -> list[str]:
    """List the settings that the run trained with before it was continued with other ones."""
    # A later end changes nothing before it, unless the rate falls towards the end.
    matters = ["learning"] + ["duration"] * (config.optim.schedule != "inverse_sqrt")
    return [
        f"{change} at step {entry['step']}"
        for entry in record.get("changes", [])
        for change in entry["settings"]
        if effect_of(change.partition(":")[0], config) in matters
    ]


def _best_step(run: Run, history: list[dict[str, Any]]) -> int | None:
    """Return the step of the run's `best` model. If that was deleted, the log names the step."""
    logged = next((entry["best_step"] for entry in reversed(history) if "best_step" in entry), None)
    weights = run.best / WEIGHTS
    return read_notes(weights).get("step", logged) if weights.exists() else logged


def _fingerprint_of_data(record: dict[str, Any]) -> str | None:
    """Name what a run trained and validated on, since a corpus's name may come to mean other text.

    A token folder is named after its text. The weights that the run began with count too.
    """
    if not record:
        return None
    texts = [Path(folder).name for folder in record["tokens"]]
    return content_hash(texts, record["left_out"], record["models"])[:8]


@dataclass(frozen=True)
class RunTable:
    runs: list[RunSummary]  # Each has only the settings in which they differ.

    @classmethod
    def of(cls, runs: Sequence[Run]) -> "RunTable":
        summaries = list(map(summarise, runs))
        sound = [each.settings for each in summaries if each.settings]
        keys = dict.fromkeys(key for settings in sound for key in settings)
        differing = [key for key in keys if any(s.get(key) != sound[0].get(key) for s in sound)]
        return cls(
            [
                dataclasses.replace(each, settings={k: each.settings.get(k) for k in differing})
                if each.settings
                else each
                for each in summaries
            ]
        )

    @property
    def groups(self) -> list[SeedGroup]:
        groups = []
        for runs in by_seed([run for run in self.runs if run.is_done and run.best]):
            if len(runs) > 1:
                shared = [name for name in runs[0].best if all(name in run.best for run in runs)]
                values = {name: [run.best[name] for run in runs] for name in shared}
                groups.append(
                    SeedGroup(
                        [run.name for run in runs],
                        {key: value for key, value in runs[0].settings.items() if key != "seed"},
                        {name: fmean(each) for name, each in values.items()},
                        {name: stdev(each) for name, each in values.items()},
                    )
                )
        return groups

    def as_json(self) -> str:
        runs, groups = (list(map(dataclasses.asdict, each)) for each in (self.runs, self.groups))
        return json.dumps({"runs": runs, "groups": groups})

    def __str__(self) -> str:
        keys = self.shown_keys()
        columns = keys if len(keys) <= _MOST_COLUMNS else []
        parts = [aligned(self._table_of_runs(columns))]
        if keys and not columns:
            parts.append([f"{run.name}: {_as_words(run.settings, keys)}" for run in self._sound])
        if self.groups:
            parts.append(aligned(self._table_of_groups(keys)))
        if problems := list(self._problems()):
            parts.append(problems)
        return "\n\n".join("\n".join(lines) for lines in parts)

    @property
    def _sound(self) -> list[RunSummary]:
        return [run for run in self.runs if run.state != "damaged"]

    @property
    def _figures(self) -> list[str]:
        found = [name for run in self.runs for name in run.best]
        return [name for name in dict.fromkeys([*FIGURES, *found]) if name in found]

    def shown_keys(self) -> list[str]:
        """List the differing settings, but not those that follow from a run's corpus or model."""
        settings = [run.settings for run in self._sound]

        def follows_from(key: str, choice: str) -> bool:
            pairs = {(json.dumps(own[choice]), json.dumps(own[key])) for own in settings}
            return len(pairs) == len(dict(pairs))

        keys = list(settings[0]) if settings else []
        return [
            key
            for key in keys
            if not any(
                choice in keys and key.startswith(starts) and follows_from(key, choice)
                for choice, starts in _IMPLIED.items()
            )
        ]

    def _table_of_runs(self, keys: list[str]) -> Rows:
        names = [FIGURES.get(name, name) for name in self._figures]
        rows = [["Run", "State", "Step", "Tokens", "Time", "Best step", *names, *keys]]
        for run in self.runs:
            progress = [
                f"{run.step:,}",
                f"{run.target_tokens:,}",
                str(datetime.timedelta(seconds=round(run.seconds))),
                _NOTHING if run.best_step is None else f"{run.best_step:,}",
            ]
            best = [_rounded(name, run.best.get(name)) for name in self._figures]
            settings = [_as_typed(run.settings[k]) if run.settings else _NOTHING for k in keys]
            rows.append([run.name, run.state, *progress, *best, *settings])
        return rows

    def _table_of_groups(self, keys: list[str]) -> Rows:
        names = [FIGURES.get(name, name) for name in self._figures]
        rows = [["Mean ± standard deviation", "Seeds", *names]]
        for group in self.groups:
            cells = [
                f"{_rounded(n, group.mean[n])} ± {_rounded(n, group.standard_deviation[n])}"
                if n in group.mean
                else _NOTHING
                for n in self._figures
            ]
            rows.append([_as_words(group.settings, keys) or "all", str(len(group.runs)), *cells])
        return rows

    def _problems(self) -> Iterator[str]:
        for run in self.runs:
            if run.state in ("failed", "damaged") and run.reason:
                yield f"{run.name}: {run.reason.splitlines()[0]}"


def _rounded(figure: str, value: float | None) -> str:
    decimals = 3 if figure == "loss" else 2 if figure in FIGURES else 4  # COMET's scale ends at 1.
    return _NOTHING if value is None else f"{value:.{decimals}f}"


def _as_typed(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _as_words(settings: dict[str, Any], keys: list[str]) -> str:
    return " ".join(f"{key}={_as_typed(settings[key])}" for key in keys if key in settings)
