"""Find a GPU's peak FLOP/s, from which the log computes the model FLOPs utilisation (MFU)."""

import re
import time

import torch

# These are TFLOP/s in dense half-precision products with float32 sums, from NVIDIA's data sheets.
# The first pattern that matches a card's name counts.
_HALF_PRECISION_PEAKS = {
    r"\bH100 PCIe": 756,
    r"\bH[12]00 NVL": 835,
    r"\bH[12]00\b": 989,
    r"\bA100\b": 312,
    r"\bL40S\b": 362,
    r"\bL4\b": 121,
    r"\bV100-SXM2": 125,
    r"\bT4\b": 65,
}


def published_peak(card: str) -> float | None:
    """Return the card's half-precision FLOP/s, or None for a MIG slice or an unknown card."""
    found = (peak for name, peak in _HALF_PRECISION_PEAKS.items() if re.search(name, card))
    return None if "MIG" in card else next((1e12 * peak for peak in found), None)


def measured_peak(device: torch.device, dtype: torch.dtype) -> float:
    """Time several large matrix products, and return the best FLOP/s, since that is a ceiling."""
    size = 8192 if device.type == "cuda" else 2048
    random = torch.Generator(device).manual_seed(0)
    matrix, seconds = torch.randn(size, size, generator=random, device=device, dtype=dtype), []
    for _ in range(5):
        start = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        seconds.append(time.perf_counter() - start)
    return 2 * size**3 / min(seconds)


def peak_flops(device: torch.device, dtype: torch.dtype) -> float | None:
    """Return the GPU's published or else measured peak FLOP/s, or None for a CPU."""
    if device.type != "cuda":
        return None
    published = published_peak(torch.cuda.get_device_name(device))
    return published if published and dtype != torch.float32 else measured_peak(device, dtype)
