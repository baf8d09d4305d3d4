"""These helpers compare a GPU's routes with the plain search, on a card or with stand-ins."""

import dataclasses

import torch

from nmt.config.sections.search import SearchConfig
from nmt.model.quantisation import AlignedOutput
from nmt.search import scheduling
from nmt.search.decoder import Decoder
from tests.helpers import EOS, random_model
from tests.search.common import BANNED, assert_same_results, mixed_requests

SHAPES = {
    "paper": {},
    "t5": {"positions": "relative", "norm": "rms_norm", "pre_norm": True, "scale_output": True},
    "rotary": {"positions": "rotary", "pre_norm": True, "feed_forward": "swiglu", "d_model": 24},
}
OPTIONS = {
    "beam": {"beam": 3, "nbest": 2},
    "greedy": {"beam": 1},
    "repeats": {"beam": 2, "no_repeat_ngram": 2},
    "diverse": {"beam": 4, "nbest": 4, "diverse_beam_groups": 2, "min_len": 3},
    "terms": {"beam": 2, "glossary_beam": 3},
}


def model_for_a_gpu(device="cpu", dtype=torch.float32, tokens=(), **shape):
    """Make a model whose outputs have all lengths, prepared as `load_for_search` does for a GPU."""
    model = random_model(output_bias=True, tie_embeddings="none", **shape).requires_grad_(False)
    model.output_bias[EOS] += 0.3
    changed = dataclasses.replace(model.config.tokens, **dict(tokens))
    model.config = dataclasses.replace(model.config, tokens=changed)
    model.to(device, dtype)
    model.output_layer = AlignedOutput(model)
    return model


def assert_searches_like_the_plain_decoder(decoder, name, count=10, **settings):
    requests = mixed_requests(count, terms=name == "terms")
    config = SearchConfig(**{"max_len_a": 3, "max_len_b": 4} | OPTIONS[name] | settings)
    found, expected = (
        scheduling.search(each, requests, BANNED, config)
        for each in (decoder, Decoder.plain(decoder.models))
    )
    assert_same_results(found, expected)
