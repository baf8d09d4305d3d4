"""Keep held-out text out of a run.

Every pair of every corpus and direction passes `decontaminate` before a new run's first update.
The text is read in blocks and its hashes stay on disk, so memory does not grow with it.
"""

import contextlib
import functools
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from nmt.config.settings import Config
from nmt.corpus.prepared import Corpus
from nmt.corpus.report import describe_kept_overlap
from nmt.data.token_files import Ints, Sentences
from nmt.progress import Reporter, counted
from nmt.runs.run import Run
from nmt.runs.seen_sentences import inherited_sentences, store_sentences
from nmt.runtime.processes import map_on_all_cores
from nmt.text.lines import read_file_blocks
from nmt.text.overlap import Fingerprints, Hashes, SentenceSet, among_sorted

_BLOCK = 1 << 16  # This many pairs are in memory at once.


def decontaminate(
    run: Run, corpora: Sequence[Corpus], config: Config, tags: Sequence[str], reporter: Reporter
) -> Ints:
    """Find the pairs that have a sentence of the first corpus's validation or test sets.

    This returns their numbers, which count through all corpora, and stores in the run
    the hashes of all other pairs, and those of the run that this one is fine-tuned from.
    """
    main = corpora[0]
    main.refuse_edits()
    held_out, enforced = (
        SentenceSet.overlapping(main.text_files(*own), tags)
        for own in (main.held_out_splits, _enforced(main, config))
    )
    left_out: list[Ints] = []

    def trained_on() -> Iterator[Hashes]:
        start = 0
        for corpus in corpora:
            leaks, overlap = [], 0
            banned = enforced if corpus is main else held_out
            for first, (hashes, pairs) in _training_pairs(corpus, tags, run.folder):
                leaking = np.unique(pairs[among_sorted(hashes, banned.hashes)])
                leaks.append(start + first + leaking)
                is_kept = np.isin(pairs, leaking, invert=True)
                overlap += len(np.unique(pairs[is_kept & among_sorted(hashes, held_out.hashes)]))
                yield hashes[is_kept]
            left_out.append(np.concatenate(leaks))
            if count := len(left_out[-1]):
                reporter.note(
                    f"Leaving out {counted(count, 'pair')} of {corpus.name}: a side is in a "
                    f"validation or test set of {main.name}."
                )
            if overlap:
                reporter.warn(describe_kept_overlap(overlap))
            start += corpus.splits["train"]
        yield from inherited_sentences(config.train.init_from)

    store_sentences(run, trained_on())
    return np.concatenate(left_out)


def _enforced(corpus: Corpus, config: Config) -> list[str]:
    """List the splits that the corpus's own pairs must stay clear of.

    A published benchmark keeps its training set, and so does a corpus whose user asked for that. A
    split that was made from the training files is a deliberate check that a model can learn them.
    """
    is_published = config.corpus.downloads or corpus.treebank
    was_never_checked = "cleaning.drop_overlap" in corpus.kept_settings and not is_published
    if not (config.cleaning.drop_overlap or was_never_checked):
        return []
    training_files = set(corpus.inputs.get("train", {}))

    def is_the_training_text(split: str) -> bool:
        # A multilingual corpus may have such a split for only some of its pairs of languages.
        own = set(corpus.inputs.get(split, {}))
        return bool(own) and (
            own <= training_files if corpus.is_multilingual else own == training_files
        )

    return [split for split in corpus.held_out_splits if not is_the_training_text(split)]


def _hashed_lines(
    path: Path, tags: Sequence[str], hashes: IO[bytes], starts: IO[bytes]
) -> Sentences:
    """Write the fingerprints of a file's lines to two temporary files, and map those to memory."""
    total = 0
    starts.write(np.int64(total).tobytes())
    fingerprints = functools.partial(Fingerprints.of, tags=tags)
    for found in map_on_all_cores(fingerprints, read_file_blocks(path)):
        hashes.write(found.hashes.tobytes())
        starts.write((total + np.bincount(found.lines).cumsum()).tobytes())
        total += len(found.hashes)
    hashes.flush()
    starts.flush()
    return Sentences(np.memmap(hashes, np.int64, "r"), np.memmap(starts, np.int64, "r"))


def _training_pairs(
    corpus: Corpus, tags: Sequence[str], scratch: Path
) -> Iterator[tuple[int, Fingerprints]]:
    """Yield blocks of pairs, each with the number that its first pair has in the token files."""
    with contextlib.ExitStack() as stack:
        files = {}
        for path in corpus.text_files("train"):  # Several directions may share a file.
            streams = [stack.enter_context(tempfile.TemporaryFile(dir=scratch)) for _ in range(2)]
            files[path] = _hashed_lines(path, tags, *streams)
        first = 0
        for direction in corpus.directions_of("train"):
            bitext = corpus.bitext("train", direction)
            for start in range(0, bitext.pairs, _BLOCK):
                sources, targets = bitext.line_numbers(start, start + _BLOCK).T
                sides = files[bitext.source].gather(sources), files[bitext.target].gather(targets)
                hashes, counts = map(np.concatenate, zip(*sides, strict=True))
                pairs = np.tile(np.arange(len(sources)), 2).repeat(counts)
                yield first + start, Fingerprints(hashes.view(np.uint64), pairs)
            first += bitext.pairs
