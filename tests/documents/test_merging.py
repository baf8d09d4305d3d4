# ruff: noqa: E501
"""A catalogue is merged into the output that exists, and its plural forms are gettext's."""

import random
import shutil
import subprocess

import polib
import pytest
from lxml import etree

from nmt import NmtError
from nmt.documents.plurals import gettext_forms, gettext_header
from nmt.documents.translation_job import CannotMergeError, Job
from tests.documents.models import Echo, Notes, Shout, document, translated
from tests.documents.samples import all_samples

needs_gettext = pytest.mark.skipif(not shutil.which("msgmerge"), reason="gettext is not installed")


def merge(name, source, existing, model=None):
    """Return the merged text and the job. Either file may be given as bytes."""
    model = model or Shout()
    job, job.existing = (
        Job(path, text if isinstance(text, bytes) else text.encode(), lambda *_: model, Notes())
        for path, text in ((name, source), ("out", existing))
    )
    return translated(job).decode(), job


TEMPLATE = r"""#, fuzzy
msgid ""
msgstr ""
"Project-Id-Version: PACKAGE VERSION\n"
"POT-Creation-Date: 2026-01-01 00:00+0000\n"
"Content-Type: text/plain; charset=UTF-8\n"

#. For the cart.
#: new.c:1
#, c-format
msgid "Add %d"
msgstr ""

msgctxt "verb"
msgid "Open"
msgstr ""

msgid "Open"
msgstr ""

msgid "A file"
msgid_plural "Files"
msgstr[0] ""
msgstr[1] ""

msgid "A day"
msgid_plural "Several days"
msgstr[0] ""
msgstr[1] ""

msgid "Back again"
msgstr ""

#, c-format
msgid "Hello %s"
msgstr ""

msgid "Unsure"
msgstr ""

msgid "Not yet"
msgstr ""
"""

GERMAN = r"""# German translation.
msgid ""
msgstr ""
"Project-Id-Version: shop 2\n"
"POT-Creation-Date: 2020-01-01 00:00+0000\n"
"Language: de_AT\n"
"Content-Type: text/plain; charset=UTF-8\n"
"Plural-Forms: nplurals=2; plural=n != 1;\n"
"X-Generator: by hand\n"

# Too long?
#, fuzzy
#| msgid "Sure"
msgid "Unsure"
msgstr "Unsicher"

# Checked.
#. Outdated.
#: old.c:9
#, c-format
msgid "Add %d"
msgstr ""
"Füge %d "
"hinzu"

msgctxt "verb"
msgid "Open"
msgstr "Öffnen"

msgid "A file"
msgid_plural "Files"
msgstr[0] "Datei"
msgstr[1] "Dateien"

msgid "A day"
msgid_plural "Days"
msgstr[0] "Tag"
msgstr[1] "Tage"

msgid "Hello %s"
msgstr "Hallo %d"

# Ask the author.
msgid "Not yet"
msgstr ""

# It took a while.
#, fuzzy
#| msgid "Went"
msgctxt "state"
msgid "Gone"
msgstr "Weg"

# From before.
#~ msgid "Back again"
#~ msgstr "Wieder da"

#~ msgid "Long gone"
#~ msgstr ""
#~ "Lange\n"
#~ "weg"
"""


def readable(text, drafts=()):
    """Return all that polib reads in a catalogue. The entries named in `drafts` count as empty."""
    catalogue, entries = polib.pofile(text), []
    for each in catalogue:
        is_draft = (each.msgctxt, each.msgid) in drafts
        flags = sorted(set(each.flags) - {"fuzzy"} if is_draft else each.flags)
        texts = None if is_draft else (each.msgstr, each.msgstr_plural)
        notes = each.tcomment, each.comment, each.occurrences, each.previous_msgid
        entries.append(
            (each.msgctxt, each.msgid, each.msgid_plural, texts, flags, notes, each.obsolete)
        )
    return catalogue.header, dict(catalogue.metadata), entries


