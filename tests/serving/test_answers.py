"""An answer keeps the text's lines, and says what is doubtful or was left out."""

import random
import re

import pytest

from nmt.documents.translator_adapter import TranslatorModel
from nmt.inference.segments import WROTE_UNK, Translation

EN_DE = {"source": "en", "target": "de"}
BREAKS = ["\n", "\r\n", "\r", "\n\n", " \n  ", "\n\t", "\u2028", "\x85", "\f"]


@pytest.fixture
def scripted(monkeypatch):
    """The model doubles each o, and cannot write the word "apples"."""

    def translate(_, sentences):
        return [
            [
                Translation(
                    each.replace("apples", "<unk>pfel"), 0.0, [], [-0.1], warnings=[WROTE_UNK]
                )
            ]
            if "apples" in each
            else [Translation(each.replace("o", "oo"), 0.0, [], [-0.1])]
            for each in sentences
        ]

    monkeypatch.setattr(TranslatorModel, "translate", translate)


def test_each_line_is_translated_by_itself(client):
    lines = ["the dog sees a ball,", "the cat", "a small house"]
    fields = {**EN_DE, "alternatives": 2, "alignment": True}
    alone = client.post("/translate", json={"q": lines, **fields}).json()["translatedText"]
    source = "\n".join(lines)
    answer = client.post("/translate", json={"q": source, **fields}).json()
    text = answer["translatedText"]
    assert text.split("\n") == alone
    assert answer["alternatives"] and all(each.count("\n") == 2 for each in answer["alternatives"])
    assert "".join(text[c:d] for *_, c, d in answer["alignment"]) == "".join(text.split())
    assert all(
        source.count("\n", 0, a) == text.count("\n", 0, c) for a, _, c, _ in answer["alignment"]
    )


def test_every_kind_of_line_break_stays(client, scripted):
    generator = random.Random(0)
    words = ["milk", "of course,", "<b>two", "more</b>", "{{ a\n}}", "%s", "Hello.", "12", ""]
    texts = [
        "".join(generator.choice(words) + generator.choice(BREAKS) for _ in range(4))
        for _ in range(100)
    ]
    texts.append("{n, plural, one {# dog\nruns} other {# dogs\nrun}}")
    found = client.post("/translate", json={"q": texts, **EN_DE}).json()["translatedText"]
    assert [re.sub("o+", "o", each) for each in found] == texts and found != texts


@pytest.mark.parametrize("format", ["text", "html"])
def test_each_text_has_its_own_flags(client, scripted, format):
    texts = ["<b>Good dog.</b>", "Good dog. Eat {count} apples.", "12"]
    answer = client.post("/translate", json={"q": texts, "format": format, **EN_DE}).json()
    assert answer["flags"] == [[], ["unknown"], []]
    one = client.post("/translate", json={"q": texts[1], "format": format, **EN_DE}).json()
    assert one["flags"] == ["unknown"]
    clean = client.post("/translate", json={"q": texts[0], "format": format, **EN_DE}).json()
    assert clean == {"translatedText": "<b>Gooood doog.</b>"}


def test_a_file_names_its_flagged_sentences(client, scripted):
    file = ("a.md", b"Good dog.\n\nEat apples.\n")
    answer = client.post("/translate_file", data=EN_DE, files={"file": file}).json()
    (row,) = answer["flagged"]
    assert (row["place"], row["source"]) == ("line 3", "Eat apples.")
    assert row["flags"] == answer["flags"] == ["unknown"]


def test_prose_that_a_format_leaves_is_named(client, scripted):
    page = "<pre>Roses are red and so on</pre>"
    left = {"place": "line 1", "reason": "the text in <pre> is taken for code or data"}
    answer = client.post("/translate_file", data=EN_DE, files={"file": ("a.html", page.encode())})
    assert answer.json()["untranslated"] == [left]
    answer = client.post("/translate", json={"q": ["Dog", page], "format": "html", **EN_DE})
    assert answer.json()["untranslated"] == [[], [left]]


def test_a_download_keeps_its_name_and_a_text_file_its_real_format(client, scripted):
    name, cue = f"a:{'b' * 150}.v2", "1\n00:00:01,000 --> 00:00:02,000\nGood dog.\n"
    answer = client.post(
        "/translate_file", data=EN_DE, files={"file": (f"{name}.txt", cue.encode())}
    )
    download = client.get(answer.json()["translatedFileUrl"])
    assert download.headers["content-disposition"].endswith(f"''a%3A{name[2:]}.de.txt")
    assert download.text == cue.replace("o", "oo")
