"""JSON, YAML and Android's strings.xml keep their keys, comments and order."""

import json
import shutil
import subprocess

import pytest
import yaml
from lxml import etree

from tests.documents.models import Chaos, Echo, Shout, Table, document

JSON = """{
  // The start page
  "home": {"title": "Hello, {{name}}!", "size": 12, "open": true, "link": "https://a.example"},
  "steps": ["Open \\"it\\"", "Close\\nit"],
  "file_one": "{{count}} file",
  "file_other": "{{count}} files",
  "empty": "",
  "cars": "car | cars, see @:home.title"
}
"""
YAML = """# The site's strings
en:
  title: The house  # A comment
  quoted: 'It''s "red"'
  answer: "No"
  size: 12
  open: yes
  base: &base
    list: [One door, Two doors]
  again: *base
  text: |
    The first line.
    The second line.
  steps:
    - Open it
    - name: Close it
  files:
    one: One file
    other: "%{count} files"
"""
ANDROID = r"""<?xml version="1.0" encoding="utf-8"?>
<resources xmlns:xliff="urn:oasis:names:tc:xliff:document:1.2">
    <!-- The start page -->
    <string name="app" translatable="false">Good Notes</string>
    <string name="hello">It\'s <b>red</b>, %1$s &amp; \"you\".\nBye</string>
    <string name="quoted">"It's here "</string>
    <string name="link">@string/hello</string>
    <string name="html"><![CDATA[See <a href=\"x\">this</a>]]></string>
    <color name="red">#ff0000</color>
    <string-array name="days">
        <item>Monday</item>
    </string-array>
    <plurals name="files">
        <item quantity="one"><xliff:g id="n">%d</xliff:g> file</item>
        <item quantity="other"><xliff:g id="n">%d</xliff:g> files</item>
    </plurals>
</resources>
"""
FILES = {"a.json": JSON, "a.yml": YAML, "a.xml": ANDROID}


def shouted(text, *parts):
    for part in parts:
        assert part in text
        text = text.replace(part, part.upper())
    return text


def test_only_the_strings_change():
    assert document("a.json", JSON, Shout()) == shouted(
        JSON, "Hello", 'Open \\"it', "Close", "}} files", "}} file", "car | cars, see"
    ).replace("\\nit", "\\nIT")
    assert document("a.yml", YAML, Shout()) == shouted(
        YAML,
        *("The house", "It''s \"red", '"No"', "One door, Two doors", "The first line", "Open it"),
        *("The second line", "Close it", "One file", "} files"),
    ).replace("\nen:", "\nde:")
    assert document("a.xml", ANDROID, Shout()) == shouted(
        ANDROID, "It\\'s", ">red<", "you", "Bye", "See", "this", "Monday", "> files", "> file"
    ).replace('"It\'s here "', "IT\\'S HERE\\u0020")


def test_each_file_gets_the_target_languages_plural_forms():
    expected = {"one": "21 files", "few": "22 files", "many": "13 files", "other": "199 files"}
    model = Table({text: f"{text.split()[0]} {name}" for name, text in expected.items()}, "ru")
    data = json.loads(document("a.json", JSON.replace("// The start page", ""), model))
    assert {name: data[f"file_{name}"] for name in expected} == {
        name: f"{{{{count}}}} {name}" for name in expected
    }
    data = yaml.safe_load(document("a.yml", YAML, model))["ru"]["files"]
    assert data == {name: f"%{{count}} {name}" for name in expected}
    items = etree.fromstring(document("a.xml", ANDROID.encode(), model)).find("plurals")
    assert [(e.get("quantity"), "".join(e.itertext())) for e in items] == [
        (name, f"%d {name}") for name in expected
    ]


def test_notes_for_translators_stay():
    arb = '{"@@locale": "en", "a": "A dog", "@a": {"description": "The title"}}'
    assert document("a.arb", arb, Shout()) == shouted(arb, "A dog").replace('"en"', '"de"')
    browser = '{"a": {"message": "A dog of $USER$", "description": "The title"}}'
    assert document("a.json", browser, Shout()) == shouted(browser, "A dog of")
    nested = '{"ok": "Yes", "error": {"message": "A dog", "description": "The title"}}'
    assert document("a.json", nested, Shout()) == shouted(nested, "Yes", "A dog", "The title")


