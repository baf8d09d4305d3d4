"""COMET is checked here against its formulas. test_real_comet.py has the package itself."""

import json
import os
import shutil

import huggingface_hub
import pytest
import torch

import nmt as library
from nmt.scoring import comet
from tests.helpers import MICRO, demo_lines, write_lines
from tests.scoring.tiny_comet import make_comet, tokenizer

SOURCE, REFERENCE = demo_lines("test.en")[:6], demo_lines("test.de")[:6]
OUTPUT = ["", *(line.replace("e", "a") for line in REFERENCE[1:])]
COMET = "score --hyp hyp --ref ref --source src --metric comet score.parts.comet.model=judge"
QE = "score --hyp hyp --source src --metric comet-qe score.parts.comet-qe.model=judge"


@pytest.fixture
def files(nmt):
    for name, lines in {"src": SOURCE, "ref": REFERENCE, "hyp": OUTPUT}.items():
        write_lines(nmt.root / name, lines)
    return nmt


@pytest.fixture
def loads(monkeypatch):
    """This list grows whenever a model's weights are read."""
    calls, read = [], comet.read_checkpoint
    monkeypatch.setattr(comet, "read_checkpoint", lambda path: calls.append(path) or read(path))
    return calls


def by_sentence(cli, command):
    rows = map(json.loads, cli(f"{command} --by-sentence --json").stdout.splitlines())
    return [row.get("comet", row.get("comet-qe")) for row in rows]


class Plain:
    """This computes one sentence at a time, without padding."""

    def __init__(self, encoder, weights, shares=(0, 0.3, 0.7), norm=False):
        self.encoder, self.weights, self.shares, self.norm = encoder, weights, shares, norm

    def states(self, *texts):
        ids = torch.tensor([tokenizer()("</s></s>".join(texts))["input_ids"]])
        layers = [each[0] for each in self.encoder(ids, output_hidden_states=True).hidden_states]
        if self.norm:
            layers = [(each - each.mean()) / each.std(correction=0) for each in layers]
        return 1.5 * sum(share * each for share, each in zip(self.shares, layers, strict=True))

    def head(self, *parts):
        w = {name.removeprefix("estimator.ff."): each for name, each in self.weights.items()}
        hidden = torch.tanh(w["0.weight"] @ torch.cat(parts) + w["0.bias"])
        return (w["3.weight"] @ hidden + w["3.bias"]).item()

    def regression(self, *texts):
        h, s, r = (self.states(text).mean(0) for text in texts)
        return self.head(h, r, h * r, (h - r).abs(), h * s, (h - s).abs())

    def referenceless(self, *texts):
        h, s = (self.states(text).mean(0) for text in texts)
        return self.head(h, s, h * s, (h - s).abs())

    def unified(self, *texts):
        return self.head(self.states(*texts)[0])


def close_to(scores):
    return pytest.approx(list(scores), abs=1e-5)


def test_a_regression_model_with_one_reference_and_with_two(files):
    plain = Plain(*make_comet(files.root / "judge"))
    first = list(map(plain.regression, OUTPUT, SOURCE, REFERENCE))
    assert by_sentence(files, COMET) == close_to(first)
    line = files(COMET).stdout
    assert line.startswith(f"COMET = {sum(first) / 6:.4f}  nrefs:1|model:judge|weights:")
    second = map(plain.regression, OUTPUT, SOURCE, OUTPUT)
    means = ((a + b) / 2 for a, b in zip(first, second, strict=True))
    assert by_sentence(files, f"{COMET} --ref hyp") == close_to(means)
    assert "needs a reference" in files.fails(QE)
    assert "comet needs --source" in files.fails(COMET.replace("--source src", ""))
    assert "comet needs --ref" in files.fails(COMET.replace("--ref ref", ""))


def test_a_model_without_a_reference(files):
    made = make_comet(files.root / "judge", "referenceless_regression_metric", layer_norm=True)
    expected = close_to(map(Plain(*made, norm=True).referenceless, OUTPUT, SOURCE))
    assert by_sentence(files, QE) == expected == by_sentence(files, COMET)
    result = files(f"{QE} --device cpu")
    assert result.stdout.startswith("COMET-QE = ") and "nrefs:0" in result.stdout
    assert "only checked" not in result.stderr


