"""Open a page that nmt wrote in Chromium."""

import contextlib
import shutil

import pytest

QUIET = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)
DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 375, "height": 667}


@contextlib.contextmanager
def opened(path):
    """Yield the page in a desktop's window. An error in its script fails the test."""
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=QUIET.split())
        page, errors = browser.new_page(viewport=DESKTOP), []
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(path.as_uri())
        yield page
        assert errors == []


def overflows_sideways(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")
