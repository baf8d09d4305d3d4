"""Prose is translated or named, a gap shows, text is escaped once, and stated languages count."""

import io
import zipfile

import docx
import pytest
import yaml

from tests.documents.models import Echo, Shout, Table, document, flags, job_for, text
from tests.documents.samples import blank_word_document

CUE = "\n\n00:01.000 --> 00:02.000\n"


def nested_list(depth):
    return "".join(f"{'  ' * n}- A dog runs.\n" for n in range(depth)) + "\n# The end\n"


@pytest.mark.parametrize(
    "source",
    [
        nested_list(40),
        "> " * 60 + "A dog runs.\n\nThe end\n",
        "---\n\nThe house is red.\n\nThe door is open.\n\n---\n\nThe dog is old.\n",
        "---\nThe house is red.\n\n---\n",
        "---\n\nNote: the house is red.\n\n---\n",
        "---\n# The house\n- Red\n- Old\n---\n",
        "+++\nThe house is red.\n+++\n",
    ],
    ids=lambda source: source[:20],
)
def test_all_of_this_markdown_is_prose(source):
    assert document("a.md", source, Shout()) == source.upper()
    assert not job_for("a.md", source, Shout())[0].untranslated


def test_what_is_nested_too_deep_is_named_and_the_rest_is_translated():
    lines = document("a.md", nested_list(52), Shout()).splitlines()
    left = [f"line {number}" for number, line in enumerate(lines, 1) if "dog" in line]
    job, _ = job_for("a.md", nested_list(52), Shout())
    assert [each.place for each in job.untranslated] == left != []
    assert lines[-1] == "# THE END"


@pytest.mark.parametrize("name", ["a.md", "a.html"])
def test_front_matter_in_any_style(name):
    source = (
        "---\ndescription: >-\n  A long\n  text\n\ntitle: &a 'It''s' # Mine\n"
        "summary: Wrapped\n  here\nslug: *a\n---\nText\n"
    )
    assert yaml.safe_load(document(name, source, Shout()).split("---")[1]) == {
        "description": "A LONG TEXT",
        "title": "IT'S",
        "summary": "WRAPPED HERE",
        "slug": "IT'S",
    }
    toml = '+++\ntitle = """\nA text"""\nslug = "a"\n+++\n'
    assert document(name, toml, Shout()) == '+++\ntitle = "A TEXT"\nslug = "a"\n+++\n'


@pytest.mark.parametrize(
    ("name", "source", "place", "reason"),
    [
        ("a.md", "---\na: b\nhero:\n  text: We make good bread\n---\n", "line 4", "front matter"),
        ("a.md", "---\ntitle: A: b\n---\nText\n", "line 1", "cannot be parsed"),
        ("a.md", "Text\n\n> <div>\n> Some text\n> </div>\n", "line 3", "within a quotation"),
        ("a.md", 'A [link](a.md "Its title")\n', "line 1", "title"),
        ("a.md", 'A [link]\n\n[link]: a.md "Its title"\n', "line 3", "title"),
        ("a.md", 'A <img alt="cat"> here\n', "line 1", "attribute"),
        ("a.html", "<p>A</p>\n<pre>Roses are red and\nso on</pre>", "line 2", "<pre>"),
        ("a.html", '<p title="Hello {{ name }}">A</p>', "line 1", "template"),
        ("a.html", "<input type=submit name=a value=Send>", "line 1", "button"),
    ],
)
def test_prose_that_stays_is_named(name, source, place, reason):
    job, _ = job_for(name, source, Shout())
    (left,) = job.untranslated
    assert left.place == place and reason in left.reason and not job.reporter.warnings


@pytest.mark.parametrize(
    ("name", "source"), [("a.txt", "Yes.\n\nA dog."), ("a.pot", '\n\nmsgid "A dog."\nmsgstr ""\n')]
)
def test_a_sentence_for_which_the_model_wrote_nothing_is_named(name, source):
    job, _ = job_for(name, source, Table({"A dog.": ""}))
    assert job.untranslated == [("line 3", "the model wrote nothing for a sentence")]


def test_the_text_of_a_drawing_in_a_page_is_translated():
    page = "<p>See <svg><title>A map</title><text>North</text><style>a{}</style></svg></p>"
    assert document("a.html", page, Shout()) == (
        "<p>SEE <svg><title>A MAP</title><text>NORTH</text><style>a{}</style></svg></p>"
    )


