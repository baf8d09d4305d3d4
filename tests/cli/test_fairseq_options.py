"""Options pasted from a fairseq command."""

import pytest
import yaml

from nmt.config.overrides import is_override, parse_overrides
from nmt_cli.fairseq_options import READINGS
from nmt_cli.main import main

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
    assert "no use for --clip-norm, --criterion, --eval-bleu, --eval-bleu-rem" in result.stderr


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
