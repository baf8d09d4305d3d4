"""Build or load the model that training starts with.

On a GPU, the matrices of the base model that LoRA adapts are kept in the run's precision. Mixed
precision would round them to that for every product anyway, so little is lost. Biases, norms,
tables of positions and the residual stream stay float32.
"""

import dataclasses
from pathlib import Path

import torch
from torch import Tensor

from nmt.errors import NmtError
from nmt.model.folder import ModelFolder
from nmt.model.lora import AdaptedTransformer
from nmt.model.next_word import word_marks
from nmt.model.quantisation import largest_activation
from nmt.model.transformer import Transformer
from nmt.model.weights import in_float32, load_model, read_weight
from nmt.progress import Reporter
from nmt.registry import plugins_in
from nmt.runtime.precision import DTYPES, common_precision, mixed_precision, pick_precision
from nmt.text.directions import Direction
from nmt.text.languages import PLACEHOLDERS
from nmt.tokenizers.base import Vocabulary
from nmt.training.distributed.context import DistributedContext
from nmt.training.job import Job

# Real text may give larger activations than the trial, so fp16 must have this factor to spare.
# Translating asks for more, since it can turn to bf16 at little cost. Here the other choice is
# float32, which doubles the weights' memory, and an update that overflows is only skipped.
_HEADROOM = 4


def initial_model(job: Job, vocabulary: Vocabulary, device: torch.device) -> Transformer:
    if job.config.train.lora_rank:
        return load_with_adapters(job, device)
    if job.config.train.init_from:
        folder = job.checkpoint.folder if job.checkpoint else job.start
        return load_model(ModelFolder(folder), in_float32, job.model_config)
    model = Transformer(job.model_config).initialise()
    if model.next_word:
        model.load_state_dict(word_marks(vocabulary), strict=False)
    return model


def directions_it_lacks(job: Job) -> list[Direction]:
    """List the run's directions that its pretrained model was not made for."""
    pretrained = ModelFolder(Path(job.config.train.init_from or "")).languages
    return [
        each
        for each in job.trained_directions or [Direction(*job.config.corpus.languages)]
        if PLACEHOLDERS.isdisjoint(each) and not pretrained.translates(each)
    ]


def halves_weights(job: Job, device: torch.device) -> bool:
    """Tell whether the base model's matrices are kept in the run's precision.

    A CPU keeps float32, and so do plug-ins, which may use a matrix in any way.
    """
    has_plugins = plugins_in(job.model_config.architecture)
    return bool(job.config.train.lora_rank) and device.type == "cuda" and not has_plugins


def with_settled_precision(job: Job, distributed: DistributedContext, reporter: Reporter) -> Job:
    """Make all processes agree on the precision before any of them rounds its weights to it."""
    device, train = distributed.device, job.config.train
    if not halves_weights(job, device):
        return job
    precision = common_precision(distributed.gather(pick_precision(train.precision, device)))
    if precision == "fp16" and any(distributed.gather(_overflows_in_fp16(job, device))):
        problem = "The numbers in this model's layers are too large for fp16"
        if train.precision == "fp16":
            raise NmtError(f"{problem}. Give `train.precision=auto`.")
        reporter.note(f"{problem}, and a card lacks bf16, so it is trained in float32.")
        precision = "float32"
    train = dataclasses.replace(train, precision=precision)  # type: ignore[arg-type]
    return dataclasses.replace(job, config=dataclasses.replace(job.config, train=train))


def load_with_adapters(job: Job, device: torch.device) -> AdaptedTransformer:
    """Load the base model and add adapters. `job` must come from `with_settled_precision`."""
    train = job.config.train
    dtype = DTYPES[train.precision] if halves_weights(job, device) else torch.float32
    model = _load(job, device, dtype)
    model.add_adapters(train.lora_rank or 0, job.new_rows, job.config.seed)
    if dtype != torch.float32:  # The new rows start from their stored values, not rounded ones.
        for table, rows in model.new_rows.items():
            rows.data.copy_(read_weight(job.start, f"embeddings.{table}")[-len(rows) :])
    return model


def _load(job: Job, device: torch.device, dtype: torch.dtype) -> AdaptedTransformer:
    """Each weight is read, converted and sent to the device before the next one is read."""

    def place(weight: Tensor) -> Tensor:
        is_matrix = weight.dim() == 2 and weight.is_floating_point()
        return (weight.to(dtype) if is_matrix else in_float32(weight)).to(device)

    # A model with plug-ins is built on the host, and the weights are then copied into it.
    has_plugins = plugins_in(job.model_config.architecture)
    model = load_model(
        ModelFolder(job.start),
        in_float32 if has_plugins else place,
        job.model_config,
        AdaptedTransformer,
    )
    assert isinstance(model, AdaptedTransformer)
    for name, parameter in model.named_parameters():
        if name.endswith(".positions.table") and dtype != torch.float32:
            parameter.data = read_weight(job.start, name).to(device, torch.float32, copy=True)
    return model.to(device)


def _overflows_in_fp16(job: Job, device: torch.device) -> bool:
    """Tell whether random pairs come near fp16's limit, as T5's feed-forward networks may."""
    model = _load(job, device, torch.float16)
    with mixed_precision(device, torch.float16):
        return not _HEADROOM * largest_activation(model) < torch.finfo(torch.float16).max
