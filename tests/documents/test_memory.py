"""A memory's exact match wins over the model, and a corrected review is a memory."""

import csv
import json

import openpyxl
import polib
import pytest

import nmt
from nmt.documents import memory_files
from nmt.documents.known import Known
from nmt.documents.memory import Memory, nearest
from nmt.documents.translation_job import Job
from nmt.storage.files import cache_folder
from tests.documents.models import Notes, Shout, translated


def with_memory(name, content, *pairs, target="de"):
    model = Shout(target)
    job = Job(name, content.encode(), lambda *_: model, Notes(), known=Known([Memory.of(pairs)]))
    return translated(job).decode()


@pytest.mark.parametrize(
    ("name", "source", "pair", "expected"),
    [
        ("a.txt", "A dog. A cat.", ("A  cat.", "Eine Katze."), "A DOG. Eine Katze."),
        ("a.txt", "A cat!", ("A cat.", "Eine Katze."), "A CAT!"),
        ("a.txt", "Take 15 mg", ("Take 50 mg", "Nimm 50 mg"), "TAKE 15 MG"),
        ("a.txt", "Take {n} mg", ("Take mg", "Nimm mg"), "TAKE {n} MG"),
        ("a.txt", "Hi {n}", ("Hi %s", "Hallo"), "HI {n}"),
        ("a.txt", "Cafe\u0301", ("Caf\u00e9", "Bar"), "Bar"),
        ("a.txt", "{a} sees {b}", ("%1 sees %2", "%2 sieht man von %1"), "{b} sieht man von {a}"),
        ("a.txt", "See a.example/en", ("See a.example/en", "Zu a.example/de"), "Zu a.example/de"),
        ("a.md", "Run `ls` now.", ("Run {…} now.", "Starte jetzt {…}."), "Starte jetzt `ls`."),
        ("a.md", "Go. *Tom* is in.", ("Go. Tom is in.", "Los, Tom ist da."), "Los, *Tom* ist da."),
        ("a.json", '["Hi {{a}}"]', ("Hi {{a}}", "Hallo {{b}}"), '["HI {{a}}"]'),
        ("a.json", '["%s on %s"]', ("%s on %s", "%2$s mit %1$s"), '["%2$s mit %1$s"]'),
        ("a.md", "Put `a` on `b`", ("Put {…1} on {…2}", "Auf {…2} {…1}"), "Auf `b` `a`"),
        ("a.md", "A star", ("A star", "Ein *Stern*"), "Ein \\*Stern\\*"),
        ("a.html", "<p>A &amp; B</p>", ("A & B", "A < B"), "<p>A &lt; B</p>"),
        (
            "a.html",
            '<p>The <a href="x">red</a> house <i>burns</i>.</p>',
            ("The <t1>red</t1> house <t2>burns</t2>.", "<t2>Brûle</t2> la maison <t1>rouge</t1>."),
            '<p><i>Brûle</i> la maison <a href="x">rouge</a>.</p>',
        ),
    ],
)
def test_a_match_gets_the_files_own_tags_and_placeholders(name, source, pair, expected):
    assert with_memory(name, source, pair) == expected


def test_the_last_pair_wins_but_stays_a_draft():
    text = with_memory("a.pot", 'msgid "Yes"\nmsgstr ""\n', ("Yes", "Ja"), ("Yes", "Doch"))
    assert [(entry.msgstr, entry.fuzzy) for entry in polib.pofile(text)] == [("Doch", True)]


@pytest.mark.parametrize("source", ["Open", "&Open"])
def test_a_pair_with_the_entrys_own_context_wins(shouting, source):
    def catalogue(msgid, translations):
        lines = {context: f'msgctxt "{context}"\n' * bool(context) for context in translations}
        return "".join(
            f'{lines[k]}msgid "{msgid}"\nmsgstr "{v}"\n\n' for k, v in translations.items()
        )

    known = {"": "Auf", "verb": "Öffnen", "state": "Offen"}
    template = catalogue(source, dict.fromkeys([*known, "other"], ""))
    shouting.write({"a.pot": template, "m.po": catalogue("Open", known)})
    shouting("translate a.pot -o b.po --memory m.po")
    found = [(e.msgstr.replace("&", ""), e.fuzzy) for e in polib.pofile(shouting.read("b.po"))]
    assert found == [("Auf", False), ("Öffnen", False), ("Offen", False), ("Offen", True)]


def test_the_summary_counts_a_matchs_flags(shouting):
    shouting.write({"a.md": "Yes", "m.tsv": "en\tde\nYes\tJa\nYes\tDoch\n"})
    summary = shouting("translate a.md -o b.md --memory m.tsv").stderr
    assert "from the memory, and flagged 1: 1 ambiguous" in summary


def test_a_match_stays_without_its_memory_and_its_correction_beats_a_new_one(shouting):
    shouting.write({"a.md": "Go now. Run.", "m.tsv": "en\tde\nGo now.\tGeh jetzt.\n"})
    shouting("translate a.md -o b.md --memory m.tsv")
    shouting("translate a.md -o b.md")
    shouting.edit("b.md", "Geh jetzt", "Geh nun")
    shouting.edit("m.tsv", "Geh jetzt", "Los")
    shouting("translate a.md -o b.md --memory m.tsv")
    assert shouting.read("b.md") == "Geh nun. RUN."


