"""Train and score one cell of a table, through the same commands that a user would type."""

import json
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nmt.config import DATA_SECTIONS, Config
from nmt.errors import NmtError
from nmt.model.folder import load_model
from nmt.runs.run import Run
from nmt.schema import as_flat
from nmt.storage import read_record, write_record
from nmt.workspace import Workspace
from nmt_cli.overrides import parse_overrides
from nmt_cli.settings import continued_config, fresh_config

# Settings that leave the result as it is, and those that say where a user's treebank lies.
_HARMLESS = ("train.devices", "train.max_tokens", "train.max_hours", "train.compile", "train.log")
_TREEBANK_PATHS = ("corpus.wsj", "corpus.train")
# An address that a later release corrects does not make it another corpus.
_ABOUT_DOWNLOADS = ("corpus.downloads", "corpus.description", "corpus.text_gb")


class StoppedError(NmtError):
    """A signal or the time limit came, so no other experiment should start."""


@dataclass(frozen=True)
class Experiment:
    corpus: str
    run: str
    settings: list[str]  # KEY=VALUE, for `nmt train`.
    metrics: list[str]
    split: str = "test"
    average: list[str] | None = field(default_factory=list)  # Its options. None: no averaging.
    prepare_options: list[str] = field(default_factory=list)

    @property
    def given(self) -> dict[str, Any]:
        return parse_overrides([f"corpus={self.corpus}", *self.settings])


@dataclass(frozen=True)
class Lab:
    """Where experiments run."""

    workspace: Workspace
    config_dirs: list[Path]
    began: float = field(default_factory=time.monotonic)

    def config(self, experiment: Experiment) -> Config:
        if (run := self.run(experiment)).has_weights:
            return continued_config(run, experiment.given, self.config_dirs)
        return fresh_config(self.workspace, experiment.given, self.config_dirs)

    def deviations(self, experiment: Experiment) -> list[str]:
        """Where the run, or what its corpus remembers, differs from what `experiment` says."""
        run, wanted = self.run(experiment), fresh_config(None, experiment.given, self.config_dirs)
        used = as_flat(run.read_config() if run.has_weights else self.config(experiment))
        ignored = _HARMLESS + _ABOUT_DOWNLOADS + (_TREEBANK_PATHS if wanted.corpus.treebank else ())
        differing = (key for key, value in as_flat(wanted).items() if used[key] != value)
        return [f"{key}={used[key]}" for key in differing if not key.startswith(ignored)]

    def check(self, experiment: Experiment) -> None:
        """A trial run or a remembered setting must not pass for what is asked now."""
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
        """None unless the run is finished, and was scored as it now is."""
        run, path = self.run(experiment), self._result_file(experiment)
        if not path.exists() or not run.read_record().get("finished"):
            return None
        result = read_record(path)
        return result if result["weights"] == run.weights_hash() else None

    def prepare(self, experiment: Experiment) -> None:
        self._nmt("prepare", experiment.corpus, *experiment.prepare_options)
        if not self.run(experiment).has_weights and not any(
            setting.lstrip("+").startswith(DATA_SECTIONS) for setting in experiment.settings
        ):  # Such settings are left to `train`: `binarize` would make them stick to the corpus.
            self._nmt("binarize", "--corpus", experiment.corpus)

    def carry_out(self, experiment: Experiment) -> None:
        """Each step does nothing if it was done before, so this resumes."""
        run, limit = self.run(experiment), "null"
        if hours := experiment.given.get("train.max_hours"):  # For all experiments together.
            limit = str(max(1e-9, hours - (time.monotonic() - self.began) / 3600))
        settings = [*experiment.settings, f"train.max_hours={limit}"]
        self._nmt("train", "--corpus", experiment.corpus, "--run", run.name, *settings)
        if not run.read_record()["finished"]:
            raise StoppedError(f"{run.folder} is not finished. Run the same command to continue.")
        if self.result(experiment):
            return
        log = [json.loads(line) for line in (run.folder / "log.jsonl").read_text().splitlines()]
        start = run.read_record()["starts"][-1]
        result = {
            "scores": self._score(experiment, run),
            "perplexity": log[-1].get("valid_perplexity"),
            "flops": log[-1]["flops"],
            "hours": log[-1]["seconds"] / 3600,
            "hardware": f"{start['processes']} x {start['device']}",
            "parameters": load_model(run.last).count_parameters(),
            "weights": run.weights_hash(),
        }
        write_record(self._result_file(experiment), result)

    def _score(self, experiment: Experiment, run: Run) -> dict[str, Any]:
        metrics = [word for name in experiment.metrics for word in ("--metric", name)]
        if experiment.average is not None:
            self._nmt("average", "--run", run.name, *experiment.average)
        model = run.last if experiment.average is None else run.average
        language = run.read_config().corpus.target_lang
        name = f"{experiment.split}.{language}"
        output = run.folder / "translations" / f"{model.name}.{name}"
        text = ["--corpus", experiment.corpus, "--split", experiment.split]
        self._nmt("generate", "--model", model, *text, "--output", output)
        reference = self.workspace.corpus_folder(experiment.corpus) / name
        return json.loads(
            self._nmt("score", "--hyp", output, "--ref", reference, *metrics, "--json")
        )

    def _result_file(self, experiment: Experiment) -> Path:
        return self.run(experiment).folder / f"result-{experiment.split}.json"

    def _nmt(self, *words: object) -> str:
        """In a process of its own, so that no step holds on to a GPU."""
        folders = [word for folder in self.config_dirs for word in ("--config-dir", folder)]
        arguments = list(map(str, [*words, *folders, "--workdir", self.workspace.root]))
        print(f"\n$ nmt {shlex.join(arguments)}", file=sys.stderr, flush=True)
        command = [sys.executable, "-m", "nmt_cli", *arguments]
        with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as process:
            assert process.stdout
            try:
                output = process.stdout.read()
            except KeyboardInterrupt:
                process.wait()  # It got the Ctrl-C too, and is saving.
                raise
        if code := process.returncode:
            kind = StoppedError if code > 128 else NmtError
            raise kind(f"`nmt {words[0]}` stopped: see above. Run the same command to continue.")
        return output
