"""Each file's own syntax is respected, and other programs check that."""

import io
import re
import shutil
import subprocess
import tracemalloc
import zipfile

import docx
import markdown
import polib
import pytest
from lxml import etree

from nmt.documents import long_units
from nmt.documents.document import Document, translate_documents
from nmt.documents.inline_codes import Unit, written
from nmt.documents.text_edits import Edits
from nmt.documents.translation_job import Job
from tests.documents.models import Chaos, Echo, Mirror, Notes, Shout, Table, document, job_for, text
from tests.documents.samples import all_samples, blank_word_document, check_structure

needs_gettext = pytest.mark.skipif(not shutil.which("msgfmt"), reason="gettext is not installed")

# Each flag has a message, what the model gets of it, and the translation in capitals.
FLAGGED = [
    ("java", "Can''t open {0} or '{x}'.", "Can't open X1 or X2.", "CAN''T OPEN {0} OR '{x}'."),
    ("gcc-internal", "no %qs in %<static%> use", "no X1 in X2 use", "NO %qs IN %<static%> USE"),
    ("c", "\x1b[1mNote:\x1b[0m %s is 5%%.", "Note: X1 is 5%.", "\x1b[1mNOTE:\x1b[0m %s IS 5%%."),
    ("scheme", "No ~a in ~s.~%", "No X1 in X2.", "NO ~a IN ~s.~%"),
    ("lisp", "About ~~5 of ~D", "About ~5 of 17", "ABOUT ~~5 OF ~D"),
    ("python", "In <%s> is %s", "In X1 is X2", "IN <%s> IS %s"),
    ("python-brace", "Use {{ or {a!r:>{w}}", "Use X1 or X2", "USE {{ OR {a!r:>{w}}"),
    ("csharp", "Pay {0,5:C} now", "Pay X1 now", "PAY {0,5:C} NOW"),
    ("qt", "Page 1%1 is 50% done", "Page X1 is 50% done", "PAGE 1%1 IS 50% DONE"),
    ("boost", "Got %1% of %|2$5|", "Got X1 of X2", "GOT %1% OF %|2$5|"),
    ("sh", "Set $a to ${b}", "Set X1 to X2", "SET $a TO ${b}"),
    ("perl-brace", "Hello {name}", "Hello X1", "HELLO {name}"),
    ("ruby", "Hi %<a>s and %{b}", "Hi X1 and X2", "HI %<a>s AND %{b}"),
    ("object-pascal", "Got %1:s and %0:s", "Got X1 and X2", "GOT %1:s AND %0:s"),
    ("no-c", "Up 5 %d more", "Up 5 %d more", "UP 5 %D MORE"),
]
CHOICE = "It holds {0,choice,0#no files|1#one file|1<{0} files} of {1}."


def catalogue(*entries):
    file = polib.POFile()
    file.metadata = {"Content-Type": "text/plain; charset=UTF-8"}
    for flag, source in entries:
        file.append(polib.POEntry(msgid=source, flags=[f"{flag}-format"]))
    return str(file)


@pytest.mark.parametrize(("flag", "source", "seen", "expected"), FLAGGED)
def test_an_entry_follows_its_format_flag(flag, source, seen, expected):
    (entry,) = polib.pofile(document("a.pot", catalogue((flag, source)), model := Shout()))
    assert (model.seen, entry.msgstr) == ([seen], expected)


def test_javas_choice_is_translated_as_whole_sentences():
    model = Table({"It holds 13 files of X1.": "Il a l'air de 13 fichiers de X1."})
    (entry,) = polib.pofile(document("a.pot", catalogue(("java", CHOICE)), model))
    assert entry.msgstr == (
        "{0,choice,0#IT HOLDS NO FILES OF|1#IT HOLDS ONE FILE OF|1<Il a l’air de {0} fichiers de}"
        " {1}."
    )


@needs_gettext
@pytest.mark.parametrize("seed", range(25))
def test_msgfmt_accepts_every_flag_whatever_the_model_writes(seed):
    source = catalogue(*(each[:2] for each in FLAGGED), ("java", CHOICE))
    command = ["msgfmt", "--check-format", "--use-fuzzy", "-o", "-", "-"]
    result = document("a.pot", source, Chaos(seed)).encode()
    checked = subprocess.run(command, input=result, capture_output=True)
    assert not checked.returncode, (checked.stderr.decode(), result.decode())


def test_kdes_first_argument_is_the_count():
    source = (
        '#, kde-format\nmsgid "One file left %2."\nmsgid_plural "%1 files left %2."\nmsgstr[0] ""\n'
    )
    document("a.pot", source, model := Shout())
    assert model.seen == ["One file left X1.", "13 files left X1."]


