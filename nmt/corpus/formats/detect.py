"""Find the reader for each of the files that a user names."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from nmt.config.settings import CorpusConfig
from nmt.corpus.formats.aligned import AlignedFiles
from nmt.corpus.formats.gettext import read_catalogue
from nmt.corpus.formats.markup import read_tmx, read_xliff
from nmt.corpus.formats.reader import BilingualFile, Entry, Format, Reader, TextFile
from nmt.corpus.formats.records import read_records
from nmt.corpus.formats.table import read_delimited, read_workbook
from nmt.errors import NmtError
from nmt.progress import Reporter
from nmt.text.compression import without_compression
from nmt.text.languages import closeness

_BY_SUFFIX: dict[str, Format] = {
    **dict.fromkeys([".tsv", ".csv", ".tab", ".psv"], read_delimited),
    **dict.fromkeys([".xlsx", ".xlsm"], read_workbook),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], read_records),
    **dict.fromkeys([".xlf", ".xliff", ".sdlxliff", ".mqxliff", ".mxliff"], read_xliff),
    **dict.fromkeys([".po", ".pot"], read_catalogue),
    ".tmx": read_tmx,
}
_BY_BEGINNING: dict[str, Format] = {
    r"\A(?=<)[^\t]{0,2000}?<tmx\b": read_tmx,
    r"\A(?=<)[^\t]{0,2000}?<(\w+:)?xliff\b": read_xliff,
    r'\A(\[\s*)?\{\s*"': read_records,
    r'(?m)^msgid\s+"': read_catalogue,
}
_UNREAD = {
    **dict.fromkeys([".xls", ".ods", ".numbers", ".parquet"], "Save it as xlsx, CSV or TSV."),
    **dict.fromkeys([".doc", ".docx", ".pdf", ".odt"], "Align its sentences in a table first."),
    **dict.fromkeys([".tar", ".tgz", ".7z", ".rar", ".zst"], "Unpack it, and name its files."),
    ".sdltm": "Export it as TMX.",
    ".mo": "Give its PO file.",
}
_NOT_DATA = re.compile(r"(?i)(readme|licen[cs]e|copying|citation|~\$).*|.*\.(md|ids|dtd|scores)")
_LANGUAGE_IN_NAME = re.compile(
    r"(?i)(?P<code>[a-z]{2,3}(?:[-_](?:[a-z]{2}|[a-z]{4}))?)"
    r"(?P<ending>\.(?:txt|sgml?|xml))?"
)


def readers_for(files: Sequence[TextFile], config: CorpusConfig) -> list[Reader]:
    """Two files whose names differ in the language alone are aligned. Others stand alone."""
    targets = _aligned(files, config.languages)
    return [
        AlignedFiles((file, targets[file]))
        if file in targets
        else BilingualFile((file,), _read_any, config)
        for file in files
        if file not in targets.values()
    ]


def join_aligned(places: Sequence[str], languages: tuple[str, str]) -> list[str]:
    """Give a.en and a.de as the one pattern a.{lang}, and other places as they are."""
    targets = _aligned([TextFile(Path(place)) for place in places], languages)
    patterns: dict[Path, str] = {}
    for source, target in targets.items():
        before, _, after = str(source).rpartition(languages[0])
        if before + languages[1] + after == str(target):
            patterns |= {source.path: f"{before}{{lang}}{after}", target.path: ""}
    return [joined for place in places if (joined := patterns.get(Path(place), place))]


def is_paperwork(file: TextFile) -> bool:
    return bool(_NOT_DATA.fullmatch(file.name))


def _aligned(files: Sequence[TextFile], languages: tuple[str, str]) -> dict[TextFile, TextFile]:
    """Each source file's target file."""
    sources, targets = (
        {_without_language(f, *way): f for f in files} for way in (languages, languages[::-1])
    )
    return {
        file: targets[key]
        for key, file in sources.items()
        if key and targets.get(key, file) != file
    }


def data_among(files: Sequence[TextFile], config: CorpusConfig) -> list[TextFile]:
    """Of a folder or an archive: aligned files if it has any, and files of a known format."""
    files = [file for file in files if not is_paperwork(file)]
    readers = readers_for(files, config)
    aligned = {file for reader in readers if len(reader.files) == 2 for file in reader.files}
    return [f for f in files if not aligned or f in aligned or f.suffix in _BY_SUFFIX]


def _without_language(file: TextFile, language: str, other: str) -> str | None:
    """The same for news.en and news.de.gz, and for WMT's x-src.en.sgm and x-ref.de.sgm."""
    name = without_compression(str(file))
    for start in range(max(0, len(name) - 16), len(name)):
        if not name[start - 1 : start].isalnum():
            match = _LANGUAGE_IN_NAME.fullmatch(name, start)
            if match and match["code"].lower() in (f"{language}-{other}", f"{other}-{language}"):
                return None  # A direction, and no language with its region.
            if match and closeness(language, match["code"]):
                return re.sub(r"-(src|ref)\.$", ".", name[:start]) + f"*{match['ending'] or ''}"
    return None


def _read_any(file: TextFile, config: CorpusConfig, reporter: Reporter) -> Iterator[Entry]:
    if file.suffix in _UNREAD:
        raise NmtError(f"{file}: nmt does not read {file.suffix} files. {_UNREAD[file.suffix]}")
    return (_BY_SUFFIX.get(file.suffix) or _by_content(file, config))(file, config, reporter)


def _by_content(file: TextFile, config: CorpusConfig) -> Format:
    beginning = file.beginning()
    for pattern, read in _BY_BEGINNING.items():
        if re.search(pattern, beginning):
            return read
    source, target = config.languages
    half = _without_language(file, source, target) or _without_language(file, target, source)
    if half and beginning.count("\t") * 2 <= beginning.count("\n"):
        prefix = half.replace("*", "{lang}").removesuffix(".{lang}")
        raise NmtError(
            f"{file} holds one language. Give the other's file too, or the path without its "
            f"language code. Did you mean {prefix}?"
        )
    if file.suffix in (".xml", ".sgm", ".sgml"):
        raise NmtError(
            f"{file} is neither TMX nor XLIFF. If it holds one language in <seg> elements, give "
            "both files, as `corpus.train_source` and `corpus.train_target`."
        )
    return read_delimited
