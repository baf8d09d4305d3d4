"""The server's page works in Chromium."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from nmt.documents.translator_adapter import TranslatorModel
from nmt.inference.quality_flags import SEVERITY
from nmt.inference.segments import WROTE_UNK, Translation
from tests.documents.samples import SRT, check_structure

pytestmark = pytest.mark.slow

QUIET = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


@pytest.fixture
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET.split())


def opened(browser, client, **device):
    page = browser.new_page(**device)
    page.faults = []
    page.on("pageerror", lambda error: page.faults.append(error))
    page.on("console", lambda note: note.type != "error" or page.faults.append(note.text))
    page.on("request", lambda r: r.url.startswith(client.url) or page.faults.append(r.url))
    page.goto(client.url)
    expect(page.get_by_label("Into")).to_have_value("de")
    return page


def test_with_a_mouse(client, browser, pairs, tmp_path):
    page, (source, expected) = opened(browser, client), next(iter(pairs.items()))
    page.get_by_label("Text to translate").fill(source)
    result = page.get_by_role("region", name="Translation")
    expect(result).to_have_text(expected)

    fields = {"q": source, "source": "en", "target": "de", "alignment": True}
    a, b, c, d = client.post("/translate", json=fields).json()["alignment"][1]
    result.locator("span").nth(1).hover()
    expect(page.locator(".lit")).to_have_text([source[a:b], expected[c:d]])
    box = page.locator("#mirror .lit").bounding_box()
    page.mouse.move(0, 0)
    expect(page.locator(".lit")).to_have_count(0)
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    expect(result.locator("span").nth(1)).to_have_class("lit")

    alternative = page.locator("#alternatives button").first
    other = alternative.inner_text()
    alternative.click()
    expect(result).to_have_text(other)

    (tmp_path / "film.srt").write_text(SRT)
    page.get_by_label("File to translate").set_input_files(tmp_path / "film.srt")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download film.srt in German").click()
    assert download.value.suggested_filename == "film.de.srt"
    check_structure("a.srt", SRT.encode(), download.value.path().read_bytes())
    assert not page.faults


def test_with_the_keyboard_alone_and_text_that_looks_like_markup(client, browser, pairs):
    page, (source, expected) = opened(browser, client), next(iter(pairs.items()))
    markup = '<img src="x" onerror="alert(1)">'
    page.keyboard.type(f"{source} {markup}")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#translation")).to_have_text(f"{expected} {markup}")
    for key in ("Tab", "ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    expect(page.locator("#translation .lit")).to_have_text(re.findall(r"\w+|\S", expected)[1])
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#copy")).to_have_text("Copied")
    assert not page.locator("img").count() and not page.faults


def test_on_a_phone_with_a_key(start, browser, pairs):
    size = {"width": 360, "height": 640}
    page = opened(browser, start(api_keys=["k"]), viewport=size, is_mobile=True, has_touch=True)
    source, expected = next(iter(pairs.items()))
    page.get_by_label("Text to translate").fill(source)
    expect(page.get_by_role("alert")).to_contain_text("needs an API key")
    page.get_by_label("API key").fill("k")
    page.keyboard.press("Tab")
    expect(page.locator("#translation")).to_have_text(expected)
    page.locator("#translation span").first.tap()
    expect(page.locator("#mirror .lit")).to_have_count(1)
    assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]


def test_flags_and_a_files_language_are_shown(client, browser, monkeypatch, tmp_path):
    lossy = [Translation("Iss <unk>pfel.", 0.0, [], [-0.1], warnings=[WROTE_UNK])]
    monkeypatch.setattr(TranslatorModel, "translate", lambda _, texts: [lossy] * len(texts))
    page, remark = opened(browser, client), "The model could not write a character or a word."
    assert page.evaluate("Object.keys(FLAGS)") == list(SEVERITY)
    page.get_by_label("Text to translate").fill("Eat apples.")
    expect(page.locator("#remarks li")).to_have_text([remark])
    page.get_by_label("Text to translate").fill("")
    expect(page.locator("#remarks li")).to_have_count(0)

    (tmp_path / "en.txt").write_text("Eat apples.")
    (tmp_path / "es.txt").write_text("El perro corre en el parque.")
    page.get_by_label("File to translate").set_input_files(tmp_path / "en.txt")
    expect(page.locator("#file-remarks li")).to_have_text([re.compile(f"line 1, .*: {remark}")])
    page.get_by_label("File to translate").set_input_files(tmp_path / "es.txt")
    expect(page.locator("#file-status")).to_contain_text("seems to be in Spanish")
