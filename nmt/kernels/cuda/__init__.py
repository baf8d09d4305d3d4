"""This package holds Triton kernels. Import them late: only PyTorch's GPU builds bring Triton."""

import sysconfig
from pathlib import Path

import torch


def require_triton(device: torch.device) -> None:
    """Raise an ordinary error in the cases where Triton would fail less cleanly."""
    if device.type != "cuda":  # On other devices, Triton's interpreter runs the kernels.
        return
    if torch.cuda.get_device_capability(device) < (7, 5):
        raise RuntimeError("this card is too old for Triton.")
    # Triton builds a launcher in C. Without Python's headers, the compiler would write to stderr.
    folders = sysconfig.get_path("include"), sysconfig.get_config_var("INCLUDEPY")
    if not any(Path(each or "", "Python.h").exists() for each in folders):
        raise RuntimeError("Triton needs Python's C headers.")
