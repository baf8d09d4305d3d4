"""A later run translates only what has changed, and people's corrections stay."""

import functools
import io
import json
import os
import random
import shutil

import docx
import polib
import pytest

from nmt.documents.corrections import Corrections
from tests.documents.models import Mirror, Table

CUE = "{}\n00:00:{}0,000 --> 00:00:{}2,000\n{}\n\n"
PAGES = {
    "a.md": "# A title\n\nThe dog runs. The *cat* sleeps. The `bird` sings.\n",
    "a.txt": "A title\r\n\r\nThe dog runs. The cat sleeps. The bird sings.\r\n",
    "a.html": "<h1>A title</h1><p>The dog runs.</p><p>The <b>cat</b> sleeps. The bird sings.</p>",
    "a.srt": "".join(CUE.format(n, n, n, t) for n, t in enumerate(["The dog runs.", "It sleeps."])),
}


@pytest.mark.parametrize("name", PAGES)
def test_the_model_gets_one_sentence_and_the_correction_stays(shouting, name):
    shouting.write({name: PAGES[name]})
    shouting(command := f"translate {name} -o de/{name} --review r.csv")
    first = shouting.read(output := f"de/{name}")
    shouting.edit(output, "SLEEPS", "schläft")
    shouting.edit(name, "dog runs", "fox hides")
    shouting.model.align = None
    assert "Translated 1 sentence" in shouting(command).stderr
    assert shouting.model.seen == ["The fox hides."]
    expected = first.replace("SLEEPS", "schläft").replace("DOG RUNS", "FOX HIDES")
    assert shouting.read(output) == expected
    assert len(shouting.read("r.csv").splitlines()) == 2

    written_at = (shouting.root / output).stat().st_mtime_ns
    assert "is up to date" in shouting(command).stderr
    assert (shouting.root / output).stat().st_mtime_ns == written_at
    assert not list(shouting.root.glob("de/*~"))


def test_a_correction_outlasts_another_model_and_a_memory_but_not_force(shouting):
    shouting.write({"a.md": "The dog runs. The cat sleeps.\n"})
    shouting(command := "translate a.md -o b.md")
    shouting.edit("b.md", "SLEEPS", "schläft")
    shouting.model = Mirror()
    shouting.write({"m.tsv": "en\tde\nThe cat sleeps.\tSie ruht.\n"})
    shouting(f"{command} --beam 2 --memory m.tsv")
    assert shouting.read("b.md") == "runs dog The. THE CAT schläft.\n"
    shouting(f"{command} --force")
    assert shouting.read("b.md") == "runs dog The. sleeps cat The.\n"


def test_a_changed_sentence_is_translated_again_and_its_correction_is_saved(shouting):
    shouting.write({"a.md": "A title\n\nDrink the water.\n"})
    shouting(command := "translate a.md -o b.md")
    shouting.edit("b.md", "DRINK", "Trink")
    shouting.edit("a.md", "Drink", "Never drink")
    assert "line 3. It is still in b.md.~1~" in shouting(command).stderr
    assert shouting.read("b.md") == "A TITLE\n\nNEVER DRINK THE WATER.\n"
    assert shouting.read("b.md.~1~") == "A TITLE\n\nTrink THE WATER.\n"


@pytest.mark.parametrize(
    ("name", "source"), [("a.md", "Hello.\n\nDelete it.\n"), ("a.json", '["Hello.", "Delete it."]')]
)
def test_an_older_copy_of_the_output_does_not_undo_a_change(shouting, name, source):
    shouting.write({name: source})
    shouting(command := f"translate {name} -o de/{name}")
    copy = shouting.read(f"de/{name}").replace("HELLO", "Hallo")
    shouting.edit(name, "Delete", "Never delete")
    shouting(command)
    shouting.write({f"de/{name}": copy})
    assert f"{name}.~1~" in shouting(command).stderr
    assert shouting.read(f"de/{name}") == copy.replace("DELETE", "NEVER DELETE")


