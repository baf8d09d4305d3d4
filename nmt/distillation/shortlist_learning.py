"""Learn a model's lexical shortlist from training pairs, with IBM Model 1 (Brown et al., 1993).

That model says that each target piece is the translation of one piece of its source, or of none. It
learns P(target piece | source piece) from sentence pairs alone, by expectation maximisation.
"""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nmt.corpus.bitext import Bitext
from nmt.corpus.prepared import Corpus
from nmt.data.token_files import Ints, Sentences, positions_within
from nmt.errors import NmtError
from nmt.model.folder import ModelFolder
from nmt.model.shortlist import Shortlist, Shortlists
from nmt.progress import Reporter, Silent, counted
from nmt.text.directions import Direction, listed
from nmt.tokenizers.base import Vocabulary

# Common pieces cost the search far less than a sentence's own: one matrix product serves all rows.
COMMON = 512  # Every sentence gets this many of the most frequent target pieces.
FOR_A_PIECE = 16  # Each source piece adds at most this many of its translations.
LEAST_PROBABILITY = 0.005  # A translation must be at least this likely to be added.
MOST_PAIRS = 300_000  # About this many pairs at most are sampled for each target language.
_ITERATIONS = 3
_LONGEST = 256  # Sides are cut to this many tokens, since a pair costs the product of its lengths.
_LINKS_AT_ONCE = 1 << 22


class Lexicon(NamedTuple):
    """This sparse table holds a number for each pair of pieces that occur together."""

    keys: Ints  # The keys are sorted. Each is source id * target vocabulary size + target id.
    values: np.ndarray


def learn_shortlist(model: ModelFolder, corpus: Corpus, path: Path, reporter: Reporter) -> None:
    """Learn shortlists from the corpus's pairs in the model's directions. Write them to `path`."""
    languages, vocabulary = model.languages, model.vocabulary
    if vocabulary.target.brackets is not None:
        raise NmtError("A parser has too few symbols to need `search.shortlist`. Leave it out.")
    corpus.check("train", reporter)
    bitexts: dict[str, list[Bitext]] = {}
    directions = []
    for direction in filter(languages.translates, corpus.directions_of("train")):
        chosen = languages.choose(*direction, Silent())
        directions.append(Direction(direction.source, chosen.target or direction.target))
        bitexts.setdefault(directions[-1].target, []).append(corpus.bitext("train", direction))
    if not directions:
        raise NmtError(
            f"{model} cannot learn a shortlist from {corpus.name}, which is "
            f"{listed(corpus.directions)}. Name a `corpus` in the model's languages."
        )
    by_target = {}
    for target, own in bitexts.items():
        sources, targets = _sample(own, vocabulary)
        reporter.note(f"Learning a shortlist for {target} from {counted(len(sources), 'pair')}.")
        sizes = vocabulary.source.size, vocabulary.target.size
        by_target[target] = shortlist_of(sources, targets, *sizes)
    Shortlists(by_target, directions, corpus.fingerprint("train")).write(path, vocabulary)
    reporter.note(f"Wrote {path}.")


def _sample(bitexts: Sequence[Bitext], vocabulary: Vocabulary) -> tuple[Sentences, Sentences]:
    """Draw random pairs from the whole text, and return their two sides as the model's ids."""
    share, random = MOST_PAIRS / sum(each.pairs for each in bitexts), np.random.default_rng(0)
    sides: tuple[list[list[int]], list[list[int]]] = [], []
    for block in itertools.chain.from_iterable(each.blocks() for each in bitexts):
        is_drawn = random.random(len(block[0])) < share
        for side, tokenizer, lines in zip(sides, vocabulary, block, strict=True):
            drawn = list(map(tokenizer.in_own_form, itertools.compress(lines, is_drawn)))
            side += [ids[:_LONGEST] for ids in tokenizer.encode(drawn)]
    return (
        Sentences.from_lists(sides[0], vocabulary.source.eos_id),
        Sentences.from_lists(sides[1], vocabulary.target.eos_id),
    )


def shortlist_of(
    sources: Sentences, targets: Sentences, source_size: int, target_size: int
) -> Shortlist:
    counts = np.bincount(targets.ids, minlength=target_size)
    common = np.argsort(-counts, kind="stable")[: min(COMMON, np.count_nonzero(counts))]
    keys, probabilities = translation_probabilities(sources, targets, target_size, _ITERATIONS)
    source, target = np.divmod(keys, target_size)
    is_wanted = (probabilities >= LEAST_PROBABILITY) & ~np.isin(target, common)
    source, target, probabilities = source[is_wanted], target[is_wanted], probabilities[is_wanted]

    best_first = np.lexsort((-probabilities, source))
    sizes = np.bincount(source, minlength=source_size)
    kept = target[best_first][positions_within(sizes) < FOR_A_PIECE]
    return Shortlist(common, Sentences(kept, np.append(0, sizes.clip(max=FOR_A_PIECE).cumsum())))


def translation_probabilities(
    sources: Sentences, targets: Sentences, target_size: int, iterations: int
) -> Lexicon:
    """Estimate P(target piece | source piece). The source's EOS token serves as the NULL word."""
    lexicon = None
    for _ in range(iterations):
        found: list[Lexicon] = []
        for keys, tokens in _links(sources, targets, target_size):
            distinct, places = np.unique(keys, return_inverse=True)
            weights = np.ones(len(keys))  # At first all translations are equally likely.
            if lexicon:
                weights = lexicon.values[lexicon.keys.searchsorted(distinct)][places]
            # Each target token is one count, shared among the source tokens that could explain it.
            shares = weights / np.bincount(tokens, weights)[tokens]
            found.append(Lexicon(distinct, np.bincount(places, shares)))
            if sum(len(each.keys) for each in found[1:]) > len(found[0].keys):
                found = [_summed(found)]
        keys, counts = _summed(found)
        source = keys // target_size
        lexicon = Lexicon(keys, counts / np.bincount(source, counts)[source])
    assert lexicon
    return lexicon


def _links(sources: Sentences, targets: Sentences, target_size: int) -> Iterator[tuple[Ints, Ints]]:
    """Yield the key and the target token's index for each source-target link within a pair."""
    links = (sources.lengths().astype(np.int64) * targets.lengths()).cumsum()
    cuts = np.flatnonzero(np.diff(links // _LINKS_AT_ONCE)) + 1
    for pairs in np.split(np.arange(len(sources)), cuts):
        target_ids, target_lengths = targets.gather(pairs)
        source_ids, source_lengths = sources.gather(pairs.repeat(target_lengths))
        tokens = np.arange(len(target_ids)).repeat(source_lengths)
        yield source_ids * target_size + target_ids[tokens], tokens


def _summed(parts: Sequence[Lexicon]) -> Lexicon:
    keys, values = map(np.concatenate, zip(*parts, strict=True))
    order = keys.argsort(kind="stable")  # A stable sort is fast on parts that are already sorted.
    keys = keys[order]
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    return Lexicon(keys[starts], np.add.reduceat(values[order], starts))
