"""Train and score one cell of a table, through the public functions of nmt."""

import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import nmt
from nmt.config.overrides import parse_overrides
from nmt.config.resolve import for_new_run
from nmt.config.settings import DATA_SECTIONS, Config, effect_of
from nmt.config.validation import as_flat
from nmt.errors import NmtError
from nmt.model.folder import ModelFolder
from nmt.model.weights import load_model
from nmt.runs.run import Run
from nmt.storage.records import read_record, write_record
from nmt.storage.workspace import Workspace

# These settings do not affect learning, but they choose the averaged checkpoints or the search.
_AFFECT_THE_SCORE = ("train.save_", "train.keep_", "train.pick_lenpen")
# These settings only say where a user's treebank lies.
_TREEBANK_PATHS = ("corpus.wsj", "corpus.train")
# A corpus stays the same if a later release corrects its address or its description.
_ABOUT_DOWNLOADS = ("corpus.downloads", "corpus.description", "corpus.text_gb")


def _changes_the_result(key: str) -> bool:
    return effect_of(key) in ("learning", "duration") or key.startswith(_AFFECT_THE_SCORE)


class StoppedError(NmtError):
    """The time limit came, so no other experiment should start."""


@dataclass(frozen=True)
class Experiment:
    corpus: str
    run: str
    settings: list[str]  # Training gets these, each as KEY=VALUE.
    metrics: list[str]
    split: str = "test"
    # These are the keywords of `nmt.average`, or None for no averaging, and those of `nmt.prepare`.
    average: dict[str, Any] | None = field(default_factory=dict)
    prepare_options: dict[str, Any] = field(default_factory=dict)

    @property
    def given(self) -> dict[str, Any]:
        return parse_overrides([f"corpus={self.corpus}", *self.settings])


@dataclass(frozen=True)
class Lab:
    """A lab runs experiments in one workspace, and keeps their results."""

    workspace: Workspace
    config_dirs: list[Path]
    began: float = field(default_factory=time.monotonic)

    @property
    def place(self) -> dict[str, Any]:
        return {"workdir": self.workspace.root, "config_dirs": self.config_dirs}

    def config(self, experiment: Experiment) -> Config:
        return nmt.resolve_config(
            run=experiment.run, overrides=experiment.given, **self.place
        ).config

    def deviations(self, experiment: Experiment) -> list[str]:
        """List the settings of the run, or of its corpus, that differ from the experiment's."""
        run, wanted = self.run(experiment), for_new_run(experiment.given, self.config_dirs).config
        used = as_flat(run.read_config() if run.has_weights else self.config(experiment))
        ignored = _ABOUT_DOWNLOADS + (_TREEBANK_PATHS if wanted.corpus.treebank else ())
        return [
            f"{key}={used.get(key)}"
            for key, value in as_flat(wanted).items()
            if used.get(key) != value and _changes_the_result(key) and not key.startswith(ignored)
        ]

    def check(self, experiment: Experiment) -> None:
        """Refuse a run or a corpus that was made with other settings than the experiment's."""
        if deviations := self.deviations(experiment):
            run = self.run(experiment)
            place = (
                run.folder if run.has_weights else self.workspace.corpus_folder(experiment.corpus)
            )
            raise NmtError(
                f"{place} was made with {' '.join(deviations)}, which is not what is asked now. "
                "Move that folder away to start afresh, or give the same SETTINGS as then."
            )

    def run(self, experiment: Experiment) -> Run:
        return Run(self.workspace.run_folder(experiment.run))

    def result(self, experiment: Experiment) -> dict[str, Any] | None:
        """Return the stored result, if the run is finished and its present weights were scored."""
        run, path = self.run(experiment), self._result_file(experiment)
        if not path.exists() or not run.finished:
            return None
        result = read_record(path)
        return result if result["weights"] == run.weights_hash() else None

    def prepare(self, experiment: Experiment) -> None:
        nmt.prepare(experiment.corpus, **experiment.prepare_options, **self.place)
        if not self.run(experiment).has_weights and not any(
            setting.lstrip("+").startswith(DATA_SECTIONS) for setting in experiment.settings
        ):  # `train` applies such settings, since `binarize` would store them with the corpus.
            nmt.binarize(experiment.corpus, **self.place)

    def carry_out(self, experiment: Experiment) -> None:
        """Train and score an experiment. A step that was done before is skipped."""
        print(f"\nCarrying out {experiment.run}.", file=sys.stderr, flush=True)
        limit = None
        if hours := experiment.given.get("train.max_hours"):  # All experiments share these hours.
            limit = max(1e-9, hours - (time.monotonic() - self.began) / 3600)
        overrides = experiment.given | {"train.max_hours": limit}
        run = nmt.train(run=experiment.run, overrides=overrides, tune_allocator=True, **self.place)
        if not run.finished:
            raise StoppedError(f"{run.folder} is not finished. Run the same command to continue.")
        if self.result(experiment):
            return
        log, start = run.history, run.read_record()["starts"][-1]
        result = {
            "scores": self._score(experiment, run),
            "perplexity": log[-1].get("valid_perplexity"),
            "flops": log[-1]["flops"],
            "hours": log[-1]["seconds"] / 3600,
            "hardware": f"{start['processes']} x {start['device']}",
            "parameters": load_model(ModelFolder(run.last)).count_parameters(),
            "weights": run.weights_hash(),
        }
        write_record(self._result_file(experiment), result)

    def _score(self, experiment: Experiment, run: Run) -> dict[str, Any]:
        model = run.last
        if experiment.average is not None:
            model = nmt.average(run=run.name, **experiment.average, **self.place)
        language = run.read_config().corpus.target_lang
        output = run.folder / "translations" / f"{model.name}.{experiment.split}.{language}"
        text: dict[str, Any] = {"corpus": experiment.corpus, "split": experiment.split}
        reference = nmt.generate(model=model, output=output, **text, **self.place).reference
        assert reference
        scores = nmt.score(output, reference, metrics=experiment.metrics, **self.place)
        return {
            k: {"score": s.score, "signature": s.signature, **s.figures} for k, s in scores.items()
        }

    def _result_file(self, experiment: Experiment) -> Path:
        return self.run(experiment).folder / f"result-{experiment.split}.json"
