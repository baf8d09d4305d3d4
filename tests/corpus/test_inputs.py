"""These tests check which files `prepare` takes, and what a corpus's splits may be called."""

import gzip

import pytest

from tests.corpus.common import DEMO, pairs_of, write_pairs
from tests.helpers import snapshot, write_lines

PAIRS = list(dict.fromkeys(DEMO))[:5]
PREPARE = "prepare x -s en -t de"
PAGE = '<!DOCTYPE html>\n<html>\n<p class="a">{}</p>\n</html>'
MARKDOWN = "# Title\n\n{}\n\n- one\n- two"
SUBTITLES = "1\n00:00:01,000 --> 00:00:02,000\n{}"


def write_sides(nmt, *names):
    for side, name in enumerate(names):
        write_lines(nmt.root / name, [pair[side] for pair in PAIRS])


DOCUMENTS = [
    (".html", PAGE, "a web page"),
    (".htm", "{}", "a web page"),
    ("", f"<!-- a > b -->\n{PAGE}", "a web page"),
    (".txt", "<div>\n\t<h1>Title</h1>\n\t<p>{}</p>\n</div>", "a web page"),
    (".md", MARKDOWN, "Markdown"),
    (".txt", MARKDOWN, "Markdown"),
    (".srt", SUBTITLES, "a subtitle file"),
    ("", SUBTITLES, "a subtitle file"),
    (".txt", "WEBVTT\n\n00:01.000 --> 00:02.000\n{}", "a subtitle file"),
    (".rst", "Title\n=====\n\n{}", "a document with markup"),
    ("", "% Draft\n\\documentclass[a4paper]{{article}}\n{}", "a LaTeX document"),
    (".properties", "greeting={}", "a resource file"),
]
WAYS_TO_NAME = [
    "--train site",
    "--train site/p.en*",
    "--train site/p.en* --train site/p.de*",
    "--train-source site/p.en* --train-target site/p.de*",
    "--train good --test site/p.{lang}*",
    "--train site/p.{lang}* --both-ways",
]


@pytest.mark.parametrize(
    ("ending", "text", "kind", "options"),
    [
        # The quick cases have each document once, and each way to name it twice.
        pytest.param(*document, way, marks=[pytest.mark.slow] if i % len(WAYS_TO_NAME) != j else [])
        for i, document in enumerate(DOCUMENTS)
        for j, way in enumerate(WAYS_TO_NAME)
    ],
)
def test_documents_are_never_read_line_for_line(nmt, ending, text, kind, options):
    for language, sentence in zip(("en", "de"), PAIRS[0], strict=True):
        write_lines(nmt.root / f"site/p.{language}{ending}", [text.format(sentence)])
    write_pairs(nmt.root / "good", PAIRS)
    message = nmt.fails(f"{PREPARE} {options.replace('*', ending)} --no-align")
    assert f"is {kind}, and not line-by-line text. " in message and "lign" in message
    assert not list(nmt.root.glob("data/x/train.*"))


def test_sentences_with_tags_and_signs_are_sentences(nmt):
    starts = ["<b>Note:</b> ", "# 1 ", "<p>", '<a href="x">Here</a>: ', "<link>Go</link> "]
    pairs = [(f"{x}{s}<br>", f"{x}{t}<br>") for x, (s, t) in zip(starts, PAIRS, strict=True)]
    write_pairs(nmt.root / "a", pairs)
    cells = [(f"<p>{s}</p>", f"<p>{t}</p>") for s, t in PAIRS]
    write_lines(nmt.root / "b.txt", map("\t".join, cells))
    nmt(f"{PREPARE} --train a --train b.txt")
    assert pairs_of(nmt) == pairs + cells


def test_a_language_may_have_the_code_of_a_format(nmt):
    write_sides(nmt, "t.en", "t.pot")
    nmt("prepare x -s en -t pot --train t")
    assert pairs_of(nmt, languages=("en", "pot")) == PAIRS


def test_markdown_is_not_translated_line_by_line(trained):
    write_lines(trained.root / "a.md", [MARKDOWN])
    assert "use `nmt translate`" in trained.fails("generate --input a.md")


