"""Choosing a device, and telling when it has run out of memory."""

import torch

from nmt.errors import NmtError


def pick_device(name: str | torch.device | None = None) -> torch.device:
    """The device that `name` names, or else CUDA where it is present."""
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
    except RuntimeError:
        raise NmtError(f"{name!r} is no device. Use cpu, cuda or cuda:N.") from None
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise NmtError(
            f"There is no device {name}: PyTorch sees {torch.cuda.device_count()} GPUs. "
            "Use cpu, or check CUDA_VISIBLE_DEVICES."
        )
    return device


def is_out_of_memory(error: BaseException) -> bool:
    # The CPU allocator, cuBLAS and C++ code raise a plain RuntimeError.
    signs = ("DefaultCPUAllocator", "CUBLAS_STATUS_ALLOC_FAILED", "out of memory", "bad_alloc")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or (
        isinstance(error, RuntimeError) and any(sign in str(error) for sign in signs)
    )
