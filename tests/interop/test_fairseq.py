"""transformers' ports stand in for fairseq's models here. test_real_fairseq.py uses fairseq."""

import json
import math
import os
import re
import sys
import types

import numpy as np
import pytest
import sacrebleu
import torch
from omegaconf import OmegaConf
from torch.testing import assert_close

from nmt import Translator
from nmt.model.folder import ModelFolder
from nmt.text.lines import read_lines
from tests.helpers import write_lines
from tests.interop.common import our_logits
from tests.interop.stand_ins import stand_in, write_token_files

WORDS = [f"w{n}" for n in range(16)]
COMMAND = "import model.pt -s en -t de --output ours"


def save(cli, checkpoint, words=WORDS, **options):
    torch.save(checkpoint, cli.root / "model.pt", **options)
    write_lines(cli.root / "dict.txt", [f"{word} 1" for word in words])


def as_old(checkpoint, monkeypatch):
    meters = types.ModuleType("fairseq.meters")
    meters.AverageMeter = type("AverageMeter", (), {"__module__": "fairseq.meters"})
    monkeypatch.setitem(sys.modules, "fairseq", types.ModuleType("fairseq"))
    monkeypatch.setitem(sys.modules, "fairseq.meters", meters)
    meter = meters.AverageMeter()
    meter.val = np.float64(1.5)
    weights = {}
    for name, tensor in checkpoint["model"].items():
        if ".q_proj." in name:
            thirds = [checkpoint["model"][name.replace("q_proj", f"{x}_proj")] for x in "qkv"]
            weights[name.replace("q_proj.", "in_proj_")] = torch.cat(thirds)
        elif not re.search(r"\.[kv]_proj", name):
            if name.startswith("encoder"):
                name = name.replace("self_attn_layer_norm", "layer_norms.0")
                name = name.replace("final_layer_norm", "layer_norms.1")
            weights[name] = tensor
    return {"args": checkpoint["cfg"]["model"], "model": weights, "extra_state": {"loss": meter}}


def as_hydra(checkpoint):
    nested = {"_name": "transformer", "encoder": {}, "decoder": {}}
    for key, value in vars(checkpoint["cfg"]["model"]).items():
        stack, _, name = key.partition("_")
        nested.get(stack, nested)[name if stack in nested else key] = value
    return checkpoint | {
        "cfg": OmegaConf.create({"model": nested, "task": {"_name": "translation"}})
    }


@pytest.mark.parametrize("layout", ["new", "old", "hydra"])
@pytest.mark.parametrize("pre_norm", [True, False])
def test_logits_are_those_of_a_port(nmt, monkeypatch, pre_norm, layout):
    theirs, checkpoint = stand_in(pre_norm)
    convert = {"new": dict, "old": lambda c: as_old(c, monkeypatch), "hydra": as_hydra}[layout]
    save(nmt, convert(checkpoint), _use_new_zipfile_serialization=layout != "old")
    nmt(COMMAND)
    source, target = [5, 9, 3, 19, 2], [7, 4, 11, 2]
    expected = theirs(
        torch.tensor([source]), decoder_input_ids=torch.tensor([[2, 7, 4, 11]])
    ).logits
    assert_close(our_logits(nmt.root / "ours", source, target), expected[0], atol=1e-4, rtol=0)
    assert ModelFolder(nmt.root / "ours").vocabulary.source.encode(["w1  w5 new w15"]) == [
        source[:-1]
    ]
    search = json.loads((nmt.root / "ours/config.json").read_text())["model"]["search"]
    assert [search[key] for key in ("beam", "length_penalty", "stop", "max_len_b")] == [
        5,
        "power",
        "first",
        200,
    ]


@pytest.mark.parametrize("codes", [["#version: 0.2", "d o", "do g</w>"], ["d o 9", "do g</w> 5"]])
def test_bpe_codes_with_moses(nmt, codes):
    words = ["dog", "do@@", "t", "&apos;@@", "s", "@@@", "-@@", "@", "@-@", "A", "."]
    save(nmt, stand_in()[1], words + WORDS[len(words) :])
    write_lines(nmt.root / "codes", codes)
    nmt("import model.pt -s en -t de --bpe-codes codes --no-moses --output split")
    assert ModelFolder(nmt.root / "split").vocabulary.source.tokenised("A dog.") == "A dog."
    assert "was tokenised by Moses" in nmt(f"{COMMAND} --bpe-codes codes").stderr
    tokenizer = ModelFolder(nmt.root / "ours").vocabulary.source
    (ids,) = tokenizer.encode(["A dot-dog."])
    assert tokenizer.pieces(ids) == ["A", "do@@", "t", "@@@", "-@@", "@", "dog", "."]
    assert tokenizer.decode(ids) == "A dot-dog."
    for format in ("ctranslate2", "transformers"):
        assert "Checked" in nmt(f"export --model ours --format {format} -o {format}").stderr


