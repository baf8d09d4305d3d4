"""Placeholders and tags survive translation in any format."""

import itertools
import re
import string
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import etree

from nmt import NmtError
from nmt.documents.inline_codes import Code, Role, Unit
from nmt.documents.pipeline import translate_units
from tests.documents.models import Chaos, Echo, Mirror, Shout, Table, flags, text

PLACEHOLDERS = (
    "%s %5.2f %1$s %(name)s %@ %lld %1 %L2 {} {0} {name!r:>8} {{name}} {{{name}}} ${name} $name "
    "%{name} %NAME% [X12X] `a_b()` --dry-run https://example.org/a_(b)?c=d#e ann@example.org "
    "@ann@example.org #news <file> <code>print</code> :ref:`intro` %1%2 %s%s {a}{b} 1{a}2 "
    "[X8X][X12X] %I64d %#@files@ %<a>s :name $t(a.b) -f "
    "max_size settings/local.py /etc/hosts C:\\Users\\a <%=a%>"
)


@pytest.mark.parametrize("placeholder", PLACEHOLDERS.split())
def test_a_placeholder_moves_with_its_word_and_the_model_never_sees_it(placeholder):
    model = Mirror()
    assert text(f"Please open {placeholder} now.", model) == f"now {placeholder} open Please."
    assert model.seen in (["Please open X1 now."], ["Please open 17 now."])


@pytest.mark.parametrize(
    "prose", ["Save 50% on all, or 100%sure.", "It is $25 or $3.50.", "R&D: a < b > c, 3 °C #1."]
)
def test_prose_is_no_placeholder(prose):
    model = Shout()
    assert text(prose, model, accelerators="&") == prose.upper() and model.seen == [prose]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("The <b>red dog</b> runs.", "runs <b>dog red</b> The."),
        ("<a>One <b>two</b></a> three <i>four</i>.", "<i>four</i> three <a><b>two</b> One</a>."),
        ("<b>All of it.</b>", "<b>it of All.</b>"),
        ("We <b>go now. They stay</b> here.", "<b>now go We. here stay They</b>."),
        ('See <a href="%(url)s">%(name)s</a> now.', 'now <a href="%(url)s">%(name)s</a> See.'),
        ("Please %(link)ssign in%(end_link)s now.", "now %(link)sin sign%(end_link)s Please."),
        ("Read [the guide](a.md) **very soon**.", "**soon very** [guide the](a.md) Read."),
        ("Drink H<sub>2</sub>O daily.", "daily H<sub>2</sub>O Drink."),
        ("<p>One two</p> <p>three four</p>", "<p>two One</p> <p>four three</p>"),
        ("  One two.\n\n- Three four\n- Five six\n", "  two One.\n\n- four Three\n- six Five\n"),
        (
            "{% if a %}Log in{% else %}Log out{% endif %}",
            "{% if a %}in Log{% else %}out Log{% endif %}",
        ),
        ("Your name:     not known", "name: Your     known not"),
        ("See [the guide]({{ site }}/a) now", "now [guide the]({{ site }}/a) See"),
        ("Well done 🎉", "done Well 🎉"),
    ],
)
def test_tags_go_around_the_words_that_translate_what_they_enclosed(source, expected):
    assert text(source, Mirror()) == expected
    assert text(source, Echo()) == source


def test_a_sentence_is_translated_whole():
    model = Shout()
    source = "A <b>bold</b> start that\ngoes <i>on</i>. Then more.\nTitle\nNext line"
    assert text(source, model) == re.sub(r"</?[BI]>", lambda tag: tag[0].lower(), source.upper())
    assert model.seen == ["A bold start that goes on.", "Then more.", "Title", "Next line"]


def test_a_lost_placeholder_gets_another_try_and_then_its_likeliest_place():
    second_try = Table({"Ask X1 now.": "Frag jetzt.", "Ask 43 now.": "Frag jetzt 43."})
    assert text("Ask %(who)s now.", second_try) == "Frag jetzt %(who)s."
    assert not flags("Ask %(who)s now.", second_try)
    never = Table({"Ask X1 now.": "ASK NOW.", "Ask 43 now.": "ASK NOW."})
    assert text("Ask %(who)s now.", never) == "ASK %(who)s NOW."
    assert flags("Ask %(who)s now.", never) == ["placeholders"]
    twice = Table({"Ask X1 now.": "Frag X1 und X1."})
    assert text("Ask %(who)s now.", twice) == "Frag %(who)s und."


