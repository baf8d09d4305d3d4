"""Find the files of one pair of languages, in the places that a corpus's description names."""

import dataclasses
import functools
import glob
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from nmt.config.sections.corpus import CorpusConfig
from nmt.corpus.iwslt14 import Tokenised, iwslt14_inputs
from nmt.corpus.public import FLORES, PublicPairs
from nmt.errors import NmtError
from nmt.formats.aligned import AlignedFiles
from nmt.formats.detect import data_among, is_paperwork, readers_for, settings_used_by
from nmt.formats.fairseq import data_bin_inputs
from nmt.formats.prefixes import ENDINGS, LANG, as_pattern, in_any_spelling
from nmt.formats.reader import MissingLanguageError, Reader, TextFile
from nmt.formats.segments import refuse_document
from nmt.formats.treebank import Treebank
from nmt.storage.files import bundled
from nmt.text.compression import zip_members

Inputs = dict[str, list[Reader]]  # The keys are the names of splits.

BUNDLED = "bundled:"  # This marks a path prefix that lies inside the package.
WSJ_SECTIONS = {"train": range(2, 22), "valid": range(22, 23), "test": range(23, 24)}
_HELD_OUT_NAME = re.compile(
    r"(?i)(?<![a-z])(news)?(test|dev|devtest|val|valid|validation|tst)(?![a-z])"
)
_TRAINING_NAME = re.compile(r"(?i)(?<![a-z])train(ing)?(?![a-z])")
_TREE_SUFFIXES = (".mrg", ".ptb", ".tree", ".trees")


def inputs_of_one_pair(config: CorpusConfig, downloaded: Mapping[str, Path]) -> Inputs:
    if config.fairseq:
        if any(config.places.values()) or config.train_source:
            raise NmtError(
                "`corpus.fairseq` takes every split from the data-bin. Give no other files."
            )
        return data_bin_inputs(Path(config.fairseq), config.languages, config.moses)
    if config.iwslt14:
        return _inputs_of_iwslt14(config, downloaded)
    wsj = _wsj_files(Path(config.wsj)) if config.wsj else {}
    inputs: Inputs = {}
    for split, places in config.places.items():
        readers = readers_at(places, split, config, downloaded)
        for pair in config.file_pairs(split):
            source, target = (TextFile(existing(path), encoding=config.encoding) for path in pair)
            readers.append(AlignedFiles((source, target), config.languages))
        # More training trees add to the standard sections. Other held-out trees replace them.
        if split in wsj and (split == "train" or not readers):
            readers.insert(0, Treebank(wsj[split]))
        if readers:
            inputs[split] = readers
    return inputs


def _inputs_of_iwslt14(config: CorpusConfig, downloaded: Mapping[str, Path]) -> Inputs:
    """Make the benchmark's splits. The user's own sets add to them, or replace those so named."""
    if len(config.train) != 1 or config.train_source:
        raise NmtError(
            "With `corpus.iwslt14`, `train` is the one folder de-en of IWSLT14's archive. To train "
            "on more text, prepare it as another corpus and give train.mix."
        )
    find = functools.partial(_side, config=config, downloaded=downloaded)
    own = inputs_of_one_pair(dataclasses.replace(config, iwslt14=False, train=[]), downloaded)
    return iwslt14_inputs(config.train[0], find, config.languages) | {
        split: [Tokenised(reader, config.languages) for reader in readers]
        for split, readers in own.items()
    }


def files_of(inputs: Inputs, *splits: str) -> list[TextFile]:
    return [file for split in splits or inputs for reader in inputs[split] for file in reader.files]


def readers_at(
    places: Sequence[str], split: str, config: CorpusConfig, downloaded: Mapping[str, Path]
) -> list[Reader]:
    """Return readers for `places`, in order. A place is a prefix, file, zip archive or folder."""
    if config.treebank:
        return [Treebank(_tree_files(place, config.encoding)) for place in places]
    found: list[Reader | TextFile] = []
    for place in places:
        if place == FLORES and split != "train":
            found.append(PublicPairs.of_flores(split, config, downloaded))
            continue
        source, target = (_side(place, lang, config, downloaded) for lang in config.languages)
        if not Path(place).exists():
            source = source or _side_spelt_otherwise(place, config.languages[0], config)
            target = target or _side_spelt_otherwise(place, config.languages[1], config)
        if source and target:
            is_published = source.path in downloaded.values()
            if split == "train" and is_published:
                # Nobody can mend a checksummed download, so cleaning drops its undecodable pairs.
                source, target = (dataclasses.replace(f, strict=False) for f in (source, target))
            found.append(AlignedFiles((source, target), config.languages, is_published))
        elif Path(place).exists():
            own = _files_in(Path(place), config)
            found += _without_held_out(own) if split == "train" else own
        elif source or target:
            missing = _side_name(place, config.languages[1 if source else 0])
            raise MissingLanguageError(
                f"{missing} does not exist. Check `source_lang` and `target_lang`."
            )
        else:
            names = " and ".join(_side_name(place, lang) for lang in config.languages)
            raise MissingLanguageError(f"{place} does not exist, nor do {names}. Check the path.")
    files = [item for item in found if isinstance(item, TextFile)]
    by_first_file = {reader.files[0]: reader for reader in readers_for(files, config)}
    readers = (by_first_file.get(item) if isinstance(item, TextFile) else item for item in found)
    return [reader for reader in readers if reader]


