"""Decide which two columns of a table, or fields of a record, hold the pair."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from nmt.config.sections.corpus import CorpusConfig
from nmt.errors import NmtError
from nmt.formats.reader import Entry, MissingLanguageError, runs_backwards
from nmt.text.languages import PLACEHOLDERS, closeness, language_of, names_in

_ROLES = (
    {"source", "src", "original", "input", "msgid", "term"},
    {"target", "tgt", "trg", "translation", "translated", "output", "reference", "msgstr"},
)
_FILLERS = {"text", "texts", "sentence", "sentences", "segment", "string", "phrase", "content"}
_CODE = re.compile(r"[a-z]{2,3}( [a-z]{4})?( [a-z]{2}| \d{3})?")
CODE_CELL = re.compile(r"[A-Za-z]{2,3}([-_][A-Za-z]{2,4})*")
_NOT_LANGUAGES = {"id", "no", "nr", "to", "ref", "key", "doc", "tag", "len", "sum", "cat", "num"}
_NOT_PROSE = re.compile(r"\S*(\d|://|\w_\w)\S*|[\W\d_TZAPM]*|true|false", re.IGNORECASE)
CHOOSE = "Choose with `corpus.source_column` and `corpus.target_column`."


def _words(label: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z]{3})(?=[A-Z])", " ", label[:80])  # Split names like sourceText.
    return re.sub(r"[\s\-_.,:/()\[\]]+", " ", spaced.casefold()).split()


def language_named(label: str, languages: Sequence[str]) -> str | None:
    """Return the code for a label such as DE, de_AT, German, Deutsch or "Target text (de)"."""
    names = [names_in(speakers) for speakers in ("en", *languages)]
    for text in (label, *re.split(r"[()\[\]]", label)[:2]):
        words = " ".join(w for w in _words(text) if w not in _FILLERS.union(*_ROLES))
        code = words.replace(" ", "-")
        if any(closeness(language, code) == 2 for language in languages):
            return code
        if named := next((known[words] for known in names if words in known), None):
            return named
        if _CODE.fullmatch(words) and code not in _NOT_LANGUAGES:
            known = {*names[0].values(), *map(language_of, languages)} - PLACEHOLDERS
            if language_of(code) in known:
                return code
    return None


def candidates(
    labels: Sequence[str], config: CorpusConfig, rows: Sequence[Sequence[str]] = ()
) -> tuple[list[int], list[int]]:
    """Return the columns that best fit each side: by setting, by language, or else by role."""
    codes = [language_named(label, config.languages) for label in labels]
    folded = [label.strip().casefold() for label in labels]
    # "No" and "Source" may head a row's number and origin, which only the cells can show.
    textual = text_columns(rows)
    other = set(range(len(labels))) - set(textual) if len(textual) > 1 else set()
    found = []
    for language, chosen, role in zip(config.languages, config.columns, _ROLES, strict=True):
        if chosen:
            wanted = chosen.strip().casefold()
            found.append([index for index, label in enumerate(folded) if label == wanted])
            continue
        ranks = [0] * len(labels)
        for index, code in enumerate(codes):
            words = set(_words(labels[index])) - _FILLERS
            if code and not (code in _NOT_LANGUAGES and index in other):
                ranks[index] = 2 * closeness(language, code)
            elif not code and index not in other:
                ranks[index] = int(bool(words) and words <= role)
        found.append([i for i, rank in enumerate(ranks) if rank and rank == max(ranks)])
    return found[0], found[1]


def is_header(labels: Sequence[str], config: CorpusConfig) -> bool:
    """Return whether a row names both sides."""
    sources, targets = candidates(labels, config)
    return bool(sources and targets and len({*sources, *targets}) > 1)


def names_any_side(labels: Sequence[str], config: CorpusConfig) -> bool:
    """Return whether a table's first row is a header, though it does not name both sides."""
    others = [label for label in labels if language_named(label, config.languages)]
    return any(candidates(labels, config)) or len(others) > 1


def names_another_pair(labels: Sequence[str], config: CorpusConfig) -> bool:
    """Return whether a row names one of the two languages, and a third in place of the other."""
    codes = {language_named(label, config.languages) for label in labels} - {None}
    own = {code for code in codes if any(closeness(each, code) for each in config.languages)}
    return len(own) == 1 and len(codes) > 1


def text_columns(rows: Sequence[Sequence[str]]) -> list[int]:
    """Return the columns with prose, not numbers, dates, ids, links or one repeated label.

    If fewer than two have prose, return all columns that have letters.
    """
    prose, lettered = [], []
    for index in range(max(map(len, rows), default=0)):
        cells = [row[index].strip() for row in rows if index < len(row) and row[index].strip()]
        is_label = len(cells) > 3 and len(set(cells)) * 10 <= len(cells) + 6
        is_label = is_label and not any(" " in cell for cell in cells) and len(cells[0]) < 20
        if not is_label and sum(map(is_prose, cells)) * 2 > len(cells):
            prose.append(index)
        if any(character.isalpha() for cell in cells for character in cell[:80]):
            lettered.append(index)
    return prose if len(prose) > 1 else lettered


