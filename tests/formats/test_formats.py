import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nmt import NmtError
from nmt.config.sections.corpus import CorpusConfig
from nmt.corpus.inputs import find_inputs
from nmt.formats import gettext
from nmt.progress import Silent
from tests.corpus.common import dropped, pairs_of
from tests.formats.forms import (
    PAIRS,
    catalogue,
    forms,
    tmx,
    trados_unit,
    workbook,
    write_files,
    xliff_1,
)
from tests.helpers import Cli

FORMS = forms(PAIRS)
SPLIT_FILES = [f"{split}.{lang}" for split in ("train", "valid", "test") for lang in ("en", "de")]


def prepare(cli, files, options):
    write_files(cli.root, files)
    return cli(f"prepare x -s en -t de {options}").stderr


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    cli = Cli(tmp_path_factory.mktemp("plain"))
    prepare(cli, *FORMS["prefix"])
    assert {pair for split in ("train", "valid", "test") for pair in pairs_of(cli, split)} == set(
        PAIRS
    )
    return [(cli.root / "data/x" / name).read_bytes() for name in SPLIT_FILES]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_splits(nmt, expected, form):
    notes = prepare(nmt, *FORMS[form])
    assert [(nmt.root / "data/x" / name).read_bytes() for name in SPLIT_FILES] == expected
    assert "Warning" not in notes


def test_a_guess_at_the_columns_is_announced(nmt):
    notes = prepare(nmt, *FORMS["ids.tsv"])
    assert "taking column 2 as en" in notes and "Choose with --source-column" in notes
    assert "taking" not in prepare(nmt, *FORMS["titled.csv"])


@pytest.mark.parametrize(
    ("text", "pairs"),
    [
        ('"a ""b"""\t"c" d\n', [('a "b"', '"c" d')]),
        ('"a\tb\nc\td"\n', [('"a', "b"), ("c", 'd"')]),
        ('a\t"b\nc"\td\n', [("a", '"b'), ('c"', "d")]),
        ('"a\tb"\n"c" or "d"\te\n', [('"a', 'b"'), ('"c" or "d"', "e")]),
        ('en\tde\n"a\nb"\tc\nd\t"e\nf"\n', [("a b", "c"), ("d", "e f")]),
        ('a\tb\n"c\td"\te\n', [("a", "b"), ("c d", "e")]),
    ],
)
def test_quotation_marks_in_a_tsv(nmt, text, pairs):
    prepare(nmt, {"x.tsv": text}, "--train x.tsv")
    assert pairs_of(nmt) == pairs


def test_a_row_with_a_stray_separator_is_not_read_as_a_pair(nmt):
    files = {"x.csv": "en,de\nYes,Ja\nWell, no,Nein\nAlone\n"}
    assert "x.csv, line 3: too few or too many" in prepare(nmt, files, "--train x.csv")
    assert dropped(nmt) == [("malformed", 3), ("malformed", 4)]
    assert "x.csv, line 3" in nmt.fails("prepare x --test x.csv")


def test_unfinished_entries_are_skipped_and_counted(nmt, monkeypatch):
    monkeypatch.setattr(gettext, "_PART_LINES", 1)
    units = [
        "<source>New</source><target/>",
        '<source>Near</source><target state="needs-review-translation">Nah</target>',
        trados_unit([("Draft", "Entwurf")], "Draft"),
        '<source>A <x/> line<x ctype="lb"/>break</source><target>Ein Umbruch</target>',
    ]
    po = (
        '#, fuzzy\nmsgid "a"\nmsgstr "b"\n\nmsgid "c"\nmsgstr ""\n\nmsgid "cat"\n'
        'msgid_plural "cats"\nmsgstr[0] "Katze"\nmsgstr[1] "Katzen"\n\n'
        '#~ msgid "d"\n#~ msgstr "e"\n'
    )
    notes = prepare(nmt, {"x.xlf": xliff_1(units), "x.po": po}, "--train x.xlf --train x.po")
    assert pairs_of(nmt) == [("A line break", "Ein Umbruch"), ("cat", "Katze"), ("cats", "Katzen")]
    reasons = ["untranslated", "fuzzy", "fuzzy", "fuzzy", "untranslated", "obsolete"]
    assert dropped(nmt) == list(zip(reasons, [2, 3, 4, 1, 5, 13], strict=True))
    assert "Dropped 3 training pairs: the file marks it as fuzzy" in notes


