"""`nmt translate` runs with a trained model, and flags doubtful translations."""

import csv
import json
import shutil
import subprocess

import openpyxl
import polib
import pytest

import nmt
from nmt.inference.quality_flags import flags_of
from nmt.inference.segments import HIT_LIMIT, WROTE_UNK, Translation
from tests.documents.samples import all_samples, check_structure


def test_every_format_keeps_its_structure(trained):
    for name, data in all_samples().items():
        (trained.root / name).write_bytes(data)
        notes = trained(f"translate {name} -o de/{name} --beam 1 search.max_len_b=20").stderr
        assert f"Wrote de/{name}" in notes
        check_structure(name, data, (trained.root / "de" / name).read_bytes())


def test_sentences_get_generates_translations_and_the_glossarys_terms(trained):
    sources = (trained.root / "raw/test.en").read_text().splitlines()[:8]
    (trained.root / "a.txt").write_text(" ".join(sources[:4]) + "\n\n" + " ".join(sources[4:]))
    (trained.root / "terms.tsv").write_text("the\tZug\n")
    for options in ("", "--glossary terms.tsv --beam 2"):
        lines = trained(f"generate -i - {options}", "\n".join(sources)).stdout.splitlines()
        trained(f"translate a.txt -o b.txt {options}")
        assert (
            trained.root / "b.txt"
        ).read_text() == f"{' '.join(lines[:4])}\n\n{' '.join(lines[4:])}"
    assert "Zug" in " ".join(lines)


def test_the_files_own_languages_count_unless_overruled(trained):
    (trained.root / "fr.po").write_text(
        'msgid ""\nmsgstr "Language: fr\\n"\n\nmsgid "A dog"\nmsgstr ""\n'
    )
    assert "fr.po says that it translates into fr" in trained.fails("translate fr.po -o out.po")
    trained("translate fr.po -o out.po -t de")
    assert polib.pofile(str(trained.root / "out.po")).metadata["Language"] == "de"


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ("a.po", "Give a file and a name"),
        ("a.po -o a.po", "would overwrite one of the inputs"),
        ("a.po -o out.docx", "is a PO catalogue, and stays one"),
        ("a.po -o out.po --review out.pdf", "must end in one of"),
        ("a.po -o out.csv --review out.csv", "is both --output and --review"),
        ("a.po -o out.po search.nbest=2", "is for `nmt generate`"),
        ("missing.po -o out.po", "missing.po: No such file"),
        ("cut.po -o out.po", "cut.po, line"),
    ],
)
def test_a_refusal_leaves_no_output(trained, arguments, problem):
    (trained.root / "a.po").write_bytes(all_samples()["a.po"])
    (trained.root / "cut.po").write_bytes(all_samples()["a.po"][:230])
    assert problem in trained.fails(f"translate {arguments}")
    assert not list(trained.root.glob("out.*"))


def test_generate_points_here(trained):
    for name, data in all_samples().items():
        (trained.root / name).write_bytes(data)
        result = trained.invoke(f"generate -i {name} --beam 1 search.max_len_b=2")
        assert ("nmt translate" in result.stderr) == (name != "a.txt")
        assert (result.exit_code == 0) == (name == "a.txt")


AWKWARD = ["=SUM(A1) is it", "+49 calls", 'A "dog", a cat', "May 5", "The dog sees 1234 lamps."]


def test_the_review_is_worst_first_and_its_text_stays_text(trained):
    sound = (trained.root / "raw/test.en").read_text().splitlines()[0]
    (trained.root / "a.txt").write_text("\n\n".join([sound, *AWKWARD]))
    for suffix in ("csv", "xlsx", "jsonl"):
        trained(f"translate a.txt -o b.txt --review r.{suffix} --beam 1 search.max_len_b=20")
    records = list(map(json.loads, (trained.root / "r.jsonl").read_text().splitlines()))
    unflagged = [r for r in records if not r["flags"]]
    assert records[-len(unflagged) :] == sorted(unflagged, key=lambda r: r["probability"])
    assert sound in [r["source"] for r in unflagged]
    assert {r["place"]: r for r in records}["line 11"]["flags"][:1] == ["numbers"]

    cells = list(openpyxl.load_workbook(trained.root / "r.xlsx").active.iter_rows(min_row=2))
    assert [(row[3].value, row[3].data_type) for row in cells] == [
        (r["source"], "s") for r in records
    ]
    with (trained.root / "r.csv").open(encoding="utf-8-sig", newline="") as table:
        sources = {row["source"] for row in csv.DictReader(table)}
    assert sources == {sound, "'=SUM(A1) is it", "'+49 calls", "'May 5", *AWKWARD[2::2]}

    line = trained("generate -i - --format jsonl --beam 1 search.max_len_b=20", AWKWARD[-1]).stdout
    assert json.loads(line)["flags"] == {r["place"]: r for r in records}["line 11"]["flags"]


@pytest.mark.parametrize(
    ("source", "text", "expected"),
    [
        ("It costs 1,250.50 on 12/24.", "Es kostet 1.250,50 am 24.12.", ""),
        ("I have 2 dogs and 30 cats", "لدي كلبان و ٣٠ قطة", ""),
        ("Take 15 mg a day", "Nimm 50 mg am Tag", "numbers"),
        ("Take 3 pills a day", "Nimm 4 Pillen am Tag", "numbers"),
        ("Hello to %(name)s and all", "Hallo an % (Name) und alle", "placeholders"),
        ("It is very good indeed", "Es ist sehr sehr sehr gut", "repetition"),
        ("The bear is asleep now", "The bear is asleep now", "untranslated"),
        ("Chester Zoo", "Chester Zoo", ""),
        ("The bear is asleep now, and we must be quiet", "Der Bär", "length"),
        ("The bear is asleep now, and we must be quiet", "熊睡着了，我们必须保持安静", ""),
        ("A bear", "", "empty"),
    ],
)
def test_flags(source, text, expected):
    assert flags_of(source, Translation(text, 0, [], [-0.2])) == expected.split()


def test_flags_from_the_search():
    translation = Translation("Ein <unk>", 0, [], [-3, -1], warnings=[WROTE_UNK, HIT_LIMIT])
    assert flags_of("A bear", translation) == ["cut_off", "unknown", "low_probability"]


@pytest.mark.slow
def test_libreoffice_opens_the_document_and_the_review(trained):
    if not (office := shutil.which("soffice")):
        pytest.skip("LibreOffice is not installed")

    def convert(name, to):
        profile = f"-env:UserInstallation={(trained.root / 'profile').as_uri()}"
        command = [office, profile, "--headless", "--convert-to", to, "--outdir", "seen", name]
        subprocess.run(command, cwd=trained.root, check=True, capture_output=True)

    (trained.root / "a.docx").write_bytes(all_samples()["a.docx"])
    result = nmt.translate(
        trained.root / "a.docx", output=trained.root / "b.docx", workdir=trained.root
    )
    convert("b.docx", "txt:Text (encoded):UTF8")
    first = next(row for row in result.sentences if row.place == "paragraph 1")
    assert first.translation in (trained.root / "seen/b.txt").read_text()

    (trained.root / "a.txt").write_text("\n\n".join(AWKWARD))
    for suffix in ("csv", "xlsx"):
        trained(f"translate a.txt -o b.txt --review {suffix}.{suffix}")
        convert(f"{suffix}.{suffix}", "csv")
        assert "=SUM(A1) is it" in (trained.root / f"seen/{suffix}.csv").read_text(errors="replace")
