"""Fetch a corpus's files from the cache, a mirror or their servers, and verify their checksums."""

import contextlib
import email.utils
import gzip
import hashlib
import tarfile
import time
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx
import tenacity

from nmt import limits
from nmt.config.sections.corpus import Download
from nmt.errors import NmtError
from nmt.progress import Reporter
from nmt.storage.files import cache_folder, content_hash, refuse_lfs_pointer, taking_turns

TIMEOUT_SECONDS = 30
RETRY_WAIT = tenacity.wait_exponential(exp_base=3, max=30)  # It waits 1, 3, 9 and 27 seconds.
_MOST_TRIES = 5  # A download fails once this many tries have ended at the same byte.
_MOST_QUESTIONS = 3
_WORTH_RETRYING = (408, 429, 500, 502, 503, 504)
_HASH_BY_DIGITS = {32: "md5", 40: "sha1"}

Downloads = dict[str, Download]  # The keys are file names.


class _FetchError(Exception):
    """One server or mirror could not supply a file."""


class _PassingError(_FetchError):
    """The server is busy or the line dropped, so another try may work."""

    retry_after = 0.0  # The server asked for a wait of this many seconds.


class _WrongBytesError(_PassingError):
    """The checksum is wrong. A retry costs a whole download, so there is only one."""


_FAILURES = (_FetchError, httpx.HTTPError, httpx.InvalidURL)


def fetch_all(downloads: Downloads, mirror: str | None, reporter: Reporter) -> dict[str, Path]:
    """Map each wanted file's name to a verified local copy of it, or of an equivalent file."""
    paths = {}
    # The smallest file comes first, so that a dead host shows before gigabytes are fetched.
    for wanted, forms in sorted(_forms(downloads).items(), key=lambda f: downloads[f[0]].bytes):
        failures = []
        for name in sorted(forms, key=lambda name: not _is_at_hand(name, forms[name], mirror)):
            try:
                paths[wanted] = _fetch(name, forms[name], mirror, reporter)
                break
            except _FetchError as error:
                failures.append(str(error))
        else:
            listed = [_url(downloads[name].urls[0], name) for name in _forms(downloads)]
            raise NmtError(
                f"Could not get {wanted}:{''.join(failures)}\nRun the command again to continue, "
                "or put these files in one folder and name it with `mirror` (or NMT_MIRROR):\n  "
                + "\n  ".join(listed)
            )
    return paths


def fetch_json(url: str, query: dict[str, str], remedy: str, reporter: Reporter) -> Any:
    """Ask a server a question. It is tried again for a while if the server is busy."""

    def ask() -> Any:
        with _explaining_transport(may_continue=False):
            response = httpx.get(url, params=query, follow_redirects=True, timeout=TIMEOUT_SECONDS)
        _check_status(response)
        try:
            return response.json()
        except (ValueError, RecursionError):
            raise _FetchError("the answer is not JSON") from None

    try:
        return _retrying(tenacity.stop_after_attempt(_MOST_QUESTIONS), reporter)(ask)
    except _FAILURES as error:
        raise NmtError(f"Could not ask {url}: {_reason(error).rstrip('.')}. {remedy}") from None


def identity(name: str, download: Download) -> str:
    """Return a hash that stands for the file: its checksum, or else that of its address."""
    return download.checksum or content_hash(_url(download.urls[0], name))


def bytes_to_fetch(downloads: Downloads, mirror: str | None) -> int:
    total = 0
    for wanted, forms in _forms(downloads).items():
        if not is_folder(mirror) and not any(_is_at_hand(*form, mirror) for form in forms.items()):
            partial = _partial(_cached(wanted, forms[wanted]))
            total += max(
                0, forms[wanted].bytes - (partial.stat().st_size if partial.exists() else 0)
            )
    return total


def _forms(downloads: Downloads) -> dict[str, Downloads]:
    """Map each wanted file's name to its own download, followed by those that can replace it."""
    return {
        name: {name: download} | {n: d for n, d in downloads.items() if d.in_place_of == name}
        for name, download in downloads.items()
        if not download.in_place_of
    }


def _url(folder: str, name: str) -> str:
    return f"{folder.rstrip('/')}/{name}"


def is_folder(mirror: str | None) -> bool:
    return bool(mirror) and not str(mirror).startswith(("http://", "https://"))


def mirrored(name: str, mirror: str | None) -> Path:
    return Path(str(mirror).removeprefix("file://")) / name


def _cached(name: str, download: Download) -> Path:
    # The folder is named by the checksum, since different archives share names such as dev.tgz.
    return cache_folder() / identity(name, download)[:16] / Path(name).name


def _partial(path: Path) -> Path:
    return path.with_name(f"{path.name}.part")


def _is_at_hand(name: str, download: Download, mirror: str | None) -> bool:
    in_mirror = is_folder(mirror) and mirrored(name, mirror).is_file()
    return in_mirror or _cached(name, download).exists()


def _matches(path: Path, checksum: str) -> bool:
    if not path.is_file():
        return False
    if not checksum:
        return _is_whole_archive(path)
    digest = hashlib.new(_HASH_BY_DIGITS.get(len(checksum), "sha256"), usedforsecurity=False)
    if digest.name == "sha1":  # Git hashes this header before a file's bytes.
        digest.update(b"blob %d\0" % path.stat().st_size)
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, lambda: digest).hexdigest() == checksum.lower()


