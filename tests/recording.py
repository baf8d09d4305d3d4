"""A stand-in for CUDA graphs. Like one, it repeats operators on the same memory, without Python."""

import torch
from torch.utils._pytree import tree_leaves

from tests.helpers import Operators


class _Recording(Operators):
    def __init__(self):
        super().__init__()
        self.recorded = []

    def __torch_dispatch__(self, operator, _types, args=(), kwargs=None):
        assert operator.overloadpacket.__name__ not in Operators.WAITING
        result = operator(*args, **kwargs or {})
        self.recorded.append((operator, args, kwargs or {}, result))
        return result


class CpuRecorder:
    def __init__(self, _device):
        self.recordings = self.replays = 0

    def start_anew(self):
        pass

    def __call__(self, work):
        self.recordings += 1
        with torch.random.fork_rng([]), _Recording() as recording:  # A recording draws nothing.
            work()

        @torch.no_grad()
        def replay():
            self.replays += 1
            for operator, args, kwargs, result in recording.recorded:
                again = operator(*args, **kwargs)
                for old, new in zip(tree_leaves(result), tree_leaves(again), strict=True):
                    if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                        old.copy_(new)

        return replay
