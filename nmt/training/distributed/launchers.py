"""Read what a launcher, such as torchrun or srun, tells a process about its place in the job."""

import os
from typing import NamedTuple

from nmt.errors import NmtError


class Placement(NamedTuple):
    rank: int
    size: int
    # This is None if the launcher starts one process on each machine, whatever its devices.
    local_rank: int | None


def placement() -> Placement | None:
    """Return this process's place in the job, or None if no launcher started it.

    Slurm's tasks only train together if the user has exported MASTER_ADDR, since srun also serves
    to start runs that have nothing to do with each other.
    """
    if "MASTER_ADDR" not in os.environ:
        return None
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        local_rank = _number("LOCAL_RANK") if "LOCAL_RANK" in os.environ else None
        return Placement(_number("RANK"), _number("WORLD_SIZE"), local_rank)
    if "SLURM_STEP_NUM_TASKS" in os.environ and (tasks := _number("SLURM_STEP_NUM_TASKS")) > 1:
        is_alone = tasks == _number("SLURM_STEP_NUM_NODES")
        local_rank = None if is_alone else _number("SLURM_LOCALID")
        return Placement(_number("SLURM_PROCID"), tasks, local_rank)
    return None


def meeting_address() -> tuple[str, int]:
    return os.environ["MASTER_ADDR"], _number("MASTER_PORT")


def _number(name: str) -> int:
    if not (value := os.environ.get(name, "").strip()).isdecimal():
        found = f"it is {value!r}" if value else "it is not set"
        raise NmtError(f"A job with MASTER_ADDR needs a whole number in {name}, but {found}.")
    return int(value)
