"""Switches for a GPU's kernels. PyTorch has them for the whole process, so nmt borrows them."""

import contextlib
import threading
from collections.abc import Callable, Iterator

import torch


class _Borrowed:
    """A switch that has another value for as long as any thread is inside."""

    def __init__(
        self, read: Callable[[], object], write: Callable[..., None], value: object
    ) -> None:
        self.read, self.write, self.value = read, write, value
        self.lock, self.users = threading.Lock(), 0

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        with self.lock:
            if not self.users:
                self.before = self.read()
                self.write(self.value)
            self.users += 1
        try:
            yield
        finally:
            with self.lock:
                self.users -= 1
                if not self.users:
                    self.write(self.before)


# cuDNN's attention plans anew for each shape, which takes far longer than using the plan once.
without_cudnn_attention = _Borrowed(
    torch.backends.cuda.cudnn_sdp_enabled, torch.backends.cuda.enable_cudnn_sdp, False
)

_MATMUL = torch.backends.cuda.matmul
# PyTorch 2.9 renamed this switch, and refuses a process that mixes the two names.
_HAS_NEW_NAME = hasattr(_MATMUL, "fp32_precision")


def _read_tf32() -> object:
    return _MATMUL.fp32_precision if _HAS_NEW_NAME else _MATMUL.allow_tf32


def _write_tf32(value: object) -> None:
    if _HAS_NEW_NAME:
        _MATMUL.fp32_precision = value
    else:
        _MATMUL.allow_tf32 = value


# TF32 rounds the inputs of float32 products to ten bits, so that they run on tensor cores.
with_tf32 = _Borrowed(_read_tf32, _write_tf32, "tf32" if _HAS_NEW_NAME else True)
