"""The server detects a text's language, for `source=auto` and `/detect`."""

import gzip
import random

import pytest

from nmt import NmtError
from nmt.serving.language_pairs import Pairs
from nmt.text.directions import Direction

AUTO = {"source": "auto", "target": "de"}
GERMAN = "Ein Mann fährt mit dem Fahrrad über die Straße und grüßt die Nachbarn."
RUSSIAN, SPANISH = "Это очень хорошая книга, и я её читаю.", "El perro corre en el parque."


def serving(*directions):
    return Pairs([(Direction(*each.split(">")),) * 2 for each in directions])


def upload(client, name, text, **fields):
    return client.post("/translate_file", data=AUTO | fields, files={"file": (name, text.encode())})


@pytest.mark.parametrize("around", ["{}", '<p class="this is what the reader will see">{}</p>'])
def test_each_text_is_detected_by_itself(client, pairs, around):
    source, expected = next(iter(pairs.items()))
    fields = {"q": [around.format(each) for each in (GERMAN, source, "12 + 3")], **AUTO}
    fields["format"] = "html" if "<" in around else "text"
    answer = client.post("/translate", json=fields).json()
    assert answer["translatedText"] == [around.format(x) for x in (GERMAN, expected, "12 + 3")]
    assert [each["language"] for each in answer["detectedLanguage"]] == ["de", "en", "en"]
    assert answer["detectedLanguage"][2]["confidence"] == 0


def test_a_language_that_is_not_served_is_an_error_that_names_it(client):
    for text, name in [(RUSSIAN, "Russian (ru)"), ("Привет", "Russian"), (SPANISH, "Spanish (es)")]:
        answers = {
            "Text 2": client.post("/translate", json={"q": ["A dog runs.", text], **AUTO}),
            "The text": client.post("/translate", json={"q": text, "format": "html", **AUTO}),
            "a.md": upload(client, "a.md", f"# {text}\n\n    this code is written in English\n"),
        }
        for what, answer in answers.items():
            assert answer.status_code == 400
            assert answer.json()["error"].startswith(f"{what} seems to be in {name}")


def test_detect_answers_with_any_language_and_admits_doubt(client):
    def best(q):
        found = client.post("/detect", json={"q": q}).json()
        confidences = [each["confidence"] for each in found]
        assert confidences == sorted(confidences, reverse=True) and sum(confidences) < 100.5
        return found[0]["language"], found[0]["confidence"]

    assert best(RUSSIAN) == ("ru", pytest.approx(100, abs=10))
    assert best(f"{SPANISH} https://example.org/the-weather-for-this-week")[0] == "es"
    assert best("milk") == ("en", pytest.approx(0, abs=10))
    assert best("12 + 3") == ("en", 0)
    assert best([GERMAN, "The children are playing with their dog in the garden."])[1] < 70


def test_short_english_is_not_refused():
    served = serving("en>de")
    texts = "test,OK,milk,Hello,Hand,Name,Start,pizza,Save as,Kind regards,Los Angeles,CANCEL,a"
    assert {served.source_of(text, "de", "").language for text in texts.split(",")} == {"en"}


def test_varieties_and_languages_that_the_identifier_lacks():
    chinese = serving("zh>en", "zh-Hant>en")
    assert chinese.source_of("这个国家的经济发展很快。", "en", "").language == "zh"
    assert chinese.source_of("這個國家的經濟發展很快。", "en", "").language == "zh-Hant"
    both_ways = serving("en-US>en-GB", "en-GB>en-US")
    assert both_ways.source_of("The colour of the night", "en-US", "").language == "en-GB"
    wolof = serving("wo>fr")
    assert wolof.source_of("Xale yi ñu ngi fo ci mbedd mi.", "fr", "") == ("wo", 0)
    with pytest.raises(NmtError, match="Russian"):
        wolof.source_of(RUSSIAN, "fr", "")


def test_a_files_stated_language_counts_unless_the_client_names_one(client):
    xliff = (
        '<xliff version="1.2"><file source-language="{}"><body><trans-unit id="1">'
        "<source>{}</source></trans-unit></body></file></xliff>"
    )
    refused = upload(client, "a.xlf", xliff.format("fr-FR", "Chat"))
    assert refused.status_code == 400 and "says that it is in French" in refused.json()["error"]
    stated = upload(client, "a.xlf", xliff.format("en-US", SPANISH)).json()
    assert stated["detectedLanguage"] == {"confidence": 100, "language": "en"}
    overruled = upload(client, "a.xlf", xliff.format("fr", "A dog."), source="en").json()
    assert overruled["warnings"] == ["a.xlf says that it is in fr, but was translated from en."]


def test_a_web_pages_stated_language_counts(client):
    page = '<html lang="fr"><body><p>Chat</p></body></html>'
    for answer in (
        upload(client, "a.html", page),
        client.post("/translate", json={"q": page, "format": "html", **AUTO}),
    ):
        assert answer.status_code == 400 and "says that it is in French" in answer.json()["error"]
    assert len(upload(client, "a.html", page, source="en").json()["warnings"]) == 1


def test_a_file_in_the_target_language_comes_back_with_a_warning(client):
    answer = upload(client, "a.txt", GERMAN).json()
    assert answer["warnings"] == ["a.txt is in German already, so it was left as it is."]
    assert client.get(answer["translatedFileUrl"]).text == GERMAN


@pytest.mark.slow
def test_error_rates_on_real_text(public_data):
    """With -s, this test prints the table of docs/reference/http-api.md."""
    served, generator = serving("en>de"), random.Random(0)

    def share_taken_for_english(lines, words):
        texts = []
        for line in (each.split() for each in generator.choices(lines, k=1000)):
            start = generator.randrange(max(1, len(line) - words + 1))
            texts.append(" ".join(line[start : start + words]))
        texts = [text for text in texts if any(map(str.isalpha, text))]
        found = [served.detector.source_of(text, ["en"])[0].language for text in texts]
        return round(100 * found.count("en") / len(found), 1)

    shares = {}
    for name in ("src.eng", "val.en", "ref.deu", "val.fr", "ref.rus"):
        if name.startswith("val"):
            data = gzip.decompress((public_data / f"multi30k/{name}.gz").read_bytes())
        else:
            data = (public_data / f"ntrex/newstest2019-{name}.txt").read_bytes()
        lines = data.decode().splitlines()
        shares[name] = [share_taken_for_english(lines, words) for words in (1, 2, 3, 5, 1000)]
        print(name, shares[name])
    assert min(shares.pop("src.eng") + shares.pop("val.en")) > 98.5
    assert all(five < 12 and whole < 1 for *_, five, whole in shares.values())
