"""Draw validation and test sets from the training pairs, and keep their sentences out of training.

A sentence that is held out in one pair of languages is trained on in none.
"""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nmt.config.sections.corpus import HoldoutConfig
from nmt.config.settings import Config
from nmt.corpus.cleaning import DROPPED_PAIR, SPLITS, LanguagePair, Role
from nmt.corpus.filters import hash_source
from nmt.corpus.prepared import Corpus
from nmt.corpus.report import describe_kept_overlap
from nmt.corpus.whole_documents import by_majority, can_spare, lowest_groups, with_editions_joined
from nmt.errors import NmtError
from nmt.lexicon.rows import Mask
from nmt.storage.files import hash_text
from nmt.text.lines import read_lines
from nmt.text.overlap import Hashes, SentenceSet, among_sorted

Rows = NDArray[np.intp]

FEWEST_PAIRS = 40
_SHARE, _MOST_PAIRS = 20, 2000  # A set takes one pair in 20, up to a usual test set's size.
_MOST_TRANSLATIONS = 10  # A source with more would weigh too much in a small set.


class _Documents(NamedTuple):
    hashes: Hashes  # A pair without a document has 0.
    is_sure: Mask  # These pairs are not marked as doubtful.


def hold_out(
    pairs: Sequence[LanguagePair],
    validation_sets: list[str],
    config: Config,
    earlier: Corpus | None,
) -> None:
    """Fill in each pair's `assigned`. `earlier` is the corpus as it was last prepared."""
    pairs = [pair for pair in pairs if len(pair.assigned)]  # A data-bin may have test sets only.
    dropped_before = [pair.assigned == DROPPED_PAIR for pair in pairs]
    given = SentenceSet(pair.held_out.hashes for pair in pairs)
    if not config.cleaning.drop_overlap:
        _count_pairs_with(given, pairs)
    elif len(pairs) > 1:  # Cleaning has dropped only what overlaps with a pair's own sets.
        _drop_pairs_with(given, pairs)

    wanted = {pair: _wanted_sizes(pair, validation_sets, config.holdout) for pair in pairs}
    if any(wanted.values()):
        drawn = _draw_sets(wanted, config, earlier)
        for number, pair in enumerate(pairs):  # The draw drops only doubtful pairs.
            is_doubtful = (pair.assigned == DROPPED_PAIR) & (pair.places()["role"] == Role.DOUBTFUL)
            pair.record_dropped(is_doubtful & ~dropped_before[number], "doubtful")
            dropped_before[number] |= is_doubtful
        if config.cleaning.drop_overlap or config.corpus.is_multilingual:
            _drop_pairs_with(drawn, pairs)
    for pair, was_dropped in zip(pairs, dropped_before, strict=True):
        pair.record_dropped((pair.assigned == DROPPED_PAIR) & ~was_dropped, "held_out")


def _count_pairs_with(sentences: SentenceSet, pairs: Sequence[LanguagePair]) -> None:
    for pair in pairs:
        if count := int(np.sum(sentences.touches(pair.sentences()) & (pair.assigned == 0))):
            remedy = "To drop such pairs, give cleaning.drop_overlap=true."
            pair.findings["warnings"].append(f"{describe_kept_overlap(count)} {remedy}")


def _drop_pairs_with(sentences: SentenceSet, pairs: Sequence[LanguagePair]) -> None:
    for pair in pairs:
        pair.assigned[sentences.touches(pair.sentences()) & (pair.assigned == 0)] = DROPPED_PAIR
        if pair.assigned.all():
            remedy = "If the same targets are meant to recur, give cleaning.drop_overlap=false."
            if pair.corpus.is_multilingual:
                remedy = "Give smaller or other validation and test sets."
            raise NmtError(
                f"Every {pair.languages} training pair has a sentence that is held out. {remedy}"
            )


