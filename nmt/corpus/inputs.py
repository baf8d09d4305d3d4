"""Find the files that a corpus's description names."""

import dataclasses
import glob
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from nmt.config import CorpusConfig
from nmt.corpus.files import TextFile
from nmt.corpus.readers import AlignedFiles, Reader, Treebank
from nmt.errors import NmtError
from nmt.storage import bundled

Inputs = dict[str, list[Reader]]  # By split.

BUNDLED = "bundled:"  # Starts a prefix that lies inside the package.
WSJ_SECTIONS = {"train": range(2, 22), "valid": range(22, 23), "test": range(23, 24)}
_TREE_SUFFIXES = (".mrg", ".ptb", ".tree", ".trees")


def find_inputs(config: CorpusConfig, downloaded: Mapping[str, Path]) -> Inputs:
    named: dict[str, Sequence[str | None]] = {
        "train": config.train,
        "valid": [config.valid],
        "test": [config.test],
    }
    wsj = _wsj_files(Path(config.wsj)) if config.wsj else {}
    inputs: Inputs = {}
    for split, places in named.items():
        readers = [_reader(place, split, config, downloaded) for place in places if place]
        # More training trees add to the standard sections. Other held-out trees replace them.
        if wsj and (split == "train" or not readers):
            readers.insert(0, Treebank(wsj[split]))
        if readers:
            inputs[split] = readers
    return inputs


def _reader(place: str, split: str, config: CorpusConfig, downloaded: Mapping[str, Path]) -> Reader:
    if config.treebank:
        return Treebank(_tree_files(place))
    source, target = (_side(place, lang, downloaded) for lang in config.languages)
    if split == "train" and source.path in downloaded.values():
        # Nobody can mend a checksummed download, so cleaning drops its undecodable pairs.
        source, target = (dataclasses.replace(file, strict=False) for file in (source, target))
    return AlignedFiles((source, target))


def _side(prefix: str, lang: str, downloaded: Mapping[str, Path]) -> TextFile:
    if prefix.startswith(BUNDLED):
        prefix = str(bundled(prefix.removeprefix(BUNDLED)))
    name = prefix.replace("{lang}", lang) if "{lang}" in prefix else f"{prefix}.{lang}"
    archive, _, member = name.partition("/")
    if member and archive in downloaded:
        return TextFile(downloaded[archive], member)
    for candidate in (name, f"{name}.gz"):
        if candidate in downloaded:
            return TextFile(downloaded[candidate])
    for candidate in (name, f"{name}.gz"):
        if Path(candidate).is_file():
            return TextFile(Path(candidate))
    remedy = f"Give the path without its language code: PREFIX stands for PREFIX.{lang}."
    if Path(prefix).is_file():
        remedy += f" Did you mean {Path(prefix.removesuffix('.gz')).with_suffix('')}?"
    raise NmtError(f"{name} does not exist. {remedy}")


def _tree_files(place: str) -> list[TextFile]:
    if Path(place).is_dir():
        paths = [p for p in Path(place).rglob("[!.]*") if p.suffix.lower() in _TREE_SUFFIXES]
    elif Path(place).exists():
        paths = [Path(place)]
    else:
        paths = list(map(Path, glob.glob(place)))  # noqa: PTH207
    if not paths:
        raise NmtError(
            f"There are no trees at {place}. Give a file, a quoted pattern such as 'gum/*.ptb', or "
            f"a folder with {', '.join(_TREE_SUFFIXES)} files."
        )
    return [TextFile(path) for path in sorted(paths)]


def _wsj_files(folder: Path) -> dict[str, list[TextFile]]:
    by_section: dict[int, dict[str, Path]] = {}
    for path in sorted(folder.rglob("*")):
        if match := re.fullmatch(r"wsj_(\d\d)\d\d\.mrg", path.name.lower()):
            by_section.setdefault(int(match[1]), {})[match[0]] = path
    wanted = [number for sections in WSJ_SECTIONS.values() for number in sections]
    if missing := [f"{number:02d}" for number in wanted if number not in by_section]:
        raise NmtError(
            f"{folder} has no wsj_NNNN.mrg files of section {', '.join(missing)}. Give the "
            "parsed/mrg/wsj folder of the Penn Treebank, or use --treebank --train for other trees."
        )
    return {
        split: [TextFile(path) for number in sections for path in by_section[number].values()]
        for split, sections in WSJ_SECTIONS.items()
    }
