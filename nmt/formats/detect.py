"""Find the reader for each of the files that a user names."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from nmt.config.sections.corpus import CorpusConfig
from nmt.errors import NmtError
from nmt.formats.aligned import AlignedFiles
from nmt.formats.gettext import read_catalogue
from nmt.formats.keyed import is_one_keyed_text
from nmt.formats.markup import read_tmx, read_xliff
from nmt.formats.prefixes import LANG, in_any_spelling
from nmt.formats.reader import BilingualFile, Entry, Format, Reader, TextFile
from nmt.formats.records import read_parquet, read_records
from nmt.formats.segments import AS_DOCUMENTS, document_by_name, refuse_document
from nmt.formats.table import read_delimited
from nmt.formats.wmt_xml import WMT_BEGINNING, read_wmt_pairs
from nmt.formats.workbook import read_workbook
from nmt.progress import Reporter, Silent
from nmt.text.compression import without_compression
from nmt.text.languages import closeness, closest
from nmt.text.scripts import is_script

BY_SUFFIX: dict[str, Format] = {
    **dict.fromkeys([".tsv", ".csv", ".tab", ".psv"], read_delimited),
    **dict.fromkeys([".xlsx", ".xlsm"], read_workbook),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], read_records),
    **dict.fromkeys([".xlf", ".xliff", ".sdlxliff", ".mqxliff", ".mxliff"], read_xliff),
    **dict.fromkeys([".po", ".pot"], read_catalogue),
    ".tmx": read_tmx,
    ".parquet": read_parquet,
}
_BY_BEGINNING: dict[str, Format] = {
    r"\A(?=<)[^\t]{0,2000}?<tmx\b": read_tmx,
    r"\A(?=<)[^\t]{0,2000}?<(\w+:)?xliff\b": read_xliff,
    WMT_BEGINNING: read_wmt_pairs,
    r'\A(\[\s*)?\{\s*"': read_records,
    r'(?m)^msgid\s+"': read_catalogue,
}
_UNREAD = {
    **dict.fromkeys([".xls", ".ods", ".numbers", ".arrow"], "Save it as xlsx, CSV or TSV."),
    **dict.fromkeys([".doc", ".pdf", ".odt", ".pptx", ".epub"], "Save it as DOCX or plain text."),
    ".docx": AS_DOCUMENTS,
    **dict.fromkeys([".tar", ".tgz", ".7z", ".rar", ".zst"], "Unpack it, and name its files."),
    ".sdltm": "Export it as TMX.",
    ".mo": "Give its PO file.",
}
_NOT_DATA = re.compile(
    r"(?i)(_?readme|_about|licen[cs]e|copying|citation|~\$).*|.*\.(md|ids|dtd|scores)"
)
_CODE = r"(?P<code>[a-z]{2,3}(?:[-_](?:[a-z]{2}|[a-z]{4}))?)"
_AT_THE_END = re.compile(rf"(?i){_CODE}(?P<ending>\.(?:txt|sgml?|xml))?")
_FURTHER_IN = re.compile(rf"(?i)(?:^|(?<=\.)){_CODE}(?=[._-])")  # It fits eng_Latn.devtest.
_ROLES = [("src", "trg"), ("src", "tgt")]  # These stand for the languages in Tatoeba's train.src.


def readers_for(files: Sequence[TextFile], config: CorpusConfig) -> list[Reader]:
    """Return a reader for each file, or for two whose names differ only in their language."""
    targets = _aligned(files, config.languages)
    return [
        AlignedFiles((file, targets[file]), config.languages)
        if file in targets
        else BilingualFile((file,), _read_any, config)
        for file in files
        if file not in targets.values()
    ]


def join_aligned(places: Sequence[str], *pairs: tuple[str, str]) -> list[str]:
    """Replace a.en and a.de by the one pattern a.{lang}, and leave other paths as they are."""
    files = [TextFile(Path(place)) for place in places]
    patterns: dict[Path, str] = {}
    for languages in pairs:
        for source, target in _aligned(files, languages).items():
            before, _, after = str(source).rpartition(languages[0])
            if before + languages[1] + after == str(target):
                patterns |= dict.fromkeys([source.path, target.path], f"{before}{LANG}{after}")
            elif shared := _pattern_of((source, target), languages):
                patterns |= dict.fromkeys([source.path, target.path], shared)
    joined: list[str] = []
    for place in places:
        if (pattern := patterns.get(Path(place))) is None or pattern not in joined:
            joined.append(pattern or place)
    return joined


def _pattern_of(files: tuple[TextFile, TextFile], languages: tuple[str, str]) -> str | None:
    """Return a.{lang} for a.en and a.deu, unless that pattern would stand for other files."""
    if not (split := _without_language(files[0], *languages)):
        return None
    pattern = split[0].replace("*", LANG)
    found = [in_any_spelling(pattern, language, languages) for language in languages]
    return pattern if found == [file.path for file in files] else None


def is_one_side(file: TextFile, pairs: Sequence[tuple[str, str]]) -> bool:
    """Return whether the file's name has a language of `pairs` where an aligned file's would."""
    return any(_without_language(file, a, b) or _without_language(file, b, a) for a, b in pairs)


def settings_used_by(suffixes: set[str]) -> dict[str, bool]:
    """Say for each table setting of `corpus` whether a file with one of `suffixes` uses it."""
    readers = {BY_SUFFIX.get(suffix, read_delimited) for suffix in suffixes - {".xml"}}
    has_columns = bool(readers & {read_delimited, read_workbook, read_records, read_parquet})
    return {
        "sheet": read_workbook in readers,
        "separator": read_delimited in readers,
        "source_column": has_columns,
        "target_column": has_columns,
        "extra_columns": has_columns,
    }


def is_paperwork(file: TextFile) -> bool:
    return bool(_NOT_DATA.fullmatch(file.name))


def _aligned(files: Sequence[TextFile], languages: tuple[str, str]) -> dict[TextFile, TextFile]:
    """Map each source file to its target file, going by their names."""
    pairs: dict[TextFile, TextFile] = {}
    for source, target in (languages, *_ROLES):
        free = [file for file in files if file not in pairs and file not in pairs.values()]
        sources, targets = _by_name(free, source, target), _by_name(free, target, source)
        for key in sources.keys() & targets.keys():
            first, second = _only(sources[key], source), _only(targets[key], target)
            if first != second:
                pairs[first] = second
    return pairs


def _by_name(
    files: Sequence[TextFile], language: str, other: str
) -> dict[str, dict[TextFile, str]]:
    """Group the files in `language`, each with its code, by their names without that code."""
    found: dict[str, dict[TextFile, str]] = {}
    for file in files:
        if split := _without_language(file, language, other):
            found.setdefault(split[0], {})[file] = split[1]
    return found


def _only(codes: dict[TextFile, str], language: str) -> TextFile:
    best = closest(language, codes.values())
    if len(best) > 1:
        names = " and ".join(str(file) for file, code in codes.items() if code in best)
        raise NmtError(f"{names} could each be {language}. Name it in full, as in {best[0]}.")
    return next(file for file, code in reversed(codes.items()) if code == best[0])


def data_among(files: Sequence[TextFile], config: CorpusConfig) -> list[TextFile]:
    """Pick the data from a folder's or an archive's files: aligned files, and known formats."""
    files = [file for file in files if not is_paperwork(file)]
    pairs = _aligned(files, config.languages)
    known = {*pairs, *pairs.values(), *(file for file in files if file.suffix in BY_SUFFIX)}
    if not pairs and len(files) > 1:
        known.update(file for file in files if file not in known and _holds_pairs(file, config))
    # If no file can be read, keep them all, since the reader's own error is the most helpful.
    return [file for file in files if file in known or not known]


def _holds_pairs(file: TextFile, config: CorpusConfig) -> bool:
    try:
        return next(_read_any(file, config, Silent()), None) is not None
    except NmtError:
        is_document = document_by_name(file.name, config.languages)
        return file.suffix in _UNREAD or ("\t" in file.beginning() and not is_document)


def _without_language(file: TextFile, language: str, other: str) -> tuple[str, str] | None:
    """Return the file's name with * in place of its language's code, and that code.

    news.en and news.de.gz give the same name, and so do WMT's x-src.en.sgm and x-ref.de.sgm.
    """
    name = without_compression(str(file))
    starts = range(max(0, len(name) - 16), len(name))
    matches = [_AT_THE_END.fullmatch(name, i) for i in starts if not name[i - 1 : i].isalnum()]
    directions = (f"{language}-{other}", f"{other}-{language}")
    for match in filter(None, matches):
        if match["code"].lower() in directions:
            return None  # The code is a direction such as en-de, not a language with its region.
        if closeness(language, match["code"]):
            stem = re.sub(r"-(src|ref)\.$", ".", name[: match.start()])
            return f"{stem}*{match['ending'] or ''}", match["code"]
    base = without_compression(file.name)
    if any(closeness(other, each) for each in base.split(".")):
        return None
    if file.suffix in BY_SUFFIX and not (file.suffix == ".tsv" and _has_keys(file)):
        return None
    for match in _FURTHER_IN.finditer(base):
        # In en_test.txt, `test` has the shape of a script's code and is none.
        code, _, rest = match["code"].replace("-", "_").partition("_")
        if len(rest) == 2 or is_script(rest):
            code = match["code"]
        if not any(each in base.lower() for each in directions) and closeness(language, code):
            rest = base[match.start() + len(code) :]
            return f"{name.removesuffix(base)}{base[: match.start()]}*{rest}", code
    return None


def _has_keys(file: TextFile) -> bool:
    """Return whether the file is a table of keys and the text of one language."""
    return file.path.is_file() and is_one_keyed_text(file.beginning().split("\n"))


def _read_any(file: TextFile, config: CorpusConfig, reporter: Reporter) -> Iterator[Entry]:
    if file.suffix in _UNREAD:
        raise NmtError(
            f"{file}: nmt does not read pairs from {file.suffix} files. {_UNREAD[file.suffix]}"
        )
    return (BY_SUFFIX.get(file.suffix) or _by_content(file, config))(file, config, reporter)


def _by_content(file: TextFile, config: CorpusConfig) -> Format:
    with file.open() as stream:
        if stream.read(4) == b"PAR1":  # Its many zeros could make it look like UTF-16 text.
            return read_parquet
    beginning = file.beginning()
    for pattern, read in _BY_BEGINNING.items():
        if re.search(pattern, beginning):
            return read
    refuse_document(str(file), beginning.replace("\r\n", "\n"), config.languages)
    source, target = config.languages
    half = _without_language(file, source, target) or _without_language(file, target, source)
    if half and (beginning.count("\t") * 2 <= beginning.count("\n") or _has_keys(file)):
        prefix = half[0].replace("*", LANG).removesuffix(f".{LANG}")
        raise NmtError(
            f"{file} holds one language. Give the other's file too, or the path without its "
            f"language code. Did you mean {prefix}?"
        )
    if file.suffix in (".xml", ".sgm", ".sgml"):
        raise NmtError(
            f"{file} is not TMX, XLIFF or WMT's XML. If it holds one language in <seg> elements, "
            "give both files, as `corpus.train_source` and `corpus.train_target`."
        )
    return read_delimited