def test_corrections_follow_a_renamed_source(shouting):
    shouting.write({"a.md": "A dog.\n\nA cat.\n", "v2.md": "A dog.\n\nA cat.\n\nA hen.\n"})
    shouting("translate a.md -o b.md")
    shouting.edit("b.md", "DOG", "Hund")
    shouting("translate v2.md -o b.md")
    assert shouting.read("b.md") == "A Hund.\n\nA CAT.\n\nA HEN.\n"


def test_corrections_are_not_merged_into_another_file_or_language(many):
    for name, text in {"a.md": "The dog sleeps.", "c.md": "A cat.", "a.json": '["A cat."]'}.items():
        (many.root / name).write_text(text)
    many("translate a.json -o b.json -s en -t de")
    (many.root / "b.json").write_text('["Eine Mieze."]')
    assert "is a translation into de" in many.fails("translate a.json -o b.json -s en -t fr")
    many("translate a.md -o b.md -s en -t de")
    (many.root / "b.md").write_text("Der Dackel döst.\n")
    for arguments in ("a.md -t fr", "c.md -t de"):
        assert "b.md was edited" in many.fails(f"translate {arguments} -s en -o b.md")


@pytest.mark.parametrize(
    ("written", "corrected", "new", "expected"),
    [
        ("A b c. D e f.\n", "A B c. D E f.\n", "A b c. G h.\n", "A B c. G h.\n"),
        ("A b.\n\nC d.\n", "A b.\n\nMine.\n\nC d.\n", "X.\n\nY.\n", "X.\n\nMine.\n\nY.\n"),
        ("A b.\n\nC d.\n", "A b.\n", "X.\n\nA b.\n\nC d.\n", "X.\n\nA b.\n"),
        ("A b c d\ne f.\n", "A B c d\ne f.\n", "X y. A b\nc d e f.\n", "X y. A B c d\ne f.\n"),
        ("A b\nc d.\n", "Q r\ns t.\n", "A X\nc d.\n", "A X\nc d.\n"),
        ("A b. C d.\n", "Q r s t u v. W.\n", "A b. X y.\n", "Q r s t u v. X y.\n"),
        ("A b. C d.\n", "A b and c d.\n", "A b. X y.\n", "A b. X y.\n"),
        ("See [a b](x).\n", "See [q b](x).\n", "See [a b](y).\n", "See [q b](y).\n"),
        ("- A b c.\n", "- A q c.\n", "1. A **b** c.\n", "1. A **q** c.\n"),
        ("Take 5 mg.\n", "Nimm 5 mg.\n", "Take 15 mg.\n", "Take 15 mg.\n"),
        ("A b.\n\nC.\n\nD.\n", "A B.\n\nC.\n\nD.\n", "C.\n\nD.\n\nA b.\n", "C.\n\nD.\n\nA B.\n"),
        ("# A\n", "# B\n", '# <a id="a"></a>A\n', '# <a id="a"></a>B\n'),
        ("| A | B |\n", "| X | B |\n", "| A | Y |\n", "| X | Y |\n"),
        ("A b.\n", "A B.\n", "A b. C d.\n", "A B. C d.\n"),
        (
            "# Dog\n\nA b.\n\n# Cat\n\nC d.\n",
            "# Dog\n\nA b.\n\nMine.\n\n# Cat\n\nC d.\n",
            "# Cat\n\nC d.\n\n# Dog\n\nA b.\n",
            "# Cat\n\nC d.\n\n# Dog\n\nA b.\n\nMine.\n",
        ),
        ("甲。乙。丙。", "甲。丁。丙。", "戊。乙。丙。", "戊。丁。丙。"),
    ],
)
def test_corrections_and_changes_are_merged(written, corrected, new, expected):
    assert Corrections(written, corrected).applied_to(new)[0] == expected


