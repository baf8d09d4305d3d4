"""Choose a device, and explain why a GPU cannot be used."""

import re

import torch

from nmt.errors import NmtError


def pick_device(name: str | torch.device | None = None) -> torch.device:
    """Return the named device. Without a name, return CUDA if it is usable, and else the CPU."""
    if name is None:
        return with_kernels(torch.device("cuda" if count_gpus() else "cpu"))
    try:
        device = torch.device(name)
    except RuntimeError:
        raise NmtError(f"{name!r} is not a device. Use cpu, cuda or cuda:N.") from None
    if device.type == "cuda" and (device.index or 0) >= count_gpus():
        raise NmtError(
            f"There is no device {name}: PyTorch sees {count_gpus()} GPUs. "
            + (why_gpus_are_unusable() or "Use cpu, or check CUDA_VISIBLE_DEVICES.")
        )
    if device.type not in ("cpu", "cuda"):
        try:
            torch.zeros(1, device=device).tolist()
        except (RuntimeError, AssertionError, ImportError):
            raise NmtError(f"This PyTorch cannot compute on {name}. Use cpu or cuda.") from None
    return with_kernels(device)


def count_gpus() -> int:
    """Count the usable GPUs. `device_count` alone also counts those whose driver is too old."""
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def why_gpus_are_unusable() -> str | None:
    if count_gpus() or not torch.cuda.device_count():
        return None
    return (
        f"This machine has a GPU, but this PyTorch, built for CUDA {torch.version.cuda}, cannot "
        "use it. Update the NVIDIA driver, or install a PyTorch for the CUDA that nvidia-smi shows."
    )


def with_kernels(device: torch.device) -> torch.device:
    """Return `device`, but refuse a GPU older or newer than all that this PyTorch was built for."""
    if device.type != "cuda" or not torch.version.cuda:
        return device
    major, minor = torch.cuda.get_device_capability(device)
    targets = " ".join(torch.cuda.get_arch_list())
    if not (built_for := [int(n) for n in re.findall(r"_(\d+)", targets)]):
        return device
    # Kernels also run on later cards of their major version. The driver compiles PTX, which is
    # listed as compute_N, for any later card.
    has_ptx = re.search(r"compute_\d+\b", targets)
    if 10 * major + minor < min(built_for):
        limit, build = f"oldest are for sm_{min(built_for)}", "an older CUDA, such as 12.6"
    elif major > max(built_for) // 10 and not has_ptx:
        limit, build = f"newest are for sm_{max(built_for)}", "a newer CUDA, such as 13.0"
    else:
        return device
    raise NmtError(
        f"This PyTorch has no kernels for the {torch.cuda.get_device_name(device)} "
        f"(sm_{major}{minor}): its {limit}. Install a build for {build}, or hide the card with "
        "CUDA_VISIBLE_DEVICES= to use the CPU."
    )


def free_memory(device: torch.device) -> int:
    """Return the bytes that a GPU can still give this process, including PyTorch's cached ones."""
    kept = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + kept