def test_unnumbered_placeholders_keep_their_order_and_numbered_ones_need_not():
    assert text("From %s to %d", Mirror()) == "%s to %d From"
    assert "placeholders" in flags("From %s to %d", Mirror())
    assert text("From %1$s to %2$d", Mirror()) == "%2$d to %1$s From"


@pytest.mark.parametrize(
    ("source", "written_by_the_model", "expected"),
    [
        ("%d%% done", "17 % fertig", "%d %% fertig"),
        ("Half of %s", "50% von X1", "50%% von %s"),
        ("Hi {name}", "Hallo {x} X1 }", "Hallo  {name} "),
        ("<b>You &amp; I</b>", "Du & <i>ich", "<b>Du &amp; ich</b>"),
        ("See www.example.org", "Siehe X1-Seite", "Siehe www.example.org -Seite"),
        ("By Dvořák © now", "Von Dvo<unk>ák jetzt", "Von Dvořák © jetzt"),
        ("If 1 < 2", "Wenn 1 <unk> 2", "Wenn 1 < 2"),
        ("&Save file", "Datei speichern", "Datei &speichern"),
        ("E&xit", "Beenden", "&Beenden"),
        ("&File", "文件", "文件(&F)"),
    ],
)
def test_what_the_model_writes_stays_text(source, written_by_the_model, expected):
    model = Echo()
    model.rewrite = lambda _: written_by_the_model
    assert text(source, model, accelerators="&") == expected


def test_a_link_that_finds_no_word_keeps_its_own():
    model = Table({"bus stop": "Haltestelle"})
    assert text("<a>bus</a> <b>stop</b>", model) == "<b>Haltestelle</b> <a>bus</a>"
    assert flags("<a>bus</a> <b>stop</b>", model) == ["markup"]


FILES = "{n, plural, =0 {No files} one {# file} other {# files}}"


def test_an_icu_message_is_translated_in_whole_sentences():
    model = Shout()
    assert text(f"Hi {{name}}, you have {FILES} left.", model) == (
        "HI {name}, YOU HAVE {n, plural, =0 {NO FILES} one {# FILE} other {# FILES}} LEFT."
    )
    assert "Hi X1, you have 13 files left." in model.seen


def test_icu_plurals_follow_the_target_language():
    model = Shout("ru")
    assert text(FILES, model) == (
        "{n, plural, =0 {NO FILES} one {# FILES} few {# FILES} many {# FILES} other {# FILES}}"
    )
    assert model.seen[1:4] == ["21 files", "22 files", "13 files"]
    assert text(FILES, Shout("ja")) == "{n, plural, =0 {NO FILES} other {# FILES}}"


@pytest.mark.parametrize(
    "message",
    [
        FILES,
        "{who, select, her {{n, plural, one {Her # cat} other {Her # cats}}} other {None}}",
        "{n, plural, offset:1 =1 {You} one {You and # other} other {You and # others}} came.",
        "{n, plural, one {It''s # at {p, number, #.00}} other {It''s '{'#'}' <b>now</b>}}",
        "Broken {n, plural, one {# file",
    ],
)
def test_an_icu_message_that_is_not_changed_comes_back(message):
    assert text(message, Echo()) == message


@pytest.mark.parametrize("count", ["#", "{n}", "{n, number}"])
def test_the_singular_of_french_shows_its_number_since_it_serves_zero_too(count):
    model = Shout("fr")
    assert text(f"{{n, plural, one {{One file}} other {{{count} files}}}}", model) == (
        f"{{n, plural, one {{# FILE}} other {{{count} FILES}}}}"
    )
    assert model.seen == ["1 file", "13 files"]


