"""Gather the training text that a vocabulary is learned from."""

import itertools
import random
from collections.abc import Sequence
from pathlib import Path

from nmt.config.sections.subwords import SubwordConfig
from nmt.corpus.prepared import Corpus
from nmt.data.batching import temperature_factors
from nmt.text.directions import languages_of
from nmt.text.languages import closeness
from nmt.text.lines import read_lines

Sides = tuple[int, ...]  # The source is side 0, and the target is side 1.
BOTH_SIDES: Sides = (0, 1)


def sample_lines(
    corpora: Sequence[Corpus], config: SubwordConfig, sides: Sides = BOTH_SIDES
) -> list[str]:
    """Return all lines of the training text, or a seeded sample if there are too many.

    In a multilingual corpus, small languages are repeated and large ones thinned, so that each gets
    pieces. Otherwise all the text is one pool.
    """
    pools = training_pools(corpora, sides)
    if corpora[0].is_multilingual:
        sizes = [sum(1 for path in paths for _ in read_lines(path)) for paths in pools]
    else:
        sizes = [len(sides) * sum(corpus.splits["train"] for corpus in corpora)]
    factors = temperature_factors(sizes, config.language_temperature)
    scale, chance = min(1.0, config.sample_lines / sum(sizes)), random.Random(config.seed)
    lines: list[str] = []
    for paths, size, factor in zip(pools, sizes, factors, strict=True):
        passes, rest = divmod(max(1, round(scale * factor * size)), size)
        if passes:
            lines += list(itertools.chain(*map(read_lines, paths))) * passes
        if rest:
            chosen = bytearray(size)
            for index in chance.sample(range(size), rest):
                chosen[index] = True
            lines += itertools.compress(itertools.chain(*map(read_lines, paths)), chosen)
    if len(pools) > 1:  # A long stretch that comes twice slows the unigram trainer down.
        chance.shuffle(lines)
    return lines


def training_pools(corpora: Sequence[Corpus], sides: Sides) -> list[list[Path]]:
    """Group the training files of these sides: by language if there are many, or else in one."""
    if languages := files_by_language(corpora, sides):
        return list(languages.values())
    return [[corpus.files("train")[side] for corpus in corpora for side in sides]]


def files_by_language(
    corpora: Sequence[Corpus], sides: Sides = BOTH_SIDES
) -> dict[str, list[Path]]:
    """Return the training files of each language that needs a token, by its first spelling."""
    files: dict[str, list[Path]] = {}
    for corpus in corpora if corpora[0].is_multilingual else []:
        wanted = {direction[side] for direction in corpus.directions for side in sides}
        for code in filter(wanted.__contains__, languages_of(corpus.directions)):
            known = next((each for each in files if closeness(each, code) == 2), code)
            files.setdefault(known, []).extend(corpus.files_in("train", code))
    return files
