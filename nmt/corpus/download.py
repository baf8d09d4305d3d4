"""Fetch a corpus's files: from the cache, a mirror or their servers, always checksummed."""

import hashlib
import os
import time
from pathlib import Path

import httpx

from nmt.config import Download
from nmt.errors import NmtError
from nmt.progress import Reporter
from nmt.storage import taking_turns

RETRY_DELAYS_SECONDS = (0.5, 1, 2)
TIMEOUT_SECONDS = 30
_WORTH_RETRYING = (408, 429, 500, 502, 503, 504)


class _FetchError(Exception):
    """One try failed, and another at the same URL might not."""


def cache_folder() -> Path:
    if chosen := os.environ.get("NMT_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nmt"


def fetch_all(downloads: list[Download], mirror: str | None, reporter: Reporter) -> dict[str, Path]:
    """Map each file's name to a verified local copy."""
    paths = {}
    for download in downloads:
        for name, sha256 in download.files.items():
            try:
                paths[name] = _fetch(name, sha256.lower(), download.urls, mirror, reporter)
            except _FetchError as error:
                wanted = [f"  {_url(d.urls[0], file)}" for d in downloads for file in d.files]
                raise NmtError(
                    f"Could not get {name}: {error}\nRun the command again to continue, or put "
                    "these files in one folder and name it with --mirror (or NMT_MIRROR):\n"
                    + "\n".join(wanted)
                ) from None
    return paths


def _url(folder: str, name: str) -> str:
    return f"{folder.rstrip('/')}/{name}"


def _sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _fetch(name: str, sha256: str, urls: list[str], mirror: str | None, reporter: Reporter) -> Path:
    # Filed by checksum, since different archives share names such as dev.tgz.
    cached = cache_folder() / sha256[:16] / Path(name).name
    if cached.exists() and _sha256(cached) == sha256:
        return cached
    if mirror and not mirror.startswith(("http://", "https://")):
        path = Path(mirror.removeprefix("file://")) / name
        if not path.is_file():
            raise _FetchError(f"{path} does not exist.")
        if (found := _sha256(path)) != sha256:
            raise _FetchError(f"{path} has the checksum {found}, not {sha256}.")
        return path
    failures = []
    with taking_turns(cached.parent, reporter):
        if cached.exists() and _sha256(cached) == sha256:  # The process we waited for got it.
            return cached
        for folder in [mirror] if mirror else urls:
            url = _url(folder, name)
            try:
                _download_with_retries(url, cached, sha256, reporter)
                return cached
            except (_FetchError, httpx.HTTPError, httpx.InvalidURL) as error:
                failures.append(f"\n  {url}: {str(error).partition(' for url')[0]}")
    raise _FetchError("".join(failures))


def _download_with_retries(url: str, path: Path, sha256: str, reporter: Reporter) -> None:
    partial = path.with_name(f"{path.name}.part")
    partial.touch()
    delays = list(RETRY_DELAYS_SECONDS)
    furthest = partial.stat().st_size
    while True:
        try:
            _download_rest(url, partial, reporter)
            if _sha256(partial) == sha256:
                partial.replace(path)
                return
            partial.write_bytes(b"")
            raise _FetchError("the checksum is wrong")
        except (_FetchError, httpx.TransportError):
            # A line that keeps dropping is still worth using while each try gets further.
            if partial.stat().st_size > furthest:
                furthest = partial.stat().st_size
            elif delays:
                time.sleep(delays.pop(0))
            else:
                raise


def _download_rest(url: str, partial: Path, reporter: Reporter) -> None:
    have = partial.stat().st_size
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    with httpx.stream(
        "GET", url, headers=headers, follow_redirects=True, timeout=TIMEOUT_SECONDS
    ) as response:
        if response.status_code == httpx.codes.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # Nothing is left to fetch. The checksum says whether that is true.
        if response.status_code in _WORTH_RETRYING:
            raise _FetchError(f"the server answered {response.status_code}")
        response.raise_for_status()
        if response.status_code != httpx.codes.PARTIAL_CONTENT:
            have = 0  # The server ignored Range and starts over.
        length = response.headers.get("Content-Length")
        total = have + int(length) if length else None
        with (
            partial.open("ab" if have else "wb") as stream,
            reporter.task(f"Downloading {partial.stem}", "bytes", total, have) as advance,
        ):
            for block in response.iter_raw():
                stream.write(block)
                advance(len(block))
