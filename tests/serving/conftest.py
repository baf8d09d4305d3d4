import contextlib
import shutil

import httpx
import pytest
from playwright.sync_api import sync_playwright

import nmt
from tests.documents.models import Notes

QUIET = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET.split())


@pytest.fixture
def start(trained_original):
    """Give a function that starts a server on a free loopback port, and returns its client."""
    with contextlib.ExitStack() as stack:

        def started(**options):
            options = {"model": trained_original / "runs/mine/best", "reporter": Notes()} | options
            server = stack.enter_context(nmt.serve(port=0, **options))
            client = stack.enter_context(
                httpx.Client(base_url=server.url, trust_env=False, timeout=60)
            )
            client.url, client.server = server.url, server
            return client

        yield started


@pytest.fixture
def client(start):
    return start()


@pytest.fixture(scope="session")
def pairs(trained_original):
    """Map some sentences to the translations that `generate` gives."""
    sources = (trained_original / "raw/test.en").read_text().splitlines()
    model = trained_original / "runs/mine/best"
    return dict(zip(sources, nmt.Translator.load(model).translate(sources), strict=True))