def test_a_translation_stays_a_string():
    model = Table({"Nope": "No", "Ten": "10", "List": "a, b: c", "Open X1": "Ouvre l'X1"}, "no")
    source = "en:\n  a: Nope\n  b: Ten\n  c: [List]\n  d: Open {name}\n"
    assert yaml.safe_load(document("a.yml", source, model)) == {
        "no": {"a": "No", "b": "10", "c": ["a, b: c"], "d": "Ouvre l’{name}"}
    }


def shape(value):
    if isinstance(value, dict | list):
        return [
            (k, shape(v)) for k, v in (value.items() if type(value) is dict else enumerate(value))
        ]
    return "text" if isinstance(value, str) else value


@pytest.mark.parametrize("seed", range(20))
def test_other_parsers_read_whatever_the_model_writes(seed, tmp_path):
    plain = JSON.replace("// The start page", "")
    assert shape(json.loads(document("a.json", plain, Chaos(seed)))) == shape(json.loads(plain))
    new = yaml.safe_load(document("a.yml", YAML, Chaos(seed)))
    assert shape(new["de"]) == shape(yaml.safe_load(YAML)["en"])
    new = document("a.xml", ANDROID.encode(), Chaos(seed))
    assert [e.tag for e in etree.fromstring(new)] == [e.tag for e in etree.XML(ANDROID.encode())]
    if shutil.which("aapt2"):
        (path := tmp_path / "values/strings.xml").parent.mkdir()
        path.write_bytes(new)
        checked = subprocess.run(["aapt2", "compile", path, "-o", tmp_path], capture_output=True)
        assert not checked.returncode, checked.stderr


@pytest.mark.parametrize("name", ["a.json", "a.yml"])
def test_a_copying_model_changes_no_string(name):
    assert document(name, FILES[name], Echo("en")) == FILES[name]


def test_an_existing_translation_keeps_its_values_keys_and_comments(shouting):
    german = "de:\n  # Checked by the board.\n  title: Das Haus\n  base:\n    own:\n      a: Mein\n"
    shouting.write({"en.yml": YAML, "de.yml": f"{german}  steps:\n    - ''\n"})
    notes = shouting("translate en.yml -o de.yml").stderr
    assert "Kept 1 translation that de.yml" in notes and "no history of de.yml" in notes
    data = yaml.safe_load(merged := shouting.read("de.yml"))["de"]
    assert list(data) == list(yaml.safe_load(YAML)["en"])
    assert (data["base"]["own"], data["steps"][0]) == ({"a": "Mein"}, "OPEN IT")
    assert "  # Checked by the board.\n  title: Das Haus  # A comment\n" in merged
    for options in ("", "--force", "--beam 2"):
        shouting(f"translate en.yml -o de.yml {options}")
        assert shouting.read("de.yml") == merged
    shouting.write({"fr.yml": "fr:\n  title: La maison\n"})
    assert "fr.yml translates into fr" in shouting.fails("translate en.yml -o fr.yml")


@pytest.mark.parametrize(
    ("name", "changed", "corrected"),
    [("a.json", "Close", "HELLO"), ("a.yml", "Open it", "THE HOUSE"), ("a.xml", "Monday", "BYE")],
)
def test_an_update_translates_what_changed_and_keeps_corrections(
    shouting, name, changed, corrected
):
    shouting.write({name: FILES[name]})
    shouting(command := f"translate {name} -o de/{name}")
    first = shouting.read(output := f"de/{name}")
    shouting.edit(output, corrected, "Mein Wort")
    shouting.edit(name, changed, "Leave")
    shouting(command)
    assert shouting.model.seen == ["Leave"]
    expected = first.replace(corrected, "Mein Wort").replace(changed.upper(), "LEAVE")
    assert shouting.read(output) == expected

    shouting.edit(output, "LEAVE", "Geh")
    shouting.edit(name, "Leave", "Stay")
    assert f"It is still in {output}.~1~" in shouting(command).stderr
    assert shouting.read(output) == expected.replace("LEAVE", "STAY")
    assert "Geh" in shouting.read(f"{output}.~1~")


