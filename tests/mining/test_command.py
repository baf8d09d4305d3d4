"""Run `nmt align` on files as users have them."""

import csv
import json

import docx
import pytest

import nmt as library
from tests.browser import PHONE, opened, overflows_sideways
from tests.corpus.common import pairs_of
from tests.helpers import demo_lines, write_lines

PAIRS = list(dict(zip(demo_lines("train.en"), demo_lines("train.de"), strict=True)).items())
ALIGN = "align en de -s en -t de"


def write_document(path, sentences):
    """Write three sentences a paragraph, in the format that the name's ending stands for."""
    path.parent.mkdir(exist_ok=True)
    paragraphs = [" ".join(sentences[n : n + 3]) for n in range(0, len(sentences), 3)]
    if path.suffix == ".docx":
        document = docx.Document()
        for paragraph in paragraphs:
            document.add_paragraph(paragraph)
        document.save(path)
    elif path.suffix == ".html":
        write_lines(path, ["<!DOCTYPE html>", *(f"<p><b>{each}</b></p>" for each in paragraphs)])
    elif path.suffix == ".srt":
        times = "00:00:{0:02d},000 --> 00:00:{0:02d},900"
        write_lines(path, (f"{n + 1}\n{times.format(n)}\n{s}\n" for n, s in enumerate(sentences)))
    else:
        write_lines(path, (f"{each}\n" for each in paragraphs))


def write_pair(nmt, source, target, first, count=30):
    for side, name in enumerate((f"en/{source}", f"de/{target}")):
        write_document(nmt.root / name, [pair[side] for pair in PAIRS[first : first + count]])


def rows_of(path):
    return list(map(json.loads, path.read_text("utf-8").splitlines()))


def test_documents_are_paired_by_name_or_content_in_any_format(nmt):
    write_pair(nmt, "Report 3.docx", "report_03_German.html", 0)
    write_pair(nmt, "film.srt", "film.de.srt", 30)
    write_pair(nmt, "notes.md", "Anmerkungen.txt", 60)
    write_pair(nmt, "a.txt", "b.txt", 90)  # These two pairs have swapped names.
    write_pair(nmt, "b.txt", "a.txt", 120)
    write_document(nmt.root / "en/alone.txt", [source for source, _ in PAIRS[200:230]])
    (nmt.root / "en/broken.docx").write_bytes(b"PK\x03\x04 and no more")
    (nmt.root / "de/photo.jpg").write_bytes(b"\xff\xd8")
    notes = nmt(f"{ALIGN} -o pairs.jsonl").stderr
    rows = rows_of(nmt.root / "pairs.jsonl")
    assert {(row["source"], row["target"]) for row in rows} == set(PAIRS[:150])
    assert {row["document"]: row["target_document"] for row in rows}["a.txt"] == "b.txt"
    for part in ("alone.txt has no translation", "broken.docx", "photo.jpg", "3 documents by con"):
        assert part in notes


def test_a_row_says_where_its_sentences_stand(nmt):
    sources, targets = map(list, zip(*PAIRS[:40], strict=True))
    targets[10:12] = [f"{targets[10]} {targets[11]}"]
    write_lines(nmt.root / "en", ["", *sources])
    write_lines(nmt.root / "de", targets[:20] + targets[21:])
    nmt(f"{ALIGN} --presplit -o pairs.jsonl")
    rows = {tuple(row["source_sentences"]): row for row in rows_of(nmt.root / "pairs.jsonl")}
    assert rows[11, 12]["target_sentences"] == [10] and (22,) not in rows
    assert (rows[23,]["source_place"], rows[23,]["target_place"]) == ("line 24", "line 21")
    found = library.align(
        nmt.root / "en", nmt.root / "de", source_lang="en", target_lang="de", presplit=True
    )
    assert [pair._asdict() for pair in found.pairs] == list(rows.values())


def test_the_table_keeps_quotation_marks_for_prepare_and_for_other_readers(nmt):
    quoted = [(f'"{s[:-1]}," he said.', f'"{t[:-1]}", sagte er.') for s, t in PAIRS[:5]]
    pairs = [*PAIRS[5:25], *quoted]
    for side, name in enumerate(("en", "de")):
        write_lines(nmt.root / name, [pair[side] for pair in pairs])
    nmt(f"{ALIGN} --presplit -o pairs.tsv")
    with (nmt.root / "pairs.tsv").open(encoding="utf-8", newline="") as table:
        assert [(r["source"], r["target"]) for r in csv.DictReader(table, delimiter="\t")] == pairs
    nmt("prepare x -s en -t de --train pairs.tsv")
    assert pairs_of(nmt) == pairs


