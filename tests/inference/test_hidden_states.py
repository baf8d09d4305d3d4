"""Test `Translator.model` and `Translator.hidden_states`."""

import shutil

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from nmt import NmtError, Translator
from nmt.model.folder import WEIGHTS
from tests.helpers import MICRO, demo_lines

SOURCES, TARGETS = ([*demo_lines(f"test.{lang}")[:6], ""] for lang in ("en", "de"))


@pytest.fixture
def translator(trained_original):
    return Translator.load(trained_original / "runs/mine/best")


def log_probs_of(model, states):
    return -F.cross_entropy(model.logits(states.decoder[-1]), states.target_ids, reduction="none")


@pytest.mark.parametrize("pre_norm", [False, True])
def test_the_states_are_what_hooks_see_on_each_pair_alone(toy, pre_norm):
    layers = f"model.encoder_layers=3 model.decoder_layers=2 model.pre_norm={pre_norm}"
    toy(f"train --run a {MICRO} {layers} train.max_steps=1 search.max_len_b=1")
    translator = Translator.load(toy.run("a") / "last")
    model, together, seen = translator.model, translator.hidden_states(SOURCES, TARGETS), []
    for stack in (model.encoder, model.decoder):
        for module in (*stack.layers[:-1], stack.final_norm):
            module.register_forward_hook(lambda _, __, output: seen.append(output))
    for source, target, states in zip(SOURCES, TARGETS, together, strict=True):
        seen.clear()
        translator.hidden_states([source], [target])
        assert_close(states.encoder, torch.stack(seen[:3]))
        assert_close(states.decoder, torch.stack(seen[3:]))
        assert states.encoder.shape == (3, len(states.source_tokens), 16)
        assert "".join(states.target_tokens).replace("▁", " ").strip() == f"{target}</s>"
        assert not states.decoder.requires_grad


def test_the_top_states_give_the_log_probabilities_with_language_tokens(many):
    translator = Translator.load(many.run("many") / "best")
    languages = {"source_lang": "en", "target_lang": "de"}
    found = translator.hidden_states(SOURCES, TARGETS, **languages)
    expected = translator.log_probs(SOURCES, TARGETS, **languages)
    for states, own in zip(found, expected, strict=True):
        ours = log_probs_of(translator.model, states)[-len(own) :]
        assert ours.tolist() == pytest.approx(own, abs=1e-3)
        assert states.source_tokens[0].startswith(">>")


def test_the_model_is_plain_and_gives_gradients_whatever_search_uses(trained_original):
    translator = Translator.load(trained_original / "runs/mine/best", precision="int8")
    before = translator.translate(SOURCES)
    with torch.inference_mode():  # The first use may come from anywhere.
        model = translator.model
    assert model is translator.model and not model.training
    assert type(model.encoder.layers[0].feed_forward.inner) is nn.Linear

    def loss():
        (states,) = translator.hidden_states(SOURCES[:1], TARGETS[1:2], gradients=True)
        return -log_probs_of(model, states).sum()

    model.double()
    loss().backward()
    assert all(each.grad is not None for each in model.parameters())
    bias = model.encoder.layers[0].feed_forward.output.bias
    start = loss().item()
    bias.data[3] += 1e-5
    assert (loss().item() - start) / 1e-5 == pytest.approx(bias.grad[3].item(), rel=1e-2)
    for each in model.parameters():
        each.data.zero_()
    assert translator.translate(SOURCES) == before


def test_what_has_no_states_is_refused(translator, trained):
    assert translator.hidden_states([], []) == []
    with pytest.raises(NmtError, match="1 sources but 2 targets"):
        translator.hidden_states(["a"], ["b", "c"])
    with pytest.raises(NmtError, match="Line 2: over 1023 tokens"):
        translator.hidden_states(["a", "dog " * 2000], ["b", "c"])
    last = trained.run("mine") / "last"
    with pytest.raises(NmtError, match="ensemble"):
        _ = Translator.load([last, last]).model

    early = Translator.load(last)
    older = min((trained.run("mine") / "checkpoints").glob("step-*"))
    shutil.move(older / WEIGHTS, last / WEIGHTS)  # Training does so at each checkpoint.
    with pytest.raises(NmtError, match="has changed"):
        _ = early.model