@pytest.mark.parametrize("seed", range(200))
def test_each_correction_stays_or_is_named(seed):
    chance = random.Random(seed)
    sentences = {n: f"Word{n} is here and there." for n in range(12)}
    gaps = {n: chance.choice([" ", "\n", "\n\n"]) for n in range(24)}
    corrected = {n: f"Word{n} ist hier und da." for n in chance.sample(range(12), 4)}
    changed = {n: f"Other{n} was not so." for n in chance.sample(range(24), 5)}
    order = [n for n in range(24) if n in changed or (n < 12 and chance.random() > 0.1)]
    order.insert(chance.randrange(len(order)), order.pop())

    def page(numbers, texts):
        return "".join(texts[n] + gaps[n] for n in numbers)

    written, edited = page(range(12), sentences), page(range(12), sentences | corrected)
    corrections = Corrections(written, edited)
    assert corrections.applied_to(written) == (edited, 4, [], [])
    merged, _, lost, _ = corrections.applied_to(page(order, sentences | changed))
    assert merged == page(order, sentences | corrected | changed)
    assert len(lost) == sum(n in changed or n not in order for n in corrected)


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize(
    "row",
    [
        "| {name} | {0} | {1} |\n",
        "| {0} | {name} | {1} |\n",
        "# {name}\n\n{0}.\n\n{1}.\n\n",
        "<tr><td>{name}</td><td>{0}</td><td>{1}</td></tr>\n",
    ],
)
def test_the_correction_of_a_repeated_text_moves_with_its_row(seed, row):
    chance = random.Random(seed)
    drafts = [chance.choices(["Yes", "No"], k=2) for _ in range(8)]
    corrected = [[chance.choice([x, f"Ja{n}"]) for x in drafts[n]] for n in range(6)] + drafts[6:]
    order = chance.choice([chance.sample(range(6), 4), chance.sample(range(8), 8)])

    def page(numbers, cells):
        return "".join(row.format(*cells[n], name=f"Name{n}") for n in numbers)

    corrections = Corrections(page(range(6), drafts), page(range(6), corrected))
    assert corrections.applied_to(page(order, drafts)).text == page(order, corrected)


def page_with_more(place, item, gap, *more):
    items = ["The dog runs.", "The cat sleeps."]
    return gap.join(map(item.format, [*items[:place], *more, *items[place:]])) + "\n"


@pytest.mark.parametrize("place", range(3))
@pytest.mark.parametrize(
    ("by_people", "by_the_source"),
    [
        (["A boy jumps."], ["A boy jumps."]),
        (["Version 1.1 is out."], ["Version 1.2 is out."]),
        (["Read [this](de.pdf)."], ["Read [this](terms.md)."]),
        (["A boy jumps.", "Mine too."], ["A boy jumps."]),
    ],
)
@pytest.mark.parametrize(
    ("item", "gap"), [("{}", "\n\n"), ("{}", " "), ("| {} | Yes |", "\n"), ("<li>{}</li>", "")]
)
def test_what_either_file_has_gained_stands_once(place, by_people, by_the_source, item, gap):
    page = functools.partial(page_with_more, place, item, gap)
    merge = Corrections(page(), page(*by_people)).applied_to(page(*by_the_source))
    own = [each for each in by_the_source if each not in by_people]
    assert merge.text in (page(*by_people, *own), page(*own, *by_people))
    assert (merge.lost, bool(merge.in_doubt)) == ([], bool(own))


@pytest.mark.parametrize("place", range(3))
@pytest.mark.parametrize("added", [["A boy jumps.", "<img>"], ["A hen.", "A boy jumps."]])
@pytest.mark.parametrize(("item", "gap"), [("{}", "\n\n"), ("- {}", "\n"), ("| {} | Yes |", "\n")])
def test_what_the_source_gains_beside_a_shared_line_arrives(place, added, item, gap):
    page = functools.partial(page_with_more, place, item, gap)
    merge = Corrections(page(), page("A boy jumps.")).applied_to(page(*added))
    assert (merge.text, merge.lost, merge.in_doubt) == (page(*added), [], [])


