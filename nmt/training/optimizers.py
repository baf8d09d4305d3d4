"""Adam and Muon, built so that the device decides whether an update happens.

`step` takes `finite` as a tensor. Where it is false nothing changes, and the host never waits to
find out. All state exists from the start, so the memory check before step 1 sees it.
"""

import math
from collections import defaultdict
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from nmt.config import OptimConfig
from nmt.model.transformer import Transformer
from nmt.training.schedule import peak_rate

Parameters = dict[str, Tensor]


class Optimizer(Protocol):
    def step(self, rate_factor: float, finite: Tensor) -> None: ...

    def state(self) -> dict[str, Tensor]:
        """The live tensors, to save or to copy into."""


def gradients_of(parameters: list[Tensor]) -> list[Tensor]:
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    assert len(gradients) == len(parameters)
    return gradients


class Adam:
    """PyTorch's fused kernel, with decoupled weight decay."""

    def __init__(self, named: Parameters, config: OptimConfig, rate: float, decay: float) -> None:
        self.names, self.parameters = list(named), list(named.values())
        self.config, self.rate, self.decay = config, rate, decay
        self.means = [torch.zeros_like(p) for p in self.parameters]
        self.squares = [torch.zeros_like(p) for p in self.parameters]
        self.steps = [p.new_zeros((), dtype=torch.float32) for p in self.parameters]

    def step(self, rate_factor: float, finite: Tensor) -> None:
        adamw(
            self.parameters,
            gradients_of(self.parameters),
            self.means,
            self.squares,
            [],
            self.steps,
            fused=True,
            found_inf=(~finite).float(),
            lr=self.rate * rate_factor,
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


def orthogonalise(matrices: Tensor) -> Tensor:
    """Bring the singular values of [n, rows, columns] near 1, by five Newton-Schulz steps."""
    tall = matrices.size(1) > matrices.size(2)
    x = matrices.mT if tall else matrices
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    a, b, c = 3.4445, -4.7750, 2.0315  # From Jordan et al. (2024), who introduced Muon.
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.mT if tall else x


class Muon:
    """Nesterov momentum, orthogonalised, for matrices of one shape at once.

    `torch.optim.Muon` iterates in bfloat16, which most CPUs emulate slowly, one matrix at a time.
    """

    def __init__(self, named: Parameters, config: OptimConfig) -> None:
        self.names, self.parameters, self.config = list(named), list(named.values()), config
        self.momentum = torch.zeros_like(torch.stack(self.parameters))  # [n, rows, columns]

    def step(self, rate_factor: float, finite: Tensor) -> None:
        config, (_, rows, columns) = self.config, self.momentum.shape
        gradients = torch.stack(gradients_of(self.parameters)).where(finite, self.momentum)
        self.momentum.lerp_(gradients, 1 - config.muon_momentum)
        direction = orthogonalise(gradients.lerp_(self.momentum, config.muon_momentum))
        direction = direction * math.sqrt(max(1, rows / columns))
        direction.add_(torch.stack(self.parameters), alpha=config.weight_decay).mul_(finite)
        torch._foreach_sub_(self.parameters, direction.unbind(), alpha=config.muon_lr * rate_factor)

    def state(self) -> dict[str, Tensor]:
        return {f"muon.momentum.{name}": self.momentum[i] for i, name in enumerate(self.names)}


@torch.no_grad()
def make_optimizers(model: Transformer, config: OptimConfig) -> list[Optimizer]:
    """Between them they update every parameter once."""
    matrices: Parameters = {
        f"{name}.weight": module.weight
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear)
    }
    others: Parameters = {name: p for name, p in model.named_parameters() if name not in matrices}
    rate = peak_rate(config, model.config.architecture.d_model)
    for_others = Adam(others, config, rate, decay=0.0)
    if config.name == "adam":
        return [for_others, Adam(matrices, config, rate, config.weight_decay)]
    by_shape: dict[torch.Size, Parameters] = defaultdict(dict)
    for name, matrix in matrices.items():
        by_shape[matrix.shape][name] = matrix
    return [for_others, *(Muon(alike, config) for alike in by_shape.values())]