def existing(path: str) -> Path:
    if not Path(path).is_file():
        problem = "is not a regular file" if Path(path).exists() else "does not exist"
        raise NmtError(f"{path} {problem}. Give a file on disk, which can be read more than once.")
    return Path(path)


def _contents(path: Path, encoding: str | None) -> list[TextFile] | None:
    """List the files in a folder or a zip archive. Return None for any other path."""
    if path.is_dir():
        return [TextFile(inner, encoding=encoding) for inner in sorted(path.glob("[!.]*"))]
    if path.suffix.lower() == ".zip" and path.is_file():
        return [TextFile(path, member, encoding) for member in zip_members(path)]
    return None


def _files_in(path: Path, config: CorpusConfig) -> list[TextFile]:
    if (contents := _contents(path, config.encoding)) is None:
        return [TextFile(existing(str(path)), encoding=config.encoding)]
    if not (data := data_among([file for file in contents if file.path.is_file()], config)):
        for file in contents:  # Beside data, Markdown files are skipped as its documentation.
            refuse_document(str(file), "", config.languages)
        raise NmtError(f"{path} holds no files of sentence pairs. Check the path.")
    return data


def _without_held_out(files: list[TextFile]) -> list[TextFile]:
    """Leave out the dev and test files of a folder that is divided into train, dev and test."""
    held_out = [
        file
        for file in files
        if _HELD_OUT_NAME.search(file.name) and not _TRAINING_NAME.search(file.name)
    ]
    is_divided = any(_TRAINING_NAME.search(file.name) for file in files)
    return [file for file in files if not (is_divided and file in held_out)]


def doubts_about(config: CorpusConfig, inputs: Inputs) -> Iterator[str]:
    """Yield warnings about what a user may not expect, above all of a folder or an archive."""
    if config.iwslt14 and "train" not in inputs:
        yield f"{config.train[0]} has no train.tags.de-en files, so only the test set is prepared."
    if config.treebank or config.iwslt14:
        return
    tables = [r.files[0] for own in inputs.values() for r in own if len(r.files) == 1]
    suffixes = {file.suffix for file in tables if not config.is_dictionary(file.path)}
    for key, is_used in settings_used_by(suffixes).items():
        if getattr(config, key) and not is_used:
            yield f"`corpus.{key}` has no effect on files of these formats."
    read_anywhere = set(files_of(inputs))
    for split, places in config.places.items():
        read = {file for reader in inputs.get(split, []) for file in reader.files}
        for place in (each for each in places if each != FLORES):
            contents = _contents(Path(place), config.encoding) or []
            taken = [file.name for file in contents if file in read]
            left = [f.name for f in contents if f not in read_anywhere and not is_paperwork(f)]
            if taken and left:
                yield f"{place}: not reading {', '.join(left[:10])}. Name what you need one by one."
            if split == "train" and (held := list(filter(_HELD_OUT_NAME.search, taken))):
                yield f"{place}: training on {', '.join(held[:10])} too. See `valid` and `test`."


def _side_name(prefix: str, lang: str) -> str:
    if prefix.startswith(BUNDLED):
        prefix = str(bundled(prefix.removeprefix(BUNDLED)))
    return as_pattern(prefix).replace(LANG, lang)


def _side(
    prefix: str, lang: str, config: CorpusConfig, downloaded: Mapping[str, Path]
) -> TextFile | None:
    name = _side_name(prefix, lang)
    archive, _, member = name.partition("/")
    if member and archive in downloaded:
        return TextFile(downloaded[archive], member, config.encoding)
    names = [name + ending for ending in ENDINGS]
    paths = [downloaded[name] for name in names if name in downloaded]
    paths += filter(Path.is_file, map(Path, names))
    return TextFile(paths[0], encoding=config.encoding) if paths else None


def _side_spelt_otherwise(prefix: str, lang: str, config: CorpusConfig) -> TextFile | None:
    path = in_any_spelling(prefix, lang, config.all_languages)
    return TextFile(path, encoding=config.encoding) if path else None


def _tree_files(place: str, encoding: str | None) -> list[TextFile]:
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
    return [TextFile(path, encoding=encoding) for path in sorted(paths)]


def _wsj_files(folder: Path) -> dict[str, list[TextFile]]:
    by_section: dict[int, dict[str, Path]] = {}
    for path in sorted(folder.rglob("*")):
        if match := re.fullmatch(r"wsj_(\d\d)\d\d\.mrg", path.name.lower()):
            by_section.setdefault(int(match[1]), {})[match[0]] = path
    wanted = [number for sections in WSJ_SECTIONS.values() for number in sections]
    if missing := [f"{number:02d}" for number in wanted if number not in by_section]:
        raise NmtError(
            f"{folder} has no wsj_NNNN.mrg files of section {', '.join(missing)}. Give the "
            "parsed/mrg/wsj folder of the Penn Treebank, or `treebank` and `train` for others."
        )
    return {
        split: [TextFile(path) for number in sections for path in by_section[number].values()]
        for split, sections in WSJ_SECTIONS.items()
    }