@pytest.mark.parametrize("part_lines", [1, 1000])
def test_a_catalogue_is_read_alike_wherever_it_is_cut(nmt, monkeypatch, part_lines):
    monkeypatch.setattr(gettext, "_PART_LINES", part_lines)
    po = r"""msgid ""
msgstr "Content-Type: text/plain; charset=ISO-8859-1\n"

msgctxt "menu"
msgid "It\'s 5\% "
"larger\?"
msgstr "Es ist 5\% gr\366\xdf"
"er\41"

#: a.c:1
#, c-format, fuzzy
#| msgid "Old"
msgid "New"
msgstr "Alt"

#, fuzzy
#~| msgid "Older"
#~ msgid "Gone"
#~ msgstr ""
#~ "Weg"

msgid "Room \61"
"2"
msgstr "Raum 12"
"""
    prepare(nmt, {"x.po": po}, "--train x.po")
    expected = [(r"It's 5\% larger?", r"Es ist 5\% größer!"), ("Room 12", "Raum 12")]
    assert pairs_of(nmt) == expected
    assert dropped(nmt) == [("fuzzy", 10), ("obsolete", 16)]
    write_files(nmt.root, {"x.po": f'{po}\nmsgid "a"\nmsgid "b"\n'})
    assert "x.po, line 27: one entry has a second msgid" in nmt.fails("prepare x")


def in_tmx(text, doctype=""):
    return doctype + tmx([("A b", "C d")]).partition("\n")[2].replace("</hi> b", f"</hi>{text}")


LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("x.csv", "en-US,en-GB,de\na,b,c\n", "'en-US' (column 1) and 'en-GB' (column 2)"),
        ("x.csv", "English,French\nyes,oui\n", "no column for de, only English, French"),
        ("x.csv", 'en,de\n"open,Ja\nNo,Nein\n', "x.csv, line 2"),
        ("x.txt", "Well, yes.\nWell, no.\n", "does not look like a table"),
        ("x.tsv", "Größe\tgroß\n".encode("cp1252"), "--encoding"),
        ("x.jsonl", '{"en": "a", "de": "b"}\n{"en": "a",\n', "x.jsonl, line 2"),
        ("x.jsonl", '{"en": ["a"], "de": "b"}\n', "must be text"),
        ("x.jsonl", '{"en":' * 100_000, "line 1: the JSON is nested too deeply"),
        ("x.po", 'msgid "a"\nmsgstr "cut of', "x.po, line 2"),
        ("x.po", catalogue(PAIRS).replace("de_DE", "fr"), "translates into fr"),
        ("x.xlf", xliff_1(["<source>a</source>"], 'source-language="it"'), "translates it to"),
        (
            "x.tmx",
            tmx(PAIRS).replace('"DE"', '"fr"'),
            "no de text. Choose from: en-US, fr",
        ),
        ("x.tmx", tmx(PAIRS)[:-20], "x.tmx, line 67"),
        ("x.tmx", in_tmx("&e12;", f'<!DOCTYPE tmx [<!ENTITY e0 "ha">{LAUGHS}]>'), "amplification"),
        (
            "x.tmx",
            in_tmx("&e;", '<!DOCTYPE tmx [<!ENTITY e SYSTEM "other.txt">]>'),
            "'e' not defined",
        ),
        ("x.tmx", in_tmx("&nbsp;", '<!DOCTYPE tmx SYSTEM "other.txt">'), "'nbsp' not defined"),
        ("x.tmx", in_tmx("<hi>" * 150 + "</hi>" * 150), "nested over 100 deep"),
        ("x.tmx", "<tmx>" + "<a>" * 5000, "depth"),
        ("x.xlsx", workbook(PAIRS)[:900], "not a whole xlsx workbook"),
        ("x.xls", "", "Save it as xlsx"),
    ],
    ids=lambda value: str(value)[:16] if len(value) < 60 else "",
)
def test_what_is_ambiguous_or_damaged_is_refused_by_its_cause(nmt, name, data, message):
    write_files(nmt.root, {name: data, "other.txt": '<!ENTITY nbsp "loaded">'})
    assert message in nmt.fails(f"prepare x -s en -t de --train {name}")
    assert not (nmt.root / "data/x/corpus.json").exists()


def test_trees_have_a_greatest_depth(nmt):
    write_files(nmt.root, {"x.ptb": "(S " * 10_001 + "(NN a)" + ")" * 10_001})
    assert "nested over 10,000 deep" in nmt.fails("prepare x --treebank --train x.ptb")


SMALL = {name: form for name, form in forms(PAIRS[:7]).items() if form[1].count("--") == 1}
DAMAGE = st.tuples(
    st.floats(0, 1),
    st.sampled_from([0, 1, 1, 5, 40, 10**6]),
    st.binary(max_size=4) | st.sampled_from([b'"', b"\n", b"\t", b"<", b"&", b"\\", b"[", b"\0"]),
)


