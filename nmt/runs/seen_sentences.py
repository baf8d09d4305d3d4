"""Store which pairs a run left out, and the hashes of all sentences that it trained on."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import xxhash

from nmt.data.binarize import TokenFolder
from nmt.data.bpe import open_vocabulary
from nmt.data.token_files import Ints
from nmt.errors import NmtError
from nmt.runs.run import Run, run_around
from nmt.storage.files import file_hash, new_file, write_file
from nmt.storage.records import DamagedFileError
from nmt.text.overlap import Fingerprints, Hashes, SentenceSet, among_sorted

LEFT_OUT = "left-out.bin"
SENTENCES = "sentences.bin"
_NUMBER, _HASH = np.dtype("<u4"), np.dtype("<u8")
_BLOCK = 1 << 16  # This many hashes are in memory at once.


def store_left_out(run: Run, numbers: Ints) -> str | None:
    """Return the checksum for the run's record, or None if there is nothing to store."""
    if not len(numbers):
        return None
    write_file(run.folder / LEFT_OUT, numbers.astype(_NUMBER).tobytes())
    return file_hash(run.folder / LEFT_OUT)


def read_left_out(run: Run) -> Ints:
    """Return what `decontaminate` found when the run began."""
    path, checksum = run.folder / LEFT_OUT, run.read_record()["left_out"]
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
        found = [np.unique(block[among_sorted(block, wanted)]) for block in _sentences(run)]
    except (NmtError, OSError):
        return None
    return len(np.unique(lines[among_sorted(hashes, SentenceSet(found).hashes)] % len(sources)))


def inherited_sentences(model: str | None) -> Iterator[Hashes]:
    """Yield the hashes of the run that made `model`, since fine-tuning inherits what it saw."""
    if model and (parent := run_around(Path(model))):
        with contextlib.suppress(NmtError, OSError):
            yield from _sentences(parent)


def store_sentences(run: Run, blocks: Iterable[Hashes]) -> None:
    """Store the hashes with a checksum at their end, so they need no entry in the run's record."""
    digest = xxhash.xxh3_64()
    with new_file(run.folder / SENTENCES) as stream:
        for block in blocks:
            stream.write(data := block.astype(_HASH).tobytes())
            digest.update(data)
        stream.write(digest.digest())


def _sentences(run: Run) -> Iterator[Hashes]:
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
    vocabulary, left_out, start = open_vocabulary(folders[0].parent), set(read_left_out(run)), 0
    for folder in folders:
        sides = TokenFolder.open(folder, vocabulary).verified(vocabulary).sentences("train")
        for side, tokenizer in zip(sides, vocabulary, strict=True):
            lines = (
                tokenizer.decode(side[n]) for n in range(len(side)) if start + n not in left_out
            )
            while block := list(itertools.islice(lines, _BLOCK)):
                yield Fingerprints.of(block, vocabulary.source.tags).hashes
        start += len(sides[0])
    parent = run.read_config().train.init_from
    if parent and run.folder.resolve() not in Path(parent).resolve().parents:
        yield from inherited_sentences(parent)
