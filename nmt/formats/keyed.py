"""Two files whose lines start with keys, such as verse numbers or ids, are joined by those keys.

Both files are copied into a temporary SQLite database. So their lines may come in any order, and
the memory that is needed does not grow with their size.
"""

import itertools
import re
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from typing import Self

from nmt.errors import NmtError
from nmt.formats.reader import Entry
from nmt.progress import Reporter, counted

# A book's name has up to four words, as in "1. Mose" or "The Song of Solomon".
_BOOK = r"(?:\d\.?[ \xa0]?)?[^\W\d][^\s\d]{0,19}(?:[ \xa0][^\s\d]{1,20}){0,3}?"
_VERSE = r"\d{1,3}:\d{1,3}[a-z]?(?:[-–]\d{1,3})?"
_GERMAN_VERSE = r"\d{1,3},[1-9]\d?"
_LIST_MARKER = r"\(?\w{1,3}[.)][\t|]"
_TEXT = r"(?:\s+|$)(?P<text>.*)"

# A tab or a bar sets the key apart, as in "GEN 1:1<TAB>", "GEN<TAB>1<TAB>1<TAB>" or "1|1|".
_IN_A_COLUMN = re.compile(
    rf"(?!{_LIST_MARKER})(?P<key>(?:{_BOOK}(?:[ \xa0]?{_VERSE}|[ \xa0]\d+[.,]\d+|\t\d+)"
    r"|[\[(<#]?\w[^\s|]{0,99}+)(?:[\t|]\d+){0,3})(?: *\t| ?\|\|\||\|)\s*(?P<text>.*)"
)
# Few sentences start with a word like "utt_17" or "00042".
_IDENTIFIER = re.compile(
    rf"(?!\S{{101}})(?P<key>(?a:(?=\S*\d)\w[\w.-]*_[\w.-]+|[\w.-]*(?<![\d.])00\d+)){_TEXT}"
)
# A sentence may also match the next two patterns, so they find keys only if the numbers count up.
_REFERENCE = re.compile(
    rf"(?!(?:\S+ )?\d\d?:0\d\s)"  # That is a time of day.
    rf"[\[(]?(?P<key>(?:{_BOOK}\s?)?{_VERSE}|{_BOOK}\s{_GERMAN_VERSE}"
    rf"|\d?[A-Za-z]+\.\d+\.\d+)[\])]?{_TEXT}"
)
_NUMBER = re.compile(rf"\[?(?P<key>[A-Za-z]{{0,8}}-?\d+)\]?{_TEXT}")

AS_KEYED_FILES = "Save each language with a tab after each key, as in b.en.tsv and b.de.tsv."
_HEADER = re.compile(r"(?i)(\w+_)?(id|key|verse|v?ref|reference)")
_KEYS_SHOWN = 5
_SIDES = ("source", "target")


def key_pattern(lines: Sequence[str]) -> re.Pattern[str] | None:
    """Return the pattern of the keys that a file's first lines start with, if they have any."""
    filled = [line.lstrip(" ") for line in lines if line.strip()]
    for pattern in (_IN_A_COLUMN, _IDENTIFIER, _REFERENCE, _NUMBER):
        matches = [match for line in filled if (match := pattern.match(line))]
        if not _are_nearly_all(len(matches), len(filled)):
            continue
        if pattern is _IDENTIFIER and _are_subjects(matches):
            continue
        if pattern is _REFERENCE and not _count_up(matches):
            continue
        if pattern is _NUMBER and not (_count_up(matches) and _are_line_numbers(matches)):
            continue
        return pattern
    return None


def is_one_keyed_text(lines: Sequence[str]) -> bool:
    """Return whether a table's rows hold a numbered key and one text, and so are not pairs."""
    filled = [line for line in lines if line.strip()]
    matches = [match for line in filled if (match := _IN_A_COLUMN.match(line))]
    keyed = [m for m in matches if _numbers_in(m["key"]) and "\t" not in m["text"].strip()]
    return _are_nearly_all(len(keyed), len(filled))