def test_a_unified_model_and_cometkiwis_patch(files):
    plain = Plain(*make_comet(files.root / "judge", "unified_metric"))
    assert by_sentence(files, QE) == close_to(map(plain.unified, OUTPUT, SOURCE))
    readings = [[SOURCE], [REFERENCE], [SOURCE, REFERENCE]]
    three = zip(*(map(plain.unified, OUTPUT, *each) for each in readings), strict=True)
    assert by_sentence(files, COMET) == close_to(sum(each) / 3 for each in three)
    path = files.root / "judge/hparams.yaml"
    path.write_text(path.read_text().replace("sparsemax", "sparsemax_patch"))
    plain.shares = torch.tensor([-1.0, 0.4, 0.8]).softmax(0)
    assert by_sentence(files, QE) == close_to(map(plain.unified, OUTPUT, SOURCE))


def test_scores_are_cached_until_the_text_or_the_model_changes(files, loads):
    make_comet(files.root / "judge")
    first = files(COMET).stdout
    assert files(COMET).stdout == first and len(loads) == 1
    both = json.loads(files(f"{COMET} --hyp ref --hyp src --json").stdout)
    assert len(loads) == 2 and {"ci", "p_value"} < set(both["ref"]["comet"])
    for damaged in (files.root / "cache/scores").iterdir():
        damaged.write_text("{")
    assert files(COMET).stdout == first
    write_lines(files.root / "src", SOURCE[::-1])
    assert (second := files(COMET).stdout) != first
    make_comet(files.root / "judge", seed=1)
    assert files(COMET).stdout.split()[2] != second.split()[2]


def test_a_name_on_the_hub_is_downloaded_and_signed(files, monkeypatch):
    make_comet(files.root / "stored")
    names = []

    def download(name, file):
        names.append(name)
        return files.root / "stored" / file

    texts = {"references": REFERENCE, "source": SOURCE, "metrics": ["comet"]}
    with pytest.raises(library.NmtError, match="did not give its hparams"):
        library.score(OUTPUT, **texts)  # The tests run with the Hub switched off.
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert "|model:Unbabel/wmt22-comet-da|" in library.score(OUTPUT, **texts)["comet"].signature
    assert set(names) == {"Unbabel/wmt22-comet-da"}


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


def test_a_faulty_model_is_named_and_runs_no_code(files):
    assert "There is no COMET model judge" in files.fails(COMET)
    make_comet(files.root / "judge", pool="max")
    assert "pool=max" in files.fails(COMET)
    make_comet(files.root / "judge", class_identifier="xcomet_metric")
    assert "xcomet_metric, which nmt cannot run" in files.fails(COMET)
    make_comet(files.root / "judge")
    path = files.root / "judge/checkpoints/model.ckpt"
    whole = torch.load(path)
    torch.save(whole | {"callbacks": MakesAFolder()}, path)
    assert "Nothing was run" in files.fails(COMET) and not (files.root / "made").exists()
    state = {k: v for k, v in whole["state_dict"].items() if "layer.1.output" not in k}
    torch.save(whole | {"state_dict": state}, path)
    assert "no whole COMET checkpoint" in files.fails(COMET)
    torch.save(whole, path)
    (files.root / "judge/encoder/tokenizer.json").unlink()
    assert "tokeniser of" in files.fails(COMET)
    shutil.rmtree(files.root / "judge/checkpoints")
    assert "model.ckpt is missing" in files.fails(COMET)


def test_comet_chooses_the_best_model_and_is_loaded_once(toy, loads):
    make_comet(toy.root / "judge")
    toy(
        f"train --run a {MICRO} train.max_steps=6 train.validate_every=2 search.max_len_b=3 "
        "train.best_metric=comet score.parts.comet.model=judge"
    )
    assert len(loads) == 1
    best = max(entry["valid_comet"] for entry in toy.log("a") if "valid_comet" in entry)
    toy("generate --split valid --beam 1")
    scored = json.loads(toy("score --split valid --metric comet --json").stdout)
    assert scored["comet"]["score"] == pytest.approx(best, abs=1e-5)
    assert f"{best:.4f}" in toy("runs").stdout
