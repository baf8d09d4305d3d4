"""These tests run small versions of the benchmarks that need no peer, to keep them working."""

import functools
import lzma
import re
import signal

import pytest
import sacrebleu

from benchmarks import decoding, europarl
from nmt import Translator
from nmt.text.lines import encode_lines, read_lines
from tests.helpers import MICRO, demo_lines, finish


def output_of(nmt, module, arguments=""):
    with (nmt.root / "out").open("w") as out:
        code, errors = finish(nmt.start(arguments, module, stdout=out), timeout=400)
    assert code == 0, errors
    return (nmt.root / "out").read_text()


def test_a_timed_run_gets_the_steps_that_its_later_speed_allows():
    log = [{"step": n, "seconds": s} for n, s in ((1, 5.0), (20, 8.0), (40, 10.0))]
    assert europarl.steps_that_fit(log, 70) == 40 + 60 * 10
    assert europarl.steps_that_fit(log[:2], 1) == 21


def write_europarl(root, parts):
    """Lay out the demo's text as Europarl's parts, with the news in a folder beside them."""
    for folder in ("europarl", "wmt14/dev", "wmt14/test-full"):
        (root / folder).mkdir(parents=True)
    for language, own in (("en", "en"), ("fr", "de")):
        for part in parts:
            text = encode_lines(demo_lines(f"train.{own}")[500 * part :][:500])
            (root / f"europarl/part{part}.{language}.xz").write_bytes(lzma.compress(text))
        valid, test = (demo_lines(f"{split}.{own}")[:10] for split in ("valid", "test"))
        (root / f"wmt14/dev/newstest2013.{language}").write_bytes(encode_lines(valid))
        segments = [f'<seg id="{n}">{line}</seg>' for n, line in enumerate(test, 1)]
        lines = ["<refset>", '<doc docid="a">', *segments, "</doc>", "</refset>"]
        name = f"wmt14/test-full/newstest2014-fren-ref.{language}.sgm"
        (root / name).write_bytes(encode_lines(lines))


@pytest.mark.parametrize("parts", [[2], [1, 2]])
@pytest.mark.parametrize("folder", ["europarl", "."])
def test_europarl_takes_the_parts_that_are_there(tmp_path, parts, folder):
    write_europarl(tmp_path, parts)
    text = europarl.find_text(tmp_path / folder)
    assert text["train"] == [tmp_path / f"europarl/part{part}" for part in parts]
    assert text["valid"] == tmp_path / "wmt14/dev/newstest2013"
    with pytest.raises(SystemExit, match=r"There is no newstest2014.*wmt14"):
        europarl.find_text(tmp_path / "wmt14/dev")


@pytest.mark.slow
def test_europarl_continues_and_ends_its_schedule_with_the_run(nmt):
    write_europarl(nmt.root, [2])
    arguments = f"europarl --minutes 0.3 {MICRO} subwords.vocab_size=500 optim.lr=0.01"
    # A shell starts its background jobs with SIGINT ignored, and a child would inherit that.
    hear_sigint = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    first = nmt.start(arguments, "benchmarks.europarl", preexec_fn=hear_sigint)
    assert any("Changed train.max_steps" in line for line in first.stderr)
    first.send_signal(signal.SIGINT)
    assert "The same command continues" in finish(first)[1]

    table = output_of(nmt, "benchmarks.europarl", arguments)
    log, record = nmt.log("europarl-0.3"), nmt.record("europarl-0.3")
    assert record["finished"] and log[-1]["step"] == record["starts"][-1]["last_step"]
    assert log[-1]["lr"] < max(entry["lr"] for entry in log) / 20
    assert log[-1]["loss"] < log[0]["loss"]
    output = read_lines(nmt.run("europarl-0.3") / "translations/test.fr")
    chrf = sacrebleu.corpus_chrf(list(output), [demo_lines("test.de")[:10]]).score
    assert f"| newstest2014, chrf | {chrf:.2f} |" in table
    assert output_of(nmt, "benchmarks.europarl", arguments) == table


@pytest.mark.slow
def test_the_base_model_of_the_benchmark_never_ends_early(tmp_path):
    decoding._make_base(tmp_path)
    (line,) = Translator.load(tmp_path / "base").translate(["w1 w2"], max_len_a=0, max_len_b=9)
    assert len(line.split()) == 9


@pytest.mark.slow
def test_the_table_of_a_student_beside_ctranslate2(trained):
    trained("generate --shortlist")
    arguments = "runs/mine/best raw/test.en raw/test.de --rounds 1"
    table = output_of(trained, "benchmarks.student", arguments)
    rows = re.findall(
        r"\| (float32|int8)[a-z ]* \| [\d,]+ \| ([\d.]+) \|[a-z ]+\| [\d,]+ \| ([\d.]+)", table
    )
    assert [precision for precision, *_ in rows] == ["float32", "float32", "int8", "int8"]
    assert float(rows[0][1]) == pytest.approx(float(rows[0][2]), abs=3)