def _wanted_sizes(
    pair: LanguagePair, validation_sets: list[str], config: HoldoutConfig
) -> dict[str, int]:
    """Return the size of each set to draw. Any given validation set means that none is drawn."""
    given = {"valid" if split in validation_sets else split for split in pair.given}
    free = int(np.sum(_is_free(pair)))
    usual = min(_MOST_PAIRS, free // _SHARE) if free >= FEWEST_PAIRS else 0
    has_named_test = bool(given - set(SPLITS))
    sizes = {
        "valid": usual if config.valid is None else config.valid,
        "test": (0 if has_named_test else usual) if config.test is None else config.test,
    }
    sizes = {split: size for split, size in sizes.items() if size and split not in given}
    if sum(sizes.values()) >= free:
        raise NmtError(
            f"Holding out {sum(sizes.values()):,} of {free:,} pairs leaves none to train on. "
            "Lower holdout.valid and holdout.test."
        )
    return sizes


def _draw_sets(
    wanted: Mapping[LanguagePair, dict[str, int]], config: Config, earlier: Corpus | None
) -> SentenceSet:
    """Assign training pairs to sets of the `wanted` sizes, and return those sets' sentences."""
    has_new_seed = earlier and earlier.cleaning.get("holdout.seed", 1) != config.holdout.seed
    sources_before = functools.cache(functools.partial(_sources_in, earlier))
    drawn_before = functools.cache(
        lambda: earlier.drawn_sentences(config.tags) if earlier else SentenceSet()
    )
    # Where rows are multi-way, a pair of languages holds out the rows that the pairs before it held
    # out. Otherwise each pair would cost all the others some training text.
    taken = {split: SentenceSet() for split in SPLITS}
    taken["train"] = _trained_on_so_far(earlier, config.tags)
    for pair, sizes in wanted.items():
        is_free, sentences = _is_free(pair), pair.sentences()
        sources = pair.facts()["source"][is_free]
        language = pair.languages.source if config.corpus.is_multilingual else None
        was_in, in_this_draw = {}, {}
        for split in SPLITS:
            is_taken = taken[split].touches(sentences)[is_free]
            known = np.append(sources_before(split, language), sources[is_taken])
            was_in[split] = np.isin(sources, known)
            in_this_draw[split] = np.isin(sources, sources[is_taken]) & (split != "train")
        known_in, documents = in_this_draw if has_new_seed else was_in, _documents(pair, sizes)
        if documents:
            stays = np.all(among_sorted(sentences[is_free], drawn_before().hashes), axis=1)
            known_in = by_majority(known_in, documents.hashes, stays)
        assigned = _assign(sources, sizes, config.holdout, known_in, documents)
        if documents:
            held = documents.hashes[(assigned != 0) & (documents.hashes != 0)]
            pair.findings["held_out_documents"] = len(np.unique(held))
            # A doubtful pair would spoil the set, and in training it would split its document.
            assigned[(assigned != 0) & ~documents.is_sure & ~stays] = DROPPED_PAIR
        pair.assigned[is_free] = assigned
        if moved := np.count_nonzero(assigned[was_in["train"]] % DROPPED_PAIR):
            pair.findings["warnings"].append(
                f"{moved:,} of the held-out pairs were training text until now, so they cannot "
                "test a model that was trained before."
            )
        for split in sizes:
            own = sentences[pair.assigned == SPLITS.index(split)]
            taken[split] = SentenceSet([taken[split].hashes, own])
    return SentenceSet([taken["valid"].hashes, taken["test"].hashes])


def _is_free(pair: LanguagePair) -> Mask:
    """Mark the pairs that a set may take: those still in training, apart from a dictionary's."""
    return (pair.assigned == 0) & (pair.places()["role"] != Role.DICTIONARY)


def _documents(pair: LanguagePair, sizes: dict[str, int]) -> _Documents | None:
    """Return the documents of the free pairs, if there are any."""
    places, is_free = pair.places(), _is_free(pair)
    if not (sizes and places["document"].any()):
        return None
    sources, dropped = pair.facts()["source"], pair.dropped_from_documents()
    hashes = with_editions_joined(places["document"], sources, *dropped)[is_free]
    is_sure = places["role"][is_free] == Role.USUAL
    if not can_spare(hashes, sizes):
        pair.findings["warnings"].append(
            "There are too few documents to hold out whole ones, so single sentences are held "
            "out. Scores on them will be higher than on a new document."
        )
        hashes = np.zeros_like(hashes)
    return _Documents(hashes, is_sure)


def _sources_in(corpus: Corpus | None, split: str, language: str | None) -> Hashes:
    """Hash the training text or a drawn set, in `language` or else the first source language."""
    if not corpus or split not in corpus.splits or (split != "train" and split in corpus.inputs):
        return np.zeros(0, np.uint64)
    paths = corpus.files_in(split, language or corpus.directions[0].source)
    if not all(map(Path.exists, paths)) or set(paths) & set(corpus.edited_files(split)):
        paths = []
    tag = f"{corpus.source_tag} " if corpus.source_tag else ""
    lines = (line.removeprefix(tag) for path in paths for line in read_lines(path))
    return np.fromiter(map(hash_source, lines), np.uint64)


def _trained_on_so_far(corpus: Corpus | None, tags: Sequence[str]) -> SentenceSet:
    """Read the training text as it was last prepared, which earlier models may have seen."""
    if not corpus or "train" not in corpus.splits:
        return SentenceSet()
    edited = corpus.edited_files("train")
    paths = [path for path in corpus.text_files("train") if path.exists() and path not in edited]
    return SentenceSet.in_files(paths, [*tags, *filter(None, [corpus.source_tag])])


def _assign(
    sources: Hashes,
    sizes: dict[str, int],
    config: HoldoutConfig,
    was_in: dict[str, Mask],
    documents: _Documents | None,
) -> NDArray[np.uint8]:
    """Return each pair's index in `SPLITS`, with no source in two splits.

    Sources are ranked by a seeded hash, and the two sets come from opposite ends of the ranking, so
    the order of the input does not matter. A pair that `was_in` a set stays there, and a set grows
    from new sources. It takes earlier training text only if the set is new or its size was given.
    A pair with a document is ranked by that, so a set takes all of a document or nothing.
    """
    assigned = np.zeros(len(sources), np.uint8)
    documents = documents or _Documents(np.zeros_like(sources), np.ones(len(sources), bool))
    units = np.where(documents.hashes, documents.hashes, sources)
    ranks = (units ^ np.uint64(hash_text(str(config.seed)))) * np.uint64(0x9E3779B97F4A7C15)
    is_new = ~np.any(list(was_in.values()), axis=0)
    for split, size in sizes.items():
        keys, index = ranks if split == "valid" else ~ranks, SPLITS.index(split)
        is_asked = getattr(config, split) is not None
        # By default a set never shrinks. Neither here nor below may it take the last free pair.
        if not is_asked and np.count_nonzero(was_in[split]) < np.count_nonzero(assigned == 0):
            assigned[was_in[split]] = index
        pools = [was_in[split], is_new]
        if is_asked or not was_in[split].any():
            pools.append(was_in["train"])
        for pool in pools:
            rows = np.flatnonzero(pool & (assigned == 0))
            chosen = _filling(assigned == index, size, rows, keys, documents)
            if len(chosen) < np.count_nonzero(assigned == 0):
                assigned[chosen] = index
    return assigned


def _filling(is_held: Mask, size: int, rows: Rows, keys: Hashes, documents: _Documents) -> Rows:
    """Choose among `rows` what a set lacks of its `size`. A doubtful pair does not count.

    The documents get their share of the set, and other pairs fill the rest.
    """
    counts, has_one = documents.is_sure, documents.hashes != 0
    lacking, chosen = size - int(np.count_nonzero(is_held & counts)), rows[:0]
    if total := int(np.count_nonzero(has_one)):
        whole = rows[has_one[rows]]
        share = min(size, max(size * total // len(keys), total // _SHARE))
        wanted = min(lacking, share - int(np.count_nonzero(is_held & has_one & counts)))
        chosen = whole[lowest_groups(keys[whole], counts[whole], wanted, share, total)]
    rest = lacking - int(np.count_nonzero(counts[chosen]))
    return np.append(chosen, _lowest(keys, rows[(counts & ~has_one)[rows]], rest))


def _lowest(keys: Hashes, rows: Rows, size: int) -> Rows:
    """Return about `size` of `rows`, by lowest key. Rows that share a key stay together."""
    if size <= 0 or not len(rows):
        return rows[:0]
    nearest = min(len(rows), 100 * size) - 1
    rows = rows[keys[rows] <= np.partition(keys[rows], nearest)[nearest]]
    values, counts = np.unique(keys[rows], return_counts=True)
    usable = counts <= _MOST_TRANSLATIONS
    values, counts = values[usable], counts[usable]
    return rows[np.isin(keys[rows], values[counts.cumsum() - counts < size])]