def _is_whole_archive(path: Path) -> bool:
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                return archive.testzip() is None
        with gzip.open(path) as stream:
            while stream.read(1 << 20):
                pass
        return tarfile.is_tarfile(path)
    except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError, ValueError, RuntimeError):
        return False


def _reason(error: Exception) -> str:
    return str(error).partition(" for url")[0]


def _fetch(name: str, download: Download, mirror: str | None, reporter: Reporter) -> Path:
    cached, checksum = _cached(name, download), download.checksum
    if _matches(cached, checksum):
        return cached
    if is_folder(mirror):
        if _matches(path := mirrored(name, mirror), checksum):
            return path
        refuse_lfs_pointer(path)
        problem = f"does not have the checksum {checksum}" if checksum else "is not a whole archive"
        raise _FetchError(f"\n  {path} {problem if path.exists() else 'does not exist'}")
    failures = []
    with taking_turns(cached.parent, reporter):
        if _matches(cached, checksum):  # The process that held the lock has fetched the file.
            return cached
        for folder in [mirror] if mirror else download.urls:
            url = _url(folder, name)
            try:
                _download(url, cached, download, reporter)
                return cached
            except _FAILURES as error:
                failures.append(f"\n  {url}: {_reason(error)}")
    raise _FetchError("".join(failures))


def _download(url: str, path: Path, download: Download, reporter: Reporter) -> None:
    """Download a file, and retry after a dropped connection as long as the tries get further."""
    partial, reached = _partial(path), list[int | None]()

    def is_stuck(state: tenacity.RetryCallState) -> bool:
        is_wrong = isinstance(state.outcome and state.outcome.exception(), _WrongBytesError)
        reached.append(None if is_wrong else partial.stat().st_size)
        return reached.count(reached[-1]) >= (2 if is_wrong else _MOST_TRIES)

    partial.touch()
    _retrying(is_stuck, reporter)(_complete, url, partial, download, reporter)
    partial.replace(path)


def _retrying(stop: Any, reporter: Reporter) -> tenacity.Retrying:
    def wait(state: tenacity.RetryCallState) -> float:
        asked = getattr(state.outcome and state.outcome.exception(), "retry_after", 0.0)
        if asked:
            reporter.note(f"The server asks to wait {asked:,.0f} s.")
        return max(asked, RETRY_WAIT(state))

    passing = tenacity.retry_if_exception_type(_PassingError)
    return tenacity.Retrying(retry=passing, stop=stop, wait=wait, reraise=True)


def _complete(url: str, partial: Path, download: Download, reporter: Reporter) -> None:
    """Try once to fetch the bytes that `partial` lacks."""
    have = partial.stat().st_size
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    with (
        _explaining_transport(may_continue=have > 0),
        httpx.stream(
            "GET", url, headers=headers, follow_redirects=True, timeout=TIMEOUT_SECONDS
        ) as response,
    ):
        _append_body(response, partial, download.bytes, reporter)
    if not _matches(partial, download.checksum):
        partial.write_bytes(b"")
        raise _WrongBytesError(
            "the checksum is wrong" if download.checksum else "it is not a whole archive"
        )


@contextlib.contextmanager
def _explaining_transport(may_continue: bool) -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise NmtError("Your SOCKS proxy needs: pip install 'httpx[socks]'") from None
    except ValueError as error:
        raise NmtError(f"{error}. Check ALL_PROXY, HTTPS_PROXY and HTTP_PROXY.") from None
    except httpx.TransportError as error:
        # Without a network, fail at once, so that the user soon sees the list of files to fetch.
        if not may_continue and isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
            raise
        raise _PassingError(str(error)) from None


def _check_status(response: httpx.Response) -> None:
    if response.status_code in _WORTH_RETRYING:
        busy = _PassingError(f"the server answered {response.status_code}")
        busy.retry_after = _seconds_until(response.headers.get("Retry-After", "0"))
        if busy.retry_after > limits.RETRY_AFTER_SECONDS:
            raise _FetchError(f"{busy}, and asks to come back in {busy.retry_after / 60:,.0f} min")
        raise busy
    response.raise_for_status()


def _append_body(response: httpx.Response, partial: Path, size: int, reporter: Reporter) -> None:
    if response.status_code == httpx.codes.REQUESTED_RANGE_NOT_SATISFIABLE:
        return  # Nothing is left to fetch. The checksum says whether that is true.
    _check_status(response)
    # A server that ignores Range starts over.
    have = partial.stat().st_size if response.status_code == httpx.codes.PARTIAL_CONTENT else 0
    length = response.headers.get("Content-Length")
    total = have + int(length) if length else None
    if size and total not in (size, None):  # It may be a maintenance page, so `partial` is kept.
        raise _PassingError(f"the server offers {total:,} bytes in place of {size:,}")
    with (
        partial.open("ab" if have else "wb") as stream,
        reporter.task(f"Downloading {partial.stem}", "bytes", total, have) as advance,
    ):
        for block in response.iter_raw():
            stream.write(block)
            advance(len(block))


def _seconds_until(retry_after: str) -> float:
    """Return the seconds to wait for a Retry-After header, which holds seconds or a date."""
    if retry_after.strip().isdecimal():
        return float(retry_after)
    date = email.utils.parsedate_tz(retry_after)
    return max(0.0, email.utils.mktime_tz(date) - time.time()) if date else 0.0