def test_the_users_region_chooses_among_a_memorys_languages(shouting):
    variants = {"en": "Go.", "de-DE": "Geh.", "de-CH": "Gang."}
    unit = "".join(f'<tuv xml:lang="{k}"><seg>{v}</seg></tuv>' for k, v in variants.items())
    shouting.write({"a.md": "Go.", "m.tmx": f"<tmx><body><tu>{unit}</tu></body></tmx>"})
    shouting("translate a.md -o b.md --memory m.tmx -t de-CH")
    assert shouting.read("b.md") == "Gang."


def test_a_catalogues_match_is_no_draft_and_cannot_break_its_format():
    source = (
        'msgid "&Open"\nmsgstr ""\n\n#, c-format\nmsgid "%d%% done"\nmsgstr ""\n\n'
        '#, c-format\nmsgid "Hi %s"\nmsgstr ""\n\nmsgid "Go. Run."\nmsgstr ""\n'
    )
    pairs = ("&Open", "Ö&ffnen"), ("{n}% done", "{n} % fertig"), ("Hi %s", "Hi %d"), ("Go.", "Geh.")
    assert [(e.msgstr, e.fuzzy) for e in polib.pofile(with_memory("a.pot", source, *pairs))] == [
        ("Ö&ffnen", False),
        ("%d %% fertig", False),
        ("HI %s", True),
        ("Geh. RUN.", True),
    ]
    xliff = (
        '<xliff version="1.2"><file><trans-unit><source>Go.</source></trans-unit></file></xliff>'
    )
    assert 'state="translated" state-qualifier="exact-match">Geh.' in with_memory(
        "a.xlf", xliff, *pairs
    )


def test_one_pair_does_not_fill_several_plural_forms():
    source = 'msgid "%d file"\nmsgid_plural "%d files"\nmsgstr[0] ""\n'
    pair = "%d files", "%d Dateien"
    assert polib.pofile(with_memory("a.pot", source, pair))[0].msgstr_plural[1] == "%d Dateien"
    assert "Dateien" not in with_memory("a.pot", source, pair, target="ru")


def test_the_nearest_pair_is_found_among_many():
    pairs = [(f"The dog number {n} sees a cat in the garden.", str(n)) for n in range(3000)]
    memory = Memory.of([*pairs, ("猫が庭で犬を見ました。", "ja")])
    assert nearest([memory], "The dog number 77 sees a bird in the garden.").translation == "77"
    assert nearest([memory], "猫が庭で鳥を見ました。").translation == "ja"
    assert nearest([memory], 'Nothing like "the" AND NOT garden*') is None


TMX = """<tmx version="1.4"><body><tu>
<tuv xml:lang="de">
<seg>Klicke <ph x="1"/> <bpt i="2">{\\b</bpt>jetzt<ept i="2">}</ept> an.</seg></tuv>
<tuv xml:lang="en"><seg><bpt i="2">{\\b</bpt>Now<ept i="2">}</ept> click <ph x="1"/>.</seg></tuv>
</tu></body></tmx>"""


@pytest.mark.parametrize(
    ("files", "option"),
    [
        ({"m.tmx": TMX}, "m.tmx"),
        ({"m.en": "<b>Now</b> click %s.", "m.de": "Klicke %s <b>jetzt</b> an."}, "m"),
        (
            {"m.en": "<b>Now</b> click %s.", "m.de": "Klicke %s <b>jetzt</b> an."},
            "m.en --memory m.de",
        ),
        ({"m/a.csv": "de,en\nKlicke {0} **jetzt** an.,**Now** click {0}.\n"}, "m"),
    ],
)
def test_any_file_of_pairs_is_a_memory(shouting, files, option):
    shouting.write({**files, "a.md": "*Now* click `OK`. Wait.\n"})
    notes = shouting(f"translate a.md -o b.md --memory {option}").stderr
    assert shouting.read("b.md") == "Klicke `OK` *jetzt* an. WAIT.\n"
    assert "Took 1 translation from the memory" in notes and shouting.model.seen == ["Wait."]


def test_a_wrong_memory_is_refused_by_name(shouting):
    shouting.write({"a.md": "Go.", "m.tmx": TMX.replace('"de"', '"fr"')})
    assert "m.tmx has no de text" in shouting.fails("translate a.md -o b.md --memory m.tmx")
    assert "n.tmx does not exist" in shouting.fails("translate a.md -o b.md --memory n.tmx")
    assert not (shouting.root / "b.md").exists()


