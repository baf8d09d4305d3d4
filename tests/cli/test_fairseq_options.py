"""Options pasted from a fairseq command."""

import pytest
import yaml

from nmt.config.overrides import is_override, parse_overrides
from nmt_cli.fairseq_options import READINGS
from nmt_cli.main import main
from tests.helpers import MICRO

IWSLT = (
    "--arch transformer_iwslt_de_en --share-decoder-input-output-embed --optimizer adam "
    "--adam-betas '(0.9, 0.997)' --clip-norm 0.0 --lr=5e-4 --lr-scheduler inverse_sqrt "
    "--warmup-updates 300 --dropout 0.3 --criterion label_smoothed_cross_entropy "
    "--max-tokens 4096 --update-freq 2 --eval-bleu --eval-bleu-remove-bpe --fp16 --max-update 900 "
    "--encoder-attention-heads 2"
)


def test_a_training_command_gives_the_same_settings_here(nmt):
    result = nmt(f"train {IWSLT} --print-config")
    config = yaml.safe_load(result.stdout)
    wanted = {
        "model": {"d_model": 512, "d_ff": 1024, "heads": 2, "pre_norm": False, "dropout": 0.3},
        "optim": {"name": "adam", "lr": 5e-4, "beta2": 0.997, "clip_norm": None},
        "train": {"tokens_per_update": 8192, "max_steps": 900, "precision": "fp16"},
    }
    assert {name: {key: config[name][key] for key in own} for name, own in wanted.items()} == wanted
    assert "optim.warmup_steps=300" in result.stderr
    assert "no use for --eval-bleu, --eval-bleu-remove-bpe." in result.stderr
    assert "both the encoder and the decoder: --encoder-attention-heads." in result.stderr


def settings(nmt, words):
    return yaml.safe_load(nmt(f"train {words} --print-config").stdout)


TORCHRUN = {"RANK": "0", "WORLD_SIZE": "8", "MASTER_ADDR": "127.0.0.1", "LOCAL_RANK": "0"}
ONE_ON_EACH_MACHINE = {"RANK": "0", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}


@pytest.mark.parametrize(
    ("words", "gpus", "environment", "devices"),
    [
        ("", 0, {}, 1),
        ("--devices 8", 0, {}, 8),
        ("train.devices=8", 0, {}, 8),
        ("--distributed-world-size 8", 0, {}, 8),
        ("--distributed-world-size 8 --devices 8", 0, {}, 8),
        ("", 8, {}, 8),
        ("--devices 2", 8, {}, 2),
        ("", 4, TORCHRUN, 8),
        ("--distributed-world-size 8", 4, TORCHRUN, 8),
        ("", 4, ONE_ON_EACH_MACHINE, 8),
        ("--devices 2", 0, ONE_ON_EACH_MACHINE, 2),
        ("--corpus demo-en-de -m seed=1,2", 8, {}, 1),
    ],
)
def test_an_update_is_fairseqs_on_all_devices(nmt, monkeypatch, words, gpus, environment, devices):
    monkeypatch.setattr("nmt.runtime.devices.count_gpus", lambda: gpus)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    train = settings(nmt, f"--max-tokens 3584 --update-freq 16 {words}")["train"]
    assert (train["max_tokens"], train["tokens_per_update"]) == (3584, 3584 * 16 * devices)


@pytest.mark.parametrize("run", ["--run a", "--corpus toy --reverse"])
def test_the_same_command_continues_on_other_devices(toy, monkeypatch, run):
    command = f"train {run} {MICRO.rpartition(' ')[0]} --max-tokens 50 --update-freq 2"
    with monkeypatch.context() as first_machine:
        first_machine.setattr("nmt.api.fairseq_update.count_devices", lambda _: 4)
        toy(f"{command} --max-update 1")
    assert "keeps its updates of 400 tokens" in toy(f"{command} --max-update 2").stderr
    (folder,) = (toy.root / "runs").glob("[!.]*")
    assert toy.checkpoints(folder.name)[-1] == 2
    assert yaml.safe_load((folder / "config.yaml").read_text())["train"]["tokens_per_update"] == 400
    assert "400 -> 150" in toy.fails(command.replace("--update-freq 2", "--update-freq 3"))