def test_different_additions_at_one_place_both_stay(shouting):
    shouting.write({"a.md": "A dog.\n\nA cat.\n"})
    shouting(command := "translate a.md -o b.md")
    shouting.edit("b.md", "A CAT", "Meine Notiz.\n\nA CAT")
    shouting.edit("a.md", "A cat", "A hen.\n\nA cat")
    assert "gained text near line 3" in shouting(command).stderr
    assert shouting.read("b.md") == "A DOG.\n\nMeine Notiz.\n\nA HEN.\n\nA CAT.\n"


def test_a_correction_does_not_outlast_a_change_that_the_model_ignores(shouting):
    shouting.model = Table(dict.fromkeys(["His dog runs.", "Her dog runs."], "Der Hund rennt."))
    shouting.write({"a.md": "His dog runs.\n"})
    shouting(command := "translate a.md -o b.md")
    shouting.edit("b.md", "Der", "Sein")
    shouting.edit("a.md", "His", "Her")
    assert "line 1. It is still in b.md.~1~" in shouting(command).stderr
    assert shouting.read("b.md") == "Der Hund rennt.\n"


def test_corrections_follow_a_renamed_page_and_a_moved_project(shouting):
    shouting.write({"one/en/a.md": "A dog.\n\nA cat.\n"})
    shouting("translate one/en -o one/de")
    shouting.edit("one/de/a.md", "DOG", "Hund")
    (shouting.root / "one/en/a.md").rename(shouting.root / "one/en/b.md")
    shouting("translate one/en -o one/de")
    assert shouting.read("one/de/b.md") == "A Hund.\n\nA CAT.\n"
    shouting.edit("one/de/b.md", "CAT", "Katze")
    (shouting.root / "one/en/b.md").rename(shouting.root / "one/en/c.md")
    shouting("translate one/en -o one/de")
    (shouting.root / "one").rename(shouting.root / "two")
    shouting.write({"two/en/c.md": "A dog.\n\nA cat.\n\nA hen.\n"})
    shouting("translate two/en -o two/de")
    assert shouting.read("two/de/c.md") == "A Hund.\n\nA Katze.\n\nA HEN.\n"


@pytest.mark.parametrize("is_copied", [False, True])
def test_corrections_follow_a_second_checkout_and_a_renamed_output(shouting, is_copied):
    shouting.write({"one/en/a.md": "A dog.\n\nA cat.\n\nA hen.\n"})
    shouting("translate one/en -o one/de")
    shouting.edit("one/de/a.md", "DOG", "Hund")
    if is_copied:
        shutil.copytree(shouting.root / "one", shouting.root / "two")
    else:
        for language in ("en", "de"):
            os.renames(
                shouting.root / f"one/{language}/a.md", shouting.root / f"two/{language}/b.md"
            )
    name = "a.md" if is_copied else "b.md"
    shouting.edit(f"two/en/{name}", "hen", "fox")
    shouting("translate two/en -o two/de")
    assert shouting.read(f"two/de/{name}") == "A Hund.\n\nA CAT.\n\nA FOX.\n"


def test_each_language_finds_its_own_history_after_a_move(shouting):
    shouting.write({"a.md": "A dog.\n\nA cat.\n\nA hen.\n"})
    models = {"de": shouting.model, "fr": Mirror()}
    for language, shouting.model in models.items():
        shouting(f"translate a.md -o {language}/a.md")
    for language in models:
        (shouting.root / language).rename(shouting.root / f"site-{language}")
    shouting.model = models["de"]
    shouting.edit("site-de/a.md", "DOG", "Hund")
    shouting.edit("a.md", "hen", "fox")
    shouting("translate a.md -o site-de/a.md")
    assert shouting.read("site-de/a.md") == "A Hund.\n\nA CAT.\n\nA FOX.\n"


