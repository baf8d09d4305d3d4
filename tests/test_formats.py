"""What a released version stored must open in every later one."""

import json
import shutil

import pytest

from nmt import Translator
from tests.helpers import ROOT, Cli

FIXTURES = sorted((ROOT / "tests/fixtures").glob("format-*"))


@pytest.fixture(params=FIXTURES, ids=lambda folder: folder.name)
def stored(request, tmp_path):
    """`expected.json` holds what the version that wrote the workspace went on to compute."""
    cli = Cli(shutil.copytree(request.param, tmp_path / "stored"))
    return cli, json.loads((cli.root / "expected.json").read_text("utf-8"))


@pytest.mark.filterwarnings("ignore:.*length limit")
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


def test_its_corpus_and_token_files_need_no_rework(stored):
    cli, _ = stored
    assert "Wrote" not in cli("binarize").stderr
