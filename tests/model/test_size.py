import numpy as np
import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from nmt import resolve_config
from nmt.model.config import ModelConfig, TokenConfig, training_flops
from nmt.model.transformer import Transformer
from tests.helpers import pack, random_model, random_sentences


@pytest.mark.parametrize(
    ("name", "d", "d_ff", "count"),
    [("base", 512, 2048, 63_045_632), ("big", 1024, 4096, 214_171_648)],
)
def test_parameter_counts_follow_the_closed_formula(tmp_path, name, d, d_ff, count):
    given = {"corpus.name": "wmt14-en-de", "presets.model": f"transformer_{name}"}
    config = resolve_config(overrides=given, workdir=tmp_path).config
    size = config.subwords.vocab_size
    with torch.device("meta"):
        model = Transformer(
            ModelConfig(config.model, TokenConfig(size, size, 0, 1, 3, 2), config.search)
        )
    attention, feed_forward, norm = 4 * d * d, 2 * d * d_ff + d_ff + d, 2 * d
    formula = 37_000 * d + 6 * (3 * attention + 2 * feed_forward + 5 * norm)
    assert sum(parameter.numel() for parameter in model.parameters()) == formula == count


@pytest.mark.parametrize("feed_forward", ["standard", "swiglu"])
def test_counted_flops_equal_pytorchs_count(feed_forward):
    model = random_model(encoder_layers=3, d_k=4, d_v=6, feed_forward=feed_forward)
    lengths = np.array([[5, 9], [7, 3]])
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        for source, target in lengths.T:  # Each pair runs alone, so that nothing is padded.
            sides = (*pack(random_sentences([source])), *pack(random_sentences([target])))
            model.logits(model(*sides)).sum().backward()
    assert training_flops(model.config, *lengths) == counter.get_total_flops()