def test_an_added_note_does_not_stand_for_a_new_paragraph():
    page = "Der Hund rennt.{}\n\n{}Ende.\n".format
    note, new = " Das ist meine Notiz.", "Die Katze schläft.\n\n"
    merge = Corrections(page("", ""), page(note, "")).applied_to(page("", new))
    assert merge.text == page(note, new)


def test_a_catalogue_does_not_take_the_history_of_another_language(many):
    (many.root / "a.json").write_text('{"a": "A cat.", "b": "A dog."}')
    many("translate a.json -o fr/b.json -s en -t fr")
    (many.root / "fr").rename(many.root / "de")
    (many.root / "de/b.json").write_text('{"a": "Eine Mieze."}')
    many("translate a.json -o de/b.json -s en -t de --force")
    assert json.loads((many.root / "de/b.json").read_text())["a"] == "Eine Mieze."


def test_histories_are_private(shouting, monkeypatch, tmp_path):
    monkeypatch.setenv("NMT_CACHE", str(tmp_path / "cache"))
    shouting.write({"a.md": "A secret.\n"})
    shouting("translate a.md -o b.md")
    (history,) = (tmp_path / "cache").rglob("*.history")
    assert history.parent.stat().st_mode & 0o777 == 0o700


def test_an_ambiguous_match_stays_a_draft_without_its_memory(shouting):
    shouting.write({"a.pot": 'msgid "Yes"\nmsgstr ""\n', "m.tsv": "en\tde\nYes\tJa\nYes\tDoch\n"})
    for option in ("--memory m.tsv", "--review r.csv", "--beam 2"):
        shouting(f"translate a.pot -o de.po {option}")
        found = polib.pofile(shouting.read("de.po"))
        assert [(each.msgstr, each.fuzzy) for each in found] == [("Doch", True)]


def keyed_run(shouting, source, output=None):
    """Write the source and any output as JSON, translate, and return the output."""
    files = {"en.json": source} | ({"de.json": output} if output else {})
    shouting.write({name: json.dumps(value) for name, value in files.items()})
    shouting.said = shouting("translate en.json -o de.json").stderr
    return json.loads(shouting.read("de.json"))


def test_a_displaced_translation_can_be_put_back(shouting):
    keyed_run(shouting, {"a": "A dog runns."})
    assert keyed_run(shouting, {"a": "A dog runs."}, {"a": "Mein"}) == {"a": "A DOG RUNS."}
    assert keyed_run(shouting, {"a": "A dog runs."}, {"a": "Mein"}) == {"a": "Mein"}
    assert "the translation of an earlier source: key a" in shouting.said


def test_a_value_that_comes_back_does_not_go_to_another_item(shouting):
    keyed_run(shouting, ["Cat"], ["Katze"])
    keyed_run(shouting, ["Dog"])
    assert keyed_run(shouting, ["Hen", "Dog"], ["Katze"]) == ["HEN", "DOG"]


def test_a_translation_comes_back_with_its_branch(shouting):
    keyed_run(shouting, {"a": "A dog."}, {"a": "Mein"})
    assert keyed_run(shouting, {"a": "A cat."}) == {"a": "A CAT."}
    assert keyed_run(shouting, {"a": "A dog."}, {"a": "Mein"}) == {"a": "Mein"}


def test_an_older_copy_does_not_bring_a_displaced_translation_back(shouting):
    keyed_run(shouting, {"a": "Do it."}, {"a": "Tu es."})
    source = {"a": "Never do it.", "b": "New"}
    for output in (None, {"a": "Tu es."}, {"a": "Tu es."}):
        assert keyed_run(shouting, source, output) == {"a": "NEVER DO IT.", "b": "NEW"}


def test_a_correction_in_an_older_copy_is_of_the_older_source(shouting):
    keyed_run(shouting, {"a": "Close it", "b": "Save it"})
    keyed_run(shouting, source := {"a": "Delete it", "b": "Save it", "c": "Print it"})
    merged = keyed_run(shouting, source, {"a": "Schließen", "b": "Sichern"})
    assert merged == {"a": "DELETE IT", "b": "Sichern", "c": "PRINT IT"}
    assert "key a. It is still in de.json.~1~" in shouting.said


