"""Change PyTorch's process-wide flags for GPU kernels for a while, and then restore them."""

import contextlib
import threading
from collections.abc import Callable, Iterator

import torch

Undo = Callable[[], None]


class _Borrowed:
    """This context manager keeps a flag changed for as long as any thread is inside it."""

    def __init__(self, change: Callable[[], Undo]) -> None:
        self.change, self.lock, self.users = change, threading.Lock(), 0

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        with self.lock:
            if not self.users:
                self.undo = self.change()
            self.users += 1
        try:
            yield
        finally:
            with self.lock:
                self.users -= 1
                if not self.users:
                    self.undo()


@_Borrowed
def without_cudnn_attention() -> Undo:
    """Turn off cuDNN's attention, whose plan for each new shape takes far longer than a call."""
    before = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    return lambda: torch.backends.cuda.enable_cudnn_sdp(before)


@_Borrowed
def with_tf32() -> Undo:
    """Allow TF32, which rounds the inputs of float32 products to ten bits to use tensor cores."""
    # Since PyTorch 2.9 this switch has two names. Only the new one can always be read, and only
    # writing the old one keeps both readable, which parts of Inductor need.
    matmul = torch.backends.cuda.matmul
    before = getattr(matmul, "fp32_precision", None)
    if before == "tf32" or (before is None and matmul.allow_tf32):
        return lambda: None
    matmul.allow_tf32 = True

    def undo() -> None:
        matmul.allow_tf32 = False
        if before is not None:
            matmul.fp32_precision = before

    return undo
