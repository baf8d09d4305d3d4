"""Tell by their names which files of a folder are translations of its other files.

Projects keep `de.json` beside `en.json`, `page.de.md` beside `page.md`, `values-de` beside
`values`, and `docs/de/` within `docs/`. A name alone proves nothing, since `it` or `id` may be no
language. So the original must be there too.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from nmt.text.languages import is_known_language, language_of

# A code is set off by punctuation, and may have a script and a region: zh-Hant-TW, or pt-rBR.
_CODE = re.compile(
    r"(?<![^._-])([a-z]{2,3})(?:[-_][A-Z][a-z]{3})?(?:[-_](?:r?[A-Z]{2}|419))?(?=\.|$)"
    r"|^([a-z]{2})[-_](?:[a-z]{2}|han[st])(?=\.|$)"
)


def translations_among(files: Collection[Path], sources: Iterable[str]) -> set[Path]:
    """Return the files and folders that translate others, which are in one of the `sources`."""
    own = set(map(language_of, sources))
    paths = {place for file in files for place in (file, *file.parents)}
    by_pattern = defaultdict[tuple[Path, str, str], dict[Path, str]](dict)
    for path in sorted(paths) if own else ():
        for before, language, after in _codes_in(path.name):
            by_pattern[path.parent, before, after][path] = language
    found = set()
    for (folder, before, after), languages in by_pattern.items():
        # A hyphen may join two words, as in user-id.md, so only a dot marks a lone translation.
        is_marked = before[1:].endswith(".") or before == "values-"
        has_original = bool(own & set(languages.values())) or (
            is_marked and folder / (before[:-1] + after) in paths
        )
        for path in (path for path, language in languages.items() if language not in own):
            if has_original or (not (before or after) and _mirrors_its_parent(path, files)):
                found.add(path)
    return found


def _codes_in(name: str) -> Iterator[tuple[str, str, str]]:
    """Yield each language in a name, between the text before it and the text after it."""
    for code in _CODE.finditer(name):
        language = code[1] or code[2]
        # Too many words of three letters are some language's code: doc, new, war.
        is_code = len(language) == 2 or code[0] != language or language == "fil"
        is_suffix = name[: code.start()].endswith(".") and code.end() == len(name)
        if is_code and not is_suffix and is_known_language(language):
            yield name[: code.start()], language_of(language), name[code.end() :]


def _mirrors_its_parent(folder: Path, files: Collection[Path]) -> bool:
    within = [each.relative_to(folder) for each in files if folder in each.parents]
    return 2 * sum(folder.parent / each in files for each in within) > len(within)
