"""XLIFF 1.2, with Trados's segments, and XLIFF 2."""

from collections.abc import Iterator

from nmt.config.settings import CorpusConfig
from nmt.corpus.formats.markup import Element, local_name, plain_text, stream_elements
from nmt.corpus.formats.reader import Entry, TextFile, runs_backwards, translated
from nmt.errors import NmtError
from nmt.progress import Reporter

_UNTRANSLATED = {"new", "needs-translation"}
_DONE = {"translated", "reviewed", "signed-off", "final"}
_TRADOS_DRAFTS = {"Draft", "RejectedTranslation", "RejectedSignOff"}


def read_xliff(file: TextFile, config: CorpusConfig, reporter: Reporter) -> Iterator[Entry]:
    directions: dict[tuple[str, str], bool | None] = {}
    for unit in stream_elements(file, "trans-unit", "unit"):
        inherited = {
            key: value for e in reversed([*unit.iterancestors()]) for key, value in e.items()
        }
        if unit.get("translate", inherited.get("translate")) == "no":
            continue
        stated = (
            inherited.get("source-language") or inherited.get("srcLang", ""),
            inherited.get("target-language") or inherited.get("trgLang", ""),
        )
        backwards = directions.setdefault(stated, runs_backwards(*stated, config))
        segments = _version_2 if local_name(unit) == "unit" else _version_1
        for entry in segments(unit, file):
            if backwards is None:
                entry = entry._replace(skipped="other_languages")
            yield entry.swapped() if backwards else entry
    if directions and set(directions.values()) == {None}:
        pairs = ", ".join(f"{source or '?'} to {target or '?'}" for source, target in directions)
        raise NmtError(f"{file} translates {pairs}. Give those as the languages.")


def _version_1(unit: Element, file: TextFile) -> Iterator[Entry]:
    target = unit.find("{*}target")
    doubt = None if target is None or unit.get("approved") == "yes" else _doubt(target)
    sources, targets = _marked_segments(unit.find("{*}seg-source")), _marked_segments(target)
    status = {seg.get("id"): seg.get("conf") for seg in unit.iterfind("{*}seg-defs/{*}seg")}
    if sources and (targets or not plain_text(target, file).strip()):
        for name, source in sources.items():
            texts = plain_text(source, file), plain_text(targets.get(name), file)
            is_draft = status.get(name.replace("_x0020_", " ")) in _TRADOS_DRAFTS
            yield translated(source.sourceline, *texts, "fuzzy" if is_draft else doubt)
    elif (whole := plain_text(unit.find("{*}source"), file)).strip():
        yield translated(unit.sourceline, whole, plain_text(target, file), doubt)


def _doubt(target: Element) -> str | None:
    state = target.get("state", "")
    if state in _UNTRANSLATED:
        return "untranslated"
    is_match = target.get("state-qualifier") == "fuzzy-match" and state not in _DONE
    return "fuzzy" if is_match or state.startswith("needs-") else None


def _marked_segments(element: Element | None) -> dict[str, Element]:
    marks = [] if element is None else element.iter("{*}mrk")
    return {mark.get("mid", ""): mark for mark in marks if mark.get("mtype") == "seg"}


def _version_2(unit: Element, file: TextFile) -> Iterator[Entry]:
    for segment in unit.iterchildren("{*}segment"):
        source, target = (plain_text(segment.find(f"{{*}}{n}"), file) for n in ("source", "target"))
        doubt = "fuzzy" if segment.get("state") == "initial" else None
        yield translated(segment.sourceline, source, target, doubt)
