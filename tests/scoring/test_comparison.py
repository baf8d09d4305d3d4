import html.parser
import json
import math
import re
import subprocess
import sys

import pytest
import sacrebleu

from tests.helpers import demo_lines, write_lines

SOURCE, REFERENCE = demo_lines("test.en")[:60], demo_lines("test.de")[:60]
A = [line.replace("der", "die").replace("ist", "sind") for line in REFERENCE]
B = [line.replace("die", "das").replace("ein ", "") for line in REFERENCE]
BOTH = "score --hyp a --hyp b --ref ref"


@pytest.fixture
def files(nmt):
    for name, lines in {"src": SOURCE, "ref": REFERENCE, "a": A, "b": B}.items():
        write_lines(nmt.root / name, lines)
    return nmt


@pytest.mark.parametrize(
    ("test", "option"), [("bootstrap", "--paired-bs"), ("randomisation", "--paired-ar")]
)
def test_p_values_and_intervals_are_those_of_sacrebleus_command(files, test, option):
    command = [
        sys.executable,
        "-m",
        "sacrebleu",
        "ref",
        "-i",
        "a",
        "b",
        option,
        "-m",
        "bleu",
        "chrf",
    ]
    command += ["--chrf-word-order", "2", "--format", "text", "--width", "2"]
    theirs = subprocess.run(
        command, cwd=files.root, capture_output=True, text=True, check=True
    ).stdout
    ours = json.loads(files(f"{BOTH} --metric bleu --metric chrf++ --test {test} --json").stdout)
    assert re.findall(r"p = (\d\.\d+)", theirs) == [
        f"{s['p_value']:.4f}" for s in ours["b"].values()
    ]
    if test == "bootstrap":
        intervals = [f"{s['ci']:.2f}" for system in ours.values() for s in system.values()]
        assert re.findall(r"± (\d+\.\d+)", theirs) == intervals
    assert f"(p = {ours['b']['bleu']['p_value']:.4f})" in files(f"{BOTH} --test {test}").stdout


def test_scores_by_sentence_and_by_length(files):
    rows = list(
        map(
            json.loads,
            files(f"{BOTH} --metric ter --metric bleu --by-sentence --json").stdout.splitlines(),
        )
    )
    assert [row["ter"] for row in rows[1::2]] == [
        sacrebleu.sentence_ter(h, [r]).score for h, r in zip(B, REFERENCE, strict=True)
    ]
    assert rows[0]["bleu"] == sacrebleu.sentence_bleu(A[0], REFERENCE[:1]).score
    short = [index for index, line in enumerate(SOURCE) if len(line.split()) <= 10]
    expected = sacrebleu.corpus_bleu([A[i] for i in short], [[REFERENCE[i] for i in short]]).score
    row = files(f"{BOTH} --by-length --source src").stdout.splitlines()[1].split()
    assert row[:4] == ["1-10", str(len(short)), "a", f"{expected:.2f}"]
    assert "needs --source" in files.fails(f"{BOTH} --by-length")
    assert "no scores by sentence" in files.fails(f"{BOTH} --by-sentence --metric brackets")


def test_perplexity_is_the_one_of_validation(trained):
    printed = json.loads(
        trained("score --model runs/mine/last --src raw/valid.en --ref raw/valid.de --json").stdout
    )
    assert printed["perplexity"]["score"] == pytest.approx(
        math.exp(trained.log("mine")[-1]["valid_loss"]), rel=1e-4
    )
    assert "--report cannot go with" in trained.fails("score --log-prob --report x.html")


def test_the_report_marks_differences_and_users_text_stays_text(files):
    markup = '</td><script>alert(1)</script> <img src=x> $tables & "so"'
    write_lines(files.root / "<b>", [markup, *B[1:]])
    files("score --hyp a --hyp <b> --ref ref --source src --report page.html")
    tags, text, page = [], [], (files.root / "page.html").read_text("utf-8")
    parser = html.parser.HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), text.append
    parser.feed(page)
    assert markup in "".join(text) and not {"img", "b", "link"} & set(tags)
    assert (tags.count("script"), tags.count("section")) == (1, 60)
    assert "<del>sind</del>" in page and "<ins>ist</ins>" in page


def test_no_difference_is_never_marked_as_significant(files):
    write_lines(files.root / "b", A)
    result = files(f"{BOTH} --metric bleu --metric paper-bleu -t de")
    assert ") *" not in result.stdout and "are the same" in result.stderr
    assert result.stdout.count("(p = ") == 2


def test_char_bleu_is_sacrebleu_on_normalised_characters(nmt):
    write_lines(nmt.root / "hyp", ["ＮＨＫ は ﾗｼﾞｵ を 放送 した", "京都は古い"])
    write_lines(nmt.root / "ref", ["nhkはラジオを放送する", "京都は古い都だ"])
    found = json.loads(nmt("score --hyp hyp --ref ref --metric char-bleu --json").stdout)
    plain = ["nhkはラジオを放送した", "京都は古い"], [["nhkはラジオを放送する", "京都は古い都だ"]]
    expected = sacrebleu.corpus_bleu(*plain, tokenize="char").score
    assert found["char-bleu"]["score"] == pytest.approx(expected)
    assert found["char-bleu"]["signature"].startswith("norm:NFKC|nrefs:1|case:lc|eff:no|tok:char")


def test_remove_bpe_also_joins_the_source(nmt):
    write_lines(nmt.root / "text", ["a@@ b@@ c " * 5])
    options = "--hyp text --ref text --source text score.remove_bpe=true --by-length --json"
    assert json.loads(nmt(f"score {options}").stdout)["source_words"] == "1-10"