@pytest.mark.parametrize(
    ("source", "seen"),
    [
        ("See <https://example.org/bus/>.", ["See X1."]),
        ("Visit example.org/help or docs.example.com today.", ["Visit X1 or X2 today."]),
        ('[gallery columns="three"] Red. [button color="red"]Buy[/button]', ["Red.", "Buy"]),
        ("[quote]Run [code]ls dir[/code] [sic][/quote]", ["Run X1 [sic]"]),
    ],
)
def test_addresses_and_shortcodes_are_kept(source, seen):
    assert (text(source, model := Echo()), model.seen) == (source, seen)


def test_named_arguments_may_change_places():
    assert text("%{a} sees %{b}", Mirror()) == "%{b} sees %{a}"


def test_the_escapes_of_subtitles_stay():
    source = "1\n00:00:01,000 --> 00:00:03,000\nIt is late.\\NIt costs 5\\hdollars.\n"
    assert document("a.srt", source, model := Shout()) == source.upper().replace("\\H", "\\h")
    assert model.seen == ["It is late.", "It costs 5 dollars."]


def test_a_link_whose_text_is_a_hashtag_or_an_address_stays():
    tag = '<a href="/tags/summer">#<span>summer</span></a>'
    address = '<a href="/x"><span class="invisible">https://</span><span>a.example/help</span></a>'
    page = f"<p>Hello {tag}, see {address}</p><p>{tag} {tag}</p>"
    assert document("a.html", page, Shout()) == page.replace("Hello", "HELLO").replace("see", "SEE")


@pytest.mark.parametrize(
    "source",
    [
        "The dog runs.[^1]\n\n  [^1]:\n    A man sits.\n\n    He reads.\n",
        'Water\n\n:   !!! warning "Care"\n\n        Do not drink.\n',
        "Water\n:   A drink.\n\n    It is cold.\n\nAir\n: A gas.\n",
        '- !!! note "Care"\n\n        Do not drink.\n',
    ],
)
def test_python_markdown_finds_the_same_page_in_capitals(source):
    def page(text):
        extensions = ["footnotes", "def_list", "admonition"]
        return etree.HTML(markdown.markdown(text, extensions=extensions))

    before, after = page(source), page(document("a.md", source, Shout()))
    assert [(e.tag, e.items(), (e.text or "").upper()) for e in before.iter()] == [
        (e.tag, e.items(), e.text or "") for e in after.iter()
    ]


@pytest.mark.parametrize(
    "code",
    [
        "import {\n  Card,\n  Button,\n} from './parts';",
        "import './style.css'\nexport const meta = {\n  title: 'The house',\n\n  open: true,\n}",
        '{{< highlight python >}}\nimport house\n\nprint("The door")\n{{< /highlight >}}',
        "```js\nexport const house = 1\n```",
        "(the-house)=",
    ],
)
def test_code_in_markdown_stays(code):
    assert document("a.mdx", f"{code}\n\nThe house.\n", Shout()) == f"{code}\n\nTHE HOUSE.\n"


def test_an_admonition_of_myst_is_prose():
    source = "```{admonition} Take care\n:class: tip\nThe house.\n```\n\n```{toctree}\nhouse\n```\n"
    expected = source.replace("Take care", "TAKE CARE").replace("The house", "THE HOUSE")
    assert document("a.md", source, Shout()) == expected


def xliff_2(*units):
    start = '<xliff version="2.0" xmlns="urn:oasis:names:tc:xliff:document:2.0" srcLang="en">'
    return f'{start}<file id="f">{"".join(units)}</file></xliff>'


def unit(*sources, attributes=""):
    segments = "".join(f"<segment><source>{each}</source></segment>" for each in sources)
    return f'<unit id="1"{attributes}>{segments}</unit>'


def targets(source, model):
    return re.findall("<target>(.*?)</target>", document("a.xlf", source, model))


def test_xliff_2_says_what_is_to_be_translated():
    start, end = '<sm id="m" translate="no"/>', '<em startRef="m"/>'
    source = xliff_2(
        unit(f"Type {start}open it{end} now."),
        unit('Keep it, <mrk id="m" translate="yes">not this</mrk>.', attributes=' translate="no"'),
        unit(f"Say {start}one.", f"two{end} again."),
    )
    assert targets(source, Shout()) == [
        f"TYPE {start}open it{end} NOW.",
        'Keep it, <mrk id="m" translate="yes">NOT THIS</mrk>.',
        f"SAY {start}one.",
        f"two{end} AGAIN.",
    ]


