"""What the benchmarks share."""

import json
import subprocess
import sys
import time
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


def resident_bytes(pid: int) -> int:
    try:
        own = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except OSError:
        return 0
    return own + sum(resident_bytes(int(child)) for child in children)


def measure(workdir: Path, command: str) -> str:
    start, peak = time.perf_counter(), 0
    arguments = [sys.executable, "-m", "nmt_cli", *command.split()]
    with subprocess.Popen(arguments, cwd=workdir) as process:
        while process.poll() is None:
            peak = max(peak, resident_bytes(process.pid))
            time.sleep(0.05)
    if process.returncode:
        sys.exit(process.returncode)
    return f"{command.split()[0]} {time.perf_counter() - start:.1f} s, {peak / 1e9:.2f} GB"
