"""What the benchmarks share."""

import json
import subprocess
import sys
from pathlib import Path


def nmt(workdir: Path, *arguments: object) -> None:
    command = [sys.executable, "-m", "nmt_cli", *map(str, arguments), "--workdir", str(workdir)]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)


def training_rate(run: Path, after_step: int) -> float:
    """Target tokens a second of a run, from a logged step to its end."""
    log = [json.loads(line) for line in (run / "log.jsonl").read_text().splitlines()]
    start, end = next(entry for entry in log if entry["step"] == after_step), log[-1]
    return (end["target_tokens"] - start["target_tokens"]) / (end["seconds"] - start["seconds"])
