"""Store which pairs a run left out, and the hashes of all sentences that it trained on."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import xxhash

from nmt.data.array_files import SentenceFiles
from nmt.data.binarize import DESCRIPTION, TokenFolder
from nmt.data.bpe import open_vocabulary
from nmt.data.token_files import Ints
from nmt.errors import NmtError
from nmt.runs.run import Run, run_around
from nmt.storage.files import content_hash, file_hash, new_file, write_file
from nmt.storage.records import DamagedFileError, read_record
from nmt.text.overlap import Fingerprints, Hashes, SentenceSet, among_sorted

SENTENCES = "sentences.bin"
_NUMBER, _HASH = np.dtype("<u4"), np.dtype("<u8")
_BLOCK = 1 << 16  # This many hashes are in memory at once.


def store_left_out(run: Run, corpus: int, numbers: Ints) -> str | None:
    """Return the checksum for the run's record, or None if there is nothing to store."""
    if not len(numbers):
        return None
    write_file(path := _left_out_file(run, corpus), numbers.astype(_NUMBER).tobytes())
    return file_hash(path)


def read_left_out(run: Run) -> list[Ints]:
    """Return the numbers of the pairs that the run leaves out of each of its corpora."""
    record = run.read_record()
    if entries := record["corpora"]:
        return [_read_numbers(_left_out_file(run, n), e["left_out"]) for n, e in enumerate(entries)]
    # nmt 0.10 kept one file of the held-out pairs, and numbered them through all corpora.
    numbers = _read_numbers(run.folder / "left-out.bin", record["left_out"])
    descriptions = (read_record(run.folder.parents[1] / p / DESCRIPTION) for p in record["tokens"])
    sizes = (each["splits"]["train"]["pairs"] for each in descriptions)
    spans = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [numbers[(start <= numbers) & (numbers < end)] - start for start, end in spans]


def hash_of_numbers(held_out: Sequence[Ints], sizes: Sequence[int]) -> str | None:
    """Hash the held-out pairs of corpora with these sizes, so that runs can be compared."""
    starts = itertools.accumulate(sizes, initial=0)
    numbers = np.concatenate([own + start for own, start in zip(held_out, starts, strict=False)])
    return content_hash(numbers.astype(_NUMBER).tobytes()) if len(numbers) else None


def _left_out_file(run: Run, corpus: int) -> Path:
    return run.folder / f"left-out-{corpus}.bin"


def _read_numbers(path: Path, checksum: str | None) -> Ints:
    if not checksum:
        return np.zeros(0, _NUMBER)
    if not path.exists() or file_hash(path) != checksum:
        raise DamagedFileError(path, "it does not match its checksum")
    return np.fromfile(path, _NUMBER)


def count_trained_on(
    run: Run, sources: Sequence[str], targets: Sequence[str], tags: Sequence[str]
) -> int | None:
    """Count the pairs of which the run has seen a side. None means that this cannot be known."""
    hashes, lines = Fingerprints.of([*sources, *targets], tags).matching()
    wanted = SentenceSet([hashes]).hashes
    try:
        found = [np.unique(block[among_sorted(block, wanted)]) for block in sentences_of(run)]
    except (NmtError, OSError):
        return None
    return len(np.unique(lines[among_sorted(hashes, SentenceSet(found).hashes)] % len(sources)))


def inherited_sentences(model: str | None) -> Iterator[Hashes]:
    """Yield the hashes of the run that made `model`, since fine-tuning inherits what it saw."""
    if model and (parent := run_around(Path(model))):
        with contextlib.suppress(NmtError, OSError):
            yield from sentences_of(parent)


def store_sentences(run: Run, blocks: Iterable[Hashes]) -> None:
    """Store the hashes with a checksum at their end, so they need no entry in the run's record."""
    digest = xxhash.xxh3_64()
    with new_file(run.folder / SENTENCES) as stream:
        for block in blocks:
            stream.write(data := block.astype(_HASH).tobytes())
            digest.update(data)
        stream.write(digest.digest())


def sentences_of(run: Run) -> Iterator[Hashes]:
    """Yield the hashes of the run's training text. If they are lost, its token files give them."""
    path = run.folder / SENTENCES
    if not _is_sound(path):
        try:
            store_sentences(run, _from_token_files(run))
        except OSError:  # The run may be read-only.
            yield from _from_token_files(run)
            return
    count = path.stat().st_size // _HASH.itemsize - 1
    for start in range(0, count, _BLOCK):
        yield np.fromfile(path, _HASH, min(_BLOCK, count - start), offset=start * _HASH.itemsize)


def _is_sound(path: Path) -> bool:
    digest = xxhash.xxh3_64()
    if not path.exists() or (end := path.stat().st_size - digest.digest_size) < 0:
        return False
    with path.open("rb") as stream:
        while block := stream.read(min(end - stream.tell(), 1 << 22)):
            digest.update(block)
        return stream.read() == digest.digest()


def _from_token_files(run: Run) -> Iterator[Hashes]:
    folders = [run.folder.parents[1] / each for each in run.read_record()["tokens"]]
    vocabulary = open_vocabulary(folders[0].parent)
    for folder, left_out in zip(folders, read_left_out(run), strict=True):
        sides = TokenFolder.open(folder, vocabulary).verified(vocabulary).sentences("train")
        for side, tokenizer in zip(sides, vocabulary, strict=True):
            for numbers, block in SentenceFiles.of(side).blocks(len(side)):
                rows = np.flatnonzero(np.isin(numbers, left_out, invert=True)).tolist()
                lines = [tokenizer.decode(block[row]) for row in rows]
                yield Fingerprints.of(lines, vocabulary.source.tags).hashes
    parent = run.read_config().train.init_from
    if parent and run.folder.resolve() not in Path(parent).resolve().parents:
        yield from inherited_sentences(parent)
