import dataclasses
import json
import os
import subprocess
import sys

import pytest
import yaml
from click.testing import CliRunner

from nmt import NmtError
from nmt.config.settings import Config
from nmt.config.validation import as_flat, flatten
from nmt.storage.records import write_record
from nmt.storage.workspace import Workspace
from reproduce import tables
from reproduce.__main__ import main
from reproduce.experiment import Lab
from tests.helpers import ROOT


def make(folder, table, *options):
    return subprocess.run(
        ["make", f"reproduce-{table}", f"PYTHON={sys.executable}", *options],
        cwd=ROOT,
        env=os.environ | {"NMT_WORKDIR": str(folder)},
        capture_output=True,
        text=True,
    )


def smoke(folder, table, *options):
    result = make(folder, table, "SCALE=smoke", *options)
    assert result.returncode == 0, result.stderr
    return result, json.loads((folder / f"tables/{table}-smoke.json").read_text())


@pytest.mark.slow
def test_one_cell_of_table_2_then_nothing_more_to_do(tmp_path):
    result, table = smoke(tmp_path, "table2", "CELL=big-en-fr", "SETTINGS=seed=5")
    markdown = (tmp_path / "tables/table2-smoke.md").read_text()
    for shown in (result.stdout, markdown):
        for part in ("SMOKE TEST", "not run", "27.3", "28.4", "38.1", "41.8", "ConvS2S", "counted"):
            assert part in shown
    assert "big-en-fr departs from the recipe: seed=5" in markdown
    assert [name for name, cell in table["cells"].items() if cell] == ["big-en-fr"]
    cell, row = table["cells"]["big-en-fr"], table["rows"][-1]
    assert "moses-fr" in cell["scores"]["paper-bleu"]["signature"]
    assert row["Our sacreBLEU"] == cell["scores"]["bleu"]["score"] > 0
    assert row["Our FLOPs"] == pytest.approx(6 * cell["parameters"] * 200 * 400, rel=0.2)
    assert row["Our paper-style BLEU"] == cell["scores"]["paper-bleu"]["score"] > 10
    again = smoke(tmp_path, "table2", "CELL=big-en-fr", "SETTINGS=seed=5")[0]
    assert "Carrying out" in result.stderr and "Carrying out" not in again.stderr
    trial = make(tmp_path, "table2", "SCALE=smoke")
    assert trial.returncode and "was made with seed=5" in trial.stderr


def test_a_setting_that_the_corpus_remembers_does_not_pass_for_the_recipe(tmp_path):
    memory = {"settings": {"subwords.vocab_size": 350}, "config_dirs": []}
    write_record(tmp_path / "data/wmt14-en-de/settings.json", memory)
    with pytest.raises(NmtError, match=r"subwords\.vocab_size=350"):
        Lab(Workspace(tmp_path), []).check(tables.experiments("table2", "full", {})["big-en-de"])


def test_only_settings_that_change_the_score_depart_from_the_recipe(tmp_path, monkeypatch):
    lab, cell = Lab(Workspace(tmp_path), []), tables.experiments("table2", "full", {})["base-en-de"]
    harmless = ["train.devices=2", "train.cuda_graph=false", "train.log_every=7"]
    others = ["train.keep_last=2", "train.max_steps=9", "train.save_every=3", "seed=5"]
    used = lab.config(dataclasses.replace(cell, settings=[*cell.settings, *harmless, *others]))
    monkeypatch.setattr(Lab, "config", lambda *_: used)
    assert sorted(lab.deviations(cell)) == sorted(others)


@pytest.mark.slow
def test_a_failed_cell_does_not_hold_up_the_next(tmp_path):
    (tmp_path / "smoke/runs").mkdir(parents=True)
    (tmp_path / "smoke/runs/smoke-wmt14-en-de-A1").write_text("a file where the run should go")
    result = make(tmp_path, "table3", "SCALE=smoke", "CELL=A1 A2")
    assert result.returncode and "These runs failed" in result.stderr
    cells = json.loads((tmp_path / "tables/table3-smoke.json").read_text())["cells"]
    assert cells["A2"] and not cells["A1"]


def test_an_unfinished_cell_shows_as_not_run(tmp_path, monkeypatch):
    monkeypatch.setenv("NMT_MIRROR", "")  # The command sets this, and the test must restore it.
    command = "table2 --scale smoke --cell base-en-de train.max_hours=1e-9 --workdir"
    result = CliRunner().invoke(main, [*command.split(), str(tmp_path)], catch_exceptions=False)
    assert result.exit_code and "is not finished" in result.stderr
    assert not any(
        json.loads((tmp_path / "tables/table2-smoke.json").read_text())["cells"].values()
    )


def test_without_a_gpu_it_estimates_and_names_the_smaller_scales(tmp_path):
    result = make(tmp_path, "table2", "CELL=base-en-de")
    assert result.returncode and not list(tmp_path.iterdir())
    for part in ("hours of training", "1.7 GB of downloads", "SCALE=smoke", "SCALE=multi30k"):
        assert part in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(("name", "cells"), [("table2", 4), ("table3", 20), ("table4", 2)])
def test_a_whole_table(tmp_path, name, cells):
    result, table = smoke(tmp_path, name)
    assert len(table["cells"]) == cells and all(table["cells"].values())
    assert "not run" not in result.stdout and "departs" not in result.stdout


@pytest.mark.parametrize("scale", ["full", "multi30k"])
def test_every_row_of_table_3_is_a_run_with_settings_of_its_own(tmp_path, scale):
    rows = tables.experiments("table3", scale, {}).values()
    configs = {str(as_flat(Lab(Workspace(tmp_path), []).config(row))) for row in rows}
    assert len(configs) == len({row.run for row in rows}) == 20


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        ("corpus=wmt14-en-de", [37_000, 100_000, 0.1, 1500, 5, 4, 0.6, 50]),
        ("corpus=wmt14-en-de +model=transformer_big", [37_000, 300_000, 0.3, 600, 20, 4, 0.6, 50]),
        ("corpus=wmt14-en-fr +model=transformer_big", [32_000, 300_000, 0.1, 600, 20, 4, 0.6, 50]),
        ("corpus=wsj", [16_000, 100_000, 0.1, 1500, 5, 21, 0.3, 300]),
        ("corpus=wsj-semi", [32_000, 100_000, 0.1, 1500, 5, 21, 0.3, 300]),
    ],
)
def test_the_papers_recipes_need_nothing_more_typed(nmt, choice, expected):
    config = flatten(Config, yaml.safe_load(nmt(f"train {choice} --print-config").stdout))
    keys = (
        "subwords.vocab_size train.max_steps model.dropout train.save_every train.keep_last "
        "search.beam search.lenpen search.max_len_b"
    )
    assert [config[key] for key in keys.split()] == expected
    assert (config["presets.recipe"], config["train.tokens_per_update"]) == ("paper", 25_000)
