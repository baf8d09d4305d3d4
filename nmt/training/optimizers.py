"""Define Adam, Muon, and the adapter for a plug-in's `torch.optim.Optimizer`.

In Adam and Muon, `step` takes `finite` as a tensor. Where it is false nothing changes, and the host
never waits to find out. Their state exists from the start, so the check of memory sees it.
"""

import dataclasses
import json
import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from nmt.config.sections.optim import OptimConfig
from nmt.errors import NmtError
from nmt.model.lora import LoraLinear
from nmt.model.transformer import Transformer
from nmt.registry import bind, explaining_failure_of, find, register
from nmt.training.schedules import peak_rate

Parameters = dict[str, Tensor]

# A relative rate takes a parameter to be at least this large, so that biases near zero can move.
_LEAST_SIZE = 2**-6
_ADAPTER_FACTOR = 8  # Adapters get a higher rate, since they move a matrix in few directions.


class Optimizer(ABC):
    @abstractmethod
    def step(self, rate_factor: float, finite: Tensor) -> None:
        """Update at `rate_factor` times the peak learning rate, unless `finite` is false."""

    @abstractmethod
    def state(self) -> dict[str, Tensor]:
        """Return the tensors that a checkpoint must hold."""

    def load(self, stored: dict[str, Tensor]) -> None:
        for name, tensor in self.state().items():
            tensor.copy_(stored[name])


def make_optimizers(
    model: Transformer, config: OptimConfig, dtype: torch.dtype = torch.float32
) -> list[Optimizer]:
    """Return optimizers that together update every parameter that is not frozen.

    `dtype` is the type in which the model computes its matrix products.
    """
    config = dataclasses.replace(config, lr=peak_rate(config, model.config.architecture.d_model))
    with explaining_failure_of([find("optimizer", config.name)]):
        made = bind("optimizer", config.name, config.parts)(model, config)
    optimizers = made if isinstance(made, list) else [made]
    if not all(isinstance(each, Optimizer | torch.optim.Optimizer) for each in optimizers):
        raise NmtError(f"The optimizer {config.name} must return a torch.optim.Optimizer.")
    for each in optimizers:
        if isinstance(each, Muon) and dtype == torch.bfloat16:
            each.dtype = dtype  # Muon's Newton-Schulz steps tolerate bf16's rounding.
    if groups := [group for each in optimizers for group in getattr(each, "param_groups", [])]:
        covered = {parameter for group in groups for parameter in group["params"]}
        if left := [n for n, p in model.named_parameters() if p.requires_grad and p not in covered]:
            raise NmtError(
                f"The optimizer {config.name} leaves out {left[0]}. Give it all parameters, or "
                "name those that are to stay as they are in train.freeze."
            )
    return [
        each if isinstance(each, Optimizer) else TorchOptimizer(each, f"optimizer.{index}")
        for index, each in enumerate(optimizers)
    ]


@register("optimizer", "adam")
def adam(model: Transformer, config: OptimConfig) -> list[Optimizer]:
    matrices, others = _split_parameters(model)
    groups = (others, 0.0), (matrices, config.weight_decay)
    if config.relative_lr:
        sizes = typical_sizes(model)
        return [RelativeAdam(named, config, decay, sizes) for named, decay in groups]
    return [Adam(named, config, decay) for named, decay in groups]


@register("optimizer", "muon")
def muon(model: Transformer, config: OptimConfig) -> list[Optimizer]:
    matrices, others = _split_parameters(model)
    by_shape: dict[torch.Size, Parameters] = defaultdict(dict)
    for name, matrix in matrices.items():
        by_shape[matrix.shape][name] = matrix
    return [Adam(others, config, decay=0.0), *(Muon(each, config) for each in by_shape.values())]


def _split_parameters(model: Transformer) -> tuple[Parameters, Parameters]:
    """Split the trained parameters into the linear layers' matrices and all others."""
    linear = {f"{n}.weight" for n, module in model.named_modules() if isinstance(module, nn.Linear)}
    trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
    return (
        {name: p for name, p in trained.items() if name in linear},
        {name: p for name, p in trained.items() if name not in linear},
    )