def test_the_search_of_validation(nmt):
    search = '{"beam": 7, "max_len_a": 1.2, "max_len_b": 10, "lenpen": 0.8}'
    config = settings(nmt, f"--eval-bleu --eval-bleu-args '{search}'")
    wanted = {"max_len_a": 1.2, "max_len_b": 10, "lenpen": 0.8, "length_penalty": "power"}
    assert config["train"]["valid_beam"] == 7
    assert {key: config["search"][key] for key in wanted} == wanted
    assert settings(nmt, "--eval-bleu-args {}")["train"]["valid_beam"] == 5


@pytest.mark.parametrize(
    ("recipe", "words", "key", "value"),
    [
        ("finetune", "--clip-norm 0.0", "optim.clip_norm", None),
        ("finetune", "--patience -1", "train.patience", None),
        (
            "low_resource",
            "--criterion label_smoothed_cross_entropy",
            "train.criterion",
            "cross_entropy",
        ),
    ],
)
def test_fairseqs_defaults_beat_the_recipe_where_they_are_given(toy, recipe, words, key, value):
    section, name = key.split(".")
    assert settings(toy, f"recipe={recipe}")[section][name] != value
    assert settings(toy, f"recipe={recipe} {words}")[section][name] == value


def test_the_lowest_rate_is_the_cosines_floor_or_is_named(nmt):
    config = settings(nmt, "--lr 0.002 --min-lr 0.0005 --lr-scheduler cosine")
    assert config["optim"]["parts"]["cosine"]["floor"] == 0.25
    notes = nmt("train --min-lr 1e-9 --warmup-init-lr 1e-7 --print-config").stderr
    assert "no use for --min-lr, --warmup-init-lr." in notes and "rises from zero" in notes


def test_max_tokens_alone_keeps_its_own_meaning(nmt):
    config = yaml.safe_load(nmt("train --max-tokens 77 --print-config").stdout)["train"]
    assert config["max_tokens"] == 77 != config["tokens_per_update"]


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("train data-bin/x --lr 1 --batch-size 8", ["--from-fairseq data-bin/x", "tokens_per_up"]),
        ("train --arch lstm", ["--arch lstm: give model="]),
        ("train --encoder-embed-dim 8 --decoder-embed-dim 16", ["model.d_model two values"]),
        ("train --update-freq 4", ["beside --max-tokens"]),
        ("train --eval-bleu-args beam=5", ["a JSON object"]),
        ("train --eval-bleu-args '{\"unkpen\": 1}'", ["leave out unkpen"]),
        ("train --lr", ["needs a value"]),
        ("train --lr 1 --lr 2", ["twice"]),
        ("train --lr 1 --frobnicate 3", ["--frobnicate"]),
        ("generate --path a.pt --score-reference", ["nmt import", "--log-prob"]),
    ],
)
def test_what_works_otherwise_gets_our_equivalent(nmt, words, advice):
    errors = nmt.fails(words)
    assert all(each in errors for each in advice)


def test_generate_takes_them_too_and_leaves_our_options_values_alone(trained):
    ours = trained("generate --model runs/mine/best --corpus demo --split valid --beam 2").stdout
    pasted = "--path runs/mine/best --gen-subset valid --remove-bpe sentencepiece --cpu"
    assert trained(f"generate {pasted} --corpus demo --beam 2").stdout == ours
    assert trained("generate -i - --prefix --cpu", "A dog.").stdout.startswith("--cpu")


@pytest.mark.parametrize("name", READINGS)
def test_each_reading_names_a_real_setting_or_option_and_hides_none_of_ours(name):
    flags = {flag for option in main.commands[name].params for flag in option.opts}
    assert not flags & READINGS[name].keys()
    for reading in READINGS[name].values():
        try:
            words = reading.words("1")
        except ValueError:
            continue
        for word in words:
            assert parse_overrides([word]) if is_override(word) else word.split("=")[0] in flags
