"""Count the operators of one micro-batch on a GPU's route, forward and backward, without a GPU.

The base model runs on meta tensors. Those have no autocast, so its casts are not counted.
"""

import collections
from typing import Any
from unittest import mock

import numpy as np
import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from torch.profiler import profile, record_function

from nmt.config.settings import Architecture, SearchConfig, TrainConfig
from nmt.data.token_files import Pairs, Sentences
from nmt.model.attention_backends import VariableLengthAttention
from nmt.model.config import ModelConfig, TokenConfig
from nmt.model.recording import Work
from nmt.model.transformer import Transformer
from nmt.training import recorded_pass
from nmt.training.batches import Batch, GlobalBatch, Route
from nmt.training.criteria import ModelWithLoss
from nmt.training.recorded_pass import Shape
from nmt.training.route import compiled_layers

META, GRAPH = torch.device("meta"), "graph"
SENTENCES, LENGTH = 150, 27


def as_one_call(graph: torch.fx.GraphModule, _inputs: object) -> Any:
    return make_boxed_func(record_function(GRAPH)(graph.forward))


def base_model() -> ModelWithLoss:
    tokens = TokenConfig(37_000, 37_000, 0, 1, 3, 2)
    with META:
        model = Transformer(ModelConfig(Architecture(), tokens, SearchConfig())).to(META)
    return ModelWithLoss(model, TrainConfig(), torch.float32)


def launched_from_python(route: Route) -> Work:
    model, scale = base_model(), torch.ones((), device=META)
    batch = Batch.blank(SENTENCES, LENGTH, META).along(route)

    def work() -> None:
        model.zero_grad()
        model(batch, scale, 1)[0].backward()

    return work


def replayed(route: Route) -> Work:
    side = Sentences.from_lists([[4] * (LENGTH - 1)] * SENTENCES, 3)
    batch = GlobalBatch(Pairs.joining([(side, side)]), np.arange(SENTENCES))
    recorded = recorded_pass.RecordedPass(base_model(), route, Shape.around([batch], 256), 256)
    with mock.patch.object(recorded_pass, "Recorder", lambda _device: record_function(GRAPH)):
        recorded.record()
    scale = torch.ones((), device=META)
    return lambda: recorded(batch, scale)


def count(work: Work) -> collections.Counter[str]:
    """Calls that are not inside another operator or a graph."""
    work()  # It compiles.
    with profile() as profiled:
        work()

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
    ways = {
        "Eager": launched_from_python(eager),
        "Compiled": launched_from_python(compiled),
        "As a CUDA graph": replayed(eager),
    }
    for name, work in ways.items():
        calls = count(work)
        commonest = ", ".join(
            f"{n} {key.removeprefix('aten::')}" for key, n in calls.most_common(6)
        )
        print(f"{name}: {calls.total():,} calls. The commonest: {commonest}.")


if __name__ == "__main__":
    main()
