"""Measure what a trivial loss term costs in training, on Multi30k with the default recipe.

Two models take turns update by update in one process, so that a busy machine slows both alike.
"""

import argparse
import dataclasses
import statistics
import tempfile
import time
from pathlib import Path

import torch

import nmt
from nmt.model.folder import ModelFolder
from nmt.model.weights import load_model
from nmt.parts import Batch, Output
from nmt.progress import Silent
from nmt.training.batches import GlobalBatch
from nmt.training.distributed.context import DistributedContext, using_device
from nmt.training.job import Job
from nmt.training.update import Updater


@nmt.register("loss_term", "small_states")
def small_states(output: Output, batch: Batch) -> torch.Tensor:
    return 1e-3 * output.encoder_states.square().mean(1).sum()


def measure(run: nmt.Run, device: torch.device, updates: int) -> None:
    config, folder = run.read_config(), ModelFolder(run.last)
    flow = Job.read(run, config, folder.config, None).open_flow()
    batches = [GlobalBatch.of(flow.update(step)) for step in range(1, updates + 1)]
    updaters = []
    for terms in ([], ["small_states"]):
        own = dataclasses.replace(config, train=dataclasses.replace(config.train, loss_terms=terms))
        updaters.append(Updater(load_model(folder), own, DistributedContext(device), Silent()))
        earlier = updaters[0].plan if terms else None
        updaters[-1].warm_up(flow.longest(), batches[:32], earlier=earlier)

    seconds: list[list[float]] = [[], []]
    for step, batch in enumerate(batches, 1):
        for number in (step % 2, 1 - step % 2):
            began = time.perf_counter()
            updaters[number].update(batch, step, rate_factor=0.1)
            updaters[number].take_statistics()  # This waits for the device.
            seconds[number].append(time.perf_counter() - began)
    tokens = sum(batch.target_tokens for batch in batches)
    for name, updater, own_seconds in zip(("no term", "a term"), updaters, seconds, strict=True):
        speed = tokens / sum(own_seconds)
        print(f"{name}: {speed:,.0f} tokens/s in {updater.precision}, with {updater.plan}")
    costs = [with_term / without - 1 for without, with_term in zip(*seconds, strict=True)]
    low, middle, high = statistics.quantiles(costs)
    print(f"The term costs {middle:.1%} in the median. The quartiles are {low:.1%} and {high:.1%}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=100)
    parser.add_argument("--work", type=Path, help="A workspace to keep the corpus in.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary, using_device(0) as device:
        work = arguments.work or Path(temporary)
        nmt.prepare("multi30k-en-de", workdir=work)
        brief = {"train.max_steps": 1, "search.max_len_a": 0, "search.max_len_b": 1}
        run = nmt.train("multi30k-en-de", run="one-step", overrides=brief, devices=1, workdir=work)
        measure(run, device, arguments.updates)


if __name__ == "__main__":
    main()