def test_a_correction_follows_its_item_and_a_removed_draft_goes(shouting):
    shouting.write({"a.json": '{"list": ["One", "Two"], "old": "Gone", "mine": "Kept"}'})
    shouting(command := "translate a.json -o b.json")
    shouting.edit("b.json", "TWO", "Zwei")
    shouting.edit("b.json", "KEPT", "Meins")
    shouting.write({"a.json": '{"list": ["Zero", "One", "Two"]}'})
    assert "still in" not in shouting(command).stderr
    assert shouting.read("b.json") == '{"list": ["ZERO", "ONE", "Zwei"], "mine": "Meins"}'


def test_a_copy_of_the_source_is_no_translation(shouting):
    shouting.write({"a.json": '{"a": "Yes", "b": "No"}', "b.json": '{"a": "Yes", "b": "No"}'})
    shouting("translate a.json -o b.json")
    assert shouting.read("b.json") == '{"a": "YES", "b": "NO"}'
    shouting.edit("b.json", "NO", "No")
    shouting("translate a.json -o b.json")
    assert shouting.read("b.json") == '{"a": "YES", "b": "No"}'


@pytest.mark.parametrize(
    ("name", "source", "existing", "expected"),
    [
        ("a.yml", "l: [Yes, go]\n", "l:\n- x\n- Ja, bitte\n", 'l: [x, "Ja, bitte"]\n'),
        ("a.yml", "a:\nb: Go\n", "a: Etwas\nb: ~\n", "a: Etwas\nb: GO\n"),
        ("a.yml", "en:\n  a: Go\n", "de-CH:\n  a: Gang\n", "de-CH:\n  a: Gang\n"),
        ("a.json", '{"a": "Go"}', '{"a": null}', '{"a": "GO"}'),
        (
            "a.xml",
            '<resources><string name="a">Go</string></resources>',
            *[
                '<resources xmlns:x="x"><string name="a" formatted="false"><x:g>5</x:g>% a</string>'
                "</resources>"
            ]
            * 2,
        ),
    ],
)
def test_a_kept_value_is_valid_in_its_new_place(shouting, name, source, existing, expected):
    shouting.write({name: source, f"de/{name}": existing})
    shouting(f"translate {name} -o de/{name}")
    assert shouting.read(f"de/{name}") == expected


def test_an_output_that_would_not_parse_is_refused(shouting):
    shouting.write({"a.yml": "a: Go\nb: Run\n", "b.yml": (existing := "a: &x Los\nb: *x\n")})
    assert "such as an anchor" in shouting.fails("translate a.yml -o b.yml")
    assert shouting.read("b.yml") == existing


def test_a_correction_follows_a_renamed_key_and_the_root_gets_the_region(shouting):
    shouting.write({"a.yml": "en:\n  old: Go\n"})
    shouting(command := "translate a.yml -o b.yml -t de-AT")
    shouting.edit("b.yml", "GO", "Geh")
    shouting.edit("a.yml", "old", "new")
    shouting(command)
    assert shouting.read("b.yml") == "de-AT:\n  new: Geh\n"


def test_an_apps_own_syntax_stays():
    rails = "en:\n  date:\n    order: [year, month]\n"
    assert document("a.yml", rails, Shout("en")) == rails
    nested = json.dumps({"a": 'See $t(girls, {"count": {{n}} })', "s_two": "B", "s_other": "C"})
    assert document("a.json", nested, Shout("ru")) == nested.replace("See", "SEE")


@pytest.mark.parametrize(
    ("source", "sentences"),
    [
        ("A dog runs.|Two dogs run.", ["A dog runs.", "Two dogs run."]),
        ("{0} no dog|[1,19] some dogs|[20,*] many dogs", ["no dog", "some dogs", "many dogs"]),
        ("MM/DD/YYYY", []),
        ("MMM d, yyyy h:mm a", []),
        ("Add a", ["Add a"]),
    ],
)
def test_the_model_gets_neither_a_plurals_bars_nor_the_pattern_of_a_date(source, sentences):
    model = Echo()
    assert json.loads(document("a.json", json.dumps([source]), model)) == [source]
    assert model.seen == sentences
