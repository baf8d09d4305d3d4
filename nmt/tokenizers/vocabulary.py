"""Store a vocabulary in a folder, and load it again with its hash checked."""

from pathlib import Path
from typing import Any

from nmt.errors import NmtError
from nmt.storage.files import refuse_lfs_pointer
from nmt.storage.records import DamagedFileError
from nmt.tokenizers.base import Tokenizer, Vocabulary
from nmt.tokenizers.imported import ImportedTokenizer
from nmt.tokenizers.presplit import PresplitTokenizer
from nmt.tokenizers.subwords import SentencePieceTokenizer
from nmt.tokenizers.trees import TreeTokenizer

_KINDS: dict[str, type[Tokenizer]] = {
    tokenizer.kind: tokenizer
    for tokenizer in (SentencePieceTokenizer, TreeTokenizer, ImportedTokenizer, PresplitTokenizer)
}


def write_vocabulary(vocabulary: Vocabulary, folder: Path) -> dict[str, Any]:
    """Write the tokenizers' files. Return the description that `load_vocabulary` needs."""
    joint = vocabulary.source.hash == vocabulary.target.hash
    description: dict[str, Any] = {"hash": vocabulary.hash}
    for side, tokenizer in vocabulary._asdict().items():
        files = {(name if joint else f"{side}.{name}"): d for name, d in tokenizer.files().items()}
        for name, data in files.items():
            (folder / name).write_bytes(data)
        description[side] = {"kind": tokenizer.kind, "files": list(files)}
    return description


def load_vocabulary(description: Any, described_in: Path) -> Vocabulary:
    """Load the tokenizers whose files lie beside `described_in`."""
    try:
        source = _load_tokenizer(description["source"], described_in)
        joint = description["source"] == description["target"]
        target = source if joint else _load_tokenizer(description["target"], described_in)
        vocabulary, expected = Vocabulary(source, target), description["hash"]
    except (KeyError, TypeError, IndexError):
        raise DamagedFileError(described_in, "its vocabulary entry is incomplete") from None
    if vocabulary.hash != expected:
        names = dict.fromkeys([*description["source"]["files"], *description["target"]["files"]])
        files = " and ".join(str(described_in.parent / name) for name in names)
        raise NmtError(
            f"The subwords in {files} have the hash {vocabulary.hash}, but "
            f"{described_in} expects {expected}. Put the original files back: with another "
            "vocabulary, ids stand for other words."
        )
    return vocabulary


def _load_tokenizer(entry: dict[str, Any], described_in: Path) -> Tokenizer:
    if entry["kind"] not in _KINDS:
        raise NmtError(f"{described_in} needs the tokenizer {entry['kind']!r}. Upgrade nmt.")
    paths = [described_in.with_name(Path(name).name) for name in entry["files"]]
    for path in paths:
        if not path.exists():
            raise NmtError(f"{path} is missing. Copy the whole folder, with its subword model.")
        refuse_lfs_pointer(path)
    return _KINDS[entry["kind"]].load(paths)
