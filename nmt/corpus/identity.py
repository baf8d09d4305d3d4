"""What a prepared corpus was made from, so that it is made again only when that changes."""

from pathlib import Path
from typing import Any

from nmt.config import Config, CorpusConfig
from nmt.corpus.files import TextFile
from nmt.corpus.inputs import Inputs, find_inputs
from nmt.corpus.prepared import FORMAT_1_SETTINGS
from nmt.schema import as_flat
from nmt.storage import content_hash, file_hash

_LIMITS = ("max_words", "max_ratio")


def deciding_settings(config: Config) -> dict[str, Any]:
    """Those that decide, with the files, what the splits hold."""
    flat = as_flat(config)
    changed = {key: flat[key] for key, old in FORMAT_1_SETTINGS.items() if flat[key] != old}
    return {name: flat[f"cleaning.{name}"] for name in _LIMITS} | changed


def files_of(inputs: Inputs, *splits: str) -> list[TextFile]:
    return [file for split in splits or inputs for reader in inputs[split] for file in reader.files]


def _unfetched(config: CorpusConfig) -> tuple[Inputs, dict[Path, str]]:
    """The inputs with a made-up path for each download, and the checksum behind each such path."""
    paths = {name: Path("<download>", name) for name in config.downloads}
    return find_inputs(config, paths), {paths[n]: d.checksum for n, d in config.downloads.items()}


def fingerprint_of(config: Config) -> str:
    """Downloads count by checksum, and are not fetched."""
    corpus = config.corpus
    inputs, checksums = _unfetched(corpus)
    files = {
        split: [
            (checksums.get(f.path) or file_hash(f.path), f.member) for f in files_of(inputs, split)
        ]
        for split in inputs
    }
    return content_hash(corpus.languages, corpus.treebank, files, deciding_settings(config))


def own_files(config: CorpusConfig) -> dict[str, dict[str, str]]:
    """By split, the hash of each file that is not a download."""
    inputs, checksums = _unfetched(config)
    own = {s: [f.path for f in files_of(inputs, s) if f.path not in checksums] for s in inputs}
    return {split: {str(p.absolute()): file_hash(p) for p in paths} for split, paths in own.items()}
