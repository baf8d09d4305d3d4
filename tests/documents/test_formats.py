"""Each format is translated with stand-ins for the model."""

import gettext
import io
import re
import zipfile

import docx
import polib
import pytest
from lxml import etree

from nmt import NmtError
from tests.documents import samples
from tests.documents.models import Chaos, Echo, Mirror, Notes, Shout, Table, document
from tests.documents.samples import PUBLIC, all_samples, check_structure, readings

SAMPLES = all_samples()


def assert_equivalent(name, before, after):
    check_structure(name, before, after)
    if name.endswith(".po"):
        for entry in polib.pofile(after.decode()).fuzzy_entries():
            translation = entry.msgstr or entry.msgstr_plural[1]
            assert translation == (entry.msgid_plural or entry.msgid)
    elif name.endswith(".xlf"):
        for target in etree.fromstring(after).iter("{*}target"):
            if "Fertig" not in (text := [*target.itertext()]) and "Eins zwei." not in text:
                assert text == [*target.getprevious().itertext()]
    else:
        assert readings(name, after) == readings(name, before)


@pytest.mark.parametrize("name", SAMPLES)
def test_it_comes_back_equivalent_from_a_model_that_returns_its_input(name):
    reporter = Notes()
    assert_equivalent(name, SAMPLES[name], document(name, SAMPLES[name], Echo(), reporter))
    assert not reporter.warnings


@pytest.mark.parametrize("name", SAMPLES)
def test_its_structure_survives_whatever_the_model_writes(name):
    for model in [Shout(), Mirror(), *map(Chaos, range(12))]:
        check_structure(name, SAMPLES[name], document(name, SAMPLES[name], model))


@pytest.mark.parametrize("name", PUBLIC)
def test_public_files(name, public_data):
    data, reporter = (public_data / "documents" / name).read_bytes(), Notes()
    assert_equivalent(name, data, document(name, data, Echo(), reporter))
    check_structure(name, data, document(name, data, Shout(), reporter))
    assert not reporter.warnings
    check_structure(name, data, document(name, data, Chaos(1)))


@pytest.mark.parametrize(
    ("name", "sentences"),
    [
        ("a.srt", "When the old man came, we were all fast asleep.|Who is there?|Only me."),
        ("a.vtt", "Salt & black pepper go in last."),
        ("b.xlf", "The big cat saw X1.|Buy X1 now"),
        (
            "a.xlf",
            "A red dog & X1 run.|Not yet|Go far away now|Three four.|Use bold X1 here|"
            "Say good day twice",
        ),
        (
            "a.html",
            'A page|It is "new"|Home page|About us|Our dog|A cat|A big red dog runs to X3, 1 < 2.|'
            "but this|First item|Hi X1|Next line|Send",
        ),
        (
            "a.docx",
            "The red dog runs & jumps.|See this part on page X1 today|Next cell|In a box|A cell|"
            "The header",
        ),
    ],
)
def test_the_model_gets_all_the_prose_and_nothing_else(name, sentences):
    document(name, SAMPLES[name], model := Echo())
    assert "|".join(model.seen) == sentences


@pytest.mark.parametrize("name", [name for name in SAMPLES if name != "a.docx"])
def test_line_ends_and_encodings(name):
    clean, text = document(name, SAMPLES[name], Shout()), SAMPLES[name].decode()
    windows = document(name, text.replace("\n", "\r\n").encode("utf-8-sig"), Shout())
    assert windows == b"\xef\xbb\xbf" + clean.replace(b"\n", b"\r\n")
    assert document(name.upper(), text.encode("utf-16"), Shout()) == clean
    if name != "a.md" and name != "b.xlf":  # Their beginnings could be any text's.
        assert document("download.txt", SAMPLES[name], Shout()) == clean


def test_a_declared_encoding_is_read_and_then_changed():
    page = '<html><meta charset="iso-8859-1"><p>Café</p></html>'
    assert document("a.html", page.encode("latin-1"), Shout()).decode() == (
        '<html><meta charset="UTF-8"><p>CAFÉ</p></html>'
    )


def test_a_page_says_its_new_language_and_stays_readable_without_a_charset():
    page = '<html lang="en"><p>Peace</p></html>'
    assert document("a.html", page, Table({"Peace": "سلم"}, "arb_Arab")) == (
        '<html lang="ar" dir="rtl"><p>&#1587;&#1604;&#1605;</p></html>'
    )


