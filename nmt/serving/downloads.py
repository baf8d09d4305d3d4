"""Keep translated files until they are fetched. They stay in memory, so no disk has users' text."""

import secrets
import time
from dataclasses import dataclass

from nmt import limits


@dataclass
class Download:
    name: str
    data: bytes
    expires: float
    is_fetched: bool = False


class Downloads:
    """This store keeps an unfetched file until it expires, however many others come."""

    def __init__(self) -> None:
        self._files: dict[str, Download] = {}  # The oldest file comes first.

    def add(self, name: str, data: bytes) -> str:
        """Store a file, and return the key that fetches it, which cannot be guessed."""
        key = secrets.token_urlsafe(24)
        self._files[key] = Download(name, data, time.monotonic() + limits.DOWNLOAD_SECONDS)
        return key

    def get(self, key: str) -> Download | None:
        self.forget_old()
        if file := self._files.get(key):
            file.is_fetched = True
        return file

    def make_room(self) -> bool:
        """Drop files that were fetched until one more fits, and say whether it does."""
        self.forget_old()
        fetched = [key for key, file in reversed(self._files.items()) if file.is_fetched]
        while fetched and self._is_full():
            del self._files[fetched.pop()]
        return not self._is_full()

    def forget_old(self) -> None:
        now = time.monotonic()
        self._files = {key: file for key, file in self._files.items() if file.expires > now}

    def _is_full(self) -> bool:
        total = sum(len(each.data) for each in self._files.values())
        return total >= limits.DOWNLOAD_BYTES or len(self._files) >= limits.DOWNLOADS
