"""This program passes a run's log to a tracker's library. `trackers.py` starts it.

It reads lines of JSON: a description of the run, its records, and last how it ended. The run's
folder keeps the id of the tracker's run, and the last step that was sent. So a run that continues
from an older checkpoint adds to the same curves, and their steps never go back.
"""

import json
import os
import queue
import re
import sys
import threading
import time
import traceback
import uuid
from pathlib import Path
from typing import Any

from nmt.errors import first_line
from nmt.progress import Silent
from nmt.storage.files import content_hash, taking_turns
from nmt.storage.records import read_disposable, write_record

_DEFAULT_PROJECT = "nmt"
_SECONDS_AFTER_TRAINING = 120  # A library that hangs is given up so long after training has ended.


class _WeightsAndBiases:
    def __init__(self, project: str | None, entity: str | None) -> None:
        self.project = project or os.environ.get("WANDB_PROJECT") or _DEFAULT_PROJECT
        self.entity = entity or os.environ.get("WANDB_ENTITY")
        self.destination = [self.project, self.entity]

    def open(self, folder: Path, run_id: str | None, settings: dict[str, Any]) -> str:
        import wandb

        # By default the library also sends the host's name, paths, git's state and the console.
        reticent = wandb.Settings(
            console="off",
            host="",
            disable_git=True,
            disable_code=True,
            x_disable_meta=True,
            x_disable_machine_info=True,
            x_save_requirements=False,
        )
        self.run = wandb.init(
            project=self.project,
            entity=self.entity,
            name=os.environ.get("WANDB_NAME") or folder.name,
            id=run_id or uuid.uuid4().hex[:12],
            resume="allow",
            dir=folder,
            settings=reticent,
        )
        self.run.config.update(settings, allow_val_change=True)
        return self.run.id

    def log(self, step: int, figures: dict[str, float]) -> None:
        self.run.log(figures, step=step, commit=True)

    def close(self, ending: str) -> None:
        self.run.finish(exit_code=int(ending == "failed"))


class _MLflow:
    def __init__(self, experiment: str | None) -> None:
        import mlflow

        self.experiment = experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME") or _DEFAULT_PROJECT
        # Unlike `mlflow.start_run`, the client adds no tags with the user's name or paths.
        self.client = mlflow.MlflowClient()
        self.destination = [self.experiment, self.client.tracking_uri]

    def open(self, folder: Path, run_id: str | None, settings: dict[str, Any]) -> str:
        from mlflow import set_experiment
        from mlflow.entities import Param, RunTag

        if not run_id:
            experiment = set_experiment(self.experiment).experiment_id
            run_id = self.client.create_run(experiment, run_name=folder.name).info.run_id
        self.id = str(run_id)
        self.client.update_run(self.id, status="RUNNING")
        # MLflow cannot change a parameter, so a setting's later value becomes a tag.
        known, texts = self.client.get_run(self.id).data, {k: str(v) for k, v in settings.items()}
        now = known.params | known.tags
        new = [Param(key, text) for key, text in texts.items() if key not in now]
        changed = [RunTag(key, text) for key, text in texts.items() if now.get(key, text) != text]
        self.client.log_batch(self.id, params=new, tags=changed)
        return self.id

    def log(self, step: int, figures: dict[str, float]) -> None:
        from mlflow.entities import Metric

        now = int(1000 * time.time())
        names = (re.sub(r"[^\w./-]", "_", name) for name in figures)  # MLflow refuses the rest.
        pairs = zip(names, figures.values(), strict=True)
        self.client.log_batch(self.id, [Metric(name, value, now, step) for name, value in pairs])

    def close(self, ending: str) -> None:
        self.client.set_terminated(self.id, "KILLED" if ending == "stopped" else ending.upper())


def _read_into(inbox: queue.SimpleQueue[Any]) -> None:
    """Read without pause, so that training never waits, and end the process if it outstays."""
    # A thread must not be left inside `sys.stdin` when Python exits, so this opens its own stream.
    for line in os.fdopen(os.dup(0), "rb"):
        if line.endswith(b"\n"):
            inbox.put(json.loads(line))
    inbox.put("failed")  # This is only read if training died before it could say how it ended.
    time.sleep(_SECONDS_AFTER_TRAINING)
    print("The library did not answer.", file=sys.stderr, flush=True)
    os._exit(1)


def main() -> None:
    inbox = queue.SimpleQueue[Any]()
    threading.Thread(target=_read_into, args=[inbox], daemon=True).start()
    opening = inbox.get()
    library, folder = opening["library"], Path(opening["folder"])
    kind: Any = {"wandb": _WeightsAndBiases, "mlflow": _MLflow}[library]
    tracker, note = kind(**opening["options"]), folder / library / "sent.json"
    # A run that started over, was copied, or goes to another project gets a new run there.
    key = content_hash(folder.name, opening["began"], tracker.destination)
    with taking_turns(note.parent, Silent()):
        runs = read_disposable(note).get("runs", {})
        sent = runs.setdefault(key, {"id": None, "step": -1})
        sent["id"] = tracker.open(folder, sent["id"], opening["settings"])
        write_record(note, {"runs": runs})
        while isinstance(message := inbox.get(), dict):
            if (step := message.pop("step")) > sent["step"]:
                message.pop("format_version", None)
                tracker.log(step, {k: v for k, v in message.items() if v is not None})
                sent["step"] = step
                write_record(note, {"runs": runs})
        tracker.close(message)


if __name__ == "__main__":
    try:
        main()
    except Exception as error:  # Training shows the last line, whatever the library raised.
        traceback.print_exc()
        raise SystemExit(f"{type(error).__name__}: {first_line(error)}") from None