def test_a_deleted_key_does_not_make_an_older_copy(shouting):
    keyed_run(shouting, {"a": "Close the door", "b": "Save it"}, {"a": "Mein"})
    keyed_run(shouting, source := {"a": "Close this door", "b": "Save it"})
    assert keyed_run(shouting, source, {"a": "Mein"}) == {"a": "Mein", "b": "SAVE IT"}


@pytest.mark.parametrize("corrected", ["A\xa0DOG HOUSE", "A DOGHOUSE", "A\nDOG HOUSE"])
def test_a_correction_of_spaces_stays(shouting, corrected):
    keyed_run(shouting, ["A dog house"])
    assert keyed_run(shouting, ["A dog house"], [corrected]) == [corrected]


def test_a_lists_last_item_leaves_with_its_source(shouting):
    keyed_run(shouting, ["A cat", "A dog"])
    assert keyed_run(shouting, ["A cat"], ["A CAT", "Hund"]) == ["A CAT"]
    assert "Hund" in shouting.read("de.json.~1~")


def test_an_edited_catalogues_drafts_are_reviewed_and_follow_the_model(shouting):
    shouting.write({"a.pot": 'msgid "A cat"\nmsgstr ""\n\nmsgid "A dog"\nmsgstr ""\n'})
    shouting(command := "translate a.pot -o de.po")
    shouting.edit("de.po", "A CAT", "Katze")
    shouting(f"{command} --review r.csv")
    assert "A DOG" in shouting.read("r.csv")
    assert shouting.model.seen == []
    shouting.model = Mirror()
    shouting(f"{command} --beam 2")
    assert [each.msgstr for each in polib.pofile(shouting.read("de.po"))] == ["Katze", "dog A"]


@pytest.mark.parametrize("of_the_dog", ["Er rennt.", "IT RUNS."])
def test_a_correction_in_word_stays_with_its_own_paragraph(shouting, of_the_dog):
    shouting.write({"a.docx": word_file("A dog", "It runs.", "A cat", "It runs.")})
    shouting(command := "translate a.docx -o b.docx")
    shouting.write({"b.docx": word_file("A DOG", of_the_dog, "A CAT", "Sie rennt.")})
    for start in (["A hen"], []):
        shouting.write({"a.docx": word_file(*start, "A cat", "It runs.", "A dog", "It runs.")})
        shouting(command)
        found = [each.text for each in docx.Document(shouting.root / "b.docx").paragraphs]
        assert found[-4:] == ["A CAT", "Sie rennt.", "A DOG", of_the_dog]


def word_file(*paragraphs):
    file = docx.Document()
    for paragraph in paragraphs:
        file.add_paragraph(paragraph)
    file.save(stream := io.BytesIO())
    return stream.getvalue()


def test_the_wording_that_was_corrected_in_word_stays(shouting):
    def paragraphs():
        return [each.text for each in docx.Document(shouting.root / "b.docx").paragraphs]

    shouting.write({"a.docx": word_file("The dog runs. The cat sleeps.", "The bird sings.")})
    shouting(command := "translate a.docx -o b.docx")
    edited = word_file("THE DOG RUNS. Die Katze schläft.", "THE BIRD SINGS.")
    shouting.write({"b.docx": edited})
    shouting(command)
    assert (shouting.root / "b.docx").read_bytes() == edited
    for animal in ("fox", "hen"):
        shouting.write({"a.docx": word_file(f"The {animal} runs. The cat sleeps.")})
        shouting(command)
        assert paragraphs() == [f"THE {animal.upper()} RUNS. Die Katze schläft."]
    assert [each.read_bytes() for each in shouting.root.glob("*~")] == [edited]
