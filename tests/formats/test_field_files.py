"""These tests cover the layouts of the field's data sets, and files of the wrong kind."""

import io
import json
import zipfile

import pyarrow
import pyarrow.parquet
import pytest

from tests.corpus.common import dropped, pairs_of
from tests.formats.forms import ENGLISH, GERMAN, lines, sgml, wmt_xml, workbook, write_files

PAIRS = list(zip(ENGLISH, GERMAN, strict=True))
RECORDS = [{"en": en, "de": de} for en, de in PAIRS]
TSV = lines(map("\t".join, PAIRS))
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 1000\n"


def parquet(records):
    data = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), data, row_group_size=2)
    return data.getvalue()


def zipped(**members):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, text in members.items():
            archive.writestr(f"{name}.txt", text)
    return data.getvalue()


def rows(layout):
    return lines(layout.format(n=n, en=en, de=de) for n, (en, de) in enumerate(PAIRS))


def sides(english, german):
    return {english: lines(ENGLISH), german: lines(GERMAN)}


CHALLENGE = rows("eng\tdeu\t{en}\t{de}")
LAYOUTS = {
    "tatoeba challenge": ({"t.txt": CHALLENGE}, "--train t.txt"),
    "columns named": ({"t.txt": CHALLENGE}, "--train t.txt --source-column 3 --target-column 4"),
    "backwards": ({"t.txt": rows("deu\teng\t{de}\t{en}")}, "--train t.txt"),
    "with a header": ({"t.tsv": "src\ttgt\tsource\ttarget\n" + CHALLENGE}, "--train t.tsv"),
    "with ids": ({"t.tsv": rows("{n}\teng\t{en}\t1{n}\tdeu\t{de}")}, "--train t.tsv"),
    "sentence pairs": ({"t.tsv": rows("{n}\t{en}\t1{n}\t{de}")}, "--train t.tsv"),
    "attributed": ({"t.txt": rows("{en}\t{de}\tCC-BY 2.0 tatoeba.org #{n}")}, "--train t.txt"),
    "src and trg": (sides("d/train.src", "d/train.trg") | {"d/train.id": "a\nb\n"}, "--train d"),
    "about": ({"t.zip": zipped(_about="About\nthese\n", deu=TSV)}, "--train t.zip"),
    "other notes": ({"t.zip": zipped(hello="About\nthese\n", deu=TSV)}, "--train t.zip"),
    "flores": (
        sides("d/eng_Latn.devtest", "d/deu_Latn.devtest") | {"d/fra_Latn.devtest": "Oui\n"},
        "--train d",
    ),
    "flores by name": (
        sides("eng_Latn.dev", "deu_Latn.dev"),
        "--train deu_Latn.dev --train eng_Latn.dev",
    ),
    "language first": (sides("d/en_test.txt", "d/de_test.txt"), "--train d"),
    "language within": (sides("d/a.en.raw", "d/a.de.raw"), "--train d"),
    "wrapped": ({"t.json": json.dumps({"data": RECORDS})}, "--train t.json"),
    "indented": ({"t.json": json.dumps({"v": 1, "x": RECORDS}, indent=2)}, "--train t.json"),
    "by column": ({"t.json": json.dumps({"de": GERMAN, "en": ENGLISH})}, "--train t.json"),
    "pandas": (
        {"t.json": json.dumps({"de": dict(enumerate(GERMAN)), "en": dict(enumerate(ENGLISH))})},
        "--train t.json",
    ),
    "pandas split": (
        {"t.json": json.dumps({"columns": ["de", "en"], "data": [p[::-1] for p in PAIRS]})},
        "--train t.json",
    ),
    "records that name languages": (
        {"t.jsonl": rows('{{"sl": "de", "tl": "en", "src": "{de}", "tgt": "{en}"}}')},
        "--train t.jsonl",
    ),
    "parquet": ({"t.parquet": parquet([{"translation": r} for r in RECORDS])}, "--train t.parquet"),
    "flat parquet": ({"d/t": parquet([{"id": 1} | r for r in RECORDS])}, "--train d"),
    "wmt": ({"t.xml": wmt_xml()}, "--train t.xml"),
    "wmt twice": ({"t.xml": wmt_xml(B=ENGLISH)}, "--train-source t.xml --train-target t.xml"),
    "unnamed sgml": ({"t.en": sgml(ENGLISH), "t.de": sgml(GERMAN)}, "--train t"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("languages", [("en", "de"), ("eng", "deu")], ids="-".join)
def test_each_layout_gives_the_three_pairs(nmt, layout, languages):
    files, options = LAYOUTS[layout]
    if layout == "unnamed sgml":
        files = dict(zip((f"t.{lang}" for lang in languages), files.values(), strict=True))
    write_files(nmt.root, files)
    nmt(f"prepare x -s {languages[0]} -t {languages[1]} {options}")
    assert pairs_of(nmt, "train", languages) == PAIRS


def test_tatoeba_rows_of_other_languages_are_left_out(nmt):
    write_files(nmt.root, {"t.txt": CHALLENGE + "eng\tfra\tYes, please.\tOui, merci.\n"})
    nmt("prepare x -s en -t de --train t.txt")
    assert pairs_of(nmt) == PAIRS and dropped(nmt) == [("other_languages", 4)]


def test_a_faulty_tatoeba_row_does_not_turn_the_codes_into_pairs(nmt):
    write_files(nmt.root, {"t.txt": CHALLENGE + "eng\tdeu\n"})
    nmt("prepare x -s en -t de --train t.txt")
    assert pairs_of(nmt) == PAIRS and dropped(nmt) == [("malformed", 4)]
    write_files(nmt.root, {"t.txt": rows("eng\tdeu\t{de}")})
    assert "has language codes where" in nmt.fails("prepare x -s en -t de --train t.txt")


def test_two_scripts_of_one_language_are_not_mixed_up(nmt):
    write_files(nmt.root, {f"d/{code}.dev": "a\n" for code in ("eng_Latn", "zho_Hans", "zho_Hant")})
    assert "could each be zh" in nmt.fails("prepare x -s en -t zh --train d")


@pytest.mark.parametrize(
    ("language", "rule", "expected"),
    [
        (
            "ar",
            "n==0 ? 0 : n==1 ? 1 : n==2 ? 2 : n%100>=3 && n%100<=10 ? 3 : n%100>=11 ? 4 : 5",
            "13",
        ),
        (
            "ru",
            "n%10==1 && n%100!=11 ? 0 : n%10>=2 && n%10<=4 && (n%100<10 || n%100>=20) ? 1 : 2",
            "01",
        ),
        ("sl", "n%100==1 ? 1 : n%100==2 ? 2 : n%100==3 || n%100==4 ? 3 : 0", "13"),
        ("ja", "0", "00"),
    ],
)
def test_plural_forms_follow_the_catalogues_rule(nmt, language, rule, expected):
    header = f'"Language: {language}\\n"\n"Plural-Forms: nplurals=6; plural={rule};\\n"'
    forms = [f'msgstr[{n}] "form {n}"' for n in range(6)]
    entries = ['msgid ""', 'msgstr ""', header, "", 'msgid "One book"', 'msgid_plural "%d books"']
    entries += [*forms, "", 'msgid "translator-credits"', 'msgstr "The team"', ""]
    entries += [r'msgid "Caf\303\251 \x41 \\101"', r'msgstr "\xc3\x9cber \101"']
    write_files(nmt.root, {"t.po": lines(entries)})
    nmt(f"prepare x -s en -t {language} --train t.po")
    assert pairs_of(nmt, "train", ("en", language)) == [
        ("One book", f"form {expected[0]}"),
        ("%d books", f"form {expected[1]}"),
        ("Café A \\101", "Über A"),
    ]
    assert [reason for reason, _ in dropped(nmt)] == ["credits"]


@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("c.pt", "import c.pt -o new"),
        *((name, f"prepare x -s en -t de --train {name}") for name in ("t.tsv", "t.zip", "t.xlsx")),
        *((name, f"prepare x -s en -t de --train {name}") for name in ("t.tsv.gz", "t.parquet")),
        ("t.en", "generate -i t.en"),
        ("t.tsv", "generate --glossary t.tsv"),
        ("t.de", "score --hyp t.de --ref raw/test.de"),
        *((f"runs/mine/best/{name}", "generate") for name in ("model.safetensors", "config.json")),
        ("runs/mine/best/sentencepiece.model", "generate"),
    ],
)
def test_a_git_lfs_pointer_is_named_wherever_it_is_read(trained, file, command):
    (trained.root / file).unlink(missing_ok=True)
    write_files(trained.root, {file: POINTER})
    assert f"{file} is only a Git LFS pointer" in trained.fails(command)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.srt", "1\n00:00:01,000 --> 00:00:03,000\nA dog runs.\n"),
        ("a.vtt", "WEBVTT\n\n00:01.000 --> 00:03.000\nA dog runs.\n"),
        ("a.po", '# A comment\nmsgid ""\nmsgstr ""\n'),
        ("a.xlf", '<?xml version="1.0"?>\n<xliff version="1.2">\n</xliff>\n'),
        ("a.html", "<!DOCTYPE html>\n<p>A dog runs.</p>\n"),
        ("a.xml", '<?xml version="1.0"?>\n<resources><string>A dog</string></resources>\n'),
        ("a.jsonl", '{"text": "A dog runs."}\n'),
        ("a.docx", zipped(document="A dog runs.")),
        ("a.xlsx", workbook([("A dog runs.",)])),
    ],
    ids=lambda value: value if len(value) < 8 else "",
)
def test_a_document_is_not_translated_as_lines(trained, name, content):
    write_files(trained.root, {name: content})
    assert "not line-by-line text" in trained.fails(f"generate -i {name} -o out")
    assert "not line-by-line text" in trained.fails("generate -i -", content)
    assert not (trained.root / "out").exists()


def test_sentences_with_markup_in_them_are_still_lines(trained):
    for first in ("<b>The dog</b> sleeps.", "<html> is a tag.", '{"a": 1} is JSON.'):
        assert trained("generate -i -", f"{first}\nHi.\n").stdout.count("\n") == 2


def test_indonesian_is_no_file_of_ids(nmt):
    write_files(nmt.root, sides("d/Tatoeba.en-id.en", "d/Tatoeba.en-id.id"))
    nmt("prepare x -s en -t id --train d")
    assert pairs_of(nmt, "train", ("en", "id")) == PAIRS


def test_a_foreign_model_is_sent_to_import(trained):
    config = json.dumps({"model_type": "marian"})
    write_files(trained.root, {"c.pt": "x", "hf/config.json": config, "hf/model.safetensors": "x"})
    for model in ("c.pt", "hf"):
        assert f"nmt import {model}" in trained.fails(f"generate --model {model} -i raw/test.en")
    assert f"nmt import {trained.root / 'c.pt'}" in trained.fails("train --init-from c.pt")
    # A folder of transformers' is imported on the way, so its own fault shows.
    assert "hf/model.safetensors is damaged" in trained.fails("train --init-from hf")