def test_a_template_is_merged_into_the_catalogue():
    text, job = merge("a.pot", TEMPLATE, GERMAN, model := Shout())
    assert model.seen == ["Open", "Not yet"]
    assert [row.place for row in job.checked] == ["line 18", "line 41"]  # These are the template's.
    assert (job.kept, job.obsolete, job.outdated) == (7, 1, 2)
    assert (
        '# Checked.\n#. For the cart.\n#: new.c:1\n#, c-format\nmsgid "Add %d"\nmsgstr ""\n"Füge %d "\n"hinzu"\n'
        in text
    )
    assert '# Ask the author.\n#, fuzzy\nmsgid "Not yet"\nmsgstr "NOT YET"\n' in text
    assert (
        '# It took a while.\n#, fuzzy\n#~| msgid "Went"\n#~ msgctxt "state"\n#~ msgid "Gone"\n#~ msgstr "Weg"\n'
        in text
    )
    assert merge("a.pot", TEMPLATE, text, model := Shout())[0] == text and not model.seen


@needs_gettext
def test_the_merge_is_msgmerges(tmp_path):
    """The first case is the whole pair of files, and the others lack some of their entries."""
    for seed in range(15):
        chance = random.Random(seed)
        template, german = (
            "\n\n".join([header, *(each for each in rest if not seed or chance.random() < 0.7)])
            + "\n"
            for header, *rest in (text.strip().split("\n\n") for text in (TEMPLATE, GERMAN))
        )
        if "Not yet" not in template:  # msgmerge would drop its comment, which is kept here.
            german = german.replace("# Ask the author.\n", "")
        if "Add %d" not in template:
            german = german.replace("#. Outdated.\n", "")
        (tmp_path / "a.pot").write_text(template)
        command = ["msgmerge", "-q", "--no-fuzzy-matching", "--previous", "-", tmp_path / "a.pot"]
        theirs = subprocess.check_output(command, input=german, text=True)
        drafts = {
            (each.msgctxt, each.msgid) for each in polib.pofile(theirs).untranslated_entries()
        }
        ours, _ = merge("a.pot", template, german)
        assert readable(ours, drafts) == readable(theirs, drafts)
        subprocess.run(
            ["msgfmt", "-c", "-o", tmp_path / "a.mo", "-"],
            input=ours.encode(),
            check=True,
            capture_output=True,
        )


def test_what_msgmerge_would_drop_is_kept():
    existing = (
        '#. Mine.\n#, no-wrap, max-length:9\nmsgid "A day"\nmsgid_plural "Days"\nmsgstr[0] "Tag"\nmsgstr[1] "Tage"\n\n'
        '# Ask.\nmsgid "Gone"\nmsgstr ""\n\n# The end.\n'
    )
    text, _ = merge("a.pot", 'msgid "A day"\nmsgstr ""\n', existing)
    assert text.endswith(
        '# Earlier translation: "Tage"\n#. Mine.\n#, fuzzy, no-wrap, max-length:9\n#| msgid "A day"\n'
        '#| msgid_plural "Days"\nmsgid "A day"\nmsgstr "Tag"\n\n# Ask.\n#~ msgid "Gone"\n#~ msgstr ""\n\n# The end.\n'
    )


def test_both_catalogues_have_translations():
    source = "".join(f'msgid "{word}"\nmsgstr "Neu"\n\n' for word in ("One", "Two", "Three"))
    existing = 'msgid "One"\nmsgstr "Eins"\n\n#, fuzzy\nmsgid "Two"\nmsgstr "Zwo"\n\nmsgid "Three"\nmsgstr ""\n'
    text, job = merge("a.po", source, existing)
    assert [(each.msgstr, each.tcomment, each.fuzzy) for each in polib.pofile(text)] == [
        ("Eins", "", False),
        ("Neu", 'Earlier translation: "Zwo"', False),
        ("Neu", "", False),
    ]
    assert job.conflicts == ["line 1"]
    with pytest.raises(NmtError, match=r"a\.po holds translations into fr, and not de"):
        merge("a.po", 'msgid ""\nmsgstr "Language: fr\\n"\n\n' + source, existing)


