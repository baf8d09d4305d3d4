"""The server takes a glossary, and works under a path behind a proxy."""

import re
import shutil
import socket
import subprocess
import time
from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import expect

import nmt
from nmt import NmtError
from tests.helpers import ROOT
from tests.serving.browsing import opened

EN_DE = {"source": "en", "target": "de"}


def test_a_glossary_gives_what_generate_gives(start, pairs, trained_original):
    terms = {"dog": ["Pudel", "Mops"], "cat": "Tiger"}
    texts = [*list(pairs)[:6], "The dog sleeps."]
    translator = nmt.Translator.load(trained_original / "runs/mine/best")
    client = start(glossary=terms)
    found = client.post("/translate", json={"q": texts, **EN_DE}).json()["translatedText"]
    assert found == translator.translate(texts, glossary=terms)
    assert re.search("Pudel|Mops", found[-1])
    answer = client.post("/translate_file", data=EN_DE, files={"file": ("a.txt", texts[-1])})
    assert client.get(answer.json()["translatedFileUrl"]).text == found[-1]


def test_each_pair_gets_only_its_own_terms(start, trained_original, tmp_path):
    first, terms = trained_original / "runs/mine/best", tmp_path / "terms.tsv"
    config = shutil.copytree(first, tmp_path / "dutch") / "config.json"
    config.write_text(config.read_text().replace('"de"', '"nl"'))
    for table, expected in {
        "nl\ten\tde\nMops\tdog\tPudel\n\tcat\tTiger\n": [["Pudel"], ["Mops"]],
        "en\tde\ndog\tPudel\n": [["Pudel"], []],
    }.items():
        terms.write_text(table)
        client = start(model=[first, config.parent], glossary=terms)
        fields = ({"q": "The dog sleeps.", **EN_DE, "target": code} for code in ("de", "nl"))
        texts = [client.post("/translate", json=x).json()["translatedText"] for x in fields]
        assert [re.findall("Pudel|Mops", text) for text in texts] == expected
    terms.write_text("dog\tPudel\n")
    for unnamed in (terms, {"dog": "Pudel"}):
        with pytest.raises(NmtError, match="names none of them"):
            start(model=[first, config.parent], glossary=unnamed)


@pytest.mark.parametrize("root", ["mt/", "/translate"])
def test_routes_answer_with_and_without_the_root_path(start, root):
    client = start(root_path=root)
    path = f"/{root.strip('/')}"
    assert client.url.endswith(path)
    assert client.get(client.url).headers["location"] == f"{path}/"
    for base in (client.url, client.url.removesuffix(path)):
        for route in ("/", "/page/page.js", "/health"):
            assert client.get(base + route).status_code == 200
        assert client.post(f"{base}/translate", json={"q": "A", **EN_DE}).status_code == 200
        answer = client.post(f"{base}/translate_file", data=EN_DE, files={"file": ("a.txt", "A")})
        assert answer.json()["translatedFileUrl"].startswith(f"{client.url}/download_file/")


def test_a_wrong_root_path_or_glossary_is_refused_at_the_start(trained):
    for arguments, problem in {
        "--root-path https://example.org/mt": "is no plain path",
        "--root-path /a/../b": "is no plain path",
        "--root-path /page": "has its own /page",
        "--glossary absent.tsv": "absent.tsv",
    }.items():
        assert problem in trained.fails(f"serve --port 0 {arguments}")


def test_a_client_gets_advice_that_it_can_follow(client):
    file = ("a.txt", "Les élèves étudient à l'école, près de la forêt.".encode("cp1252"))
    problem = client.post("/translate_file", data=EN_DE, files={"file": file}).json()["error"]
    assert problem.endswith("Save the file as UTF-8.") and "encoding" not in problem


@pytest.fixture(params=["", "/"], ids=["keeping the prefix", "stripping it"])
def proxied(start, tmp_path, request):
    """Run nginx with the manual's block before a server, and give the address that users get."""
    if not (program := shutil.which("nginx")):
        pytest.skip("nginx is not installed")
    upstream = start(root_path="/mt").url.removesuffix("/mt") + request.param
    manual = (ROOT / "docs/how-to/deploying.md").read_text("utf-8")
    block = re.search(r"(?ms)^location .*?^}", manual)[0]
    assert "http://127.0.0.1:5000;" in block
    block = block.replace("http://127.0.0.1:5000", upstream)
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (tmp_path / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {} http { access_log off; "
        + "".join(f"{kind}_temp_path {kind}; " for kind in kinds)
        + f"server {{ listen 127.0.0.1:{port}; {block} }} }}"
    )
    with subprocess.Popen([program, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as process:
        while not (tmp_path / "nginx.pid").exists():  # nginx writes this once it listens.
            assert process.poll() is None
            time.sleep(0.02)
        yield f"http://127.0.0.1:{port}/mt"
        process.terminate()


@pytest.mark.slow
def test_behind_nginx_the_page_text_and_files_work(proxied, browser, pairs):
    source, expected = next(iter(pairs.items()))
    with httpx.Client(base_url=proxied, trust_env=False, timeout=60) as client:
        answer = client.post("/translate", json={"q": source, **EN_DE})
        assert answer.json()["translatedText"] == expected
        comment = f"<!-- {'x' * 1_100_000} -->"  # By default, nginx takes 1 MB.
        file = ("a.html", f"<p>{source}</p>{comment}")
        answer = client.post("/translate_file", data=EN_DE, files={"file": file})
        assert (url := answer.json()["translatedFileUrl"]).startswith(f"{proxied}/download_file/")
        assert client.get(url).text == f"<p>{expected}</p>{comment}"

    page = opened(browser, SimpleNamespace(url=proxied))
    page.get_by_label("Text to translate").fill(source)
    expect(page.locator("#translation")).to_have_text(expected)
    file = {"name": "a.txt", "mimeType": "text/plain", "buffer": source.encode()}
    page.get_by_label("Files to translate").set_input_files(file)
    with page.expect_download() as download:
        page.get_by_role("link", name="Download a.txt").click()
    assert download.value.path().read_text() == expected and not page.faults
