import json
import subprocess
import sys

import pytest
import sacrebleu
from sacrebleu.metrics import BLEU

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
    [
        (" ", " ▁", "subwords"),
        ("en ", "@@ en ", "subwords"),
        (".", " .", "tokenised"),
        ("ü", "u\u0308", "NFD"),
    ],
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


def tokenised(cli, metric, hypothesis, reference, language="de"):
    write_lines(cli.root / "hyp", [hypothesis])
    write_lines(cli.root / f"ref.{language}", [reference])
    command = f"score --hyp hyp --ref ref.{language} --metric {metric} --json"
    return json.loads(cli(command).stdout)[metric]


def test_paper_bleu_makes_quotes_plain_and_splits_german_compounds_once(nmt):
    reference = "Das „Ein-Euro-Stück“ ist a-b-c…"
    result = tokenised(nmt, "paper-bleu", 'Das "Ein-Euro-Stück" ist a-b-c...', reference)
    # Das " Ein - Euro - Stück " ist a - b-c ...
    assert (result["score"], result["ref_len"]) == (pytest.approx(100), 13)
    assert result["signature"].startswith("not-sacreBLEU|")
    french = tokenised(nmt, "paper-bleu", "x", "C’est peut-être vrai.", "fr")
    assert french["ref_len"] == 5 and "compounds:whole" in french["signature"]  # C' est ... vrai .


def test_only_the_lower_cased_bleu_ignores_case_and_neither_smooths(nmt):
    pair = "ein Hund Rennt im schnee.", "Ein Hund rennt im Schnee."
    assert tokenised(nmt, "lc-tok-bleu", *pair)["score"] == pytest.approx(100)
    assert tokenised(nmt, "paper-bleu", *pair)["score"] == 0


def test_tokenised_bleu_asks_for_a_language_that_it_cannot_tell(nmt):
    write_lines(nmt.root / "ref.txt", REFERENCE)
    command = "score --hyp ref.txt --ref ref.txt --metric paper-bleu"
    assert "--target-lang" in nmt.fails(command)
    assert "moses-de" in nmt(f"{command} -t de-AT").stdout


@pytest.mark.slow
def test_published_reference_lengths(nmt, public_data):
    sgml = public_data / "wmt14/test-full/newstest2014-deen-ref.{lang}.sgm"
    nmt(["prepare", "news", "-s", "en", "-t", "de", "--train", sgml, "--test", sgml])
    news = nmt.root / "data/news/test.de"
    lines = news.read_bytes().decode().split("\n")[:-1]
    assert (len(lines), BLEU().corpus_score(lines, [lines]).ref_len) == (3003, 62_688)
    multi30k = public_data / "multi30k/test_2016_flickr.de.gz"
    for path, metric, length in [(news, "paper-bleu", 64_496), (multi30k, "lc-tok-bleu", 12_103)]:
        result = nmt(["score", "--hyp", path, "--ref", path, "--metric", metric, "--json"])
        assert json.loads(result.stdout)[metric]["ref_len"] == length


@pytest.mark.parametrize(("language", "tokeniser"), [("zh", "zh"), ("th", "char"), ("txt", "zh")])
def test_the_tokeniser_follows_the_language(nmt, language, tokeniser):
    hypothesis, reference = "那只小狗在花园里追着球跑。", "那只小狗在花园里追着一个红色的球跑。"
    write_lines(nmt.root / "hyp", [hypothesis])
    (nmt.root / f"ref.{language}").write_bytes(reference.encode("gb18030"))
    result = nmt(f"score --hyp hyp --ref ref.{language} --encoding gb18030 --json")
    expected = sacrebleu.corpus_bleu([hypothesis], [[reference]], tokenize=tokeniser).score
    assert json.loads(result.stdout)["bleu"]["score"] == pytest.approx(expected)
    forced = nmt(f"score --hyp hyp --ref ref.{language} --encoding gb18030 score.tokenize=13a")
    assert "has few spaces" in forced.stderr and "has few spaces" not in result.stderr
