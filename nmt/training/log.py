"""`log.jsonl` and TensorBoard: one entry for each logged step, never two."""

import json
import math
import os
from pathlib import Path

from torch.utils.tensorboard import SummaryWriter

from nmt.runs.run import Run
from nmt.storage import FORMAT_VERSION

Entry = dict[str, float | None]


class TrainingLog:
    def __init__(self, run: Run, resumed_step: int) -> None:
        """Entries after `resumed_step` are of work that was lost, and will be made again."""
        self.path = run.folder / "log.jsonl"
        _truncate(self.path, resumed_step)
        self.board = SummaryWriter(str(run.folder / "tensorboard"), purge_step=resumed_step + 1)

    def write(self, step: int, entry: Entry, samples: str | None) -> None:
        # JSON has no NaN or infinity.
        entry = {k: v if v is not None and math.isfinite(v) else None for k, v in entry.items()}
        line = json.dumps({"step": step, **entry, "format_version": FORMAT_VERSION})
        with self.path.open("ab") as stream:
            stream.write(f"{line}\n".encode())
        for key, value in entry.items():
            if value is not None:
                tag = key.replace("_", "/", 1) if key.startswith("valid_") else f"train/{key}"
                self.board.add_scalar(tag, value, step)
        if samples:
            self.board.add_text("valid/samples", f"```\n{samples}\n```", step)

    def close(self) -> None:
        self.board.close()


def _truncate(path: Path, last_step: int) -> None:
    if not path.exists():
        return
    size = 0
    with path.open("rb") as stream:
        for line in stream:
            try:
                if not line.endswith(b"\n") or json.loads(line)["step"] > last_step:
                    break
            except (ValueError, KeyError, TypeError):
                pass  # Not ours to judge, and the lines after it may be sound.
            size += len(line)
    os.truncate(path, size)
