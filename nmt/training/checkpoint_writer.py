"""Write checkpoints in a thread, so that training goes on while they reach the disk."""

import copy
import dataclasses
import time
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor

import torch
from torch import Tensor

from nmt.model.folder import ADAPTER
from nmt.model.weights import write_model
from nmt.storage.tensors import write_tensors
from nmt.tokenizers.base import Vocabulary
from nmt.training.checkpoints import TRAINER_STATE, Progress, new_checkpoint, prune, publish
from nmt.training.job import Job

Tensors = Mapping[str, Tensor]


class CheckpointWriter:
    """The writer saves one checkpoint at a time, in the order in which they were given."""

    def __init__(self, job: Job, vocabulary: Vocabulary) -> None:
        self.job, self.vocabulary = job, vocabulary
        self._pending: Future[None] | None = None
        self.longest_write = 0.0  # The unit is seconds.

    def write(self, weights: Tensors, state: Tensors, progress: Progress, scheduled: bool) -> None:
        """Write a checkpoint, and return once it is on the disk."""
        self.wait()
        self._write(weights, state, progress, scheduled)

    def start(self, weights: Tensors, state: Tensors, progress: Progress, scheduled: bool) -> None:
        """Copy the tensors to the host, so that they may change, and write them in a thread."""
        self.wait()
        arguments = _snapshot(weights), _snapshot(state), copy.deepcopy(progress), scheduled
        # Use a new thread per save: a lasting one could keep OpenMP workers and slow training.
        thread = ThreadPoolExecutor(1)
        self._pending = thread.submit(self._write, *arguments)
        thread.shutdown(wait=False)

    @property
    def has_failed(self) -> bool:
        return bool(self._pending and self._pending.done() and self._pending.exception())

    def wait(self) -> None:
        """Raise whatever went wrong with the checkpoint that was started last."""
        pending, self._pending = self._pending, None
        if pending:
            pending.result()

    def close(self) -> None:
        """Wait for any checkpoint that is being written, without raising its error."""
        if self._pending:
            self._pending.exception()

    def _write(self, weights: Tensors, state: Tensors, progress: Progress, scheduled: bool) -> None:
        run, settings, start = self.job.run, self.job.config.train, time.monotonic()
        with new_checkpoint(run, progress, scheduled) as folder:
            origin = {"step": progress.step}
            if settings.lora_rank:
                write_tensors(folder / ADAPTER, weights, origin)
            else:
                config = self.job.model_config
                config = dataclasses.replace(config, search=progress.search(config.search))
                write_model(folder, config, self.vocabulary, weights, origin)
            write_tensors(folder / TRAINER_STATE, state, {})
        publish(run, settings)
        prune(run, settings)
        self.longest_write = max(self.longest_write, time.monotonic() - start)


def _snapshot(tensors: Tensors) -> Tensors:
    # From a GPU, a non-blocking copy goes to pinned memory, which is several times as fast.
    copies = {
        name: tensor.detach().to("cpu", non_blocking=True, copy=True)
        for name, tensor in tensors.items()
    }
    if any(tensor.is_cuda for tensor in tensors.values()):
        torch.cuda.synchronize()
    return copies