def test_a_table_that_was_corrected_by_hand_is_not_replaced(nmt):
    write_pair(nmt, "a.txt", "a.txt", 0)
    nmt(f"{ALIGN} -o pairs.tsv")
    nmt(f"{ALIGN} -o pairs.tsv")
    corrected = (nmt.root / "pairs.tsv").read_text("utf-8").replace("Hund", "Köter") + "a\tb\n"
    (nmt.root / "pairs.tsv").write_text(corrected, "utf-8")
    assert "pairs.tsv" in nmt.fails(f"{ALIGN} -o pairs.tsv")
    assert (nmt.root / "pairs.tsv").read_text("utf-8") == corrected


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("en/a.txt de/b.txt", "no better than those of unrelated texts"),
        ("en de/a.txt", "Give two files, or two folders"),
        ("en/a.txt en/a.txt", "given for both languages"),
        ("en/a.txt de/c.txt", "does not exist"),
        ("en/a.txt de/scan.pdf", "Save it as .docx or .txt"),
    ],
)
def test_what_cannot_be_aligned_is_refused_and_nothing_is_written(nmt, command, message):
    write_pair(nmt, "a.txt", "a.txt", 0)
    write_pair(nmt, "b.txt", "b.txt", 100)
    (nmt.root / "de/scan.pdf").write_bytes(b"%PDF-1.7")
    assert message in nmt.fails(f"align {command} -s en -t de -o pairs.tsv")
    assert not (nmt.root / "pairs.tsv").exists()


@pytest.mark.slow
def test_the_page_shows_text_as_text_and_filters_the_doubtful(nmt):
    sources, targets = map(list, zip(*PAIRS[:30], strict=True))
    write_lines(nmt.root / "en", [*sources[:9], "<script>alert(1)</script> $x", *sources[9:]])
    write_lines(nmt.root / "de", targets)
    nmt(f"{ALIGN} --presplit -o pairs.tsv --report page.html")
    with opened(nmt.root / "page.html") as page:
        assert page.locator("tr:visible").count() >= 30 and not page.locator("script").count()
        page.check("#only")
        assert page.locator("tr:visible").count() < 4
        assert page.get_by_text("<script>alert(1)</script> $x").is_visible()
        page.set_viewport_size(PHONE)
        assert not overflows_sideways(page)


def test_issues_of_a_bulletin_are_not_paired_with_each_other(nmt):
    for day in range(1, 9):
        numbers = [10 * day + n for n in range(6)]
        sides = {
            "en": [f"In the valley it will reach {n} degrees." for n in numbers],
            "de": [f"Im Tal werden es {n} Grad." for n in numbers],
        }
        for side, (code, own) in enumerate(sides.items()):
            if (code, day) not in (("en", 2), ("de", 5)):
                footer = [pair[side] for pair in PAIRS[:12]]
                write_document(nmt.root / code / f"day {day}.md", own + footer)
    notes = nmt(f"{ALIGN} -o pairs.jsonl").stderr
    assert "en/day 5.md has no translation" in notes and "de/day 2.md has no translation" in notes


def test_the_keys_of_verses_are_no_part_of_their_text(nmt):
    for side, code in enumerate(("en", "de")):
        verses = (f"GEN 1:{n}\t{PAIRS[2 * n][side]} {PAIRS[2 * n + 1][side]}" for n in range(1, 40))
        write_lines(nmt.root / code / "genesis.txt", verses)
    for name, (source, target) in {
        "a": ("en", "de"),
        "b": ("en/genesis.txt", "de/genesis.txt"),
    }.items():
        nmt(f"prepare {name} -s en -t de --train-source {source} --train-target {target}")
        text = (nmt.root / f"data/{name}/train.en").read_text()
        assert text and "GEN" not in text


def test_a_cell_that_looks_like_a_formula_stays_text(nmt):
    for side, code in enumerate(("en", "de")):
        write_lines(nmt.root / f"a.{code}", [f"= {pair[side]}" for pair in PAIRS[:20]])
    nmt("align a.en a.de -s en -t de --presplit -o pairs.tsv")
    assert "\n'= " in (nmt.root / "pairs.tsv").read_text()
    assert "no header" not in nmt("prepare x -s en -t de --train pairs.tsv").stderr
    assert pairs_of(nmt)[0] == tuple(f"= {side}" for side in PAIRS[0])