@pytest.mark.parametrize(
    ("languages", "prefix", "names"),
    [
        ("en de", "t", "t.en t.deu"),
        ("en de", "t", "t.eng_Latn t.ger.txt"),
        ("en de", "t", "t.EN t.de-AT"),
        ("en de", "t", "t.English t.german"),
        ("eng deu_Latn", "t", "t.en t.de"),
        ("en-US de", "t[1]", "t[1].en t[1].de_DE"),
        ("en de", "{lang}/news.{lang}.txt", "eng/news.eng.txt deu/news.deu.txt"),
        ("en-US en-GB", "t", "t.en_us t.en_gb"),
    ],
)
def test_a_prefix_finds_any_spelling(nmt, languages, prefix, names):
    write_sides(nmt, *names.split())
    for other in ("t.fra", "t.en-de", "t.de_old", "t.deu.bak"):
        write_lines(nmt.root / other, ["Not this one."])
    source, target = languages.split()
    nmt(f"prepare x -s {source} -t {target} --train {prefix}")
    assert pairs_of(nmt, languages=(source, target)) == PAIRS


def test_spellings_in_test_sets_and_in_a_multilingual_corpus(nmt):
    write_sides(nmt, "t.eng", "t.deu")
    write_pairs(nmt.root / "a", DEMO[100:120])
    nmt(f"{PREPARE} --train a --test t.eng --test t.deu")
    assert pairs_of(nmt, "test") == PAIRS
    (nmt.root / "a.fra.gz").write_bytes(gzip.compress(b"Le chien voit une balle.\n" * 20))
    assert "en-fr: 20 train" in nmt("prepare y -s en -t de,fr --train a").stderr


def test_a_spelling_is_not_guessed(nmt):
    write_sides(nmt, "t.en", "t.de-AT")
    write_lines(nmt.root / "t.de-CH", ["Nicht diese."] * 5)
    assert "t.de-CH could each be de" in nmt.fails(f"{PREPARE} --train t")
    assert "t.en-GB does not exist" in nmt.fails("prepare x -s en -t en-GB --train t")
    write_sides(nmt, "t.en", "t.deu")
    nmt(f"{PREPARE} --train t")
    assert pairs_of(nmt) == PAIRS


@pytest.mark.parametrize(
    ("options", "refusal"),
    [
        ("--test all=t", "'all' cannot name a test set"),
        ("--test ALL=t --both-ways", "'ALL' cannot name a test set"),
        ("--test t --test raw/all", "'all' cannot name a test set"),
        ("corpus.tests={all:t}", "'all' cannot name a test set"),
        ("--test news=t --test News=t", "its files would be those of news"),
        ("--valid a=t --valid A=t", "its files would be those of valid-a"),
        ("--valid t --valid valid-a=t", "taken for the split valid-a"),
        ("--valid en-de=t --both-ways", "taken for the direction"),
        (f"--test {'x' * 252}=t", "too long"),
    ],
)
def test_a_name_that_cannot_be_asked_for_is_refused(nmt, options, refusal):
    for prefix, pairs in (("a", DEMO[100:120]), ("t", PAIRS), ("raw/all", PAIRS)):
        write_pairs(nmt.root / prefix, pairs)
    nmt(f"{PREPARE} --train a")
    before = snapshot(nmt.root / "data")
    assert refusal in nmt.fails(f"{PREPARE} --train a {options}")
    assert snapshot(nmt.root / "data") == before


def test_a_test_set_cannot_replace_a_record(nmt):
    write_sides(nmt, "t.txt", "t.de")
    assert "file report.txt" in nmt.fails("prepare x -s txt -t de --train t --test report=t")


def test_a_folder_with_its_own_splits_is_trained_on_without_the_held_out_ones(nmt):
    names = ["train", "latest", "dev", "news_test2020"]
    for name, pair in zip(names, PAIRS, strict=False):
        write_pairs(nmt.root / "raw" / name, [pair])
    notes = nmt(f"{PREPARE} --train raw --valid raw/dev").stderr
    assert sorted(pairs_of(nmt)) == sorted(PAIRS[:2])
    assert "not reading news_test2020.de, news_test2020.en." in notes
