"""Capture work as a CUDA graph, which launches all its kernels with one call from the host."""

import contextlib
import threading
from collections.abc import Callable
from typing import Any

import torch

Work = Callable[[], object]

_ONE_AT_A_TIME = threading.Lock()  # A process can capture only one graph at a time.


class Recorder:
    """A recorder captures CUDA graphs that share their memory, so only one may run at a time.

    The work must have run once before, since compilation and a library's set-up cannot be captured.
    Capturing the work does not run it.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._stream = torch.cuda.Stream(device)  # Only graphs of one stream share memory.
        self._pool: Any = None

    def start_anew(self) -> None:
        """Forget the memory pool. Call this once all graphs are dropped, which frees that pool."""
        self._pool = None

    def __call__(self, work: Work) -> Work:
        """Capture `work`, and return a function that replays it on the same addresses."""
        return self.in_parts(lambda _cut: work())[0]

    def in_parts(self, work: Callable[[Work], object]) -> list[Work]:
        """Capture `work` as several graphs, and return their replay functions, to call in order.

        `work` gets a function that ends one graph and begins the next.
        """
        # `torch.cuda.graph` is avoided: it always waits for the device and frees all cached memory.
        with _ONE_AT_A_TIME, torch.cuda.device(self.device):
            with contextlib.suppress(torch.OutOfMemoryError):
                return self._record(work)
            # During a capture, PyTorch can neither use nor free the memory that it has cached.
            torch.cuda.empty_cache()
            return self._record(work)

    def _record(self, work: Callable[[Work], object]) -> list[Work]:
        graphs = [torch.cuda.CUDAGraph()]

        def cut() -> None:
            _end_capture(graphs[-1])
            graphs.append(torch.cuda.CUDAGraph())
            graphs[-1].capture_begin(graphs[0].pool(), capture_error_mode="thread_local")

        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            graphs[0].capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                work(cut)
            except BaseException:
                with contextlib.suppress(RuntimeError):  # A second error would hide the first.
                    _end_capture(graphs[-1])
                raise
            _end_capture(graphs[-1])
        torch.cuda.current_stream().wait_stream(self._stream)
        self._pool = graphs[0].pool()
        return [graph.replay for graph in graphs]


def _end_capture(graph: torch.cuda.CUDAGraph) -> None:
    try:
        graph.capture_end()
    except RuntimeError:
        # In some PyTorch releases, a failed capture leaves the random generator in capture mode,
        # where it refuses to draw (pytorch#171263). A copy of its state works again.
        generator = torch.cuda.default_generators[torch.cuda.current_device()]
        generator.graphsafe_set_state(generator.clone_state())
        raise
