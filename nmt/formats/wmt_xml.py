"""Read WMT's test sets since 2021, where one XML file has source, references and system output."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from nmt.config.sections.corpus import CorpusConfig
from nmt.errors import NmtError
from nmt.formats.markup import parse_elements
from nmt.formats.reader import Entry, MissingLanguageError, TextFile, one_line
from nmt.progress import Reporter, counted
from nmt.text.languages import closeness

WMT_BEGINNING = r"\A(<[?!][^>]*>\s*)*+<dataset\b"
_TAGS = {"source": "src", "reference": "ref", "translation": "hyp"}

Version = tuple[str, str, str]  # A version has a tag, a language and a translator or system.


def is_wmt_xml(beginning: str) -> bool:
    return bool(re.match(WMT_BEGINNING, beginning))


@dataclass(frozen=True)
class TestSet:
    name: str
    versions: dict[Version, list[str]]  # All lists have one length: a missing segment is blank.
    reporter: Reporter

    def texts(self, role: str) -> dict[str, list[str]]:
        """Return the texts in `role` by name, without references that cover only some documents."""
        own = {key: texts for key, texts in self.versions.items() if key[0] == _TAGS[role]}
        if not own:
            raise NmtError(f"{self.name} has no <{_TAGS[role]}> element, so it holds no {role}.")
        if len(languages := {language for _, language, _ in own if language}) > 1:
            raise NmtError(
                f"{self.name} has a {role} in each of {', '.join(sorted(languages))}. Give a "
                "file for one pair of languages."
            )
        if role == "reference":
            whole = self._merged(list(own))
            complete = {key: texts for key, texts in own.items() if _count(texts) == _count(whole)}
            if not complete:
                return {self.name: whole}
            for key in own:
                if key not in complete:
                    self.reporter.note(f"{self.name}: leaving out the partial reference {key[2]}.")
            own = complete
        if len(own) == 1:
            return {self.name: next(iter(own.values()))}
        return {f"{self.name}[{author}]": texts for (*_, author), texts in own.items()}

    def in_language(self, language: str) -> list[str]:
        """Return the fullest source or reference in `language`, with gaps filled from the rest."""
        human = [key for key in self.versions if key[0] != "hyp"]
        if not (fitting := [key for key in human if closeness(language, key[1])]):
            found = ", ".join(sorted({key[1] for key in human}))
            raise MissingLanguageError(f"{self.name} has no {language} text. Choose from: {found}.")
        if len(fitting) > 1:
            self.reporter.note(f"{self.name}: taking one of its {len(fitting)} {language} texts.")
        return self._merged(fitting)

    def _merged(self, keys: list[Version]) -> list[str]:
        """Return the fullest version with its gaps filled, since translators may share the work."""
        texts = sorted((self.versions[key] for key in keys), key=_count, reverse=True)
        return [next(filter(None, choices), "") for choices in zip(*texts, strict=True)]


def _count(texts: list[str]) -> int:
    return sum(map(bool, texts))


def read_wmt_xml(lines: Iterable[str], name: str, reporter: Reporter) -> TestSet:
    documents: list[dict[Version, dict[str, str]]] = []
    for document in parse_elements((f"{line}\n" for line in lines), name, "doc"):
        documents.append({})
        for each in document.iterchildren(*_TAGS.values()):
            author = each.get("translator") or each.get("system") or ""
            documents[-1][each.tag, each.get("lang", ""), author] = {
                segment.get("id", str(number)): one_line("".join(segment.itertext())).strip()
                for number, segment in enumerate(each.iter("seg"))
            }
    # Test suites are added to a test set's source, and nobody translates them.
    translated = [each for each in documents if any(key[0] == "ref" for key in each)]
    if 0 < len(translated) < len(documents):
        left_out = counted(len(documents) - len(translated), "document")
        reporter.note(f"{name}: leaving out {left_out} without a reference.")
    documents = translated or documents
    versions: dict[Version, list[str]] = {key: [] for each in documents for key in each}
    for document in documents:
        ids = dict.fromkeys(index for segments in document.values() for index in segments)
        for key, texts in versions.items():
            texts += [document.get(key, {}).get(index, "") for index in ids]
    return TestSet(name, versions, reporter)


def read_wmt_pairs(file: TextFile, config: CorpusConfig, reporter: Reporter) -> Iterator[Entry]:
    """Yield the pairs of a WMT test set, with segment numbers in place of line numbers."""
    sides = map(read_wmt_xml(file.lines(), str(file), reporter).in_language, config.languages)
    for number, (source, target) in enumerate(zip(*sides, strict=True), 1):
        yield Entry(number, source, target)
