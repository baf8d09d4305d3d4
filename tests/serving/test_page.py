"""The server's page works in Chromium."""

import re
import shutil
import threading

import pytest
from playwright.sync_api import expect

from nmt.documents.translator_adapter import TranslatorModel
from nmt.inference.quality_flags import SEVERITY
from nmt.inference.segments import WROTE_UNK, Translation
from tests.documents.samples import SRT, check_structure
from tests.serving.browsing import opened

pytestmark = pytest.mark.slow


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
    page.get_by_label("Files to translate").set_input_files(tmp_path / "film.srt")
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
    expect(page.locator("#key-problem")).to_have_text("Enter your key to translate.")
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
    assert page.evaluate("import('./page/api.js').then(api => Object.keys(api.FLAGS))") == list(
        SEVERITY
    )
    page.get_by_label("Text to translate").fill("Eat apples.")
    expect(page.locator("#remarks li")).to_have_text([remark])
    page.get_by_label("Text to translate").fill("")
    expect(page.locator("#remarks li")).to_have_count(0)

    (tmp_path / "en.txt").write_text("Eat apples.")
    (tmp_path / "es.txt").write_text("El perro corre en el parque.")
    page.get_by_label("Files to translate").set_input_files(tmp_path / "en.txt")
    expect(page.locator("#file-rows .remarks li")).to_have_text(
        [re.compile(f"line 1, .*: {remark}")]
    )
    page.get_by_label("Files to translate").set_input_files(tmp_path / "es.txt")
    expect(page.locator("#file-rows > li").first).to_contain_text("seems to be in Spanish")


PHONE = {"viewport": {"width": 360, "height": 640}, "is_mobile": True, "has_touch": True}
DESKTOP = {"viewport": {"width": 1280, "height": 800}}


@pytest.fixture
def gate(monkeypatch):
    """The model doubles each o. A text with "slow" waits until the test sets this event."""
    event = threading.Event()

    def translate(_, texts):
        assert "slow" not in " ".join(texts) or event.wait(20)
        return [[Translation(each.replace("o", "oo"), 0.0, [], [-0.1])] for each in texts]

    monkeypatch.setattr(TranslatorModel, "translate", translate)
    yield event
    event.set()


@pytest.fixture
def both_ways(start, trained_original, tmp_path):
    first = trained_original / "runs/mine/best"
    config = shutil.copytree(first, tmp_path / "back") / "config.json"
    other = {'"de"': '"en"', '"en"': '"de"'}
    config.write_text(re.sub('"(de|en)"', lambda found: other[found[0]], config.read_text()))
    return start(model=[first, config.parent])


def upload(page, name, text):
    file = {"name": name, "mimeType": "text/plain", "buffer": text.encode()}
    page.get_by_label("Files to translate").set_input_files(file)


@pytest.mark.parametrize("device", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_errors_show_in_the_window_in_the_pages_own_words(client, browser, device):
    page = opened(browser, client, **device)
    for text, message in [
        ("A dog runs on. " * 670, "The text has over 10,000 characters."),
        ("A dog runs on. " * 100, "The server cannot be reached."),
    ]:
        page.locator("#text").fill(text)
        expect(page.get_by_role("alert")).to_contain_text(message)
        for part in ("#problem", "#count"):
            expect(page.locator(part)).to_be_in_viewport(ratio=0.99)
        client.server.close()
    assert page.locator("#text").evaluate("box => box.scrollHeight <= box.clientHeight + 1")


def test_the_key_is_asked_for_once_at_its_field(start, browser, gate):
    page = opened(browser, start(api_keys=["secret"]))
    page.locator("#text").fill("Good dog.")
    upload(page, "a.txt", "Good dog.")
    page.get_by_label("API key").fill("wrong")
    expect(page.locator("#key-problem")).to_have_text("The server does not know this key.")
    page.get_by_label("API key").fill("secret ")
    expect(page.get_by_role("link", name="Download a.txt")).to_be_visible()
    for _ in range(2):
        expect(page.locator("#translation")).to_have_text("Gooood doog.")
        assert not "".join(page.locator(".wrong").all_inner_texts())
        page.reload()


def test_typed_text_and_languages_survive(both_ways, browser, gate):
    page = opened(browser, both_ways)
    text, swap = page.locator("#text"), page.locator("#swap")
    text.fill("Good dog.")
    expect(page.locator("#translation")).to_have_text("Gooood doog.")
    for expected in ("Gooood doog.", "Good dog."):
        swap.click()
        expect(text).to_have_value(expected)
    text.fill("A slow dog.")
    swap.click()
    for _ in range(2):
        expect(page.get_by_label("Into")).to_have_value("en")
        expect(text).to_have_value("A slow dog.")
        page.reload()

    gate.set()
    upload(page, "a.txt", "Good dog.")
    expect(link := page.get_by_role("link", name="Download a.txt")).to_be_visible()
    both_ways.server.close()
    with page.expect_download() as download:
        link.click()
    assert download.value.path().read_text() == "Gooood doog."
    expect(text).to_have_value("A slow dog.")


def test_each_file_has_its_row(start, browser, gate):
    page = opened(browser, start(max_file_mb=0.01))
    files = {"a.txt": "A slow dog.", "b.txt": "It runs in the sun.", "c.txt": "12"}
    for name, text in (files | {"d.txt": "a " * 9000}).items():
        upload(page, name, text)
    a, b, c, d = (page.locator("#file-rows > li", has_text=f"{x}.txt") for x in "abcd")
    expect(b).to_contain_text("seems to be copied")
    expect(c).to_contain_text("Nothing in c.txt was translated.")
    expect(d).to_contain_text("files of up to 0.01 MB")
    expect(a.get_by_role("progressbar")).to_be_visible()
    gate.set()
    expect(page.get_by_role("link")).to_have_text([re.compile("b.txt"), re.compile("a.txt")])
    expect(page.get_by_role("progressbar")).to_have_count(0)


def test_work_shows_and_only_the_current_translation_is_copied(both_ways, browser, gate):
    page = opened(browser, both_ways, permissions=["clipboard-read"])
    for begin in (
        lambda: page.locator("#text").fill("A slow dog.\n\n  Go."),
        lambda: page.get_by_label("From").select_option("de"),
    ):
        gate.clear()
        begin()
        expect(page.get_by_role("progressbar", name="Translating")).to_be_in_viewport()
        expect(page.locator("#copy")).to_be_disabled()
        gate.set()
        expect(page.locator("#copy")).to_be_enabled()
    page.locator("#copy").click()
    assert page.evaluate("navigator.clipboard.read().then(all => all[0].types)") == ["text/plain"]
    assert page.evaluate("navigator.clipboard.readText()") == "A sloow doog.\n\n  Goo."


def test_the_first_tap_on_the_other_pane_lights_a_word(client, browser, gate):
    page = opened(browser, client, **PHONE)
    page.locator("#text").fill("Good dog")
    expect(page.locator("#translation")).to_have_text("Gooood doog")
    for pane, word in [("#translation", "doog"), ("#mirror", "Good"), ("#translation", "Gooood")]:
        span = page.locator(f"{pane} span", has_text=word)
        if not span.count():  # No word of the translation is linked to this one.
            span = page.locator(f"{pane} span").first
        box = span.bounding_box()
        page.touchscreen.tap(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        expect(page.locator("#text" if pane == "#mirror" else pane)).to_be_focused()
        expect(span).to_have_class("lit")