def survive_damage(folder, form, edits):
    files, options = SMALL[form]
    write_files(folder, files)
    path = folder / list(files)[-1]
    data = path.read_bytes()
    for place, removed, added in edits:
        start = int(place * len(data))
        data = data[:start] + added + data[start + removed :]
    path.write_bytes(data)
    config = CorpusConfig("x", "en", "de", train=[str(folder / options.split()[1])])
    try:
        readers = find_inputs(config, {}).all_together()["train"]
        blocks = [block for reader in readers for block in reader.blocks(Silent())]
    except NmtError as error:
        assert str(folder) in str(error)
        return
    for block in blocks:
        assert len(block.lines) == len(block.sources) == len(block.targets)
        assert not any("\n" in text for text in [*block.sources, *block.targets])


@pytest.mark.parametrize("examples", [20, pytest.param(300, marks=pytest.mark.slow)])
@pytest.mark.parametrize("form", SMALL)
def test_damaged_files_give_pairs_or_a_clear_error(tmp_path, form, examples):
    @settings(max_examples=examples, suppress_health_check=list(HealthCheck))
    @given(st.lists(DAMAGE, min_size=1, max_size=3))
    def check(edits):
        survive_damage(tmp_path, form, edits)

    check()


@pytest.mark.parametrize(
    ("name", "languages", "count", "last"),
    [
        ("ImportTest1F.tmx", "en-US en-GB", 3, ("“=U+201C, –=U+2013, ¤=U+00A4",) * 2),
        (
            "ImportTest2A.tmx",
            "en fr",
            7,
            ("Some text with a part highlighted.", "Du texte avec une portion délimitée."),
        ),
        ("en-US_en-GB_fr_sr.tmx", "en-GB sr", 1, ("XXX", "ZZZ")),
        ("project_save.tmx", "en fr", 5, ("Error {0}: {1}",) * 2),
        ("sample-20.xlf", "en fr", 2, ("Hello World2!", "Bonjour le Monde2 !")),
    ],
)
def test_files_of_real_tools(nmt, public_data, name, languages, count, last):
    source, target = languages.split()
    path = public_data / "translation-files" / name
    nmt(["prepare", "x", "-s", source, "-t", target, "--train", path, "cleaning.drop_copies=false"])
    pairs = pairs_of(nmt, languages=(source, target))
    assert (len(pairs), pairs[-1]) == (count, last)


def test_real_files_with_unfinished_or_ambiguous_entries(nmt, public_data):
    command = f"prepare x -s en -t de --train {public_data}/translation-files/"
    assert "5 training pairs: the file has no translation" in nmt.fails(command + "piazza.sdlxliff")
    assert "en-US and en-GB" in nmt.fails(command + "en-US_en-GB_fr_sr.tmx")
    nmt(command + "wtforms.de.po")
    assert pairs_of(nmt)[0] == ("Invalid field name '%s'.", "Ungültiger Feldname '%s'.")
    assert (len(pairs_of(nmt)), len(dropped(nmt))) == (31, 9)


@pytest.mark.parametrize(
    ("above", "row", "target"),
    [
        ("No,Source,Target", "{n},{en},{de}", "no"),
        ("Reference,English,Übersetzung", "R-{n},{en},{de}", "de"),
        ("source,text,translation", "web,{en},{de}", "de"),
        ("From:,English,To:,German\nID,Context,English,German", "{n},A hint {n},{en},{de}", "de"),
    ],
)
def test_columns_about_the_pairs_are_not_taken_for_them(nmt, above, row, target):
    pairs = [(f"The dog {word}", f"Der Hund {word}") for word in "abcde"]
    rows = [row.format(n=n, en=en, de=de) for n, (en, de) in enumerate(pairs)]
    write_files(nmt.root, {"x.csv": "\n".join([above, *rows])})
    nmt(f"prepare x -s en -t {target} --train x.csv")
    assert pairs_of(nmt, languages=("en", target)) == pairs


def test_a_stray_comma_before_a_blank_last_column(nmt):
    prepare(nmt, {"x.csv": "en,de,note\nNo,Nein,\nYes, please,Ja bitte,\n"}, "--train x.csv")
    assert dropped(nmt) == [("malformed", 3)]


def test_a_folder_says_what_it_does_with_each_file(nmt):
    files = {f"in/{name}": "Yes\tJa\n" for name in ("a.en-de.txt", "a.de-en.txt", "test.tsv")}
    notes = prepare(nmt, files | {"in/empty.tmx": "<tmx/>", "in/more/b.tsv": ""}, "--train in")
    assert pairs_of(nmt) == [("Yes", "Ja")]
    for expected in ("not reading more", "training on test.tsv", "empty.tmx gives no train pairs"):
        assert expected in notes
