"""The built-in callbacks send a run's log to Weights & Biases or to MLflow.

Each tracker's library runs in a process of its own (`tracker_process.py`). There it cannot crash
training, keep it from exiting, capture its output, or disturb a tracker that the caller uses.
"""

import contextlib
import importlib.util
import json
import os
import subprocess
import sys
import time
from collections.abc import Mapping
from typing import Any, Literal, get_origin

from nmt.config.settings import Config
from nmt.config.validation import as_flat, settings_of
from nmt.errors import NmtError
from nmt.registry import register
from nmt.runs.run import Run

SECONDS_BETWEEN_TRIES = 300
_SECTIONS = ("seed", "presets.", "subwords.", "model.", "optim.", "train.", "search.")
_NAMES = (
    "presets.model",
    "presets.recipe",
    "corpus.name",
    "corpus.source_lang",
    "corpus.target_lang",
)
# Unless the user says otherwise, the libraries send no reports to their makers.
_ENVIRONMENT = {"WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}


def shared_settings(config: Config) -> dict[str, Any]:
    """Pick the settings that are numbers or names, and so can hold no path, text or password."""
    fields, shared = settings_of(Config), {}
    for key, value in as_flat(config).items():
        field = fields.get(key)
        is_choice = field and (field.metadata["part"] or get_origin(field.type) is Literal)
        is_plain = key.startswith(_SECTIONS) and (is_choice or isinstance(value, int | float))
        if (is_plain or key in _NAMES) and not key.startswith(config.train.keys_of_callbacks):
            shared[key] = value
    return shared


class _Tracker:
    """This callback feeds a tracker's process, and starts another some minutes after it fails."""

    def __init__(self, library: str, **options: str | None) -> None:
        # A folder that has the library's name, such as wandb's own output, has no origin.
        if not ((found := importlib.util.find_spec(library)) and found.origin):
            raise NmtError(
                f"The callback {library} needs its library: pip install {library}. Or leave it out "
                "of `train.callbacks`."
            )
        self.library, self.options = library, options
        self.process: subprocess.Popen[bytes] | None = None
        self.next_try = 0.0

    def start(self, run: Run) -> None:
        """Start the process, and give it the log so far. It skips what the tracker already has."""
        self.run, self.next_try = run, time.monotonic() + SECONDS_BETWEEN_TRIES
        self.messages = run.folder / self.library / "messages.txt"
        self.messages.parent.mkdir(exist_ok=True)
        opening = {
            "library": self.library,
            "options": self.options,
            "folder": str(run.folder.absolute()),
            "began": run.read_record()["starts"][0]["time"],
            "settings": shared_settings(run.read_config()),
        }
        with self.messages.open("wb") as messages:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "nmt.training.tracker_process"],
                stdin=subprocess.PIPE,
                stdout=messages,
                stderr=messages,
                env={**_ENVIRONMENT, **os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
                start_new_session=True,  # Ctrl-C is for training, which then ends this process.
            )
        self._send(opening, *run.history)

    def __call__(self, record: Mapping[str, Any]) -> None:
        if self.process and self.process.poll() is not None:
            self._wait()
        elif self.process:
            self._send(record)
        elif time.monotonic() >= self.next_try:
            self.start(self.run)

    def close(self, ending: str) -> None:
        if not self.process:  # A last try may still deliver the whole log.
            self.start(self.run)
        self._send(ending)
        self._wait()

    def _send(self, *messages: object) -> None:
        assert self.process and self.process.stdin
        try:
            self.process.stdin.write("".join(f"{json.dumps(each)}\n" for each in messages).encode())
            self.process.stdin.flush()
        except OSError:
            self._wait()

    def _wait(self) -> None:
        if not (process := self.process):
            return
        self.process = None
        with contextlib.suppress(OSError):
            process.communicate()
        if process.wait():
            lines = self.messages.read_text("utf-8", errors="replace").strip().splitlines()
            reason = lines[-1].rstrip(".") if lines else "Its process was killed"
            raise NmtError(f"{reason}. {self.messages} has the details.")


@register("callback", "wandb")
class WeightsAndBiases(_Tracker):
    def __init__(self, project: str | None = None, entity: str | None = None) -> None:
        super().__init__("wandb", project=project, entity=entity)


@register("callback", "mlflow")
class MLflow(_Tracker):
    def __init__(self, experiment: str | None = None) -> None:
        super().__init__("mlflow", experiment=experiment)
