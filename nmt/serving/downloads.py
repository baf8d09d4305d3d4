"""Translated files that wait to be fetched. They stay in memory, so no disk keeps users' text."""

import secrets
import time
from typing import NamedTuple

from nmt import limits


class Download(NamedTuple):
    name: str
    data: bytes
    expires: float


class Downloads:
    def __init__(self) -> None:
        self._files: dict[str, Download] = {}  # The oldest first.

    def add(self, name: str, data: bytes) -> str:
        """The key that fetches it, which cannot be guessed."""
        key = secrets.token_urlsafe(24)
        self._files[key] = Download(name, data, time.monotonic() + limits.DOWNLOAD_SECONDS)
        self.forget_old()
        return key

    def get(self, key: str) -> Download | None:
        self.forget_old()
        return self._files.get(key)

    def forget_old(self) -> None:
        total = sum(len(each.data) for each in self._files.values())
        for key, oldest in list(self._files.items()):
            is_full = total > limits.DOWNLOAD_BYTES or len(self._files) > limits.DOWNLOADS
            if not is_full and oldest.expires > time.monotonic():
                return
            total -= len(self._files.pop(key).data)
