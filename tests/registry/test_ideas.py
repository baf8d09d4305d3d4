"""Run the manual's three research ideas from its own text, through the real commands."""

import pytest
import torch
from safetensors.torch import load_file

from nmt import Translator
from nmt.model import packing
from tests.helpers import MICRO, ROOT, demo_lines, forget_plugins, write_lines
from tests.registry.test_plugins import write_plugin
from tests.test_docs import blocks

CONTRASTIVE = "train.loss_terms=[contrastive]"
EXPERTS = "model.feed_forward=experts model.parts.experts.count=12"
SHORT = "train.log_every=1 train.save_every=2 search.max_len_b=2"


@pytest.fixture(autouse=True)
def ideas(tmp_path):
    texts = {t.split("\n")[0][2:]: t for _, t in blocks(ROOT / "docs/how-to/extending.md")}
    for name in ("ideas/contrastive.py", "ideas/experts.py", "ideas/search.py"):
        assert len(texts[name].splitlines()) < 30
        write_lines(tmp_path / name, [texts[name]])


def state_of(cli, run, step):
    return load_file(cli.run(run) / f"checkpoints/step-{step:07d}/trainer.safetensors")


def assert_resumes_exactly(cli, settings, devices=1):
    """Train the run `whole` in one go, and `broken` with a stop."""
    train = f"train --user-dir ideas --devices {devices}"
    settings = f"{settings} {SHORT} optim.schedule=inverse_sqrt"
    assert (
        "Warning: The term" not in cli(f"{train} {settings} --run whole train.max_steps=4").stderr
    )
    cli(f"{train} {settings} --run broken train.max_steps=3")
    cli(f"{train} --run broken train.max_steps=4")
    assert cli.weights("broken") == cli.weights("whole")
    early, late = state_of(cli, "whole", 2), state_of(cli, "whole", 4)
    torch.testing.assert_close(state_of(cli, "broken", 4), late, atol=0, rtol=0)
    head = "loss_terms.contrastive.head.weight"
    assert not early[head].equal(late[head])
    return late


@pytest.mark.slow
def test_the_three_ideas_train_on_two_processes_resume_and_translate(toy):
    settings = f"{MICRO} {CONTRASTIVE} {EXPERTS} search.processors=[careful]"
    assert_resumes_exactly(toy, f"{settings} train.checkpoint_activations=true", devices=2)
    assert all(entry["balance"] > 0 < entry["contrastive"] for entry in toy.log("whole"))
    command = "generate --user-dir ideas --run whole"
    careful = toy(f"{command} --devices 2 search.parts.careful.penalty=100").stdout
    assert careful == toy(f"{command} search.parts.careful.penalty=100").stdout
    assert careful != toy(f"{command} search.parts.careful.penalty=-100").stdout


def test_a_terms_head_is_trained_and_resumed_but_no_part_of_the_model(toy):
    state = assert_resumes_exactly(
        toy, f"{MICRO} {CONTRASTIVE} optim.name=muon train.ema_decay=0.5"
    )
    assert state["muon.momentum.loss_terms.contrastive.head.weight"].any()
    assert toy.record("whole")["starts"][0]["plan"]["cpu_kernels"]
    assert "train.loss_terms" in toy.fails("train --user-dir ideas --run whole train.loss_terms=[]")
    forget_plugins()
    toy("average --run whole")
    assert len(toy("generate --run whole").stdout.splitlines()) == 8
    assert not [n for n in load_file(toy.run("whole") / "last/model.safetensors") if "head" in n]


@pytest.mark.parametrize(
    "settings", ["train.lora_rank=2", pytest.param("train.precision=fp16", marks=pytest.mark.slow)]
)
def test_a_term_goes_with_fine_tuning(trained, tmp_path, settings, recwarn):
    (tmp_path / "ideas").rename(trained.root / "ideas")
    assert_resumes_exactly(trained, f"--init-from runs/mine/last {CONTRASTIVE} {settings}")
    forget_plugins()
    assert Translator.load(trained.run("whole") / "last").translate(["A dog runs."])[0]


def test_experts_translate_though_most_get_no_token(toy, monkeypatch):
    settings = f"{MICRO} {EXPERTS} {SHORT} model.activation_dropout=0.1 train.max_tokens=40"
    toy(f"train --user-dir ideas --run a {settings} train.precision=bf16 train.max_steps=1")
    monkeypatch.setattr(packing, "SMALLEST_FOR_PLUGINS", {"float32": 0, "int8": 0})
    line = demo_lines("test.en")[:1]
    for precision in ("float32", "int8"):
        translator = Translator.load(toy.run("a") / "last", precision=precision)
        assert translator.translate(line, beam=1, min_len=2)[0]


@pytest.mark.parametrize(
    ("name", "code", "message"),
    [
        ("x", "lambda output, batch: output.encoder_states[0]", "x has the shape [16], but must"),
        ("x", "lambda output, batch: 1.0", "x has the type float"),
        ("x", "lambda output, batch: output.logits", "With the loss_term x: AttributeError"),
        ("x", "lambda output: 0", "must take (output, batch)"),
        ("x,x", "lambda output, batch: 0", "has x more than once"),
        ("kl", "lambda output, batch: batch.target.sum()", "already has a figure named kl"),
        ("lr", "lambda output, batch: batch.target.sum()", "already has a figure named lr"),
        (
            "x",
            "type('Lazy', (torch.nn.Sequential,), {'__init__': lambda self: "
            "torch.nn.Sequential.__init__(self, torch.nn.LazyLinear(2))})",
            "Let its constructor take",
        ),
    ],
)
def test_a_faulty_term_is_named_before_any_training(toy, name, code, message):
    plugin = write_plugin(toy, f"nmt.register('loss_term', '{name.split(',')[0]}')({code})")
    settings = f"{MICRO} train.criterion=rdrop train.loss_terms=[{name}]"
    errors = toy.fails(f"train {plugin} --run a {settings}")
    assert message in errors and "Training without" not in errors
    assert not toy.checkpoints("a")
