import json
import subprocess
import sys

import pytest

from tests.helpers import demo_lines, write_lines

REFERENCE = demo_lines("test.de")[:50]


def test_scores_and_signatures_equal_those_of_sacrebleus_command(nmt):
    write_lines(nmt.root / "hyp", [line.replace("ie ", "er ") for line in REFERENCE])
    write_lines(nmt.root / "one", REFERENCE)
    write_lines(nmt.root / "two", [line.replace("Die ", "Der ") for line in REFERENCE])
    ours = json.loads(nmt("score --hyp hyp --ref one --ref two --json").stdout)
    arguments = "one two -i hyp -m bleu chrf -w 6"
    command = [sys.executable, "-m", "sacrebleu", *arguments.split()]
    theirs = json.loads(subprocess.check_output(command, cwd=nmt.root))
    assert list(ours) == ["bleu", "chrf"]
    for mine, peer in zip(ours.values(), theirs, strict=True):
        assert mine == {"score": pytest.approx(peer["score"]), "signature": peer["signature"]}
    assert 30 < ours["bleu"]["score"] < 99


def test_a_bom_and_crlf_cost_nothing(nmt):
    (nmt.root / "ref").write_bytes(f"\ufeff{REFERENCE[0]}\r\n".encode())
    assert nmt("score --hyp - --ref ref --metric bleu", REFERENCE[0]).stdout[:13] == "BLEU = 100.00"


def test_unequal_line_counts_are_refused(nmt):
    write_lines(nmt.root / "hyp", REFERENCE)
    write_lines(nmt.root / "short", REFERENCE[:49])
    assert "hyp has 50 lines but short has 49" in nmt.fails("score --hyp hyp --ref hyp --ref short")


@pytest.mark.parametrize(
    ("old", "new", "warning"),
    [(" ", " ▁", "subwords"), ("en ", "@@ en ", "subwords"), (".", " .", "tokenised")],
)
def test_text_that_is_not_raw_gets_a_warning(nmt, old, new, warning):
    write_lines(nmt.root / "ref", REFERENCE)
    write_lines(nmt.root / "hyp", [line.replace(old, new) for line in REFERENCE])
    assert warning in nmt("score --hyp hyp --ref ref").stderr
    assert nmt("score --hyp ref --ref ref").stderr == ""


@pytest.mark.parametrize(("system", "published"), [("bergamot", 29.3), ("marian", 29.5)])
def test_published_scores(nmt, public_data, system, published):
    folder = public_data / "wmt14/outputs"
    files = ["--hyp", folder / f"wmt14.{system}.de", "--ref", folder / "reference.de"]
    result = nmt(["score", *files, "--metric", "bleu", "--json"])
    assert round(json.loads(result.stdout)["bleu"]["score"], 1) == published
