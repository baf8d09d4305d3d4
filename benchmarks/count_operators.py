"""Count the operators of one micro-batch on a GPU's route, forward and backward, without a GPU.

The base model runs on meta tensors. Those have no autocast, so its casts are not counted.
"""

import collections
from typing import Any

import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from torch.profiler import profile, record_function

from nmt.config.settings import Architecture, SearchConfig, TrainConfig
from nmt.model.attention_backends import VariableLengthAttention
from nmt.model.config import ModelConfig, TokenConfig
from nmt.model.transformer import Transformer
from nmt.training.batches import Batch, Route
from nmt.training.criteria import ModelWithLoss
from nmt.training.route import compiled_layers

META, GRAPH = torch.device("meta"), "compiled graph"


def as_one_call(graph: torch.fx.GraphModule, _inputs: object) -> Any:
    return make_boxed_func(record_function(GRAPH)(graph.forward))


def count(route: Route) -> collections.Counter[str]:
    """Calls that are not inside another operator or a compiled graph."""
    tokens = TokenConfig(37_000, 37_000, 0, 1, 3, 2)
    with META:
        model = Transformer(ModelConfig(Architecture(), tokens, SearchConfig())).to(META)
    with_loss, scale = (
        ModelWithLoss(model, TrainConfig(), torch.float32),
        torch.ones((), device=META),
    )
    batch = Batch.blank(150, 27, META).along(route)
    with_loss(batch, scale, 1)[0].backward()  # It compiles.
    model.zero_grad()
    with profile() as profiled:
        with_loss(batch, scale, 1)[0].backward()

    def counts(event: Any) -> bool:
        return event.name.startswith("aten::") or event.name == GRAPH

    def is_outermost(event: Any) -> bool:
        parent = event.cpu_parent
        return parent is None or (not counts(parent) and is_outermost(parent))

    return collections.Counter(e.name for e in profiled.events() if counts(e) and is_outermost(e))


def main() -> None:
    eager = Route(VariableLengthAttention(256))
    backend = aot_autograd(fw_compiler=as_one_call, bw_compiler=as_one_call)
    compiled = eager._replace(run_layer=compiled_layers(backend))
    for name, route in (("Eager", eager), ("Compiled", compiled)):
        calls = count(route)
        commonest = ", ".join(
            f"{n} {key.removeprefix('aten::')}" for key, n in calls.most_common(6)
        )
        print(f"{name}: {calls.total():,} calls. The commonest: {commonest}.")


if __name__ == "__main__":
    main()