def _gradients(parameters: list[Tensor]) -> list[Tensor]:
    return [cast(Tensor, parameter.grad) for parameter in parameters]


class Adam(Optimizer):
    """This Adam uses PyTorch's fused kernel, with decoupled weight decay."""

    def __init__(self, named: Parameters, config: OptimConfig, decay: float) -> None:
        self.names, self.parameters = list(named), list(named.values())
        self.config, self.rate, self.decay = config, cast(float, config.lr), decay
        self.means = [torch.zeros_like(p) for p in self.parameters]
        self.squares = [torch.zeros_like(p) for p in self.parameters]
        self.steps = [p.new_zeros((), dtype=torch.float32) for p in self.parameters]

    def step(self, rate_factor: float, finite: Tensor) -> None:
        self._step_of(range(len(self.names)), self.rate * rate_factor, finite)

    def _step_of(self, numbers: Sequence[int], rate: float, finite: Tensor) -> None:
        parameters, means, squares, steps = (
            [tensors[number] for number in numbers]
            for tensors in (self.parameters, self.means, self.squares, self.steps)
        )
        adamw(
            parameters,
            _gradients(parameters),
            means,
            squares,
            [],
            steps,
            fused=True,
            found_inf=(~finite).float(),
            lr=rate,
            beta1=self.config.beta1,
            beta2=self.config.beta2,
            eps=self.config.eps,
            weight_decay=self.decay,
            amsgrad=False,
            maximize=False,
        )

    def state(self) -> dict[str, Tensor]:
        kinds = {"mean": self.means, "square": self.squares, "step": self.steps}
        return {
            f"adam.{kind}.{name}": tensor
            for kind, tensors in kinds.items()
            for name, tensor in zip(self.names, tensors, strict=True)
        }


class RelativeAdam(Adam):
    """A parameter's rate is in proportion to its size at the start, much as in Adafactor.

    T5's embeddings have an RMS of about 20, and NLLB's matrices under 0.1. No one rate suits both.
    """

    def __init__(
        self, named: Parameters, config: OptimConfig, decay: float, sizes: Mapping[str, float]
    ) -> None:
        super().__init__(named, config, decay)
        self.sizes = torch.tensor([sizes[name] for name in named])  # They stay on the host.

    def step(self, rate_factor: float, finite: Tensor) -> None:
        by_size = defaultdict(list)
        for number, size in enumerate(self.sizes.tolist()):
            by_size[size].append(number)
        peak = cast(float, self.config.relative_lr)
        for size, numbers in by_size.items():
            self._step_of(numbers, peak * size * rate_factor, finite)

    def state(self) -> dict[str, Tensor]:
        sizes = {f"adam.size.{name}": self.sizes[i] for i, name in enumerate(self.names)}
        return super().state() | sizes

    def load(self, stored: dict[str, Tensor]) -> None:
        """Load the state, and keep the current sizes if the run had no relative rate before."""
        sizes = {name: t for name, t in self.state().items() if name.startswith("adam.size.")}
        super().load(sizes | stored)


@torch.no_grad()
def typical_sizes(model: Transformer) -> dict[str, float]:
    """Return each parameter's RMS as a power of two, so that few kernels update them all."""

    def size_of(tensor: Tensor) -> float:
        # The norm of a large table that LoRA keeps in fp16 would overflow in that type.
        norm = torch.linalg.vector_norm(tensor, dtype=torch.float32)
        exact = float(norm) / math.sqrt(tensor.numel())
        return 2.0 ** round(math.log2(max(_LEAST_SIZE, exact)))

    sizes = {name: size_of(parameter) for name, parameter in model.named_parameters()}
    for name in list(sizes):
        owner, _, own = name.rpartition(".")
        if owner == "new_rows":
            sizes[name] = sizes[f"embeddings.{own}"]
        elif own in ("down", "up") and isinstance(model.get_submodule(owner), LoraLinear):
            # `up` starts at zero, so it takes its size from the matrix that it adapts.
            sizes[name] = _ADAPTER_FACTOR * sizes[f"{owner}.weight" if own == "up" else name]
    return sizes


