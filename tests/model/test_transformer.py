import math

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from nmt.model.layers import Dropout
from nmt.model.positions import sinusoids
from tests.helpers import START, pack, random_model, random_sentences
from tests.model.reference import reference_logits

SOURCES, TARGETS = random_sentences([5, 1, 9, 3]), random_sentences([4, 7, 1, 6], seed=1)


def logits_of(model):
    return model.logits(model(*pack(SOURCES), *pack(TARGETS)))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"pre_norm": True},
        {"attention_bias": True, "output_bias": True, "activation": "swish"},
        {"positions": "learned", "tie_embeddings": "target", "heads": 1},
        {"encoder_layers": 3, "decoder_layers": 1, "tie_embeddings": "none", "activation": "gelu"},
    ],
    ids=str,
)
def test_logits_and_gradients_equal_torchs_transformer(options):
    model = random_model(**options)
    results = []
    for logits in (logits_of(model), reference_logits(model, SOURCES, TARGETS)):
        loss = F.cross_entropy(logits, pack(TARGETS)[0])
        results.append((logits, torch.autograd.grad(loss, list(model.parameters()))))
    assert_close(*results, atol=2e-5, rtol=1e-4)


def test_attention_with_keys_and_values_of_different_widths_follows_the_formula():
    attention = random_model(heads=3, d_k=4, d_v=7).encoder.layers[0].self_attention
    x = torch.randn(5, 16)
    w_q, w_k, w_v = attention.query_key_value.weight.split([12, 12, 21])
    heads = [
        ((x @ q.T) @ (x @ k.T).T / math.sqrt(4)).softmax(-1) @ (x @ v.T)
        for q, k, v in zip(w_q.chunk(3), w_k.chunk(3), w_v.chunk(3), strict=True)
    ]
    expected = torch.cat(heads, dim=1) @ attention.output.weight.T
    assert_close(attention(x, pack(SOURCES[:1])[1]), expected)


@pytest.mark.parametrize(("kind", "divisor"), [("halves", 4), ("halves_inclusive", 3)])
def test_other_toolkits_position_tables(kind, divisor):
    angles = [5 * 10000 ** (-i / divisor) for i in range(4)]
    expected = [*map(math.sin, angles), *map(math.cos, angles)]
    assert_close(sinusoids(6, 8, kind)[5], torch.tensor(expected))


def test_offset_scale_and_norm_of_the_embedding():
    stack = random_model(position_offset=2, scale_embeddings=False, embedding_norm=True).encoder
    embedded, norm = torch.randn(5, 16), stack.embedding_norm
    summed = embedded + sinusoids(7, 16, "sinusoidal")[2:]
    expected = F.layer_norm(summed, [16], norm.weight, norm.bias)
    assert_close(stack.add_positions(embedded, pack(SOURCES[:1])[1])[0], expected)


def test_no_start_token_is_a_zero_vector():
    with_token, without = (random_model(start_id=i, tie_embeddings="none") for i in (START, None))
    with torch.no_grad():
        with_token.embeddings["target"][START] = 0
    assert_close(logits_of(without), logits_of(with_token))


@pytest.mark.parametrize("key", ["dropout", "attention_dropout", "activation_dropout"])
def test_each_dropout_acts_in_training_only(key):
    plain, model = logits_of(random_model()), random_model(**{key: 0.3})
    assert_close(logits_of(model), plain)
    assert not torch.allclose(logits_of(model.train()), plain, atol=1e-2)


@pytest.mark.parametrize("rate", [0.1, 0.3, 0.9])
def test_cheap_dropout_has_the_right_rate_in_each_of_a_draws_four_lanes(rate):
    torch.manual_seed(0)
    x = torch.ones(100_001, 4, requires_grad=True)
    y = Dropout(rate)(x)
    assert_close((y == 0).float().mean(0), torch.full((4,), rate), atol=0.006, rtol=0)
    assert y.max().item() == pytest.approx(1 / (1 - rate), rel=1e-3)
    assert torch.corrcoef(y.T).triu(1).abs().max() < 0.015
    assert_close(torch.autograd.grad(y.sum(), x)[0], y)