class LanguageColumns(NamedTuple):
    """These columns hold two texts and their language codes in each row, as Tatoeba's files do."""

    codes: tuple[int, int]
    texts: tuple[int, int]

    def of(self, cells: Sequence[str]) -> tuple[str, str]:
        first, second = (
            cells[index].strip() if index < len(cells) else "?" for index in self.codes
        )
        return first, second

    def directed(self, entry: Entry, cells: Sequence[str], config: CorpusConfig) -> Entry:
        """Return the entry swapped, skipped or unchanged, as its row's languages require."""
        return entry.directed(runs_backwards(*self.of(cells), config))


def language_columns(rows: Sequence[Sequence[str]], config: CorpusConfig) -> LanguageColumns | None:
    """Find columns of codes and of texts by majority, so a header or a bad row does not decide."""
    columns = list(itertools.zip_longest(*rows, fillvalue=""))
    codes = [index for index, cells in enumerate(columns) if holds_codes(cells, config)]
    texts = [
        index
        for index, cells in enumerate(columns)
        if index not in codes and 2 * sum(map(is_prose, cells)) > len(cells)
    ]
    if len(codes) != 2 or len(texts) < 2:
        return None
    return LanguageColumns((codes[0], codes[1]), (texts[0], texts[1]))


def holds_codes(cells: Sequence[str], config: CorpusConfig) -> bool:
    """Return whether a column holds language codes, among them one of the corpus's."""
    codes = [cell for cell in map(str.strip, cells) if CODE_CELL.fullmatch(cell)]
    own = sum(any(closeness(language, code) for language in config.languages) for code in codes)
    return 2 * len(codes) > len(cells) and 4 * own > len(cells)


def is_prose(cell: str) -> bool:
    return not (cell.isascii() and _NOT_PROSE.fullmatch(cell.strip()[:80]))


class Columns(NamedTuple):
    source: int
    target: int
    is_guess: bool
    by_row: LanguageColumns | None = None  # This is set if each row names its own languages.


def choose_columns(
    labels: Sequence[str], rows: Sequence[Sequence[str]], config: CorpusConfig, place: str
) -> Columns:
    """Choose the source and target columns. `labels` is empty if the table has no header."""
    if not any(config.columns) and (by_row := language_columns(rows, config)):
        return Columns(*by_row.texts, is_guess=False, by_row=by_row)
    found = [list(side) for side in candidates(labels, config, rows)]
    listed = ", ".join(label[:30] for label in labels if label.strip())
    width = max(map(len, [labels, *rows]))
    for side, language, chosen in zip(found, config.languages, config.columns, strict=True):
        if chosen and not side:
            if not (chosen.isdecimal() and 1 <= int(chosen) <= width):
                known = f"Choose from {listed}, or give" if listed else "Give"
                raise NmtError(f"{place} has no column {chosen}. {known} a number up to {width}.")
            side.append(int(chosen) - 1)
        if len(side) > 1:
            names = " and ".join(f"{labels[index]!r} (column {index + 1})" for index in side)
            raise NmtError(f"{place}: {names} could each be {language}. {CHOOSE}")

    codes = [language_named(label, config.languages) for label in labels]
    is_certain = [
        bool(chosen or (side and codes[side[0]]))
        for side, chosen in zip(found, config.columns, strict=True)
    ]
    taken = [index for side in found for index in side]
    foreign = [index for index, code in enumerate(codes) if code and code not in _NOT_LANGUAGES]
    spare = [index for index in text_columns(rows) if index not in taken + foreign]
    for side, language in zip(found, config.languages, strict=True):
        if not side:
            if labels and (not spare or set(foreign) - set(taken) or (taken and len(spare) > 1)):
                raise MissingLanguageError(
                    f"{place} has no column for {language}, only {listed}. {CHOOSE}"
                )
            if not spare:
                raise NmtError(f"{place} does not have two columns of text. {CHOOSE}")
            side.append(spare.pop(0))
    columns = list(itertools.zip_longest(*rows, fillvalue=""))
    if all(side[0] < len(columns) and holds_codes(columns[side[0]], config) for side in found):
        raise NmtError(f"{place} has language codes where its texts should be. {CHOOSE}")
    if found[0] == found[1]:
        raise NmtError(f"{place}: column {found[0][0] + 1} cannot be both sides. {CHOOSE}")
    is_ours = not {"source_sentences", "draft"}.isdisjoint(labels)  # nmt wrote this header.
    return Columns(found[0][0], found[1][0], is_guess=not (all(is_certain) or is_ours))


def describe_guess(
    place: str, names: Sequence[str], pair: Sequence[str], config: CorpusConfig
) -> str:
    source, target = (
        f"{name} as {language} ({text[:40]!r})"
        for name, language, text in zip(names, config.languages, pair, strict=True)
    )
    return (
        f"{place} has no header that names both languages: taking {source} and {target}. {CHOOSE}"
    )
