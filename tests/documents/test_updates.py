"""A later run translates only what has changed, and people's corrections stay."""

import io
import random

import docx
import pytest

from nmt.documents.corrections import Corrections
from tests.documents.models import Mirror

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
    assert corrections.applied_to(written) == (edited, [])
    merged, lost = corrections.applied_to(page(order, sentences | changed))
    assert merged == page(order, sentences | corrected | changed)
    assert len(lost) == sum(n in changed or n not in order for n in corrected)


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
