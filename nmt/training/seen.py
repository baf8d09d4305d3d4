"""Which sources a run was trained on, so that a score can say if its test set was among them."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nmt.corpus.cleaning import Hashes, among_sorted
from nmt.data.binarize import TokenFolder
from nmt.data.bpe import open_vocabulary
from nmt.data.token_files import Sentences
from nmt.errors import NmtError
from nmt.model.config import CONFIG, read_description
from nmt.storage.files import file_hash, write_file
from nmt.tokenizers.vocabulary import load_vocabulary
from nmt.training.run import RECORD, Run

SEEN = "seen.bin"


def record_seen(run: Run, folders: Sequence[TokenFolder], init_from: str | None) -> str:
    """Store a hash of each training source, and return the file's checksum.

    A fine-tuned model has also seen the text of the run that it started from.
    """
    parts = list(map(_hashes_of, folders))
    if init_from and (parent := run_around(Path(init_from))):
        with contextlib.suppress(NmtError, OSError):
            parts.append(_seen_by(parent))
    write_file(run.folder / SEEN, np.unique(np.concatenate(parts)).astype("<u8").tobytes())
    return file_hash(run.folder / SEEN)


def count_seen(run: Run, sources: Sequence[str]) -> int | None:
    """How many of `sources` the run trained on. None if that can no longer be known."""
    try:
        seen = _seen_by(run)
    except (NmtError, OSError):
        return None
    model = run.model()
    tokenizer = load_vocabulary(read_description(model)["vocabulary"], model / CONFIG).source
    bare = [text for line in sources if (text := tokenizer.split_tag(line.strip())[1])]
    if not bare:
        return 0
    is_seen = np.zeros(len(bare), bool)
    # A source counts as seen with any tag, as when back-translation has marked it.
    for tag in ["", *tokenizer.tags]:
        ids = tokenizer.encode([f"{tag} {text}".lstrip() for text in bare])
        hashes = Sentences.from_lists(ids, tokenizer.eos_id).hashes()
        is_seen |= among_sorted(hashes, seen)
    return int(is_seen.sum())


def run_around(model: Path) -> Run | None:
    """The run that a model folder lies in, as its `best` or a checkpoint does."""
    places = model.resolve().parents[:2]
    return next((Run(place) for place in places if (place / RECORD).exists()), None)


def _hashes_of(folder: TokenFolder) -> Hashes:
    """In a multilingual corpus the targets count too, since any language may become a source."""
    sources, targets = folder.sentences("train")
    if len(folder.sizes("train")) == 1:
        return sources.hashes()
    return np.concatenate([sources.hashes(), targets.hashes()])


def _seen_by(run: Run) -> Hashes:
    """In order. A run of an earlier release, or with a damaged list, still has its token files."""
    record, path = run.read_record(), run.folder / SEEN
    if path.exists() and file_hash(path) == record.get("seen"):
        return np.memmap(path, "<u8", "r")
    folders = [run.folder.parents[1] / each for each in record["tokens"]]
    vocabulary = open_vocabulary(folders[0].parent)
    tokens = [TokenFolder.open(each, vocabulary).verified(vocabulary) for each in folders]
    return np.unique(np.concatenate(list(map(_hashes_of, tokens))))