def orthogonalise(matrices: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """Bring the singular values of [n, rows, columns] near 1, by five Newton-Schulz steps."""
    tall = matrices.size(1) > matrices.size(2)
    x = matrices.mT if tall else matrices
    x = (x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)).to(dtype)
    a, b, c = 3.4445, -4.7750, 2.0315  # These are from Jordan et al. (2024), who introduced Muon.
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return (x.mT if tall else x).to(matrices.dtype)


class Muon(Optimizer):
    """Muon updates all matrices of one shape at once, with orthogonalised Nesterov momentum.

    `torch.optim.Muon` takes one matrix at a time, in bfloat16, which most CPUs emulate slowly.
    """

    def __init__(self, named: Parameters, config: OptimConfig) -> None:
        self.names, self.parameters, self.config = list(named), list(named.values()), config
        self.momentum = self.parameters[0].new_zeros(len(named), *self.parameters[0].shape)
        self.dtype = torch.float32  # The Newton-Schulz steps use this type.

    def step(self, rate_factor: float, finite: Tensor) -> None:
        config, (_, rows, columns) = self.config, self.momentum.shape
        gradients = torch.stack(_gradients(self.parameters)).where(finite, self.momentum)
        self.momentum.lerp_(gradients, 1 - config.muon_momentum)
        direction = orthogonalise(gradients.lerp_(self.momentum, config.muon_momentum), self.dtype)
        direction = direction * math.sqrt(max(1, rows / columns))
        direction.add_(torch.stack(self.parameters), alpha=config.weight_decay).mul_(finite)
        torch._foreach_sub_(self.parameters, direction.unbind(), alpha=config.muon_lr * rate_factor)

    def state(self) -> dict[str, Tensor]:
        return {f"muon.momentum.{name}": self.momentum[i] for i, name in enumerate(self.names)}


class TorchOptimizer(Optimizer):
    """This wraps any PyTorch optimizer. Each step waits for the device to learn whether to skip."""

    def __init__(self, optimizer: torch.optim.Optimizer, name: str) -> None:
        self.optimizer, self.name = optimizer, name
        self.as_made = [dict(group) for group in optimizer.param_groups]

    def step(self, rate_factor: float, finite: Tensor) -> None:
        for group, as_made in zip(self.optimizer.param_groups, self.as_made, strict=True):
            group["lr"] = as_made["lr"] * rate_factor
        if finite:
            self.optimizer.step()

    def state(self) -> dict[str, Tensor]:
        """Return the state's tensors, and the rest as JSON bytes that refer to them by name."""
        tensors: dict[str, Tensor] = {}

        def store(value: object) -> dict[str, str]:
            if not isinstance(value, Tensor):
                raise NmtError(
                    f"The optimizer's state holds a {type(value).__name__}, which cannot be saved. "
                    "Keep it in tensors, numbers, lists and dictionaries."
                )
            tensors[name := f"{self.name}.{len(tensors)}"] = value
            return {"tensor": name}

        # Some optimizers keep state in their parameter groups. Unchanged entries are left out, so
        # that a run may continue with other settings.
        groups = [
            {
                k: v
                for k, v in group.items()
                if k != "lr" and (v is not made.get(k) or torch.is_tensor(v))
            }
            for group, made in zip(self.optimizer.param_groups, self.as_made, strict=True)
        ]
        state = {"state": self.optimizer.state_dict()["state"], "groups": groups}
        text = json.dumps(state, default=store, sort_keys=True)
        return tensors | {self.name: torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)}

    def load(self, stored: dict[str, Tensor]) -> None:
        def fetch(entry: dict[str, Any]) -> Any:
            return stored[entry["tensor"]].clone() if list(entry) == ["tensor"] else entry

        saved = json.loads(stored[self.name].numpy().tobytes(), object_hook=fetch)
        state = {int(index): own for index, own in saved["state"].items()}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})
        self.as_made = [dict(group) for group in self.optimizer.param_groups]
        for group, changed in zip(self.optimizer.param_groups, saved["groups"], strict=True):
            group.update(changed)