@pytest.mark.parametrize(
    ("settings", "weights", "named"),
    [
        ({"arch": "lightconv"}, {}, "the architecture lightconv"),
        ({"decoder_attention_heads": 4}, {}, "decoder_attention_heads 4"),
        ({"activation_fn": "gelu_accurate"}, {}, "gelu_accurate"),
        ({"cross_self_attention": True}, {}, "--cross-self-attention"),
        ({}, {"decoder.layers.0.attn_ln.weight": torch.ones(16)}, "attn_ln"),
        ({}, {"decoder.version": torch.tensor([2.0])}, "without a norm at its top"),
    ],
)
def test_what_cannot_be_represented_is_refused_by_name(nmt, settings, weights, named):
    _, checkpoint = stand_in()
    vars(checkpoint["cfg"]["model"]).update(settings)
    checkpoint["model"] |= weights
    save(nmt, checkpoint)
    assert named in nmt.fails(COMMAND)
    assert not (nmt.root / "ours").exists()


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickle_cannot_run_code_and_damage_is_named(nmt, zipped):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(nmt.root / "ran"),)

    _, checkpoint = stand_in()
    save(nmt, checkpoint | {"extra_state": Payload()}, _use_new_zipfile_serialization=zipped)
    assert "mkdir, which is not on the allow-list" in nmt.fails(COMMAND)
    assert not (nmt.root / "ran").exists()
    save(nmt, checkpoint, WORDS[1:], _use_new_zipfile_serialization=zipped)
    assert "dict.txt gives 19 symbols" in nmt.fails(COMMAND)
    whole = (nmt.root / "model.pt").read_bytes()
    for size in (0, 100, len(whole) // 2, len(whole) - 9):
        (nmt.root / "model.pt").write_bytes(whole[:size])
        assert "cut short" in nmt.fails(COMMAND)


def test_a_data_bin_becomes_text(nmt):
    write_lines(nmt.root / "bin/dict.en.txt", ["do@@ 1", "g 1", "&apos;s 1"])
    write_lines(nmt.root / "bin/dict.de.txt", ["▁Hu 1", "nd 1"])
    for split in ("train", "train1", "test1"):
        write_token_files(nmt.root / "bin", f"{split}.en-de.en", [[4, 5, 6, 2]])
        write_token_files(nmt.root / "bin", f"{split}.en-de.de", [[4, 5, 4, 2]])
    command = "prepare x --from-fairseq bin --moses cleaning.drop_overlap=false"
    assert "1 train, 1 test1 pairs" in nmt(command).stderr
    assert (nmt.root / "data/x/train.en").read_text() == "dog's\n"
    assert (nmt.root / "data/x/test1.de").read_text() == "Hund Hu\n"
    write_lines(nmt.root / "bin/dict.de.txt", ["▁Hu 1"])
    assert "an id lies outside" in nmt.fails(command)
    (nmt.root / "bin/test1.en-de.en.bin").write_bytes(b"\4\0")
    assert "test1.en-de.en.bin is damaged" in nmt.fails(command)


def tagged(lines):
    fields = (line.split("\t") for line in lines if re.match(r"[STHDP]-\d+\t", line))
    return {tag: values for tag, *values in fields}


@pytest.fixture
def real(nmt, public_data):
    folder = public_data / "fairseq-multi30k"
    files = ["--dict-dir", folder / "data-bin", "--spm", folder / "sentencepiece.model"]
    nmt(["import", folder / "checkpoint.pt", *files, "--output", "ours"])
    return folder, tagged(read_lines(folder / "generate.beam4.txt"))


def test_a_real_model_gives_fairseqs_scores(nmt, real):
    _, theirs = real
    sources = [theirs[f"S-{n}"][0] for n in range(20)]
    found = Translator.load(nmt.root / "ours").alternatives(sources, beam=4, lenpen=0.6)
    for number, (best,) in enumerate(found):
        score, text = theirs[f"D-{number}"]
        assert (best.text, best.score / math.log(2)) == (
            text,
            pytest.approx(float(score), abs=1e-3),
        )


@pytest.mark.slow
def test_a_real_model_gives_fairseqs_output_on_a_whole_test_set(nmt, real, public_data):
    folder, theirs = real
    nmt(["prepare", "bin", "--from-fairseq", folder / "data-bin"])
    lines = nmt("generate --model ours --beam 4 --lenpen 0.6 --format fairseq").stdout.splitlines()
    ours = tagged(lines)
    assert ours.keys() == theirs.keys() and "BLEU" in lines[-1]
    same = [n for n in range(1000) if ours[f"H-{n}"][1] == theirs[f"H-{n}"][1]]
    gaps = [abs(float(ours[f"H-{n}"][0]) - float(theirs[f"H-{n}"][0])) for n in same]
    references = list(read_lines(public_data / "multi30k/test_2016_flickr.de.gz"))
    bleu = sacrebleu.corpus_bleu([ours[f"D-{n}"][1] for n in range(1000)], [references]).score
    print(f"{len(same)} lines the same, scores within {max(gaps):.1e}, BLEU {bleu:.2f}")
    assert len(same) >= 995 and max(gaps) < 1e-3 and bleu == pytest.approx(32.39, abs=0.05)