def test_a_large_memory_is_read_once_until_it_changes(shouting, monkeypatch):
    monkeypatch.setattr(memory_files, "_FEWEST_STORED", 1)
    shouting.write({"a.md": "Go.", "m.tsv": "en\tde\nGo.\tGeh.\n"})
    shouting(command := "translate a.md -o b.md --memory m.tsv --force")
    with monkeypatch.context() as patch:
        patch.delattr(Memory, "of")
        shouting(command)
    assert shouting.read("b.md") == "Geh."
    shouting.edit("m.tsv", "Geh", "Los")
    shouting(command)
    assert shouting.read("b.md") == "Los."
    next(cache_folder().glob("memories/*")).write_bytes(b"damaged" * 999)
    shouting(command)
    assert shouting.read("b.md") == "Los."


def test_the_review_shows_a_near_match(shouting):
    shouting.write(
        {"a.md": "The house is red.", "m.tsv": "en\tde\nThe house is old.\tEs ist alt.\n"}
    )
    shouting("translate a.md -o b.md --memory m.tsv --review r.jsonl")
    row = json.loads(shouting.read("r.jsonl"))
    assert (row["translation"], row["origin"]) == ("THE HOUSE IS RED.", "model")
    assert (row["similarity"], row["memory_translation"]) == (88, "Es ist alt.")


SOURCE = "A dog runs.\n\n5 cats sleep.\n\nThe bird sings.\n"


def correct_the_review(cli, name):
    if name.endswith(".xlsx"):
        book = openpyxl.load_workbook(cli.root / name)
        (cell,) = (row[4] for row in book.active if row[4].value == "5 CATS SLEEP.")
        cell.value = "5 Katzen schlafen."
        book.save(cli.root / name)
    else:
        cli.edit(name, "CATS SLEEP", "Katzen schlafen")


@pytest.mark.parametrize("review", ["r.csv", "r.tsv", "r.xlsx", "r.jsonl"])
def test_only_a_reviews_corrected_rows_are_a_memory_or_training_text(shouting, review):
    shouting.write({"a.txt": SOURCE})
    shouting(f"translate a.txt -o b.txt --review {review}")
    correct_the_review(shouting, review)
    notes = shouting(f"translate a.txt -o b.txt --memory {review}").stderr
    assert "has 1 pair" in notes and "leaving out 2 pairs" in notes
    assert shouting.read("b.txt") == "A DOG RUNS.\n\n5 Katzen schlafen.\n\nTHE BIRD SINGS.\n"
    for source, target in (("en", "de"), ("de", "en")):
        shouting(f"prepare {source} -s {source} -t {target} --train {review} --valid raw/valid")
        assert shouting.read(f"data/{source}/train.de") == "5 Katzen schlafen.\n"


def test_a_review_without_its_stamps_is_refused(shouting):
    shouting.write({"a.txt": SOURCE})
    shouting("translate a.txt -o b.txt --review r.csv")
    with (shouting.root / "old.csv").open("w", newline="") as old:
        csv.writer(old).writerows(
            row[:5] for row in csv.reader(shouting.read("r.csv")[1:].splitlines())
        )
    assert "corrected rows cannot be told" in shouting.fails(
        "prepare x -s en -t de --train old.csv"
    )


@pytest.mark.parametrize("name", ["a.po", "a.xlf"])
def test_a_match_replaces_nmts_own_draft_in_a_persons_catalogue(shouting, name):
    units = "".join(f"<trans-unit><source>{each}</source></trans-unit>" for each in ("Go.", "Run."))
    files = {
        "a.po": 'msgid "Go."\nmsgstr ""\n\nmsgid "Run."\nmsgstr ""\n',
        "a.xlf": f'<xliff version="1.2"><file>{units}</file></xliff>',
    }
    shouting.write({name: files[name], "m.tsv": "en\tde\nGo.\tGeh.\nRun.\tRenn.\n"})
    shouting(command := f"translate {name} -o de/{name}")
    shouting.edit(f"de/{name}", "RUN.", "Lauf.")
    shouting(command)
    shouting(f"{command} --memory m.tsv")
    text = shouting.read(f"de/{name}")
    assert "Geh." in text and "Lauf." in text
    assert text.count("fuzzy") + text.count("needs-review") == 1


def test_the_server_takes_a_memory(many):
    httpx = pytest.importorskip("httpx")
    (many.root / "m.tsv").write_text("en\tfr\nHello %s\tSalut %s\n")
    (many.root / "bare.tsv").write_text("Hello\tSalut\n")
    where = {"workdir": many.root, "port": 0, "reporter": Notes()}
    with pytest.raises(nmt.NmtError, match=r"bare\.tsv names none of them"):
        nmt.serve(memory=many.root / "bare.tsv", **where)
    with nmt.serve(memory=many.root / "m.tsv", **where) as server:

        def ask(text, source, target, format="text"):
            request = {"q": text, "source": source, "target": target, "format": format}
            return httpx.post(f"{server.url}/translate", json=request).json()["translatedText"]

        assert ask("Hello {a}", "en", "fr") == "Salut {a}"
        assert (
            ask("<p>Salut <code>a</code></p>", "fr", "en", "html") == "<p>Hello <code>a</code></p>"
        )
        assert "Salut" not in ask("Hello {a}", "en", "de")
