"""Search gives fairseq's lines on a model that it trained. `make test-fairseq` installs it."""

import collections
import re
import subprocess

import pytest

from benchmarks.peers import programs

pytestmark = pytest.mark.fairseq


def hypotheses(output):
    """Return each line's distinct texts with their scores, the best first."""
    found = collections.defaultdict(dict)
    for number, score, text in re.findall(r"(?m)^H-(\d+)\t(.*)\t(.*)", output):
        found[int(number)].setdefault(text, float(score))
    return found


@pytest.mark.parametrize(
    "options",
    [
        "--beam 4 --min-len 18",
        "--beam 4 --nbest 4 --diverse-beam-groups 2",
        "--beam 6 --nbest 6 --diverse-beam-groups 3 --diverse-beam-strength 2 --min-len 10",
    ],
)
def test_the_same_options_give_fairseqs_lines(nmt, public_data, options):
    folder, options = public_data / "fairseq-multi30k", [*options.split(), "--max-len-b", "50"]
    model = [folder / "data-bin", "--path", folder / "checkpoint.pt", "--cpu"]
    command = [programs("fairseq") / "fairseq-generate", *model, "--max-tokens", "2048", *options]
    command += ["--post-process", "sentencepiece", "--num-workers", "0"]
    printed = subprocess.run(command, capture_output=True, check=True, encoding="utf-8").stdout

    files = ["--dict-dir", folder / "data-bin", "--spm", folder / "sentencepiece.model"]
    nmt(["import", folder / "checkpoint.pt", *files, "--output", "ours"])
    nmt(["prepare", "bin", "--from-fairseq", folder / "data-bin"])
    ours = hypotheses(nmt(["generate", "--model", "ours", "--format", "fairseq", *options]).stdout)
    theirs = hypotheses(printed)
    assert len(ours) == len(theirs) == 1000
    same = [n for n in theirs if list(ours[n]) == list(theirs[n])]
    gap = max(abs(ours[n][text] - theirs[n][text]) for n in same for text in theirs[n])
    print(f"{len(same)} lists are the same, with scores within {gap:.1e}")
    assert len(same) >= 995 and gap < 1e-3  # Rounding may decide a near tie.
