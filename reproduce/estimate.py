"""Estimate roughly how much time and disk the experiments need, before they start."""

import multiprocessing
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch

from nmt.config.settings import Config
from nmt.corpus.download import bytes_to_fetch
from nmt.corpus.prepared import is_prepared
from nmt.model.config import ModelConfig, TokenConfig, training_flops
from nmt.model.transformer import Transformer
from nmt.runtime.devices import count_gpus, pick_device
from nmt.runtime.precision import DTYPES, pick_precision
from nmt.training.checkpoints import RESUMABLE
from nmt.training.mfu import measured_peak
from reproduce.experiment import Experiment, Lab

# These are guesses, not measurements: the share of the peak FLOP/s that training reaches, the time
# to launch a step's kernels, and the tokens in a sentence and in an epoch of Multi30k.
UTILISATION = {"cuda": 0.25, "cpu": 0.5}
QUICKEST_STEP_SECONDS = 0.06
SENTENCE_TOKENS = 30
EPOCH_TOKENS = 460_000


@dataclass(frozen=True)
class Estimate:
    hours: float
    hardware: str
    workspace_bytes: float
    cache_bytes: float

    def __str__(self) -> str:
        return (
            f"A rough estimate of what is left: {self.hours:,.1f} hours of training on "
            f"{self.hardware}, {self.cache_bytes / 1e9:,.1f} GB of downloads, and "
            f"{self.workspace_bytes / 1e9:,.1f} GB in the workspace. "
            "Preparing and scoring add time."
        )


def estimate(lab: Lab, experiments: Sequence[Experiment], mirror: str | None) -> Estimate:
    count, kind = max(1, count_gpus()), "cuda" if count_gpus() else "cpu"
    # Another process measures the GPU, since this one would then hold its memory for days.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as probe:
        name, rate = probe.submit(_measure_device).result() if kind == "cuda" else _measure_device()
    seconds = disk = 0.0
    corpora = {}
    for experiment in experiments:
        config, run = lab.config(experiment), lab.run(experiment)
        train, model = config.train, _model_of(config)
        steps = train.max_steps or (train.max_epochs or 0) * EPOCH_TOKENS / train.tokens_per_update
        steps -= run.last_step() if run.last.exists() else 0
        length = np.array([SENTENCE_TOKENS])
        flops = (
            training_flops(model.config, length, length) * train.tokens_per_update / SENTENCE_TOKENS
        )
        seconds += max(0, steps) * max(
            QUICKEST_STEP_SECONDS, flops / (count * UTILISATION[kind] * rate)
        )
        # The disk holds the kept checkpoints, the average, one being written, and Adam's moments.
        copies = train.keep_last + train.keep_best + 2 + 2 * (RESUMABLE + 1)
        written = sum(path.stat().st_size for path in run.checkpoints.glob("*/*"))
        disk += max(0, copies * 4 * model.count_parameters() - written)
        if not is_prepared(lab.workspace.corpus_folder(experiment.corpus)):
            corpora[experiment.corpus] = config.corpus
    # The token files add 0.6 of the text's size.
    disk += sum(1.6e9 * corpus.text_gb for corpus in corpora.values())
    downloads = {name: d for corpus in corpora.values() for name, d in corpus.downloads.items()}
    return Estimate(seconds / 3600, f"{count} x {name}", disk, bytes_to_fetch(downloads, mirror))


def _model_of(config: Config) -> Transformer:
    size = config.subwords.vocab_size
    tokens = TokenConfig(size, 64 if config.corpus.treebank else size, 0, 1, 3, 2)
    with torch.device("meta"):
        return Transformer(ModelConfig(config.model, tokens, config.search))


def _measure_device() -> tuple[str, float]:
    """Return the device's name, and its FLOP/s in large products at training's precision."""
    device = pick_device()
    name = torch.cuda.get_device_name() if device.type == "cuda" else "CPU"
    return name, measured_peak(device, DTYPES[pick_precision("auto", device)])