def test_the_existing_catalogue_may_be_saved_in_any_way():
    clean, _ = merge("a.pot", TEMPLATE, GERMAN)
    assert (
        merge("a.pot", TEMPLATE, GERMAN.replace("UTF-8", "ISO-8859-1").encode("latin-1"))[0]
        == clean
    )
    windows = GERMAN.replace("\n", "\r\n").encode("utf-8-sig")
    assert merge("a.pot", TEMPLATE, windows)[0] == "\ufeff" + clean.replace("\n", "\r\n")


def test_the_existing_plural_rule_holds():
    header = 'msgid ""\nmsgstr "Language: fr\\nPlural-Forms: nplurals=3; plural=n<2 ? 0 : n<9 ? 1 : 2;\\n"\n'
    catalogue = polib.pofile(merge("a.pot", TEMPLATE, header, Shout("fr"))[0])
    assert catalogue.find("A file").msgstr_plural == {0: "A FILE", 1: "FILES", 2: "FILES"}


def xliff_1(body, attributes="", header=""):
    return (
        '<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2">'
        f'<file original="a" source-language="en"{attributes}>{header}<body>{body}</body></file></xliff>'
    )


def xliff_2(body, attributes=""):
    return f'<xliff version="2.0" xmlns="urn:oasis:names:tc:xliff:document:2.0" srcLang="en"{attributes}><file id="f">{body}</file></xliff>'


def unit(id, source, rest="", attributes=""):
    return f'<trans-unit id="{id}"{attributes}><source>{source}</source>{rest}</trans-unit>'


def final(text):
    return f'<target state="final">{text}</target>'


def draft(text):
    return (
        f'<target state="needs-review-translation" state-qualifier="mt-suggestion">{text}</target>'
    )


GERMAN_1, GERMAN_2 = ' target-language="de"', ' trgLang="de"'


def test_xliff_1_keeps_targets_states_and_notes():
    line = '<context-group purpose="location"><context context-type="linenumber">{}</context></context-group>'.format
    mine, theirs = '<note from="Ann">Checked.</note>', "<note>A button.</note>"
    header, tool = "<header><note>Use du.</note></header>", ' xmlns:t="urn:t"'
    source = (
        f"<group>{unit('new', 'A cat')}{unit('a', 'A  dog', line(9) + theirs)}</group>"
        + unit("b", "Pay ten")
        + unit("c", "Later")
    )
    existing = (
        f"<group><note>Menu.</note>{unit('a', 'A dog', final('Hund') + line(1) + mine + '<t:by/>', APPROVED)}"
        f"{unit('gone', 'Gone', final('Weg'))}{unit('empty', 'Nothing')}</group><!-- Mine. -->"
        + unit("b", "Pay five", final("Zahle fünf") + mine, APPROVED)
        + unit("c", "Later", mine)
    )
    earlier = f'<alt-trans alttranstype="previous-version"><source>Pay five</source>{final("Zahle fünf")}</alt-trans>'
    expected = (
        f"<group><note>Menu.</note>{unit('new', 'A cat', draft('A CAT'))}"
        f"{unit('a', 'A dog', final('Hund') + line(9) + mine + '<t:by/>' + theirs, APPROVED)}"
        f"{unit('gone', 'Gone', final('Weg'))}</group><!-- Mine. -->"
        + unit("b", "Pay ten", draft("PAY TEN") + earlier + mine)
        + unit("c", "Later", draft("LATER") + mine)
    )
    text, job = merge("a.xlf", xliff_1(source), xliff_1(existing, GERMAN_1 + tool, header))
    assert text == xliff_1(expected, GERMAN_1 + tool, header)
    assert (job.obsolete, job.outdated) == (1, 1)
    again, job = merge("a.xlf", xliff_1(source), text)
    assert again == text and not job.checked


APPROVED = ' approved="yes"'