def test_what_stays_in_a_word_document_is_named():
    source = blank_word_document()
    paragraph = """<w:p xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main">
        <w:r><w:t xml:space="preserve">We will </w:t></w:r>
        <w:moveFrom w:id="1" w:author="a"><w:r><w:t>never</w:t></w:r></w:moveFrom>
        <w:hyperlink w:anchor="a" w:tooltip="A &quot;tip&quot;"><w:r><w:t>pay</w:t></w:r>
        </w:hyperlink></w:p>"""
    source.add_paragraph("First")._p.addnext(docx.oxml.parse_xml(paragraph))
    source.save(stream := io.BytesIO())

    job, _ = job_for("a.docx", stream.getvalue(), model := Echo())
    assert model.seen == ["First", "We will pay", 'A "tip"']
    assert job.untranslated == [("paragraph 2", "a tracked change has deleted this text")]
    result = zipfile.ZipFile(io.BytesIO(document("a.docx", stream.getvalue(), Shout())))
    assert b'w:tooltip="A &quot;TIP&quot;"' in result.read("word/document.xml")


def test_a_character_that_the_model_cannot_spell_leaves_a_gap():
    model = Echo()
    model.rewrite = lambda text: text.replace("apples", "<unk>pfel")
    assert text("See {count} <b>apples</b>.", model) == "See {count} <b>\ufffdpfel</b>."
    for name, start in (("a.md", ""), ("a.html", ""), ("a.vtt", f"WEBVTT{CUE}")):
        assert document(name, f"{start}Many apples.", model) == f"{start}Many \ufffdpfel."
    assert flags("See {count} apples.", model) == ["unknown"]


@pytest.mark.parametrize(
    ("name", "start"), [("a.html", ""), ("a.vtt", f"WEBVTT{CUE}"), ("a.txt", "")]
)
def test_text_is_escaped_once(name, start):
    source = "Tom &amp; Anna write &amp;amp; and &amp;lt; for 1 &lt; 2."
    source = source.replace("&amp;", "&") if name == "a.txt" else source
    assert document(name, start + source, Echo()) == start + source


def test_an_entity_that_the_reader_sees_is_no_way_to_write_the_models_text():
    model = Echo()
    model.rewrite = lambda text: text.replace("and", "&").replace("half", "50%")
    assert document("a.html", '<p title="&amp;amp; and b">%s and half, &amp;amp;</p>', model) == (
        '<p title="&amp;amp; &amp; b">%s &amp; 50%, &amp;amp;</p>'
    )


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("a.html", '<html lang="«fr»"><p>A</p></html>'),
        ("a.html", '<html xml:lang="«fr»"><p>A</p></html>'),
        ("a.html", '<html><body lang="«fr»"><p>A</p></body></html>'),
        ("a.html", '<meta http-equiv="Content-Language" content="«fr»"><p>A</p>'),
        ("a.html", '<div lang="«fr»"><p>A</p><p lang="«fr»">B</p></div>'),
        ("a.html", "---\nlang: «fr»\n---\n<p>A</p>"),
        ("a.md", "---\nlang: «fr»\n---\nA"),
        ("a.md", '+++\nlanguage = "«fr»"\n+++\nA'),
        ("a.vtt", f"WEBVTT\nLanguage: «fr»{CUE}A"),
    ],
)
def test_the_stated_language_counts_and_is_then_changed(name, source):
    french = source.replace("«fr»", "fr")
    assert job_for(name, french, Echo())[1] == "fr"
    assert document(name, french, Echo()) == source.replace("«fr»", "de")


@pytest.mark.parametrize(
    ("name", "source"),
    [("a.html", '<html lang="{{ a }}">A</html>'), ("a.md", "---\nlanguage: python\n---\nA")],
)
def test_what_is_no_language_states_none(name, source):
    assert job_for(name, source, Echo())[1] is None
    assert document(name, source, Echo()) == source


@pytest.mark.parametrize(
    ("name", "start", "opening", "closing"),
    [
        ("a.html", "", '<i lang="{}">', "</i>"),
        ("a.md", "", '<i lang="{}">', "</i>"),
        ("a.vtt", f"WEBVTT{CUE}", "<lang {}>", "</lang>"),
    ],
)
@pytest.mark.parametrize(("language", "count"), [("fr", 1), ("de", 0)])
def test_a_part_in_another_language_stays(name, start, opening, closing, language, count):
    part = f"{opening.format(language)}bon jour{closing}"
    assert document(name, f"{start}Say {part} now", Shout()) == f"{start}SAY {part} NOW"
    job, _ = job_for(name, f"{start}Say {part} now", Shout())
    assert [each.reason for each in job.untranslated] == ["the text says that it is in fr"] * count


def test_the_source_language_within_another_is_translated():
    page = '<p>One</p><div lang="fr" title="Deux"><p>Trois <b lang="en-GB">four</b></p></div>'
    assert document("a.html", page, Shout()) == (
        '<p>ONE</p><div lang="fr" title="Deux"><p>Trois <b lang="de">FOUR</b></p></div>'
    )
