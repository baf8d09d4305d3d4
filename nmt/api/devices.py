"""How many devices a run would train on."""


def count_devices(wanted: int | None) -> int:
    """Over all machines of the job, where `wanted` is `train.devices`.

    The machines of a launcher that starts one process on each are taken to be alike.
    """
    # These come late, as everything that imports torch does.
    from nmt.runtime.devices import count_gpus
    from nmt.training.distributed.launchers import placement

    here = wanted or max(1, count_gpus())
    if not (placed := placement()):
        return here
    launched, has_local_rank = placed.size, placed.local_rank is not None
    is_one_for_each_device = has_local_rank or (wanted == launched and count_gpus() < 2)
    return launched if is_one_for_each_device else launched * here
