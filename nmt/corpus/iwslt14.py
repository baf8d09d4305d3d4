"""Read IWSLT14's German-English talks as fairseq's `prepare-iwslt14.sh` does.

Papers score on this tokenised, lower-cased text, so each step follows the script, quirks included.
"""

import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from nmt.errors import NmtError
from nmt.formats.reader import Block, Entry, Reader, TextFile, in_blocks, parsed
from nmt.progress import Reporter
from nmt.runtime.processes import map_on_all_cores
from nmt.text.pieces import Splitter

TEST_SETS = ("TED.dev2010", "TEDX.dev2012", "TED.tst2010", "TED.tst2011", "TED.tst2012")
_VALID_EVERY, _MOST_TOKENS, _MOST_RATIO = 23, 175, 1.5
_ABOUT_THE_TALK = re.compile("<(url|talkid|keywords)>")
_HEADING = re.compile("</?(title|description)>")
_SEGMENT_TAG = re.compile(r'<seg id="\d*">|</seg>')
_STOP_ON_LAST_WORD = re.compile(r"(?<=[^ .])\.$")

FindFile = Callable[[str, str], TextFile | None]  # It takes a name with {lang}, and a language.


def tokenised(line: str, language: str) -> str:
    """Tokenise as Moses's Perl script does, and lower-case.

    Unlike that script, sacremoses leaves the stop on an abbreviation that ends the line.
    """
    moses = Splitter("words", moses=language, moses_escapes=True, lowercase=True)
    return _STOP_ON_LAST_WORD.sub(" .", moses.tokenise(line))


def iwslt14_inputs(
    folder: str, find: FindFile, languages: tuple[str, str]
) -> dict[str, list[Reader]]:
    """Make the splits from the archive's folder. Without the training text, only `test` is made."""

    def files(name: str) -> tuple[TextFile, TextFile] | None:
        source, target = (find(f"{folder}/{name}", language) for language in languages)
        return (source, target) if source and target else None

    inputs: dict[str, list[Reader]] = {}
    if talks := files("train.tags.de-en.{lang}"):
        inputs = {split: [_Talks(talks, languages, split)] for split in ("train", "valid")}
    for name in (f"IWSLT14.{each}.de-en.{{lang}}.xml" for each in TEST_SETS):
        if not (found := files(name)):
            raise NmtError(
                f"{folder} lacks {name} in {' or '.join(languages)}. Give the folder de-en of "
                "IWSLT14's archive."
            )
        inputs.setdefault("test", []).append(_TestSet(found, languages))
    return inputs


@dataclass(frozen=True)
class _Talks:
    """This reader yields the training text's pairs that belong to one of two splits."""

    both: tuple[TextFile, TextFile]
    languages: tuple[str, str]
    split: str

    @property
    def files(self) -> Sequence[TextFile]:
        # Equal files would make the validation set look like a copy of the training text.
        return [replace(file, strict=self.split != "train") for file in self.both]

    def blocks(self, reporter: Reporter) -> Iterator[Block]:
        def text_of(line: str) -> str | None:
            return None if _ABOUT_THE_TALK.search(line) else _HEADING.sub("", line)

        blocks = _tokenised_blocks(self.both, text_of, self.languages)
        return in_blocks(self._own_pairs(blocks), str(self.both[0]))

    def _own_pairs(self, blocks: Iterator[Block]) -> Iterator[Entry]:
        """Give `valid` every 23rd pair within the limits. Cleaning drops those outside them."""
        within_limits = 0
        for block in blocks:
            for entry in map(Entry, block.lines, block.sources, block.targets):
                fewer, more = sorted([len(entry.source.split()), len(entry.target.split())])
                fits = 0 < more <= min(_MOST_TOKENS, _MOST_RATIO * fewer)
                within_limits += fits
                if (fits and within_limits % _VALID_EVERY == 0) == (self.split == "valid"):
                    yield entry


@dataclass(frozen=True)
class _TestSet:
    files: tuple[TextFile, TextFile]
    languages: tuple[str, str]

    def blocks(self, reporter: Reporter) -> Iterator[Block]:
        def text_of(line: str) -> str | None:  # The script leaves XML's entities as they are.
            return _SEGMENT_TAG.sub("", line).replace("’", "'") if "<seg id" in line else None

        return _tokenised_blocks(self.files, text_of, self.languages)


@dataclass(frozen=True)
class Tokenised:
    """This reader gives a set that the user adds the form of the benchmark's own text."""

    reader: Reader
    languages: tuple[str, str]

    @property
    def files(self) -> Sequence[TextFile]:
        return self.reader.files

    def blocks(self, reporter: Reporter) -> Iterator[Block]:
        return (_tokenise(self.languages, parsed(each)) for each in self.reader.blocks(reporter))


def _tokenised_blocks(
    files: tuple[TextFile, TextFile],
    text_of: Callable[[str], str | None],
    languages: tuple[str, str],
) -> Iterator[Block]:
    def numbered(file: TextFile) -> Iterator[tuple[int, str]]:
        texts = enumerate(map(text_of, file.lines()), 1)
        return ((number, text) for number, text in texts if text is not None)

    def pairs() -> Iterator[Entry]:
        for source, target in itertools.zip_longest(*map(numbered, files)):
            if not (source and target):
                raise NmtError(
                    f"{files[0]} and {files[1]} differ in their number of sentences. "
                    "Fetch them again."
                )
            yield Entry(source[0], source[1], target[1])

    blocks = in_blocks(pairs(), str(files[0]))
    return map_on_all_cores(functools.partial(_tokenise, languages), blocks)


def _tokenise(languages: tuple[str, str], block: Block) -> Block:
    sources, targets = (
        [tokenised(line, language) for line in lines]
        for lines, language in zip((block.sources, block.targets), languages, strict=True)
    )
    return block._replace(sources=sources, targets=targets)
