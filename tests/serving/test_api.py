"""The server answers LibreTranslate's API as its clients use it."""

import shutil
import socket
import sys

import libretranslatepy
import lxml.html
import pytest

from nmt import NmtError
from tests.documents.samples import all_samples, check_structure

EN_DE = {"source": "en", "target": "de"}


def test_libretranslatepy(start, pairs, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    api = libretranslatepy.LibreTranslateAPI(start(api_keys=["other", "key"]).url, "key")
    source, expected = next(iter(pairs.items()))
    assert api.translate(source, "en", "de") == expected
    assert api.detect(expected)[0]["language"] == "de"
    assert api.languages() == [
        {"code": "en", "name": "English", "targets": ["de"]},
        {"code": "de", "name": "German", "targets": []},
    ]


def test_weblate(client, pairs):
    """Weblate sends lists, with its placeholders masked, and first tries the word "test"."""
    texts = [*list(pairs)[:18], "test", "The [X4X] sees [X12X]."]
    answer = client.post("/translate", json={"q": texts, **EN_DE, "api_key": ""}).json()
    assert len(found := answer["translatedText"]) == 20
    assert found[:18] == list(pairs.values())[:18]
    assert found[-1].count("[X4X]") == found[-1].count("[X12X]") == 1


def test_mastodon(client, pairs):
    source, expected = next(iter(pairs.items()))
    emoji = '<span translate="no">:blob:</span>'
    texts = [f"<p>{source}</p><p>{emoji} 1 &lt; 2</p>", f"<p>The dog sees {emoji}.</p>", ""]
    fields = {"q": texts, "source": "auto", "target": "de", "format": "html", "api_key": None}
    answer = client.post("/translate", json=fields).json()
    first, second, third = answer["translatedText"]
    assert first == f"<p>{expected}</p><p>{emoji} 1 &lt; 2</p>" and third == ""
    assert [each.text for each in lxml.html.fromstring(second)] == [":blob:"]
    assert [each["language"] for each in answer["detectedLanguage"]] == ["en"] * 3


def test_forms_queries_and_spellings_of_a_language(client, pairs):
    """OmegaT sends a form, and Subtitle Edit a string in JSON."""
    source, expected = next(iter(pairs.items()))
    for way in ("data", "json", "params"):
        for languages in (EN_DE, {"source": "EN-us", "target": "deu"}):
            answer = client.post("/translate", **{way: {"q": source, **languages}})
            assert answer.json()["translatedText"] == expected


@pytest.mark.parametrize("count", [2, 6])
def test_alternatives_leave_the_best_as_it_is(client, pairs, count):
    answer = client.post(
        "/translate", json={"q": list(pairs), **EN_DE, "alternatives": count}
    ).json()
    assert answer["translatedText"] == list(pairs.values())
    for best, others in zip(pairs.values(), answer["alternatives"], strict=True):
        assert len({best, *others}) == len(others) + 1 <= count + 1
    assert max(map(len, answer["alternatives"])) == count


def test_alignment_gives_offsets_in_both_texts(client, pairs):
    source = f"🐕 {' '.join(list(pairs)[:2])}"
    answer = client.post("/translate", json={"q": source, **EN_DE, "alignment": True}).json()
    text, second = answer["translatedText"], source.index(list(pairs)[1], 3)
    assert "".join(text[c:d] for *_, c, d in answer["alignment"]) == "".join(text[1:].split())
    assert answer["alignment"][0][0] < second <= answer["alignment"][-1][0]


def test_files(start):
    client = start(beam=1, max_len_b=20)
    for name, data in all_samples().items():
        fields = {"source": "auto" if name == "a.md" else "en", "target": "de"}
        answer = client.post("/translate_file", data=fields, files={"file": (f"../ü {name}", data)})
        url = answer.json()["translatedFileUrl"]
        assert url.startswith(f"{client.url}/download_file/")
        download = client.get(url)
        stem, suffix = name.split(".")
        assert download.headers["content-disposition"].endswith(f"''%C3%BC%20{stem}.de.{suffix}")
        check_structure(name, data, download.content)
        assert download.content != data
    assert client.get("/download_file/guessed.po").status_code == 404


def test_a_download_is_kept_until_it_is_fetched_or_expires(client, monkeypatch):
    def upload():
        return client.post("/translate_file", data=EN_DE, files={"file": ("a.txt", b"A dog.")})

    monkeypatch.setattr("nmt.limits.DOWNLOADS", 1)
    first = upload().json()["translatedFileUrl"]
    assert upload().status_code == 429
    assert [client.get(first).status_code for _ in range(2)] == [200, 200]
    monkeypatch.setattr("nmt.limits.DOWNLOAD_SECONDS", 0)
    second = upload().json()["translatedFileUrl"]
    assert [client.get(url).status_code for url in (first, second)] == [404, 404]


def test_bad_requests(start):
    client = start(max_chars=50, max_file_mb=0.01)
    good, as_json = {"q": "A dog.", **EN_DE}, {"content-type": "application/json"}
    cases = [
        (400, "missing q", {"json": EN_DE}),
        (400, "missing q", {"json": good | {"q": []}}),
        (400, "missing target", {"json": good | {"target": ""}}),
        (400, "q must be", {"json": good | {"q": 5}}),
        (400, "q must be", {"json": good | {"q": ["a", ["b"]]}}),
        (400, "q must be", {"content": r'{"q": "\ud800"}', "headers": as_json}),
        (400, "not a JSON object", {"json": ["q"]}),
        (400, "not a JSON object", {"content": "[" * 100_000, "headers": as_json}),
        (400, "xx is not supported", {"json": good | {"target": "xx"}}),
        (400, "English (en) is not available", {"json": good | {"source": "de", "target": "en"}}),
        (
            400,
            "seems to be in German",
            {"json": {"q": "Der Hund sieht die Lampe nicht.", "source": "auto", "target": "en"}},
        ),
        (400, "send Content-Type", {"content": '{"q": "A dog."}'}),
        (400, "alignment must be", {"json": good | {"alignment": "maybe"}}),
        (400, "format must be", {"json": good | {"format": "pdf"}}),
        (400, "alternatives must be", {"json": good | {"alternatives": -1}}),
        (400, "the limit is 50", {"json": good | {"q": "a" * 51}}),
        (400, "the limit is 200", {"json": good | {"q": ["a"] * 201}}),
        (400, "q is given twice", {"data": good | {"q": ["a", "b"]}}),
        (400, "", {"content": "x", "headers": {"content-type": "multipart/form-data; boundary=b"}}),
        (413, "over 2,000,000 bytes", {"content": b"a" * 2_000_001}),
        (413, "over 2,000,000 bytes", {"content": iter([b" " * 2_000_001]), "headers": as_json}),
    ]
    for status, message, request in cases:
        answer = client.post("/translate", **request)
        assert (answer.status_code, message in answer.json()["error"]) == (status, True), message
    for status, message, file in [
        (400, "not in a supported format", ("a.exe", b"MZ")),
        (400, "a.po, line 1: this is not PO syntax", ("a.po", b"words")),
        (413, "bytes", ("a.txt", b"a " * 20_000)),
    ]:
        answer = client.post("/translate_file", data=EN_DE, files={"file": file})
        assert (answer.status_code, message in answer.json()["error"]) == (status, True), message
    assert client.get("/nothing").json() == {"error": "Not Found"}
    assert client.post("/translate", json=good).status_code == 200


def test_keys_and_settings(start):
    client = start(api_keys=["secret"], max_file_mb=0)
    for key, status in ((None, 400), ("wröng", 403), ("secret", 200)):
        for route in ("/translate", "/detect"):
            assert (
                client.post(route, json={"q": "A", **EN_DE, "api_key": key}).status_code == status
            )
    assert client.post("/translate_file").status_code == 403
    settings = client.get("/frontend/settings").json()
    assert settings["keyRequired"] and not settings["filesTranslation"]
    assert settings["language"]["target"] == {"code": "de", "name": "German"}
    assert client.get("/health").json() == {"status": "ok"}
    assert 'nmt_requests_total{route="/detect",status="403"} 1.0' in client.get("/metrics").text


def test_other_origins_are_let_in_only_when_asked(start):
    def answer(client, origin):
        found = client.post("/translate", data={"q": "A dog.", **EN_DE}, headers={"origin": origin})
        return found.status_code, found.headers.get("access-control-allow-origin")

    closed, opened = start(), start(allow_origins=["https://Friend.example/"])
    assert answer(closed, closed.url) == (200, None)
    assert answer(closed, "https://friend.example") == (403, None)
    assert answer(opened, "https://friend.example") == (200, "https://friend.example")
    assert answer(opened, "https://other.example") == (403, None)


def test_several_models(start, trained_original, tmp_path, pairs):
    first = trained_original / "runs/mine/best"
    second = shutil.copytree(first, tmp_path / "dutch")
    config = second / "config.json"
    config.write_text(config.read_text().replace('"de"', '"nld_Latn"'))
    client = start(model=[first, second])
    assert client.get("/languages").json()[0]["targets"] == ["de", "nl"]
    source, expected = next(iter(pairs.items()))
    answer = client.post("/translate", json={"q": source, "source": "en", "target": "nl"})
    assert answer.json()["translatedText"] == expected
    with pytest.raises(NmtError, match="would get no requests"):
        start(model=[first, first])


def test_refusals_at_the_start(trained, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "choose another --port" in trained.fails(f"serve --port {taken.getsockname()[1]}")
    for arguments, problem in {
        "--max-queue 0": "--max-queue",
        "--allow-origin example.org": "is no origin",
        "--api-key ''": "is empty",
        "-t de,fr": "No model has fr",
        "search.nbest=2": "is for `nmt generate`",
    }.items():
        assert problem in trained.fails(f"serve --port 0 {arguments}")
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "pip install uvicorn" in trained.fails("serve --port 0")


def test_a_client_that_offers_http2_is_answered(client, pairs):
    """Java and curl offer HTTP/2. uvicorn would prefer httptools, which then drops the body."""
    source, expected = next(iter(pairs.items()))
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": ""}
    answer = client.post("/translate", json={"q": source, **EN_DE}, headers=offer)
    assert answer.json()["translatedText"] == expected
