"""These tests compare each built-in part with another library's, and try it in search."""

import itertools

import pytest
import torch
from torch.testing import assert_close
from transformers import LlamaConfig, T5Config
from transformers.models.llama import modeling_llama as llama
from transformers.models.t5.modeling_t5 import T5DenseGatedActDense

from nmt import registry
from nmt.config.sections.model import Architecture
from nmt.progress import Reporter
from nmt.search.decoder import Decoder
from tests.helpers import pack, random_model, random_sentences

KINDS = ("activation", "norm", "feed_forward", "positions", "encoder_layer", "decoder_layer")


@pytest.mark.parametrize("pre_norm", [False, True])
@pytest.mark.parametrize(("kind", "name"), [(k, n) for k in KINDS for n in registry.names(k)])
def test_cached_decoding_equals_full_decoding(kind, name, pre_norm):
    models = [random_model(**{kind: name}, pre_norm=pre_norm)]
    fastest = Decoder.fastest(models, Reporter())
    assert fastest.kernels
    assert max(Decoder.plain(models).stepwise_error(), fastest.stepwise_error()) < 1e-5


def test_the_papers_parts_are_the_defaults():
    chosen = [part.name for part in registry.chosen_in(Architecture())]
    assert chosen == ["relu", "standard", "standard", "standard", "layer_norm", "sinusoidal"]


def test_rms_norm_equals_llamas_everywhere_in_the_model():
    model = random_model(norm="rms_norm", norm_eps=0.01, pre_norm=True, embedding_norm=True)
    norms = [module for name, module in model.named_modules() if name.endswith("norm")]
    assert len(norms) == 2 * 2 + 2 * 3 + 4
    x, peer = torch.randn(5, 16) + 1, llama.LlamaRMSNorm(16, eps=0.01)
    for norm in norms:
        peer.load_state_dict(norm.state_dict())
        assert_close(norm(x), peer(x))


def test_swiglu_equals_llamas():
    block = random_model(feed_forward="swiglu").decoder.layers[0].feed_forward
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
    peer = llama.LlamaMLP(LlamaConfig(**sizes, mlp_bias=True))
    peer.gate_proj, peer.up_proj, peer.down_proj = block.inner, block.gated, block.output
    x = torch.randn(5, 16)
    assert_close(block(x), peer(x))


@pytest.mark.parametrize(
    ("ours", "theirs"), [({"feed_forward": "geglu"}, "gelu"), ({"feed_forward": "gated"}, "relu")]
)
def test_other_gated_blocks_equal_t5s(ours, theirs):
    block = random_model(**ours).encoder.layers[0].feed_forward
    peer = T5DenseGatedActDense(T5Config(d_model=16, d_ff=24, dense_act_fn=theirs)).eval()
    peer.wi_0, peer.wi_1, peer.wo = block.inner, block.gated, block.output
    x = torch.randn(5, 16)
    assert_close(block(x), peer(x))


@pytest.mark.parametrize(("stack", "base"), [("decoder", 10000.0), ("encoder", 50.0)])
def test_self_attention_with_rotary_positions_equals_llamas(stack, base):
    model = random_model(positions="rotary", parts={"rotary": {"base": base}})
    ours = getattr(model, stack).layers[0].self_attention
    config = LlamaConfig(
        hidden_size=16,
        num_attention_heads=2,
        rope_parameters={"rope_type": "default", "rope_theta": base},
        attn_implementation="eager",
    )
    peer, rotation = llama.LlamaAttention(config, 0), llama.LlamaRotaryEmbedding(config)
    weights = [*ours.query_key_value.weight.chunk(3), ours.output.weight]
    peer.load_state_dict({f"{n}_proj.weight": w for n, w in zip("qkvo", weights, strict=True)})

    lengths = [7, 3]
    embedded = torch.randn(sum(lengths), 16)
    x, layout = getattr(model, stack).add_positions(embedded, pack(random_sentences(lengths))[1])
    assert_close(x, 4 * embedded)  # Nothing is added, and the scale is sqrt(16).
    expected = []
    for start, end in itertools.pairwise([0, *itertools.accumulate(lengths)]):
        sentence, length = x[None, start:end], end - start
        mask = torch.full((length, length), -torch.inf).triu(1) if stack == "decoder" else None
        expected.append(peer(sentence, rotation(sentence, torch.arange(length)[None]), mask)[0][0])
    assert_close(ours(x, layout), torch.cat(expected), atol=1e-4, rtol=1e-4)
