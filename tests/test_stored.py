"""What a released version stored must open in every later one."""

import json
import math
import shutil

import pytest

from nmt import Translator, list_runs
from nmt.storage.files import content_hash, file_hash
from nmt.storage.migrations import FORMAT_VERSION
from tests.helpers import ROOT, Cli, write_lines

FIXTURES = sorted((ROOT / "tests/fixtures").glob("format-*"))
LORA = ROOT / "tests/fixtures/lora-3"  # Of a random T5, with a letter added.


@pytest.fixture(params=[*FIXTURES, LORA], ids=lambda folder: folder.name)
def stored(request, tmp_path):
    """`expected.json` holds what the version that wrote the workspace went on to compute."""
    cli = Cli(shutil.copytree(request.param, tmp_path / "stored"))
    return cli, json.loads((cli.root / "expected.json").read_text("utf-8"))


def test_each_format_has_its_workspace():
    assert [path.name for path in FIXTURES] == [f"format-{n + 1}" for n in range(FORMAT_VERSION)]


def test_its_models_translate_as_they_did(stored):
    cli, expected = stored
    for model, translations in expected["translations"].items():
        assert Translator.load(cli.root / model).translate(expected["sources"]) == translations
    assert json.loads(cli("score --json").stdout)["chrf"]["score"] == pytest.approx(
        expected["chrf"]
    )


def test_its_run_continues_as_it_would_have(stored):
    cli, expected = stored
    cli(expected["continue"])
    assert cli.log("old")[-1]["loss"] == pytest.approx(expected["loss"], abs=1e-3)


def test_its_run_is_listed_with_its_best_validation_and_its_time(stored):
    cli, _ = stored
    best = min(cli.log("old"), key=lambda entry: entry.get("valid_loss", math.inf))
    (run,) = list_runs("old", workdir=cli.root).runs
    assert (run.best_step, run.best["loss"]) == (best["step"], best["valid_loss"])
    assert run.seconds >= cli.log("old")[-1]["seconds"] > 0


@pytest.mark.parametrize("stored", FIXTURES, indirect=True, ids=lambda folder: folder.name)
def test_its_corpus_and_token_files_need_no_rework(stored):
    cli, _ = stored
    assert "Wrote" not in cli("binarize").stderr


def test_a_multilingual_workspace_of_format_3_translates_scores_and_continues(tmp_path):
    cli = Cli(shutil.copytree(ROOT / "tests/fixtures/multilingual-3", tmp_path / "stored"))
    expected = json.loads((cli.root / "expected.json").read_text("utf-8"))
    translator = Translator.load(cli.run("old") / "last")
    for code, translations in expected["translations"].items():
        assert translator.translate(expected["sources"], target_lang=code) == translations
    table = cli("score --split all --json")
    assert json.loads(table.stdout)["means"]["old"]["chrf"] == pytest.approx(expected["chrf"])
    assert "Translating" not in table.stderr and "Wrote" not in cli("binarize").stderr
    cli(expected["continue"])
    assert cli.log("old")[-1]["loss"] == pytest.approx(expected["loss"], abs=1e-3)


def test_a_format_1_corpus_keeps_its_cleaning_and_defaults(nmt):
    """Its manifest is rebuilt here as format 1 wrote it, around files that are still there."""
    write_lines(nmt.root / "x.en", ["Same", "Twice", "Twice"] * 20)
    write_lines(nmt.root / "x.de", ["Same", "Zweimal", "Zweimal"] * 20)
    folder, hashes = nmt.root / "data/x", [file_hash(nmt.root / f"x.{x}") for x in ("en", "de")]
    shutil.copytree(
        FIXTURES[0] / "data/old", folder, ignore=lambda _, names: set(names) - {"corpus.json"}
    )
    manifest = json.loads((folder / "corpus.json").read_text())
    files = {"train": [(each, None) for each in hashes]}
    fingerprint = content_hash(("en", "de"), False, files, manifest["cleaning"])
    manifest |= {"splits": {"train": 60}, "inputs": {}, "fingerprint": fingerprint}
    (folder / "corpus.json").write_text(json.dumps(manifest))
    for lang in ("en", "de"):
        shutil.copy(nmt.root / f"x.{lang}", folder / f"train.{lang}")
    old = shutil.copytree(folder, nmt.root / "data/y")
    assert "up to date" in nmt("prepare x -s en -t de --train x").stderr
    assert (
        "60 train pairs"
        in nmt(f"prepare {old.name} -s en -t de --train x cleaning.max_words=9").stderr
    )
    assert "up to date" in nmt("prepare y").stderr
    assert "vocab_size: 8000" in nmt("train --print-config").stdout


def test_a_student_in_int8_with_a_shortlist_translates_as_it_did():
    folder = ROOT / "tests/fixtures/student-3"
    expected = json.loads((folder / "expected.json").read_text("utf-8"))
    translator = Translator.load(folder / "student", precision="float32")
    best = [own[0] for own in translator.alternatives(expected["sources"], nbest=1)]
    assert [each.text for each in best] == expected["translations"]
    # Without the shortlist, the same words have other scores.
    assert [each.score for each in best] == pytest.approx(expected["scores"], abs=1e-3)
    assert all(Translator.load(folder / "student").translate(expected["sources"]))
