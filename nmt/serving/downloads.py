"""Keep translated files until they are fetched. They stay in memory, so no disk has users' text."""

import secrets
import time
from typing import NamedTuple

from nmt import limits


class Download(NamedTuple):
    name: str
    data: bytes
    expires: float


class Downloads:
    """This store keeps an unfetched file until it expires, however many others come."""

    def __init__(self) -> None:
        self._files: dict[str, Download] = {}  # The oldest file comes first.
        self._fetched: set[str] = set()

    def add(self, name: str, data: bytes) -> str:
        """Store a file, and return the key that fetches it, which cannot be guessed."""
        key = secrets.token_urlsafe(24)
        self._files[key] = Download(name, data, time.monotonic() + limits.DOWNLOAD_SECONDS)
        return key

    def get(self, key: str) -> Download | None:
        self.forget_old()
        if key in self._files:
            self._fetched.add(key)
        return self._files.get(key)

    def make_room(self) -> bool:
        """Drop files that were fetched until one more fits, and say whether it does."""
        self.forget_old()
        fetched = [key for key in reversed(self._files) if key in self._fetched]
        while fetched and self._is_full():
            self._forget(fetched.pop())
        return not self._is_full()

    def forget_old(self) -> None:
        for key in [key for key, file in self._files.items() if file.expires <= time.monotonic()]:
            self._forget(key)

    def _forget(self, key: str) -> None:
        del self._files[key]
        self._fetched.discard(key)

    def _is_full(self) -> bool:
        total = sum(len(each.data) for each in self._files.values())
        return total >= limits.DOWNLOAD_BYTES or len(self._files) >= limits.DOWNLOADS
