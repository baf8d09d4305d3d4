"""Give a vocabulary pieces for the capitals that the `upper_case` transform will show the model.

Without them such text is cut into single letters, which a model learns far more slowly.
"""

import itertools
from collections.abc import Sequence
from statistics import fmean

from nmt.config.settings import Config
from nmt.corpus.prepared import Corpus
from nmt.data.transforms import UpperCase, shouted
from nmt.registry import bind
from nmt.text.case import has_case
from nmt.text.directions import sources_of
from nmt.text.lines import read_lines

_SAMPLE_LINES = 200


def share_in_capitals(corpus: Corpus, config: Config) -> float:
    """Return the share of the corpus's lines that training will write in capitals."""
    if "upper_case" not in config.train.transforms or corpus.treebank:
        return 0.0
    transform = bind("transform", "upper_case", config.train.parts)
    assert isinstance(transform, UpperCase)
    corpus.require("train")
    paths = (corpus.files_in("train", code)[0] for code in sources_of(corpus.directions))
    lines = [line for path in paths for line in itertools.islice(read_lines(path), _SAMPLE_LINES)]
    return transform.rate if fmean(map(has_case, lines)) > 0.5 else 0.0


def with_capitals(lines: Sequence[str], share: float, tags: Sequence[str]) -> list[str]:
    """Write a `share` of the lines in capitals, at even distances."""
    return [
        shouted(line, None, tags) if int((number + 1) * share) > int(number * share) else line
        for number, line in enumerate(lines)
    ]
