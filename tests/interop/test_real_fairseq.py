"""These tests import models that fairseq itself made. `make test-fairseq` installs it first."""

import json
import subprocess
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from benchmarks.peers import programs
from nmt import Translator
from nmt.model.folder import ModelFolder
from nmt.text.lines import read_lines
from tests.helpers import Cli, demo_lines
from tests.interop.common import our_logits

pytestmark = pytest.mark.fairseq

TEXT = {lang: demo_lines(f"train.{lang}")[:60] for lang in ("en", "de")}
TEXT["en"][0], TEXT["de"][0] = 'The dog\'s "well-known" ball.', "Der Hunde-Ball."
PRE_NORM = "--encoder-normalize-before --decoder-normalize-before"
VARIANTS = {  # Each has its subwords, and options for fairseq-preprocess and fairseq-train.
    "tied": ("spm", "--joined-dictionary", "--share-all-embeddings"),
    "partly-tied": (
        "bpe",
        "",
        f"--share-decoder-input-output-embed {PRE_NORM} --activation-fn gelu",
    ),
    "untied": ("fastbpe", "--dataset-impl lazy", "--dataset-impl lazy --decoder-ffn-embed-dim 20"),
    "old": ("words", "", "--encoder-learned-pos --decoder-learned-pos"),
    "embedding-norm": ("spm", "", f"--layernorm-embedding --no-scale-embedding {PRE_NORM}"),
}
OPTIONS = {"spm": "--spm spm.model", "words": ""}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder, python = tmp_path_factory.mktemp("fairseq"), programs("fairseq") / "python"
    # fastBPE builds on Python 3.11 only if it finds Cython, and so writes its C++ afresh.
    for packages in (["cython", "wheel"], ["--no-build-isolation", "fastBPE"]):
        subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
    task = json.dumps({"text": TEXT, "variants": VARIANTS})
    oracle = Path(__file__).with_name("fairseq_oracle.py")
    subprocess.run([python, oracle], input=task, text=True, cwd=folder, check=True)
    return folder


@pytest.mark.parametrize("name", VARIANTS)
def test_ids_logits_and_greedy_output_are_fairseqs(made, name):
    nmt, kind = Cli(made / name), VARIANTS[name][0]
    subwords = OPTIONS.get(kind, "--bpe-codes codes --moses")
    nmt(f"import checkpoint_last.pt --dict-dir bin -o ours {subwords}")
    translator, (source, target) = (
        Translator.load(nmt.root / "ours"),
        ModelFolder(nmt.root / "ours").vocabulary,
    )
    for case in json.loads((nmt.root / "expected.json").read_text()):
        assert source.encode([case["line"]]) == [case["source"][:-1]]
        found = our_logits(nmt.root / "ours", case["source"], case["target"])
        assert_close(found, torch.tensor(case["logits"]), atol=1e-4, rtol=0)
        ((best,),) = translator.alternatives([case["line"]], beam=1, max_len_b=20)
        assert best.tokens == target.pieces(case["target"])
    assert "Checked" in nmt("export --model ours --format ctranslate2 -o ct2").stderr
    if name != "embedding-norm":
        assert "Checked" in nmt("export --model ours --format transformers -o hf").stderr

    moses = "" if kind in OPTIONS else "--moses"
    nmt(f"prepare back --from-fairseq bin cleaning.drop_overlap=false {moses}")
    assert list(read_lines(nmt.root / "data/back/valid.en")) == TEXT["en"]
