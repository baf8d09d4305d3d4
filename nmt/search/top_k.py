"""Find each row's best scores, and bring them to the host.

The k best entries lie in the k blocks with the highest maxima, and maxima are cheap. So only those
blocks are searched, and the columns that are left over after the last block.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from nmt.data.token_files import Ints
from nmt.search.bookkeeping import Floats

_BLOCK = 64
_FEW_ROWS = 64  # With this few rows on a GPU, the extra kernel launches cost more than they save.

Arrival = Callable[[], tuple[Floats, Ints]]  # This waits for a transfer, and returns its arrays.


def send_to_host(scores: Tensor, indices: Tensor) -> Arrival:
    """Start one transfer for two tensors of one shape, and return at once."""
    if scores.is_cpu:
        return lambda: (scores.numpy(), indices.numpy())
    both, copied = torch.stack([scores.view(torch.int32), indices.int()]), None
    if both.is_cuda:
        both = both.to("cpu", non_blocking=True)  # PyTorch pins the memory for such a copy.
        copied = torch.cuda.current_stream(scores.device).record_event()

    def arrival() -> tuple[Floats, Ints]:
        if copied is not None:
            copied.synchronize()  # Unlike a wait for the stream, this ignores later work.
        values = both.cpu().numpy()
        return values[0].view(np.float32), values[1].astype(np.int64)

    return arrival


def top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Return `scores.topk(k)` for scores [rows, columns], or all columns if there are fewer."""
    blocks = scores.size(1) // _BLOCK
    if blocks <= 4 * k or (scores.is_cuda and len(scores) <= _FEW_ROWS):
        return scores.topk(min(k, scores.size(1)))
    maxima = scores[:, : blocks * _BLOCK].unflatten(1, (blocks, _BLOCK)).amax(2)
    starts = maxima.topk(k, sorted=False).indices * _BLOCK
    within = torch.arange(_BLOCK, device=scores.device)
    tail = torch.arange(blocks * _BLOCK, scores.size(1), device=scores.device)
    columns = torch.cat([(starts[..., None] + within).flatten(1), tail.expand(len(scores), -1)], 1)
    best, chosen = scores.gather(1, columns).topk(k)
    return best, columns.gather(1, chosen)
