"""Add OPUS's corpora and FLORES-200 to a corpus's downloads, and read their archives."""

import html
import itertools
import posixpath
import re
import tarfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from nmt.config.sections.corpus import CorpusConfig, Download
from nmt.corpus.opus import OpusCorpus
from nmt.errors import NmtError
from nmt.formats.aligned import AlignedFiles
from nmt.formats.reader import Block, MissingLanguageError, TextFile
from nmt.progress import Reporter
from nmt.text.compression import zip_members
from nmt.text.languages import find_language

Credit = dict[str, str]

FLORES = "flores200"  # As the place of a validation or test set, this stands for the download.
_FLORES_FOLDER, _FLORES_ARCHIVE = "https://dl.fbaipublicfiles.com/nllb", "flores200_dataset.tar.gz"
_FLORES_CREDIT = {
    "name": "FLORES-200",
    "use": "evaluation",
    "version": "",
    "url": f"{_FLORES_FOLDER}/{_FLORES_ARCHIVE}",
    "licence": "CC BY-SA 4.0",
    "licence_text": "",
    "citation": "NLLB Team et al., 2022. No Language Left Behind: Scaling Human-Centered Machine "
    "Translation.",
    "readme": "",
}
_TEXT_PER_BYTE = 3.5  # A zip file of text unpacks to about this many times its size.
_PAPERWORK_LINES = 1000


def with_public_data(config: CorpusConfig, opus: Sequence[OpusCorpus]) -> CorpusConfig:
    """Add the downloads. No checksum is published for them, so each is known by its address."""
    downloads = dict(config.downloads)
    for corpus in opus:
        name = _archive_of(corpus)
        downloads[name] = Download("", [corpus.url.removesuffix(name)], pair=[*corpus.direction])
    if _uses_flores(config):
        downloads[_FLORES_ARCHIVE] = Download("", [_FLORES_FOLDER])
    text_gb = _TEXT_PER_BYTE * sum(corpus.kilobytes or 0 for corpus in opus) / 1e6
    return replace(config, downloads=downloads, text_gb=config.text_gb + text_gb)


def has_downloads(config: CorpusConfig) -> bool:
    return bool(config.downloads or config.opus or _uses_flores(config))


def _uses_flores(config: CorpusConfig) -> bool:
    return FLORES in itertools.chain(*config.places.values())


def _archive_of(corpus: OpusCorpus) -> str:
    """Name a download by its whole path, since all corpora of a pair share one file name."""
    address = urlsplit(corpus.url)
    name = address.path.lstrip("/")
    if address.scheme not in ("http", "https") or ".." in name or not corpus.url.endswith(".zip"):
        raise NmtError(
            f"OPUS lists {corpus.name} at {corpus.url}, which is no zip file's address. Download "
            "the corpus yourself, and give it as `train`."
        )
    return name


@dataclass(frozen=True)
class PublicPairs:
    """This reader finds its two files within an archive, which need not be there until it reads."""

    archive: Path
    languages: tuple[str, str]
    owner: str  # Messages call the archive by this name.
    flores_split: str | None = None

    @classmethod
    def of_flores(
        cls, split: str, config: CorpusConfig, downloaded: Mapping[str, Path]
    ) -> "PublicPairs":
        archive = downloaded.get(_FLORES_ARCHIVE, Path(_FLORES_ARCHIVE))
        own = "dev" if split in config.validation_sets else "devtest"
        return cls(archive, config.languages, "FLORES-200", own)

    @property
    def files(self) -> Sequence[TextFile]:
        return 2 * [TextFile(self.archive)]

    def blocks(self, reporter: Reporter) -> Iterator[Block]:
        members = self._members_by_language()
        try:
            codes = [find_language(code, sorted(members), self.owner) for code in self.languages]
        except NmtError as error:
            raise MissingLanguageError(str(error)) from None
        # Nobody can mend a download, so cleaning drops the training pairs that cannot be decoded.
        is_strict = bool(self.flores_split)
        source, target = (TextFile(self.archive, members[c], strict=is_strict) for c in codes)
        for block in AlignedFiles((source, target), self.languages, True).blocks(reporter):
            yield block._replace(file=f"{self.owner}/{source.name}")

    def _members_by_language(self) -> dict[str, str]:
        if not self.flores_split:
            names = zip_members(self.archive)
            return {name.rpartition(".")[2]: name for name in names if "." in name}
        with tarfile.open(self.archive) as archive:
            names = list(map(posixpath.normpath, archive.getnames()))
        pattern = re.compile(rf".*/(\w+)\.{self.flores_split}")
        return {match[1]: match[0] for match in map(pattern.fullmatch, names) if match}


def credits_of(
    config: CorpusConfig, opus: Sequence[OpusCorpus], downloaded: Mapping[str, Path]
) -> list[Credit]:
    """Take each corpus's licence and citation from its archive, as far as that states them."""
    credits = []
    for corpus in {corpus.name: corpus for corpus in opus}.values():
        archive = downloaded[_archive_of(corpus)]
        readme, licence = _paperwork(archive, "readme"), _paperwork(archive, "licen[cs]e")
        stated = re.search(r"(?im)^\s*licen[cs]e:(.+)", readme)
        paragraphs = [
            " ".join(each.split()) for each in re.split(r"(?<![:\s])[ \t]*\n\s*\n", readme)
        ]
        citations = filter(re.compile(r"(?i)\bcit(e|ation|ing)\b").search, paragraphs)
        credits.append(
            {"name": corpus.name, "use": "training", "version": corpus.version, "url": corpus.url}
            | {"licence": _without_markup(stated[1]) if stated else "", "licence_text": licence}
            | {"citation": _without_markup(" ".join(citations)), "readme": readme}
        )
    return credits + ([_FLORES_CREDIT] if _uses_flores(config) else [])


def _paperwork(archive: Path, name: str) -> str:
    members = filter(re.compile(rf"(?i)(.*/)?{name}(\.\w+)?").fullmatch, zip_members(archive))
    lines = (line for member in members for line in TextFile(archive, member, strict=False).lines())
    text = "\n".join(itertools.islice(lines, _PAPERWORK_LINES))
    return text.encode(errors="replace").decode().strip()


def _without_markup(text: str) -> str:
    return " ".join(html.unescape(re.sub(r"</?[a-zA-Z][^<>]*>", "", text)).split())
