"""Keep held-out text out of a run.

Every pair of every corpus and direction passes `decontaminate` before a run trains on it.
The text is read in blocks and its hashes stay on disk, so memory does not grow with it.
"""

import contextlib
import functools
import itertools
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import numpy as np

from nmt.config.settings import Config
from nmt.corpus.prepared import Corpus
from nmt.corpus.report import describe_kept_overlap
from nmt.data.array_files import ArrayFile, SentenceFiles
from nmt.data.token_files import Ints
from nmt.progress import Reporter, counted
from nmt.runs.run import Run
from nmt.runs.seen_sentences import inherited_sentences, sentences_of, store_sentences
from nmt.runtime.processes import map_on_all_cores
from nmt.text.lines import read_file_blocks
from nmt.text.overlap import Fingerprints, Hashes, SentenceSet, among_sorted

_BLOCK = 1 << 16  # This many pairs are in memory at once.


def decontaminate(
    run: Run,
    corpora: Sequence[Corpus],
    watched: Sequence[Path],
    config: Config,
    tags: Sequence[str],
    reporter: Reporter,
) -> list[Ints]:
    """Find the pairs that have a sentence of the first corpus's held-out sets, or of `watched`.

    This returns their numbers in each corpus, and stores in the run the hashes of all other pairs,
    and those of the run that this one is fine-tuned from.
    """
    main = corpora[0]
    main.refuse_edits()
    held_out, enforced = (
        SentenceSet.overlapping([*main.text_files(*own), *watched], tags)
        for own in (main.held_out_splits, _enforced(main, config))
    )
    check = _Check(run, main.name, held_out, tags, reporter)
    own = (check.kept(corpus, enforced if corpus is main else held_out) for corpus in corpora)
    store_sentences(run, itertools.chain(*own, inherited_sentences(config.train.init_from)))
    return check.left_out


def decontaminate_additions(
    run: Run,
    main: Corpus,
    added: Sequence[Corpus],
    validated: Sequence[Path],
    tags: Sequence[str],
    reporter: Reporter,
) -> list[Ints]:
    """Do the same for corpora that join a run later. It validates on the files `validated`."""
    main.refuse_edits(*main.held_out_splits)
    held_out = SentenceSet.overlapping([*main.text_files(*main.held_out_splits), *validated], tags)
    check = _Check(run, main.name, held_out, tags, reporter)
    own = (check.kept(corpus, held_out) for corpus in added)
    store_sentences(run, itertools.chain(sentences_of(run), *own))
    return check.left_out


@dataclass
class _Check:
    run: Run
    main: str
    held_out: SentenceSet
    tags: Sequence[str]
    reporter: Reporter
    left_out: list[Ints] = field(default_factory=list)  # Each corpus that was read has an entry.

    @property
    def or_watched(self) -> str:
        return ", or is watched" if (self.run.folder / "watched").exists() else ""

    def kept(self, corpus: Corpus, banned: SentenceSet) -> Iterator[Hashes]:
        """Yield the hashes of the pairs without a `banned` sentence, and note the other pairs."""
        leaks, overlap = [], 0
        for first, (hashes, pairs) in _training_pairs(corpus, self.tags, self.run.folder):
            leaking = np.unique(pairs[among_sorted(hashes, banned.hashes)])
            leaks.append(first + leaking)
            is_kept = np.isin(pairs, leaking, invert=True)
            overlap += len(np.unique(pairs[is_kept & among_sorted(hashes, self.held_out.hashes)]))
            yield hashes[is_kept]
        self.left_out.append(np.concatenate(leaks))
        if count := len(self.left_out[-1]):
            self.reporter.note(
                f"Leaving out {counted(count, 'pair')} of {corpus.name}: a side is in a "
                f"validation or test set of {self.main}{self.or_watched}."
            )
        if overlap:
            self.reporter.warn(describe_kept_overlap(overlap))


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
) -> SentenceFiles:
    """Write the fingerprints of a file's lines to two temporary files, and open those to read."""
    total = 0
    starts.write(np.int64(total).tobytes())
    fingerprints = functools.partial(Fingerprints.of, tags=tags)
    for found in map_on_all_cores(fingerprints, read_file_blocks(path)):
        hashes.write(found.hashes.tobytes())
        starts.write((total + np.bincount(found.lines).cumsum()).tobytes())
        total += len(found.hashes)
    hashes.flush()
    starts.flush()
    return SentenceFiles(ArrayFile(hashes, np.int64), ArrayFile(starts, np.int64))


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
                sides = files[bitext.source].take(sources), files[bitext.target].take(targets)
                hashes = np.concatenate([side.ids for side in sides])
                counts = np.concatenate([side.lengths() for side in sides])
                pairs = np.tile(np.arange(len(sources)), 2).repeat(counts)
                yield first + start, Fingerprints(hashes.view(np.uint64), pairs)
            first += bitext.pairs