def refuse_keys_as_text(place: str, rows: Iterable[Sequence[str]], advice: str = "") -> None:
    """Refuse a table in which one side is keys. Only plain and tab-separated files are joined."""
    lines = ["\t".join(cells) for cells in rows]
    if len(lines) > 2 and is_one_keyed_text(lines):
        raise NmtError(f"{place} holds keys and the text of one language. {AS_KEYED_FILES}{advice}")


def _are_nearly_all(keyed: int, lines: int) -> bool:
    """Return whether nearly all lines have keys. A title, a header or a comment may lack one."""
    return 2 * keyed > lines and lines - keyed <= max(3, lines // 10)


def _numbers_in(key: str) -> list[int]:
    """Return the numbers at the end of a key. The 1 of "1 Kings 2:3" is part of a name."""
    rest = re.sub(r"^\d\.?\s?(?=[^\W\d])", "", key)
    return [int(digits) for digits in re.findall(r"\d{1,100}", rest)]


def _count_up(matches: Sequence[re.Match[str]]) -> bool:
    """Return whether at least half of the keys are one more than the key before them.

    Among two or three keys, one that is missing is forgiven.
    """
    numbers = [_numbers_in(match["key"])[-1] for match in matches]
    steps = [after - before for before, after in itertools.pairwise(numbers)]
    return 0 < len(steps) <= 2 * (steps.count(1) + (len(steps) < 3 and 2 in steps))


def _are_subjects(matches: Sequence[re.Match[str]]) -> bool:
    """Return whether most keys are the subjects of sentences, as in "sku_7 is sold out."

    The text after such a key ends like a sentence, but does not start like one.
    """
    texts = [match["text"] for match in matches]
    return 2 * sum(
        text[:1].islower() and text.endswith(".") and not text.endswith(" .") for text in texts
    ) > len(texts)


def _are_line_numbers(matches: Sequence[re.Match[str]]) -> bool:
    """Return whether the keys are neither years nor quantities that lower-case text follows."""
    first = _numbers_in(matches[0]["key"])[-1]
    in_lower_case = sum(match["text"][:1].islower() for match in matches)
    return not 1000 <= first <= 2100 and 2 * in_lower_case < len(matches)


class KeyedLines:
    """This context manager holds the lines of two files by their keys."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self.database = sqlite3.connect("", check_same_thread=False)  # Closing deletes the file.
        self.joined_by: list[str] = []  # Two lines form a pair if these columns agree.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self.database.close()
        if isinstance(error, sqlite3.OperationalError):
            raise NmtError(
                f"{self.names[0]} cannot be joined by its keys: {error}. Set TMPDIR to a folder "
                "with room for a copy of both files."
            ) from None

    def load(self, sides: Iterable[Iterable[str]], patterns: Sequence[re.Pattern[str]]) -> bool:
        """Read both files, and return whether they really have keys."""
        for side, lines, pattern in zip(_SIDES, sides, patterns, strict=True):
            columns = "line INTEGER PRIMARY KEY, key, section, numbers, text"
            self.database.execute(f"CREATE TABLE {side} ({columns})")
            rows = _rows(lines, pattern)
            self.database.executemany(f"INSERT INTO {side} VALUES (?, ?, ?, ?, ?)", rows)
        counts = [self._one(f"SELECT count(key), count(*) FROM {side}") for side in _SIDES]
        if not all(_are_nearly_all(*own) for own in counts):
            return False

        fewest = min(keyed for keyed, _ in counts)
        distinct = [self._one(f"SELECT count(DISTINCT key) FROM {side}")[0] for side in _SIDES]
        both = "SELECT key FROM source WHERE key NOT NULL INTERSECT SELECT key FROM target"
        are_shared = 2 * self._one(f"SELECT count(*) FROM ({both})")[0] >= min(distinct)
        if are_shared and distinct == [keyed for keyed, _ in counts]:
            self.joined_by = ["key"]
        elif 2 * self._one("SELECT count(*) FROM source WHERE numbers != ''")[0] < fewest:
            return False  # The keys are words, such as the names of speakers.
        else:
            # The verses are counted anew in each chapter, or the books' names are translated.
            self.joined_by = ["section", "key" if are_shared else "numbers"]
        for side in _SIDES:
            self.database.execute(f"CREATE INDEX {side}_key ON {side} ({','.join(self.joined_by)})")
        if "section" in self.joined_by:
            sections = {self._one(f"SELECT max(section) FROM {side}") for side in _SIDES}
            if len(sections) > 1 or 2 * self._count_pairs() < fewest:
                raise self._cannot_join(are_shared)
        return True

    def pairs(self) -> Iterator[Entry]:
        """Yield the joined pairs in the order of the source file."""
        query = f"SELECT source.line, source.text, target.text {self._join()} ORDER BY source.line"
        return itertools.starmap(Entry, self.database.execute(query))

    def unmatched(self, side: int) -> Iterator[Entry]:
        """Yield the lines of one file that have no partner. They keep their keys."""
        for line, key, text in self._unmatched(side):
            shown = f"{key} {text}".strip() if key else text
            source, target = ("", shown) if side else (shown, "")
            yield Entry(line, source, target, "untranslated")

    def describe(self, reporter: Reporter) -> None:
        reporter.note(
            f"The lines of {' and '.join(self.names)} start with keys, such as "
            f"{self._first_key('source')!r}. They are joined by those into "
            f"{counted(self._count_pairs(), 'pair')}, and the keys are dropped."
        )
        for side, name in enumerate(self.names):
            rows = self._unmatched(side)
            if first := list(itertools.islice(rows, _KEYS_SHOWN)):
                count = len(first) + sum(1 for _ in rows)
                keys = [key or f"line {line}" for line, key, _ in first]
                reporter.note(
                    f"{self.names[1 - side]} has no text for {counted(count, 'line')} of {name}: "
                    f"{', '.join(keys)}{' and more' if count > len(first) else ''}."
                )

    def _one(self, query: str) -> tuple[int, ...]:
        return self.database.execute(query).fetchone()

    def _first_key(self, side: str) -> str:
        return str(self._one(f"SELECT key FROM {side} WHERE key NOT NULL ORDER BY line")[0])

    def _condition(self) -> str:
        same = [f"source.{column} = target.{column}" for column in self.joined_by]
        return " AND ".join([*same, "source.text != ''", "target.text != ''"])

    def _join(self) -> str:
        return f"FROM source CROSS JOIN target ON {self._condition()}"

    def _count_pairs(self) -> int:
        return self._one(f"SELECT count(*) {self._join()}")[0]

    def _unmatched(self, side: int) -> sqlite3.Cursor:
        own, other = _SIDES[side], _SIDES[1 - side]
        return self.database.execute(
            f"SELECT line, key, text FROM {own} WHERE text != '' "
            f"AND NOT EXISTS (SELECT 1 FROM {other} WHERE {self._condition()}) ORDER BY line"
        )

    def _cannot_join(self, are_shared: bool) -> NmtError:
        for side, name in zip(_SIDES, self.names, strict=True):
            repeated = self._one(
                f"SELECT key, min(line), max(line) FROM {side} WHERE key NOT NULL GROUP BY key "
                "HAVING count(*) > 1 ORDER BY min(line)"
            )
            if are_shared and repeated:
                return NmtError(
                    f"{name}, lines {repeated[1]} and {repeated[2]}: both start with the key "
                    f"{repeated[0]!r}, so it is not clear what they translate. Give each line a "
                    "key of its own, and its translation the same one."
                )
        return NmtError(
            f"The lines of {' and '.join(self.names)} start with keys that do not match, such as "
            f"{self._first_key('source')!r} and {self._first_key('target')!r}. Give each line and "
            "its translation the same key. If line n translates line n, remove the keys."
        )


def _rows(lines: Iterable[str], pattern: re.Pattern[str]) -> Iterator[tuple[object, ...]]:
    """Yield a database row per line. A section, such as a book, ends where numbers stop rising."""
    section, before = 0, list[int]()
    for number, line in enumerate(lines, 1):
        if match := pattern.match(line.lstrip(" ")):
            key = " ".join(match["key"].split())
            if number == 1 and _HEADER.fullmatch(key):
                continue
            numbers = _numbers_in(key)
            section, before = section + (numbers <= before), numbers
            yield number, key, section, " ".join(map(str, numbers)), match["text"].strip()
        elif line.strip():
            yield number, None, None, None, line