def test_an_underscore_in_a_name_marks_no_key():
    assert text("Set user_id", Shout(), accelerators="&_") == "SET user_id"
    assert text("E_xit now", Shout(), accelerators="&_") == "E_XIT NOW"


def test_a_list_without_a_full_stop_is_translated_in_parts():
    assert text("word,\n" * 999, model := Shout()) == "WORD,\n" * 999
    assert max(map(len, model.seen)) <= 1000


def test_a_count_keeps_its_meaning_within_another_plural():
    source = "{a, plural, other {# cats}} and {b, plural, other {# dogs}}"
    assert text(source, Mirror("ja")) == (
        "{a, plural, other {{b, plural, other {dogs # and cats {a, number}}}}}"
    )


def test_an_apostrophe_does_not_quote_a_placeholder():
    model = Table({"13 of X1": "13 d'X1"}, "ja")
    assert text("{n, plural, other {# of {x}}}", model) == "{n, plural, other {# d’{x}}}"


@pytest.mark.parametrize(
    ("source", "problem"),
    [(FILES * 9, "over 256 ways"), ("<b>a " * 200 + "b</b>" * 200, "nested over 100")],
)
def test_limits(source, problem):
    with pytest.raises(NmtError, match=f"line 1: .*{problem}"):
        text(source, Echo())


WORDS = st.sampled_from(
    ["dog ", "The ", "runs. ", "it", " ", "7 ", "猫", "\n", "A, ", "\n\n", "🎉"]
)


def trees(leaves, wrap):
    def sequences(parts, most):
        return st.lists(parts, max_size=most).map(lambda found: [*itertools.chain(*found)])

    return sequences(st.recursive(leaves, lambda x: sequences(x, 4).map(wrap), max_leaves=8), 8)


@settings(max_examples=300)
@given(
    trees(
        WORDS.map(lambda word: [word])
        | st.sampled_from(
            [Role.WORD, Role.MARK, Role.SPACE, Role.BREAK, Role.LINE, Role.SOFT_LINE]
        ).map(lambda r: [r]),
        lambda inner: [Role.OPEN, *inner, Role.CLOSE],
    ),
    st.integers(0, 10**6),
)
def test_a_formats_codes_survive_whatever_the_model_writes(shape, seed):
    def as_xml(pieces):
        codes = (each for each in pieces if isinstance(each, Code))
        return etree.fromstring(f"<all>{''.join(code.native for code in codes)}</all>")

    pieces, names = [], []
    for number, each in enumerate(shape):
        if each is Role.OPEN:
            names.append(f"n{number}")
            pieces.append(Code(each, f"<{names[-1]}>"))
        elif each is Role.CLOSE:
            pieces.append(Code(each, f"</{names.pop()}>"))
        else:
            pieces.append(each if isinstance(each, str) else Code(each, f"<{each.name}{number}/>"))
    (result,) = translate_units([Unit(pieces, "here")], Chaos(seed))

    def parents(root):
        # A placeholder goes where the model puts it. Everything else stays within its parent.
        return Counter(
            (e.tag, e.tag.startswith("WORD") or e.getparent().tag) for e in root.iterdescendants()
        )

    assert parents(as_xml(result.pieces)) == parents(as_xml(pieces))


@settings(max_examples=300)
@given(
    trees(
        (WORDS | st.sampled_from(["%(a)s ", "%(b)d ", " {c} ", " {d:>3} "])).map(lambda x: [x]),
        lambda inner: ['<a href="x">', *inner, "</a>"],
    ),
    st.integers(0, 10**6),
)
def test_a_messages_placeholders_survive_whatever_the_model_writes(parts, seed):
    """Python's own formatting is the judge."""
    source = "".join(["%(a)s {c} <br/>", *parts])
    result = text(source, Chaos(seed))

    def fields(message):
        filled = message % {"a": "\0", "b": 987654321}
        braces = sorted(field[1:3] for field in string.Formatter().parse(filled) if field[1])
        tags = etree.fromstring(f"<all>{''.join(re.findall('<[^>]*>', filled))}</all>")
        return filled.count("\0"), filled.count("987654321"), braces, len(list(tags.iter()))

    assert fields(result) == fields(source)