def test_xliff_units_that_were_numbered_afresh_keep_their_translations():
    words = {"Red": "Rot", "Green": "Grün", "Blue": "Blau"}
    existing = "".join(unit(n, word, final(words[word])) for n, word in enumerate(words, 1))
    text, job = merge(
        "a.xlf", xliff_1(unit(1, "Green") + unit(2, "Blue")), xliff_1(existing, GERMAN_1)
    )
    expected = (
        unit(1, "Green", final("Grün"))
        + unit(2, "Blue", final("Blau"))
        + unit("1-earlier", "Red", final("Rot"))
    )
    assert text == xliff_1(expected, GERMAN_1) and not job.checked


def test_xliff_with_several_files_and_with_translations_of_its_own():
    def files(*bodies):
        each = (
            '<file original="{}" source-language="en" target-language="de"><body>{}</body></file>'
        )
        return f'<xliff version="1.2">{"".join(each.format(*pair) for pair in bodies)}</xliff>'

    verb, adjective, gone = (unit(1, "Open", final(each)) for each in ("Öffnen", "Offen", "Auf"))
    source = files(
        ("b", unit(1, "Open", final("Geöffnet")) + unit(2, "Two", final("Zwei"))),
        ("a", unit(1, "Open")),
    )
    text, job = merge(
        "a.xlf",
        source,
        files(("a", verb), ("b", adjective + unit(2, "Two", draft("Zwo"))), ("c", gone)),
    )
    earlier = (
        f'<alt-trans alttranstype="previous-version"><source>Two</source>{draft("Zwo")}</alt-trans>'
    )
    assert text == files(
        ("b", adjective + unit(2, "Two", final("Zwei") + earlier)), ("a", verb), ("c", gone)
    )
    assert job.conflicts == ["line 1"]


def test_a_merge_names_each_of_several_equal_segments_by_its_own_line():
    def places(source, existing):
        return [row.place for row in merge("a.xlf", source, existing)[1].checked]

    segment = "\n<segment><source>Open</source></segment>"
    units = f'<unit id="a">{segment * 2}</unit><unit id="b">{segment}</unit>'
    existing = xliff_2("\n\n<notes><note>Use du.</note></notes>", GERMAN_2)
    assert places(xliff_2(units), existing) == ["line 2", "line 3", "line 4"]
    file = f'\n<file source-language="en"><body>{unit(1, "Open")}</body></file>'
    source = f'<xliff version="1.2">{file * 2}</xliff>'
    assert places(source, xliff_1("", GERMAN_1)) == ["line 2", "line 3"]


def test_xliff_2_keeps_segments_states_and_notes():
    def segment(source, target="", attributes=""):
        return f"<segment{attributes}><source>{source}</source>{target and f'<target>{target}</target>'}</segment>"

    done, drafted = ' state="reviewed"', ' state="initial" subState="nmt:needs-review"'
    first = segment("Sit.", "Sitz.", done) + "<ignorable><source> </source></ignorable>"
    source = (
        f'<unit id="a"><notes><note>A dog.</note></notes>{segment("Sit. Stay.")}</unit>'
        f'<unit id="b">{segment("Pay ten")}</unit>'
    )
    existing = (
        f'<notes><note>Use du.</note></notes><unit id="gone">{segment("Gone", "Weg", done)}</unit>'
        f'<unit id="a"><notes><note>Checked.</note></notes>{first}{segment("Stay.")}</unit>'
        f'<unit id="b">{segment("Pay five", "Zahle fünf", done)}</unit>'
    )
    earlier = '<note category="previous-version">Earlier source: Pay five\nEarlier translation: Zahle fünf</note>'
    expected = (
        '<notes><note>Use du.</note></notes><unit id="a"><notes><note>Checked.</note><note>A dog.</note></notes>'
        f"{first}{segment('Stay.', 'STAY.', drafted)}</unit>"
        f'<unit id="b"><notes>{earlier}</notes>{segment("Pay ten", "PAY TEN", drafted)}</unit>'
        f'<unit id="gone">{segment("Gone", "Weg", done)}</unit>'
    )
    text, _ = merge("a.xlf", xliff_2(source), xliff_2(existing, GERMAN_2))
    assert text == xliff_2(expected, GERMAN_2)
    assert merge("a.xlf", xliff_2(source), text)[0] == text