@pytest.mark.parametrize(
    ("language", "sources"),
    [
        ("de", {1: "ONE FILE", 2: "13 FILES", 0: "13 FILES"}),
        ("fr", {0: "1 FILE", 1: "1 FILE", 2: "13 FILES"}),
        ("ru", {1: "21 FILES", 3: "22 FILES", 11: "13 FILES", 101: "21 FILES"}),
        ("ja", {1: "13 FILES"}),
        ("ar", {0: "0 FILES", 1: "ONE FILE", 2: "2 FILES", 5: "103 FILES", 11: "13 FILES"}),
    ],
)
def test_each_plural_form_is_translated_with_a_number_that_takes_it(language, sources):
    """Python's gettext picks the form, and the model has written the number that it saw."""
    model = Echo(language)
    model.rewrite = lambda text: (
        text.upper() + "".join(f" N{'i' * int(n)}" for n in re.findall(r"\d+", text))
    )
    template = 'msgid "One file"\nmsgid_plural "%d files"\nmsgstr[0] ""\nmsgstr[1] ""\n'
    catalogue = polib.pofile(document("a.pot", template, model))
    catalogue[0].flags = []
    translations = gettext.GNUTranslations(io.BytesIO(catalogue.to_binary()))
    for number, expected in sources.items():
        form = translations.ngettext("One file", "%d files", number)
        text, _, tally = form.partition(" N")
        assert text.replace("%d", str(len(tally))) == expected


def test_a_second_run_changes_nothing():
    for name in ("a.po", "a.xlf", "b.xlf"):
        once = document(name, SAMPLES[name], Echo())
        assert document(name, once, model := Shout()) == once and not model.seen


def test_translations_into_another_language_are_not_mixed_with_ours():
    for name in ("a.po", "a.xlf", "b.xlf"):
        with pytest.raises(NmtError, match="holds translations into de, and not fr"):
            document(name, document(name, SAMPLES[name], Echo()), Echo("fr"))


def test_new_targets_are_marked_for_review():
    first, second = (document(name, SAMPLES[name], Shout()).decode() for name in ("a.xlf", "b.xlf"))
    assert first.count('state="needs-review-translation" state-qualifier="mt-suggestion"') == 6
    assert '<target state="final">Fertig' in first and 'target-language="de"' in first
    assert second.count('state="initial" subState="nmt:needs-review"') == 2


def test_a_sentence_is_divided_among_its_cues_again():
    assert document("a.srt", samples.SRT, Shout()) == re.sub(
        r"<[^>]*>|\{[^}]*\}", lambda tag: tag[0].lower(), samples.SRT.upper()
    )


def test_markdown():
    result = document("a.md", samples.MARKDOWN, Shout())
    for line in [
        "title: MY NOTES\nslug: my-notes",
        '# <a id="getting-started"></a>GETTING STARTED',
        'RUN `make all`, THEN READ **THE [FULL GUIDE](a.md "Title")** OR\nTHE [INDEX][index], ',
        "> - [x] A QUOTED _LIST ITEM_ THAT\n>   GOES ON. COSTS 2 \\* 3.",
        "| `a\\|b` | PICKS ONE \\| OTHER |",
        "![A SMALL CAT](cat.png)",
        '!!! note "BE CAREFUL"\n    PRESS <kbd>Enter</kbd> NOW.\n\n    ```sh\n    echo keep this',
        '<p align="center">RAW <b>TEXT</b></p>\n\n    indented code',
        "[^1]: THE FOOT NOTE.",
    ]:
        assert line in result


@pytest.mark.parametrize(
    ("source", "translation", "expected"),
    [
        ("A star", "*Ein* Stern", r"\*Ein\* Stern"),
        ("First of May", "1. Mai", r"1\. Mai"),
        ("_Dog_ runs", "狗跑", "_狗_ 跑"),
    ],
)
def test_markdown_that_the_model_writes_stays_text(source, translation, expected):
    assert document("a.md", source, Table({source.replace("_", ""): translation})) == expected


CUE = "00:00:01.000 --> 00:00:02.000\n"
LIST = '<x id="START_LIST_ITEM"/>{}<x id="CLOSE_LIST_ITEM"/>'


@pytest.mark.parametrize(
    ("name", "marked"),
    [
        ("a.vtt", f"WEBVTT\n\n{CUE} \n«hello there»\n \n\n{CUE}«go on.»\n"),
        ("a.vtt", f"WEBVTT\n\n{CUE}<v Ann>«We met»\n\n{CUE}<v Ann>«Tom there.»\n"),
        ("a.srt", f"1\n{CUE}«Go File --> Save.»\n2\n{CUE}«Done.»\n\n\x1a"),
        ("a.md", "$$\na = b $$\n\n«After» $$ \\text{for m} $$ «and» \\(x_i\\) «it» $a*b*c$.\n"),
        ("a.md", "import Tabs from 'x';\n\n--8<-- \"a.md\"\n\n:::tip «My title»\n«Text»\n:::\n"),
        (
            "a.md",
            "{% highlight c %}\nint a;\n\nint b;\n{% endhighlight %}\n\n- <div>«Text»</div>\n",
        ),
        ("a.md", '+++\n\ntitle = "«Mine»"\n+++\n«Buy» <span translate="no">Acme</span>\n'),
        ("a.md", "--- \ntitle: «Mine» \nslug: mine\n--- \n«Text»\n"),
        ("a.html", "---\n# A comment\n---\n<p>«Hi»</p>"),
        ("a.html", "--- \nlayout: a\n--- \n<p>«Hi»</p>"),
        ("a.html", "---\nlayout: a\n---\n<p>«Hi» <?php echo $a->b; ?> «and» <%= c %> «too»</p>"),
        ("a.html", '<p title="{{ a }}">{% if a < b %}«Log in»{% else %}«Log out»{% endif %}</p>'),
        ("a.html", '<p><i class="material-icons">delete</i> «Remove»</p>'),
    ],
)
def test_just_the_prose_changes(name, marked):
    expected = re.sub("«(.*?)»", lambda prose: prose[1].upper(), marked)
    assert document(name, re.sub("[«»]", "", marked), Shout()) == expected


