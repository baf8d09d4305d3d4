"""Which sources a run was trained on, so that a score can say if its test set was among them."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nmt.corpus.cleaning import Hashes
from nmt.data.binarize import TokenFolder
from nmt.data.bpe import open_vocabulary
from nmt.data.token_files import Sentences
from nmt.errors import NmtError
from nmt.model.config import CONFIG, read_description
from nmt.storage.files import file_hash, write_file
from nmt.storage.workspace import Workspace
from nmt.tokenizers.vocabulary import load_vocabulary
from nmt.training.run import RECORD, Run

SEEN = "seen.bin"


def record_seen(run: Run, folders: Sequence[TokenFolder], init_from: str | None) -> str:
    """Store a hash of each training source, and return the file's checksum.

    A fine-tuned model has also seen the text of the run that it started from.
    """
    parts = [folder.sentences("train")[0].hashes() for folder in folders]
    for place in Path(init_from).parents[:2] if init_from else ():
        if (place / RECORD).exists():
            with contextlib.suppress(NmtError, OSError):
                parts.append(_seen_by(Run(place), Workspace(place.parents[1])))
    write_file(run.folder / SEEN, np.unique(np.concatenate(parts)).astype("<u8").tobytes())
    return file_hash(run.folder / SEEN)


def count_seen(run: Run, workspace: Workspace, sources: Sequence[str]) -> int | None:
    """How many of `sources` the run trained on. None if that can no longer be known."""
    try:
        seen = _seen_by(run, workspace)
    except (NmtError, OSError):
        return None
    model = run.model()
    tokenizer = load_vocabulary(read_description(model)["vocabulary"], model / CONFIG).source
    ids = tokenizer.encode([line.strip() for line in sources if line.strip()])
    if not ids:
        return 0
    hashes = Sentences.from_lists(ids, tokenizer.eos_id).hashes()
    return int(np.count_nonzero(seen.take(seen.searchsorted(hashes), mode="clip") == hashes))


def _seen_by(run: Run, workspace: Workspace) -> Hashes:
    """In order. A run of an earlier release, or with a damaged list, still has its token files."""
    record, path = run.read_record(), run.folder / SEEN
    if path.exists() and file_hash(path) == record.get("seen"):
        return np.memmap(path, "<u8", "r")
    folders = [workspace.root / each for each in record["tokens"]]
    vocabulary = open_vocabulary(folders[0].parent)
    tokens = [TokenFolder.open(each, vocabulary).verified(vocabulary) for each in folders]
    return np.unique(np.concatenate([each.sentences("train")[0].hashes() for each in tokens]))
