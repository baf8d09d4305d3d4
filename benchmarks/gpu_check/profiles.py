"""Profile some work with torch.profiler, and add up the device's time by family of kernel."""

import collections
import re

import torch
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity

from benchmarks.gpu_check.bench import Bench

# The first pattern that matches a kernel's name counts. Inductor names a kernel after all that it
# fuses or reads from, so its names come first.
_FAMILIES = [
    ("loss softmax", r"^triton_.*(softmax|logsumexp)"),
    ("norms", r"^triton_.*_norm"),
    ("activations, bias gradients", r"^triton_.*(relu|threshold)"),
    ("other compiled", r"^triton_(poi|red|per)"),
    ("attention", r"flash|fmha|attention|sdpa|^(forward|backward)_kernel"),
    ("products", r"gemm|gemv|nvjet|cutlass|cublas|xmma|splitK|^triton_|::(add|b|_scaled_)?mm"),
    ("optimizer, gradient norm", r"adam|multi_tensor|lpnorm|foreach"),
    ("norms", r"layer_?norm|rms_?norm|residual_norm|GammaBeta|RowwiseMoments"),
    ("loss softmax", r"^loss_kernel|nll_loss"),
    ("softmax, top-k", r"softmax|topk|^summarise_kernel|^select_kernel|argmax"),
    ("dropout", r"dropout|masked_scale|bernoulli"),
    ("embeddings, gathers", r"embedding|index|gather|scatter|sort|segment|grad_weight"),
    ("activations, bias gradients", r"relu|clamp|threshold|gelu|silu|sum_functor|::sum"),
    ("residuals, casts, copies", r"copy|memcpy|memset|fill|functor\w*_add|::add"),
]
_LISTED_KERNELS = 60


def family_of(kernel: str) -> str:
    return next((name for name, pattern in _FAMILIES if re.search(pattern, kernel, re.I)), "other")


class Profile:
    """A profile begins when it is made. Without a card, it records the CPU's operators."""

    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        activity = ProfilerActivity.CUDA if bench.is_on_gpu else ProfilerActivity.CPU
        self._profiler = torch.profiler.profile(activities=[activity])
        bench.synchronize()
        self._profiler.start()

    def report(self, work: str, seconds: float, repeats: int = 1) -> None:
        """End the profile. The work ran `repeats` times, and takes `seconds` unprofiled."""
        self.bench.synchronize()
        self._profiler.stop()
        kernels, calls = collections.Counter[str](), collections.Counter[str]()
        for event in self._profiler.events():
            if event.device_type == DeviceType.CUDA:
                microseconds = event.time_range.elapsed_us()
            elif self.bench.is_on_gpu:  # These are the host's calls of the driver.
                continue
            else:
                microseconds = event.self_cpu_time_total
            kernels[event.name] += microseconds / 1000 / repeats
            calls[event.name] += 1 / repeats
        if not kernels:
            self.bench.report(work, "skipped", "The profiler sees no kernels on this machine.")
            return
        families = collections.Counter[str]()
        for name, milliseconds in kernels.items():
            families[family_of(name)] += milliseconds
        self.bench.report(
            work,
            f"{kernels.total():,.1f} of {1000 * seconds:,.1f} ms in {calls.total():,.0f} kernels",
            "; ".join(f"{name} {each:,.1f}" for name, each in families.most_common()),
            families=dict(families),
            kernels=[
                {"ms": each, "calls": calls[name], "family": family_of(name), "name": name[:300]}
                for name, each in kernels.most_common(_LISTED_KERNELS)
            ],
        )