def test_what_a_translation_would_break_is_mended():
    assert document("a.html", "<select><option>Red</select>", Shout()) == (
        '<select><option value="Red">RED</select>'
    )
    assert document("a.md", "# Use\n# Use\n[a](#use-1)", Shout()) == (
        '# USE\n# <a id="use-1"></a>USE\n[A](#use-1)'
    )
    assert 'id="use"' in document("a.md", "# Use![A badge](a.png)\n[a](#use)", Shout())
    page = '<?xml version="1.0" encoding="latin1"?><meta charset="latin1"/>'
    assert document("a.xhtml", page, Shout()) == page.replace("latin1", "UTF-8")


def test_xliff_of_angular_and_of_cat_tools():
    items = LIST.format("Red apples") + LIST.format("Pears")
    count = '{V, plural, one {<x id="I"/> day} other {<x id="I"/> days}}'
    marks = '<mrk mtype="seg" mid="1">Open it.</mrk><mrk mtype="seg" mid="2">Locked.</mrk>'
    copied = (
        f'<source>a</source><seg-source>{marks}</seg-source><target state="new">{marks}</target>'
        '<seg-defs><seg id="2" locked="true"/></seg-defs>'
    )
    units = [f"<source>{items}</source>", f"<source>{count}</source>", copied]
    body = "".join(f"<trans-unit>{unit}</trans-unit>" for unit in units)
    document("a.xlf", f'<xliff version="1.2"><file>{body}</file></xliff>', model := Echo())
    assert model.seen == ["Red apples", "Pears", "1 day", "13 days", "Open it."]


def test_code_in_a_word_document_stays():
    source = docx.Document()
    for name, kind in (("Source Code", 1), ("Verbatim Char", 2)):
        source.styles.add_style(name, kind)
    source.add_paragraph("print this", "Source Code")
    source.add_paragraph("Call ").add_run("print", "Verbatim Char")
    source.save(stream := io.BytesIO())
    result = docx.Document(io.BytesIO(document("a.docx", stream.getvalue(), Shout())))
    assert [each.text for each in result.paragraphs] == ["print this", "CALL print"]


def test_word_formatting_follows_its_words():
    paragraphs = docx.Document(
        io.BytesIO(document("a.docx", SAMPLES["a.docx"], Mirror()))
    ).paragraphs
    runs = [(run.text, run.bold) for run in paragraphs[0].runs]
    assert runs == [("jumps & runs ", None), ("dog red", True), (" The.", None)]
    assert paragraphs[1].hyperlinks[0].text == "part this"


def zipped(**members):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("a.po", samples.PO.replace('"Fertig"', '"Fertig'), "line 25: this is not PO syntax"),
        ("a.po", samples.PO.replace('msgstr "Fertig"', ""), "this is not PO syntax"),
        ("a.po", "Just words\n", "line 1: this is not PO syntax"),
        ("a.po", "", "there is no msgid"),
        ("a.xlf", samples.XLIFF_1[:400], r"line \d+: .*Mend the XML"),
        ("a.xlf", "<tmx/>", "not the start of XLIFF"),
        ("a.xlf", '<!DOCTYPE x [<!ENTITY a "b">]><xliff/>', "defines entities"),
        ("a.srt", samples.SRT.replace("02,100 -->", "02,100 ->"), "line 5: a cue needs times"),
        ("a.vtt", "Just words", "line 1: a cue needs times"),
        ("a.html", "<div>" * 300, "nested over 200 deep"),
        ("a.html", "<p>a\0b" * 3 + " some more words here" * 9, "NUL"),
        ("a.md", b"caf\xe9 au lait", "line 1: byte 0xe9"),
        ("a.docx", SAMPLES["a.docx"][:3000], "is damaged"),
        ("a.docx", zipped(a="b"), r"lacks its part \[Content_Types\]"),
        ("a.json", '{"a": "b",\n"c": "d",}', "line 2: this is not JSON"),
        ("a.json", "[" * 300 + "]" * 300, "nested over 200 deep"),
        ("a.yml", "a: b\nc: [d\ne: f", "line 3: this is not YAML"),
        ("a.yml", "[" * 300 + "]" * 300, "nested over 200 deep"),
        ("a.xml", "<resources>\n<string>A</resources>", "line 2: .*Mend the XML"),
        ("a.xml", "<svg/>", "is XML other than Android's strings"),
        ("a.rst", "Title", "unknown kind of name"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_damaged_file_is_refused_before_the_model_runs(name, content, problem):
    with pytest.raises(NmtError, match=f"{name}.*{problem}"):
        document(name, content, model := Echo())
    assert not model.seen
