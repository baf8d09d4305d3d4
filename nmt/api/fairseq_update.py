"""Size an update as fairseq does: the tokens for one device, times the devices."""

from nmt.config.resolve import STORED, Settings
from nmt.progress import Reporter

_KEY = "train.tokens_per_update"


def size_of_update(
    per_device: int, settings: Settings, is_in_sweep: bool, reporter: Reporter
) -> int:
    """Return the tokens per update. A run keeps its size, so it can continue on other devices."""
    train = settings.config.train
    # A sweep shares out the GPUs, and gives each run one unless it is told otherwise.
    devices = (train.devices or 1) if is_in_sweep else count_devices(train.devices)
    size, stored = per_device * devices, train.tokens_per_update
    if settings.origins[_KEY] == STORED and stored != size and not stored % per_device:
        reporter.warn(
            f"The run keeps its updates of {stored:,} tokens. For fairseq's {size:,} with these "
            "options and devices, start another run."
        )
        return stored
    reporter.note(f"As in fairseq, an update is {devices} x {per_device:,} tokens: {_KEY}={size}")
    return size


def count_devices(wanted: int | None) -> int:
    """Count the devices on all machines of the job, where `wanted` is `train.devices`.

    The machines of a launcher that starts one process on each are taken to be alike.
    """
    # These imports come late, since they load torch.
    from nmt.runtime.devices import count_gpus
    from nmt.training.distributed.launchers import placement

    here = wanted or max(1, count_gpus())
    if not (placed := placement()):
        return here
    launched, has_local_rank = placed.size, placed.local_rank is not None
    is_one_for_each_device = has_local_rank or (wanted == launched and count_gpus() < 2)
    return launched if is_one_for_each_device else launched * here
