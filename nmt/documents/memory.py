"""A translation memory finds the pairs that people have translated, by their source's words.

The pairs lie in an SQLite database. That of a large file is kept in the cache, so that the file
is read only once.
"""

import contextlib
import functools
import itertools
import sqlite3
import threading
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import regex
from rapidfuzz import fuzz

from nmt.documents.inline_codes import Piece, Unit, text_of
from nmt.documents.placeholder_detection import Message
from nmt.storage.files import hash_text, new_path
from nmt.text.placeholders import IN_ANY_TEXT
from nmt.text.scripts import IDEOGRAPHIC, RUN_ON

LEAST_SIMILARITY = 70  # A near match shares at least this percentage of its characters.
_CANDIDATES = 100  # Each query for near matches compares at most this many pairs.
_RAREST = 4
_MAY_HAVE_CODES = regex.compile(r"[^\p{L}\p{N}\p{M} ,;!?'\"’()。，、]\S|[^\p{L}\p{N}\p{P}\p{M} ]")
# Scripts without spaces are searched by pairs of characters.
_TERM = regex.compile(rf"(?:{IDEOGRAPHIC}|{RUN_ON})+|(?P<word>[\p{{L}}\p{{N}}\p{{M}}]+)")
TABLES = """
    PRAGMA journal_mode = OFF;
    CREATE TABLE pairs (key INTEGER, source TEXT, target TEXT, context TEXT);
    CREATE VIRTUAL TABLE terms USING fts5(text, content='', detail=none, tokenize=ascii);
    CREATE VIRTUAL TABLE counts USING fts5vocab(terms, row);
    CREATE TABLE about (fingerprint TEXT, size INTEGER);
"""


class Pair(NamedTuple):
    source: str
    target: str
    context: str = ""


class NearMatch(NamedTuple):
    similarity: int  # This is a percentage.
    source: str
    translation: str


def parsed(text: str) -> list[Piece]:
    """Return a stored text's prose and codes, without the mark of a keyboard shortcut."""
    return Message(Unit([text], "", accelerators="&_"), [text]).pieces


def key_of(prose: str) -> str:
    """Return what two texts must share to match, given their prose without any code."""
    return "".join(unicodedata.normalize("NFC", prose).split())


def prose_of(text: str) -> str:
    has_codes = _MAY_HAVE_CODES.search(text) and (IN_ANY_TEXT.search(text) or {*"&_"} & {*text})
    return text_of(parsed(text)) if has_codes else text


class Memory:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database, self._lock = database, threading.Lock()  # A server's threads share it.
        ((self.fingerprint, self.size),) = self._ask("SELECT * FROM about")
        self._count = functools.lru_cache(100_000)(self._pairs_with)

    @classmethod
    def of(cls, pairs: Iterable[Sequence[str]], fingerprint: str = "") -> Self:
        # SQLite keeps a database without a name in memory, and on disk once it is large.
        database, size = sqlite3.connect("", check_same_thread=False), 0
        database.executescript(TABLES)
        remaining = itertools.starmap(Pair, pairs)
        while block := list(itertools.islice(remaining, 10_000)):
            prose = [prose_of(pair.source) for pair in block]
            rows = ((_hashed(text), *pair) for text, pair in zip(prose, block, strict=True))
            database.executemany("INSERT INTO pairs VALUES (?, ?, ?, ?)", rows)
            terms = enumerate((" ".join(_terms(text)) for text in prose), size + 1)
            database.executemany("INSERT INTO terms (rowid, text) VALUES (?, ?)", terms)
            size += len(block)
        database.execute("CREATE INDEX by_key ON pairs (key)")
        database.execute("INSERT INTO about VALUES (?, ?)", (fingerprint, size))
        database.commit()
        return cls(database)

    @classmethod
    def stored_at(cls, path: Path, fingerprint: str) -> Self | None:
        """Open a stored memory, unless it is missing, damaged or made from other pairs."""
        with contextlib.suppress(sqlite3.Error, ValueError):
            address = f"{path.absolute().as_uri()}?immutable=1&mode=ro"
            memory = cls(sqlite3.connect(address, uri=True, check_same_thread=False))
            return memory if memory.fingerprint == fingerprint else None
        return None

    def store(self, path: Path) -> None:
        with new_path(path) as temporary, contextlib.closing(sqlite3.connect(temporary)) as copy:
            self._database.backup(copy)

    def with_prose(self, prose: str, context: str) -> list[Pair]:
        """Return the pairs whose source has this prose, whatever its codes.

        Those with this context come first, and among equals the last ones do.
        """
        query = """SELECT source, target, context FROM pairs WHERE key = ?
            ORDER BY context = ? DESC, rowid DESC LIMIT ?"""
        return list(itertools.starmap(Pair, self._ask(query, _hashed(prose), context, _CANDIDATES)))

    def candidates(self, sentence: str) -> Iterator[Pair]:
        """Yield pairs that share the sentence's rarest words."""
        terms = sorted(filter(self._count, set(_terms(prose_of(sentence)))), key=self._order)
        rarest = terms[:_RAREST]
        groups: list[Sequence[str]] = [*itertools.combinations(rarest, 2), *zip(rarest[:2])]
        groups += [terms[:n] + terms[n + 1 : 2 * _RAREST] for n in range(len(rarest))]
        query = """SELECT source, target FROM pairs WHERE rowid IN
            (SELECT rowid FROM terms WHERE terms MATCH ? ORDER BY rowid DESC LIMIT ?)
            ORDER BY rowid DESC"""
        for group in filter(None, groups):
            wanted = " AND ".join(f'"{term}"' for term in group)
            yield from itertools.starmap(Pair, self._ask(query, wanted, _CANDIDATES))

    def _order(self, term: str) -> tuple[int, str]:
        return self._count(term), term

    def _pairs_with(self, term: str) -> int:
        return sum(count for (count,) in self._ask("SELECT doc FROM counts WHERE term = ?", term))

    def _ask(self, query: str, *values: object) -> list:
        with self._lock:
            return self._database.execute(query, values).fetchall()


def nearest(memories: Sequence[Memory], sentence: str) -> NearMatch | None:
    """Return the pair whose source is most like the sentence, if any is like it enough."""
    pairs = dict.fromkeys(pair for each in reversed(memories) for pair in each.candidates(sentence))
    found = (NearMatch(int(fuzz.ratio(sentence, pair.source)), *pair[:2]) for pair in pairs)
    best = max(found, key=lambda match: match.similarity, default=None)
    return best if best and best.similarity >= LEAST_SIMILARITY else None


def _hashed(prose: str) -> int:
    return hash_text(key_of(prose)) >> 1  # SQLite's integers have a sign.


def _terms(text: str) -> Iterator[str]:
    for found in _TERM.finditer(text.casefold(), concurrent=False):
        run = found[0]
        yield from [run] if found["word"] else (run[n : n + 2] for n in range(max(1, len(run) - 1)))
