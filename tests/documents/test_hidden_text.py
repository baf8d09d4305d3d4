"""Hidden, deleted and struck words do not change what the reader sees."""

import io
import re

import docx
import lxml.html
import pytest
from docx.enum.style import WD_STYLE_TYPE

from tests.documents.models import Chaos, Echo, Mirror, Shout, document, text
from tests.documents.samples import blank_word_document

VISIBLE = "We will pay the invoice."
CUE = "WEBVTT\n\n00:01.000 --> 00:02.000\n"
SHEET = "<style>/* a */ @media print { .a { display: none } } p .b, #c { display:none }</style>"


@pytest.mark.parametrize(
    ("name", "before", "opening", "closing"),
    [
        *(("a.html", "", f"<{name}>", f"</{name}>") for name in ("del", "s", "strike", "template")),
        ("a.html", "", "<span hidden>", "</span>"),
        ("a.html", "", "<div hidden>", "</div>"),
        ("a.html", "", '<b style="color: red; DISPLAY : none">', "</b>"),
        ("a.html", "", '<b style="visibility:hidden">', "</b>"),
        ("a.html", "", '<b style="font-size:0px">', "</b>"),
        ("a.html", "", '<b style="text-decoration: red line-through">', "</b>"),
        ("a.html", "", '<b class="big sr-only">', "</b>"),
        ("a.html", SHEET, '<b class="b">', "</b>"),
        ("a.html", SHEET, "<b id=c>", "</b>"),
        ("a.md", "", "~~", "~~"),
        ("a.md", "", "<del>", "</del>"),
        ("a.md", "", "<span hidden>", "</span>"),
        ("a.md", "", "![", "](a.png)"),
        ("a.txt", "", "~~", "~~"),
        ("a.txt", "", "[s]", "[/s]"),
        ("a.txt", "", '<span style="display:none">', "</span>"),
        ("a.vtt", CUE, "<s>", "</s>"),
    ],
)
def test_an_aside_is_translated_by_itself(name, before, opening, closing):
    source = f"{before}We will {opening}probably never{closing} pay the invoice.\n"
    assert document(name, source, model := Shout()) == (
        f"{before}WE WILL {opening}PROBABLY NEVER{closing} PAY THE INVOICE.\n"
    )
    assert sorted(model.seen) == [VISIBLE, "probably never"]


@pytest.mark.parametrize(
    "tag", ['<b class="a">', '<b style="opacity:0.5">', "<b aria-hidden=true>"]
)
def test_what_the_reader_sees_stays_in_its_sentence(tag):
    document("a.html", f"{SHEET}We will {tag}never</b> pay.", model := Echo())
    assert model.seen == ["We will never pay."]


@pytest.mark.parametrize("name", ["a.html", "a.md", "a.txt"])
@pytest.mark.parametrize(
    "comment", ["<!-- never -->", "{# never #}", "{% comment %}never{% endcomment %}"]
)
def test_a_comment_is_kept_from_the_model(name, comment):
    result = document(name, f"We will {comment} pay the invoice.", model := Shout())
    assert (model.seen, result) == ([VISIBLE], f"WE WILL {comment} PAY THE INVOICE.")


def test_asides_within_asides_and_between_words():
    source = "We will<s> not <i hidden>ever</i> now </s>pay the invoice."
    for name in ("a.html", "a.txt"):
        document(name, source, model := Echo())
        assert sorted(model.seen) == [VISIBLE, "ever", "not now"]


def test_asides_that_are_never_closed_do_not_overflow_the_stack():
    assert document("a.html", "a <s>" * 198, Shout()).count("A") == 198


def test_placeholders_keep_their_order_around_an_aside():
    assert re.findall("%.", text("Pay %s <del>or %d</del> by %f now", Mirror())) == [
        "%s",
        "%d",
        "%f",
    ]


@pytest.mark.parametrize("name", ["a.html", "a.txt"])
def test_no_word_crosses_the_edge_of_an_aside_whatever_the_model_writes(name):
    for seed in range(40):
        model = Chaos(seed)
        model.rewrite = lambda text, r=model.random: " ".join(r.choices(text.split(), k=5))
        source = "<p>a <b>b <del>x <i>y</i></del><del>z</del> c</b> d <s>w. v</s></p>"
        root = lxml.html.fromstring(document(name, source, model))
        inside = "".join(root.xpath("//del//text() | //s//text()"))
        outside = "".join(root.xpath("//text()[not(ancestor::del | ancestor::s)]"))
        assert set(inside) <= set("vwxyz. ") and set(outside) <= set("abcd ")


def translated_runs(source, model):
    source.save(stream := io.BytesIO())
    result = docx.Document(io.BytesIO(document("a.docx", stream.getvalue(), model)))
    return result.paragraphs[0].runs


@pytest.mark.parametrize("setting", ["hidden", "strike", "double_strike"])
@pytest.mark.parametrize("through_a_style", [False, True])
def test_words_that_word_hides_or_strikes_out(setting, through_a_style):
    source = blank_word_document()
    base = source.styles.add_style("Base", WD_STYLE_TYPE.CHARACTER)
    source.styles.add_style("Note", WD_STYLE_TYPE.CHARACTER).base_style = base
    setattr(base.font, setting, True)
    paragraph = source.add_paragraph("We will ")
    for words, is_bold in (("probably most ", None), ("certainly never ", True)):
        run = paragraph.add_run(words, "Note" if through_a_style else None)
        run.bold = is_bold
        setattr(run.font, setting, None if through_a_style else True)
    setattr(paragraph.add_run("pay the invoice.").font, setting, False)

    runs = translated_runs(source, model := Mirror())
    assert model.seen == [VISIBLE, "probably most certainly never"]
    seen = [r.text for r in runs if not (r.style.name == "Note" or getattr(r.font, setting))]
    assert "".join(seen).split() == ["invoice", "the", "pay", "will", "We."]


def test_a_hidden_paragraph_is_one_text_unless_a_run_shows():
    source = blank_word_document()
    source.styles.add_style("Secret", WD_STYLE_TYPE.PARAGRAPH).font.hidden = True
    paragraph = source.add_paragraph("We will ", "Secret")
    paragraph.add_run("never ").bold = True
    last = paragraph.add_run("pay")
    translated_runs(source, model := Echo())
    assert model.seen == ["We will never pay"]
    last.font.hidden = False
    translated_runs(source, model := Echo())
    assert model.seen == ["pay", "We will never"]