def test_xliff_2_says_which_codes_may_be_copied_or_moved():
    plural = '{n, plural, other {<ph id="0"%s/> files}}'
    assert targets(xliff_2(unit(plural % ' canCopy="no"'), unit(plural % "")), Shout()) == [
        '{n, plural, other {<ph id="0" canCopy="no"/> FILES}}',
        '{n, plural, one {<ph id="0"/> FILES} other {<ph id="0-2" copyOf="0"/> FILES}}',
    ]
    first, second = '<pc id="1" canReorder="firstNo">', '<pc id="2" canReorder="no">'
    source = xliff_2(unit(fixed := f"{first}Dogs</pc> see {second}cats</pc>"))
    assert targets(source, Mirror()) == [fixed]
    assert job_for("a.xlf", source, Mirror())[0].checked[0].flags[0] == "structure"


def test_smartart_and_charts_are_translated():
    names = 'xmlns:a="urn:a" xmlns:c="urn:c"'
    runs = '<a:r><a:t>A {} </a:t></a:r><a:r><a:rPr b="1"/><a:t>{}</a:t></a:r>'
    labels = "<c:f>Sheet1!A1</c:f><c:strCache><c:pt><c:v>{}</c:v></c:pt></c:strCache>"
    parts = {
        "chart": f"<c:x {names}><c:tx>{labels}</c:tx><c:numCache><c:v>1E5</c:v></c:numCache></c:x>",
        "diagramData": f"<a:x {names}><a:p><a:pPr/>{runs}</a:p></a:x>",
        "diagramDrawing": f"<a:x {names}><a:p>{runs}<a:endParaRPr/></a:p></a:x>",
    }
    source = blank_word_document()
    for name, xml in parts.items():
        kind = f"application/vnd.openxmlformats-officedocument.drawingml.{name}+xml"
        uri, data = docx.opc.packuri.PackURI(f"/word/{name}.xml"), xml.format("first", "step")
        source.part.relate_to(docx.opc.part.Part(uri, kind, data.encode()), "urn:drawing")
    source.save(stream := io.BytesIO())
    result = zipfile.ZipFile(io.BytesIO(document("a.docx", stream.getvalue(), Shout())))
    for name, xml in parts.items():
        assert result.read(f"word/{name}.xml").decode() == xml.format("FIRST", "STEP")


def test_a_unit_that_would_break_the_structure_keeps_its_source_and_is_flagged():
    source = "".join(f"Line {number}.\n\n" for number in range(9))
    model = Table({"Line 2.": "!!! note", "Line 7.": ": a definition"})
    job, _ = job_for("a.md", source, model)
    assert [row.source for row in job.checked if "structure" in row.flags] == ["Line 2.", "Line 7."]
    assert [each.place for each in job.untranslated] == ["line 5", "line 15"]
    assert document("a.md", source, model) == re.sub("LINE ([27])", r"Line \1", source.upper())


def test_two_units_that_break_the_structure_only_together_lose_one_translation():
    edits = Edits("a b")
    for start in (0, 2):
        edits.translate(start, start + 1, Unit([edits.text[start]], ""), written)
    job = Job("a", b"", lambda *_: Shout(), Notes())
    translate_documents([read := Document(job, [edits], lambda text: text == "A B")])
    assert read.finished() == b"A b"


def test_a_long_unit_is_cut_between_sentences(monkeypatch):
    monkeypatch.setattr(long_units, "LONGEST", 120)
    sentences = [f"Dr. Smith sees *dog {number}* and `x`." for number in range(30)]
    source = f"**Look. {' '.join(sentences)}** ~~No. {' '.join(sentences)}~~\n"
    assert document("a.md", source, model := Shout()) == source.upper().replace("`X`", "`x`")
    assert len(model.seen) == 32


@pytest.mark.parametrize("name", all_samples())
def test_every_format_keeps_its_structure_when_its_units_are_cut(monkeypatch, name):
    monkeypatch.setattr(long_units, "LONGEST", 60)
    check_structure(name, all_samples()[name], document(name, all_samples()[name], Mirror()))


@pytest.mark.slow
def test_the_memory_for_a_text_does_not_grow_with_its_paragraphs(monkeypatch):
    monkeypatch.setattr("nmt.documents.document.CHUNK_CHARACTERS", 20_000)
    source = " ".join(f"The dog number {number} sees a cat." for number in range(10_000))
    tracemalloc.start()
    assert document("a.txt", source, Shout()) == source.upper()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 70 * len(source)


def test_a_footnotes_label_may_have_spaces():
    found = document("a.md", "A dog[^big note].\n\n[^big note]: A cat.\n", Shout())
    assert found == "A DOG[^big note].\n\n[^big note]: A CAT.\n"
