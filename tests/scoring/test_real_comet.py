"""These tests compare with unbabel-comet itself. `make test-comet` installs it first."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import nmt as library
from benchmarks.peers import programs
from tests.helpers import demo_lines

pytestmark = [pytest.mark.comet, pytest.mark.filterwarnings("ignore:.*composed form")]

BASE = "FacebookAI/xlm-roberta-base"
SPARSE = {"layer_transformation": "sparsemax"}
KIWI = SPARSE | {"input_segments": ["mt", "src"]}
VARIANTS = {  # Each has its kind, its settings, and those that only its hparams.yaml has.
    "wmt22-comet-da": ("regression_metric", SPARSE | {"layer_norm": False}, {}),
    "referenceless": (
        "referenceless_regression_metric",
        {"layer_norm": True, "final_activation": "Sigmoid"},
        {},
    ),
    "unified-sparse": ("unified_metric", KIWI | {"layer_norm": True}, {}),
    "wmt22-cometkiwi-da": (
        "unified_metric",
        KIWI | {"layer_norm": False},
        {"layer_transformation": "sparsemax_patch"},
    ),
    "xl-with-reference": ("unified_metric", {"encoder_model": "XLM-RoBERTa-XL"}, {}),
}
ENGLISH, GERMAN = demo_lines("test.en"), demo_lines("test.de")
ROWS = [  # Each has a source, a translation and a reference.
    *zip(ENGLISH[:6], [*GERMAN[:3], *GERMAN[9:12]], GERMAN, strict=False),
    ("Nothing came out.", "", "Es kam nichts heraus."),
    ("  Two  spaces\tand a tab ", " Zwei\u00a0Leerzeichen  ", "Zwei \u200b Leerzeichen\u3000"),
    ("A ﬁne café, ½ ™ 🙂", "Ein feines cafe\u0301, １２ 🦜", "Ein feines Café …"),
    ("图书馆下周一不开门。", "ห้องสมุดปิดวันจันทร์", "المكتبة مغلقة يوم الاثنين."),
    ("a <s> tag </s> here", "ein <pad> und <mask> da", "ein <unk> hier"),
    (" ".join(ENGLISH[:20]), " ".join(GERMAN[:60]), " ".join(GERMAN[:20])),  # This is cut short.
]


@pytest.mark.parametrize("name", VARIANTS)
def test_each_sentences_score_is_that_of_unbabel_comet(tmp_path, name):
    rows = [dict(zip(("src", "mt", "ref"), row, strict=True)) for row in ROWS]
    task = json.dumps({"base": BASE, "variant": VARIANTS[name], "rows": rows})
    command = [programs("comet") / "python", Path(__file__).with_name("comet_oracle.py")]
    online = {key: value for key, value in os.environ.items() if key != "HF_HUB_OFFLINE"}
    subprocess.run(command, input=task, text=True, cwd=tmp_path, env=online, check=True)
    theirs = json.loads((tmp_path / "scores.json").read_text())

    sources, hypotheses, references = map(list, zip(*ROWS, strict=True))
    model = {"score.parts.comet.model": str(tmp_path / "judge")}
    compared = library.compare(
        [hypotheses], references, source=sources, metrics=["comet"], overrides=model
    )
    ours = compared.by_sentence()[0]["comet"]
    shutil.rmtree(tmp_path / "judge")  # It takes a gigabyte.
    gap = max(abs(a - b) for a, b in zip(ours, theirs, strict=True))
    print(f"{name}: scores from {min(theirs):.4f} to {max(theirs):.4f}, largest gap {gap:.1e}")
    assert max(theirs) - min(theirs) > 0.01  # Otherwise, the tolerance would prove little.
    assert ours == pytest.approx(theirs, abs=1e-4)