@pytest.mark.parametrize(
    "name",
    [
        "a.po",
        "a.xlf",
        "b.xlf",
        "sbb-angular-2.0.xlf",
        pytest.param("allauth.po", marks=pytest.mark.slow),
    ],
)
def test_merging_into_its_own_translation_changes_nothing(name, request):
    source = (
        all_samples().get(name)
        or (request.getfixturevalue("public_data") / "documents" / name).read_bytes()
    )
    once = document(name, source, Shout()).decode()
    text, _ = merge(name, source, once, model := Echo())
    assert not model.seen
    if name.endswith(".po"):  # Obsolete entries go to the end.
        assert sorted(map(str, polib.pofile(text))) == sorted(map(str, polib.pofile(once)))
    else:
        assert text == once


@pytest.mark.parametrize(
    ("name", "existing", "problem"),
    [
        ("a.po", GERMAN.replace("de_AT", "fr"), "out translates into fr, and not into de"),
        ("a.po", "Dear diary\n", "out, line 1: this is not PO syntax"),
        ("a.po", GERMAN + '#~ msgid "Half"\n', "out, line 63: this is not PO syntax"),
        ("a.xlf", xliff_1("", ' target-language="fr"'), "out translates into fr"),
        ("a.xlf", xliff_1("").replace('"en"', '"es"'), "out translates from es, and not from en"),
        ("a.xlf", xliff_2(""), "another version of XLIFF"),
        ("a.xlf", "<tmx/>", "not the start of XLIFF"),
    ],
    ids=lambda value: value[:12],
)
def test_what_cannot_be_merged_is_refused_before_the_model_runs(name, existing, problem):
    with pytest.raises(CannotMergeError, match=problem):
        merge(name, all_samples()[name], existing, model := Shout())
    assert not model.seen


def test_an_export_whose_targets_all_copy_their_sources_is_translated():
    def targets(body, attributes=GERMAN_1):
        text, job = merge("a.xlf", xliff_1(body, attributes), xliff_1(""))
        return [each.text for each in etree.fromstring(text).iter("{*}target")], job.untranslated

    copies = unit(1, "Go to bed", "<target>Go to bed</target>") + unit(
        2, "Taxi", "<target>Taxi</target>"
    )
    assert targets(copies) == (["GO TO BED", "TAXI"], [])
    assert targets(unit(1, "Go", final("Go")), ' target-language="en"') == (["GO"], [])
    found, left = targets(copies + unit(3, "Dog", final("Hund")))
    assert found == ["Go to bed", "Taxi", "Hund"] and [
        "copies" in each.reason for each in left
    ] == [True]


def test_the_plural_forms_of_french_and_of_languages_that_gettext_lacks():
    french = polib.pofile(document("a.pot", TEMPLATE, Shout("fra_Latn")))
    assert french.metadata["Plural-Forms"] == "nplurals=2; plural=(n > 1);"
    assert len(french.find("A file").msgstr_plural) == 2
    counts = {
        code: len(gettext_forms(gettext_header(code))) for code in ("ca", "zh", "ar", "cy", "gv")
    }
    assert counts == {"ca": 2, "zh": 1, "ar": 6, "cy": 6, "gv": 4}
    assert gettext_header("rw") is None  # CLDR has no rule for it, which is not a rule of one form.


@needs_gettext
@pytest.mark.parametrize(
    "languages",
    [
        "ja de pt_BR lv ga ro lt ru cs pl sl",  # Each of these has another rule.
        pytest.param(
            "ko vi en nl sv da no nb nn fo es pt it bg el fi et he eo hu tr fr uk be sr hr sk",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_plural_forms_are_msginits(languages):
    for language in languages.split():
        command = ["msginit", "--no-translator", "-l", language, "-i", "-", "-o", "-"]
        made = subprocess.run(command, input=TEMPLATE, text=True, capture_output=True, check=True)
        assert gettext_header(language) == polib.pofile(made.stdout).metadata["Plural-Forms"]
