"""Give each language pair of a server its own part of a glossary."""

import os
from collections.abc import Mapping
from pathlib import Path

from nmt.config.sections.corpus import CorpusConfig
from nmt.errors import NmtError
from nmt.formats.terms import read_terms
from nmt.inference.glossary import Glossary, Terms
from nmt.model.languages import ChosenLanguages
from nmt.progress import Reporter, Silent, counted
from nmt.text.directions import Direction, listed

MOST_PAIRS = 200  # The file is read for each pair.
NARROW = "Serve fewer with `source_lang` and `target_lang`"


def glossaries_for(
    terms: Terms, pairs: Mapping[Direction, ChosenLanguages], reporter: Reporter
) -> dict[Direction, Glossary]:
    """Read the glossary. Among several pairs, it serves those whose languages it names."""
    if len(pairs) == 1:
        return {pair: Glossary.of(terms, languages, reporter) for pair, languages in pairs.items()}
    found, problems = {}, []
    for pair in pairs if isinstance(terms, str | os.PathLike) else ():
        try:
            entries = _entries_named(Path(terms), pair, reporter)  # type: ignore[arg-type]
        except NmtError as error:
            problems.append(f" For {listed([pair])}: {error}")
            continue
        if entries:
            found[pair] = Glossary(entries)
    if not found:
        raise NmtError(
            f"The server has {counted(len(pairs), 'language pair')}, and `glossary` names none of "
            f"them. {NARROW}, or give a table with languages in its header.{''.join(problems[:1])}"
        )
    if others := sorted(pairs.keys() - found.keys()):
        reporter.note(f"{terms} has no terms for {listed(others)}.")
    return found


def _entries_named(path: Path, pair: Direction, reporter: Reporter) -> list[tuple[str, str, str]]:
    """Return the pair's complete entries, or none if the file does not say which side is which.

    A file that says so gives the opposite entries for the opposite pair. Any other gives the same.
    """

    def read(source: str, target: str, reporter: Reporter) -> list[tuple[str, str, str]]:
        entries = read_terms(path, None, CorpusConfig(None, source, target), reporter)
        return [each for each in entries if each[0].strip() and each[1].strip()]

    opposite = [(ours, theirs) for theirs, ours, _ in read(pair.target, pair.source, Silent())]
    entries = read(pair.source, pair.target, reporter)
    return entries if [each[:2] for each in entries] == opposite else []
