import hashlib
import random
import sys

import pytest

from nmt import NmtError
from nmt.config.sections.corpus import Download
from nmt.corpus.download import fetch_all
from nmt.progress import Reporter
from tests.corpus.server import serving

DATA = random.Random(0).randbytes(40_000)


def fetch(*urls, mirror=None, data=DATA):
    download = Download(hashlib.sha256(data).hexdigest(), list(urls), len(data))
    return fetch_all({"a.gz": download}, mirror, Reporter())["a.gz"].read_bytes()


@pytest.mark.parametrize(
    ("faults", "offsets"),
    [
        ([], [0]),
        (["drop", "drop"], [0, 20_000, 30_000]),
        (["drop", "ignore range"], [0, 20_000]),
        (["drop", "wrong bytes"], [0, 20_000, 0]),
        (["busy", "busy"], [0, 0, 0]),
        (["drop", "busy", "busy"] * 2, [0, *[20_000] * 3, *[30_000] * 3]),
        (["drop", "other page"], [0, 20_000, 20_000]),
    ],
)
def test_a_download_resumes_or_starts_over_and_is_then_cached(faults, offsets):
    with serving({"a.gz": DATA}, faults) as server:
        assert fetch(server.url) == fetch(server.url) == DATA
    assert [start for _, start in server.requests] == offsets


def test_a_later_command_continues_a_failed_download():
    with serving({"a.gz": DATA}, ["drop", *["busy"] * 5]) as server:
        with pytest.raises(NmtError, match="503"):
            fetch(server.url)
        assert fetch(server.url) == DATA
    assert server.requests[-1] == ("a.gz", 20_000)


def test_the_next_source_is_tried_and_a_mirror_replaces_all():
    with serving({"a.gz": DATA}) as server:
        assert fetch(f"{server.url}/gone", server.url) == DATA
    with serving({"a.gz": b"other"}) as server:
        assert fetch(f"{server.url}/gone", mirror=server.url, data=b"other") == b"other"


def test_failure_lists_the_files_and_the_mirror_option():
    with serving({"a.gz": DATA[::-1]}) as server, pytest.raises(NmtError) as failure:
        fetch(server.url)
    for part in ("checksum is wrong", "`mirror`", f"  {server.url}/a.gz"):
        assert part in str(failure.value)


def test_a_mirror_folder_is_verified(tmp_path):
    with serving({}) as server:
        with pytest.raises(NmtError, match="does not exist"):
            fetch(server.url, mirror=str(tmp_path))
        (tmp_path / "a.gz").write_bytes(DATA[:-1])
        with pytest.raises(NmtError, match="does not have the checksum"):
            fetch(server.url, mirror=str(tmp_path))
        (tmp_path / "a.gz").write_bytes(DATA)
        assert fetch(server.url, mirror=str(tmp_path)) == DATA


def test_the_wait_that_a_server_asks_for_is_kept(monkeypatch):
    waits = []
    monkeypatch.setattr("time.sleep", waits.append)
    with serving({"a.gz": DATA}, ["retry after 7"]) as server:
        assert fetch(server.url) == DATA
    assert waits == [7]
    with (
        serving({"a.gz": b"other"}, ["retry after 7200"]) as server,
        pytest.raises(NmtError, match="asks to come back in 120 min"),
    ):
        fetch(server.url, data=b"other")


def test_a_socks_proxy_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "socksio", None)
    with serving({"a.gz": DATA}) as server:
        monkeypatch.setenv("all_proxy", server.url.replace("http", "socks5"))
        with pytest.raises(NmtError, match=r"pip install 'httpx\[socks\]'"):
            fetch(server.url)
