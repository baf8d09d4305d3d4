import subprocess
import sys

import pytest
import yaml
from click.shell_completion import BashComplete

from nmt.config.presets import PresetLibrary
from nmt.config.settings import Config
from nmt.config.validation import flatten, settings_of
from nmt_cli.main import main
from tests.helpers import MICRO, ROOT, write_lines


def printed(cli, command):
    return flatten(Config, yaml.safe_load(cli(f"{command} --print-config").stdout))


@pytest.mark.parametrize("command", main.commands)
def test_every_command_prints_every_setting_and_writes_nothing(nmt, command):
    required = {
        "import": "model.pt -o out",
        "export": "--format transformers -o out",
        "distill": "--teacher model",
        "corpora": "-s en -t yo",
    }
    config = printed(nmt, f"{command} {required.get(command, '')} seed=7")
    assert set(config) == {key for key in settings_of(Config) if not key.endswith(".parts")}
    assert config["seed"] == 7
    assert not list(nmt.root.iterdir())


def test_the_settings_of_a_reverse_are_shown_before_it_is_made(toy):
    before = sorted(toy.root.rglob("*"))
    shown = printed(toy, "train --reverse")
    assert sorted(toy.root.rglob("*")) == before
    assert (shown["corpus.name"], shown["corpus.source_lang"]) == ("toy-reversed", "de")
    toy("prepare toy --reverse")
    assert printed(toy, "train --reverse") == shown


def test_help_imports_nothing_heavy():
    code = "import sys, nmt_cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert not {"torch", "numpy", "hydra", "rich"} & set(loaded)


@pytest.mark.parametrize("group", ["corpus", "model", "recipe"])
def test_every_preset_composes(nmt, group):
    names = PresetLibrary([]).names(group)
    key = "corpus.name" if group == "corpus" else f"presets.{group}"
    assert [printed(nmt, f"train {group}={name}")[key] for name in names] == names


@pytest.mark.parametrize(
    ("choice", "shape", "steps"),
    [
        ("model=transformer_base", [6, 512, 2048, 8, 0.1], 100_000),
        ("+model=transformer_big", [6, 1024, 4096, 16, 0.3], 300_000),
    ],
)
def test_the_papers_settings(nmt, choice, shape, steps):
    config = printed(nmt, f"train {choice} recipe=paper")
    keys = ["decoder_layers", "d_model", "d_ff", "heads", "dropout"]
    assert [config[f"model.{key}"] for key in keys] == shape
    assert [config[f"optim.{key}"] for key in ("beta1", "beta2", "eps")] == [0.9, 0.98, 1e-9]
    assert (config["train.max_steps"], config["train.tokens_per_update"]) == (steps, 25_000)
    assert (config["search.beam"], config["search.lenpen"]) == (4, 0.6)
    assert not config["model.pre_norm"] and config["train.label_smoothing"] == 0.1


def test_muon_is_the_default_only_where_it_was_measured(nmt):
    assert printed(nmt, "train corpus=multi30k-en-de")["optim.name"] == "muon"
    assert printed(nmt, "train corpus=multi30k-en-de model=transformer_big")["optim.name"] == "adam"


def test_one_limit_replaces_a_presets_other(nmt):
    config = printed(nmt, "train corpus=multi30k-en-de train.max_steps=1e4")
    assert (config["train.max_steps"], config["train.max_epochs"]) == (10_000, None)


def test_a_users_presets_layer_in_order(nmt):
    folder = nmt.root / "my conf, é"
    rates = "dropout: {0}, attention_dropout: {0}"
    presets = {
        "model/wide": f"{{defaults: [transformer_tiny, _self_], d_ff: 99, {rates.format(0.01)}}}",
        "recipe/calm": f"{{defaults: [fast, _self_], model: {{{rates.format(0.02)}}}}}",
        "corpus/news": "{presets: {model: wide, recipe: calm}, "
        "for_model: {wide: {model: {dropout: 0.03}}, other: {seed: 9}}}",
    }
    for name, text in presets.items():
        write_lines(folder / f"{name}.yaml", [text])
    command = f"train --config-dir '{folder}' --corpus news"
    config = printed(nmt, command)
    keys = ["d_model", "d_ff", "attention_dropout", "dropout"]
    assert [config[f"model.{key}"] for key in keys] == [128, 99, 0.02, 0.03]
    assert (config["optim.name"], config["seed"]) == ("muon", 1)
    assert printed(nmt, f"{command} model.dropout=0.04")["model.dropout"] == 0.04


def test_an_edited_preset_reaches_a_run_that_continues(toy):
    command = f"train --run a --config-dir conf recipe=mine {MICRO}"
    for steps in (1, 2):
        write_lines(toy.root / "conf/recipe/mine.yaml", [f"train: {{max_steps: {steps}}}"])
        assert f"Finished at step {steps}" in toy(command).stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: {max_step: 1}", "Did you mean train.max_steps?"),
        ("corpus: {target_lang: no}", "write 'no'"),
        ("train: {max_steps: [", "line"),
        ("defaults: [missing]", "missing"),
        ("defaults: [mine]", "extends itself"),
        ("train: 5", "is a section"),
        ("for_model: {transformer_tiny: 5}", "for_model must map names to settings"),
        ("for_size: [5]", "for_size must map numbers of training pairs"),
        ("seed: ${nothing}", "nothing"),
        ("- a list", "mine.yaml"),
    ],
)
def test_a_faulty_preset_is_named(nmt, text, message):
    write_lines(nmt.root / "conf/recipe/mine.yaml", [text])
    error = nmt.fails("train --config-dir conf recipe=mine --print-config")
    assert "mine.yaml" in error and message in error


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("train.max_step=1", "Did you mean train.max_steps?"),
        ("dropout=0.1", "Did you mean model.dropout?"),
        ("trian.log_every=1", "Did you mean train.log_every?"),
        ("+model=transformer_bg", "Did you mean transformer_big?"),
        ("model.activation=rleu", "Did you mean relu?"),
        ("model.dropout=1", "model.dropout should be less than 1"),
        ("train.max_steps=many", "should be a valid integer, not 'many'"),
        ("train.max_steps=1,000", "without commas"),
        ("model.heads=7", "does not divide"),
        ("optim.lr=nan", "should be a finite number"),
        ("train.max_epochs=null train.max_steps=null", "needs an end"),
    ],
)
def test_a_faulty_override_gets_a_remedy(nmt, argument, message):
    assert message in nmt.fails(f"train {argument} --print-config")


def test_a_setting_that_the_command_ignores_gets_a_warning(toy):
    assert "makes no use of model.dropout" in toy("bpe model.dropout=0.2").stderr


def test_the_workspace_can_lie_elsewhere(nmt, monkeypatch):
    assert "nmt bpe --workdir there" in nmt("prepare demo-en-de --workdir there").stderr
    monkeypatch.setenv("NMT_WORKDIR", "there")
    assert "Using the corpus demo-en-de" in nmt("bpe").stderr
    assert [path.name for path in nmt.root.iterdir()] == ["there"]


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("gen", ["generate"]),
        ("train --corpus to", ["toy"]),
        ("prepare multi30k-en-d", ["multi30k-en-de"]),
        ("train optim.warm", ["optim.warmup_steps="]),
        ("train recipe=q", ["recipe=quality"]),
    ],
)
def test_the_shell_is_offered_completions(toy, monkeypatch, typed, offered):
    monkeypatch.chdir(toy.root)
    *words, last = typed.split()
    completions = BashComplete(main, {}, "nmt", "_NMT_COMPLETE").get_completions(words, last)
    assert [each.value for each in completions] == offered
