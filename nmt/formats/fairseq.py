"""Read fairseq's dictionaries and token files (a data-bin) back into text."""

import functools
import re
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nmt.errors import NmtError
from nmt.formats.reader import BLOCK_PAIRS, Block, Reader, TextFile, Unparsed, one_line
from nmt.progress import Reporter
from nmt.storage.records import DamagedFileError
from nmt.text.languages import language_of
from nmt.text.lines import read_lines
from nmt.text.pieces import Splitter, Style

# These symbols get the first ids. A dictionary does not list them.
SPECIALS = ("<s>", "<pad>", "</s>", "<unk>")
_INDEX_NAME = re.compile(r"(?P<split>[\w-]+)\.(?P<pair>[\w-]+)\.(?P<lang>[\w-]+)\.idx")
_ID_TYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2", 9: "<u4", 10: "<u8"}
_REMEDY = "Copy it again, or run fairseq-preprocess again."


def dictionary_file(folder: Path, language: str) -> Path:
    for name in (f"dict.{language}.txt", "dict.txt"):
        if (folder / name).is_file():
            return folder / name
    raise NmtError(
        f"{folder} has no dict.{language}.txt. Give fairseq's data-bin, and check the languages."
    )


def read_dictionary(path: Path) -> list[str]:
    """Return the symbols of a fairseq dictionary, in the order of their ids."""
    symbols = list(SPECIALS)
    for number, line in enumerate(read_lines(path), 1):
        symbol, space, count = line.rstrip().removesuffix(" #fairseq:overwrite").rpartition(" ")
        if space and re.fullmatch(r"-?\d+", count):
            symbols.append(symbol)
        elif line.strip():
            raise NmtError(
                f"{path}, line {number}: expected a symbol, a space and a count. {_REMEDY}"
            )
    return symbols


def style_of(vocabulary: Sequence[str]) -> Style:
    if sum(piece.startswith("▁") for piece in vocabulary) > len(vocabulary) / 50:
        return "sentencepiece"
    return "bpe" if sum(p.endswith("@@") for p in vocabulary) > len(vocabulary) / 50 else "words"


def find_languages(folder: Path, source: str | None, target: str | None) -> tuple[str, str]:
    """Return both languages. Any that is not given is inferred from the folder's file names."""
    if not any(folder.glob("dict*.txt")):
        raise NmtError(f"{folder} has no dict.*.txt. Give fairseq's data-bin (`dict_dir`).")
    names = [_INDEX_NAME.fullmatch(path.name) for path in folder.iterdir()]
    pairs = {
        (name["lang"], name["pair"].removeprefix(f"{name['lang']}-"))
        for name in names
        if name and name["pair"].startswith(f"{name['lang']}-")
    }
    if source or target or not pairs:
        codes = [path.name[5:-4] for path in folder.glob("dict.*.txt")]
        pairs = {(first, second) for first in codes for second in codes if first != second}
    fitting = [(s, t) for s, t in pairs if source in (None, s) and target in (None, t)]
    if source and target:
        return source, target
    if len(fitting) != 1:
        raise NmtError(
            f"{folder} does not show the direction. Give `source_lang` and `target_lang`."
        )
    return fitting[0]


def data_bin_inputs(
    folder: Path, languages: tuple[str, str], moses: bool
) -> dict[str, list[Reader]]:
    """Return the readers of each split.

    train1, train2 and so on join the training split. Any other extra split is a test set.
    """
    dictionaries = [dictionary_file(folder, language) for language in languages]
    pairs = ("-".join(languages[::-1]), "-".join(languages))
    stems = {
        name["split"]: f"{name['split']}.{pair}"
        for pair in pairs
        for path in sorted(folder.iterdir())
        if (name := _INDEX_NAME.fullmatch(path.name)) and name["pair"] == pair
    }
    if not stems:
        raise NmtError(f"{folder} has no token files such as train.{pairs[1]}.{languages[0]}.idx.")
    inputs: dict[str, list[Reader]] = {}
    for given, stem in sorted(stems.items(), key=lambda item: not item[0].startswith("train")):
        paths = [folder / f"{stem}.{lang}.{kind}" for kind in ("bin", "idx") for lang in languages]
        if missing := [path for path in paths if not path.is_file()]:
            raise NmtError(f"{missing[0]} does not exist. {_REMEDY}")
        files = tuple(map(TextFile, [*paths, *dictionaries]))
        split = "train" if re.fullmatch(r"train\d*", given) else given
        inputs.setdefault(split, []).append(TokenFiles(files, languages if moses else None))
    return inputs


