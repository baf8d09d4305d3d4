"""These tests compare a GPU's compiled step with the eager one."""

import shutil

import pytest
import torch

from nmt.config.sections.search import SearchConfig
from nmt.search import scheduling
from nmt.search.compilation import compile_step
from nmt.search.decoder import Decoder
from tests.helpers import random_model
from tests.search.common import BANNED, assert_same_results, mixed_requests

needs_a_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="there is no g++")


@pytest.mark.parametrize("shape", [{}, {"d_k": 4, "positions": "rotary"}])
def test_torch_compile_takes_the_step_whole_and_once(monkeypatch, shape):
    """A GPU takes this route for plug-ins, and its graphs give a step two rows or more."""
    graphs, real = [], torch.compile

    def backend(graph, _inputs):
        graphs.append(graph)
        return graph.forward

    def with_that_backend(step, fullgraph, options):
        return real(step, fullgraph=fullgraph, backend=backend)

    monkeypatch.setattr(torch, "compile", with_that_backend)
    torch.compiler.reset()
    model, requests = random_model(**shape).requires_grad_(False), mixed_requests(12)
    config = SearchConfig(beam=3, max_len_a=3, max_len_b=4, batch_size=5)
    found, expected = (
        scheduling.search(decoder, requests, BANNED, config)
        for decoder in (Decoder.plain([model], compile_step), Decoder.plain([model]))
    )
    assert_same_results(found, expected)
    assert len(graphs) == 1


def test_on_a_cpu_the_option_changes_nothing_and_says_so(trained):
    asked = trained("generate --compile")
    assert "so this one is not" in asked.stderr and asked.stdout == trained("generate").stdout


@pytest.mark.slow
@needs_a_compiler
def test_the_route_of_a_gpu_compiles_with_inductor():
    model = random_model().requires_grad_(False)
    assert Decoder.plain([model], compile_step).stepwise_error() < 1e-5
