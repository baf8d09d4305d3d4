"""Drop the training pairs whose two sides do not belong together, before any set is held out."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from nmt.config.settings import Config
from nmt.corpus.cleaning import DROPPED_PAIR, LanguagePair, Role
from nmt.corpus.documents import Mining
from nmt.corpus.prepared import Corpus
from nmt.formats.reader import BLOCK_PAIRS
from nmt.lexicon.misalignment import PairScorer, find_misaligned
from nmt.lexicon.rows import Mask
from nmt.progress import counted
from nmt.text.overlap import SentenceSet, among_sorted

_SETTINGS = ("cleaning.drop_misaligned", "cleaning.filter_with")
_RUNS_LISTED = 5


def drop_misaligned(
    pairs: Sequence[LanguagePair], config: Config, earlier: Corpus | None, mining: Mining
) -> None:
    """Check each pair of languages by itself. `earlier` is the corpus as it was last prepared."""
    name = config.cleaning.filter_with
    if not (config.cleaning.drop_misaligned or name):
        return
    settled = _held_out_so_far(earlier, config)
    for pair in pairs:
        if len(pair.assigned):
            _check(pair, mining.load_scorer(name, pair.languages) if name else None, settled)


def _check(pair: LanguagePair, model: PairScorer | None, settled: SentenceSet) -> None:
    is_entry = pair.places()["role"] == Role.DICTIONARY
    rows = np.flatnonzero(~is_entry)

    def blocks() -> Iterator[tuple[Sequence[str], Sequence[str]]]:
        texts = pair.texts(~is_entry)
        while block := list(itertools.islice(texts, BLOCK_PAIRS)):
            yield [source for source, _ in block], [target for _, target in block]

    dictionary = list(pair.texts(is_entry))
    found = find_misaligned(blocks, model=model, dictionary=dictionary, reporter=pair.reporter)
    if found.doubt:
        pair.findings["alignment_doubt"] = found.doubt
        return
    is_wrong = np.zeros(len(pair.assigned), bool)
    is_wrong[rows] = found.is_misaligned
    _spare(is_wrong, pair, settled)
    pair.assigned[is_wrong] = DROPPED_PAIR
    pair.record_dropped(is_wrong, "misaligned")
    for run in sorted(found.shifted_runs, key=len, reverse=True)[:_RUNS_LISTED]:
        (file, line), (last_file, last) = pair.places_of(rows[[run[0], run[-1]]])
        end = f"line {last:,}{'' if last_file == file else f' of {last_file}'}"
        pair.findings["warnings"].append(
            f"{file}: from line {line:,} to {end}, the targets are one line off, so "
            f"{counted(len(run), 'pair')} are dropped. Look for a missing or extra line there."
        )


def _held_out_so_far(earlier: Corpus | None, config: Config) -> SentenceSet:
    """Read the sets that were drawn before, unless the user has now asked for another check."""
    asked = [config.cleaning.drop_misaligned or None, config.cleaning.filter_with]
    if not earlier or [earlier.cleaning.get(key) for key in _SETTINGS] != asked:
        return SentenceSet()
    return earlier.drawn_sentences(config.tags)


def _spare(is_wrong: Mask, pair: LanguagePair, settled: SentenceSet) -> None:
    """Keep the pairs that were held out, since more text must not change a test set."""
    rows = np.flatnonzero(is_wrong)
    spared = rows[among_sorted(pair.sentences()[rows], settled.hashes).all(1)]
    is_wrong[spared] = False
    if len(spared):
        pair.findings["warnings"].append(
            f"Of the pairs that were held out before, {len(spared):,} now look misaligned. They "
            "stay, so that scores remain comparable. A corpus of another name would lack them."
        )