def _detokenise(block: Block, languages: tuple[str, str]) -> Block:
    sources, targets = (
        [Splitter("words", moses=language_of(language)).join([line]) for line in lines]
        for lines, language in zip((block.sources, block.targets), languages, strict=True)
    )
    return block._replace(sources=sources, targets=targets)


@dataclass(frozen=True)
class TokenFiles:
    files: tuple[TextFile, ...]  # The order is .bin, .idx, dictionary, each as source and target.
    moses: tuple[str, str] | None  # The text is detokenised in these languages, if they are given.

    def blocks(self, reporter: Reporter) -> Iterator[Unparsed]:
        source, target = (_Side(*(file.path for file in self.files[side::2])) for side in (0, 1))
        if len(source) != len(target):
            raise NmtError(
                f"{self.files[0]} has {len(source):,} sentences, but {self.files[1]} has "
                f"{len(target):,}. {_REMEDY}"
            )
        for start in range(0, len(source), BLOCK_PAIRS):
            rows = range(start, min(start + BLOCK_PAIRS, len(source)))
            lines = range(rows.start + 1, rows.stop + 1)
            block = Block(str(self.files[0]), lines, source.texts(rows), target.texts(rows))
            yield functools.partial(_detokenise, block, self.moses) if self.moses else block


class _Side:
    def __init__(self, data: Path, index: Path, dictionary: Path) -> None:
        self.data, self.dictionary, self.symbols = data, dictionary, read_dictionary(dictionary)
        self.splitter = Splitter(style_of(self.symbols))
        try:
            dtype, self.first_id, self.starts, self.lengths = _read_index(index)
        except (struct.error, ValueError, KeyError, OverflowError):
            reason = "it is cut short, or is in neither fairseq's mmap nor its cached format"
            raise DamagedFileError(index, reason, _REMEDY) from None
        tokens = int(self.lengths.sum())
        if not tokens or data.stat().st_size != tokens * dtype.itemsize:
            raise DamagedFileError(data, f"its index promises {tokens:,} tokens", _REMEDY)
        self.ids = np.asarray(np.memmap(data, dtype, "r"))

    def __len__(self) -> int:
        return len(self.starts)

    def texts(self, rows: range) -> list[str]:
        texts = []
        for row in rows:
            ids = self.ids[self.starts[row] : self.starts[row] + self.lengths[row]].tolist()
            if (
                ids
                and not self.first_id <= min(ids) <= max(ids) < len(self.symbols) + self.first_id
            ):
                raise NmtError(
                    f"{self.data}, sentence {row + 1}: an id lies outside {self.dictionary}, which "
                    f"has {len(self.symbols):,} symbols. Use the dictionary that it was made with."
                )
            pieces = [self.symbols[i - self.first_id] for i in ids if i - self.first_id > 2]
            texts.append(one_line(self.splitter.join(pieces)))
        return texts


def _read_index(path: Path) -> tuple[np.dtype[Any], int, np.ndarray, np.ndarray]:
    """Return the type of the ids, the first id, and each sentence's start and length in tokens."""
    index = path.read_bytes()
    if index.startswith(b"MMIDIDX\0\0"):
        code, count = struct.unpack_from("<BQ", index, 17)
        dtype = np.dtype(_ID_TYPES[code])
        starts = np.frombuffer(index, "<i8", count, 26 + 4 * count) // dtype.itemsize
        return dtype, 0, starts, np.frombuffer(index, "<i4", count, 26)
    if not index.startswith(b"TNTIDX\0\0"):
        raise ValueError
    code, _, count = struct.unpack_from("<QQQ", index, 16)  # The older format counts ids from 1.
    bounds = np.frombuffer(index, "<i8", count + 1, 48 + 8 * (count + 1))
    return np.dtype(_ID_TYPES[code]), 1, bounds[:-1], np.diff(bounds)
