"""Check the extra columns that a run uses as weights or as source factors."""

import math
from collections.abc import Sequence

from nmt.config.settings import Config
from nmt.corpus.prepared import Corpus
from nmt.data.columns import weight_of
from nmt.data.factors import MOST_IDS, marks_words, strides_of
from nmt.errors import NmtError, suggest
from nmt.progress import counted
from nmt.text.lines import read_lines
from nmt.tokenizers.base import Tokenizer


def check_weights(corpora: Sequence[Corpus], config: Config, is_new_run: bool = True) -> None:
    if not (name := config.train.weight_column):
        return
    having = [corpus for corpus in corpora if name in corpus.columns]
    if is_new_run and not having:
        raise _lacking(corpora[0], name, "train.weight_column")
    for corpus in having:
        path = corpus.column_file("train", name)
        for number, cell in enumerate(read_lines(path), 1):
            if math.isnan(weight_of(cell)):
                raise NmtError(
                    f"{path}, line {number:,}: the weight {cell[:40]!r} is not a number from 0 to "
                    "under a million, written like 1.5. Mend it in the table, and prepare again."
                )


def labels_of_factors(
    corpora: Sequence[Corpus], config: Config, tokenizer: Tokenizer
) -> dict[str, list[str]]:
    """Check that each source has a label for each word, and return each factor's labels."""
    names, main = config.model.source_factors, corpora[0]
    if names and not marks_words(tokenizer):
        raise NmtError("model.source_factors needs a SentencePiece vocabulary that marks words.")
    labels = {}
    for name in names:
        if name not in main.columns:
            raise _lacking(main, name, "model.source_factors")
        found = (_labels_in(each, "train", name, tokenizer) for each in corpora)
        labels[name] = sorted(set().union(*found))
        for split in main.validation_sets:
            _labels_in(main, split, name, tokenizer)
    if strides_of(labels, tokenizer.size)[-1] > MOST_IDS:
        sizes = " and ".join(f"{name} has {len(own):,}" for name, own in labels.items())
        raise NmtError(
            f"The source factors have too many labels: {sizes}. With this vocabulary, their "
            f"product may be {MOST_IDS // tokenizer.size:,}. Merge the rare ones."
        )
    return labels


def _labels_in(corpus: Corpus, split: str, name: str, tokenizer: Tokenizer) -> set[str]:
    """A mixed-in corpus may lack the column, and a training pair may leave its cell empty."""
    if name not in corpus.columns:
        return set()
    path, found = corpus.column_file(split, name), set[str]()
    lines = zip(read_lines(corpus.files(split)[0]), read_lines(path), strict=True)
    for number, (source, cell) in enumerate(lines, 1):
        words, labels = tokenizer.split_tag(source)[1].split(), cell.split()
        if len(labels) != len(words) and (labels or split != "train"):
            raise NmtError(
                f"{path}, line {number:,}: {name} has {counted(len(labels), 'label')} for the "
                f"{counted(len(words), 'word')} of {source[:60]!r}. Give one for each word between "
                "spaces."
            )
        found.update(labels)
    return found


def _lacking(corpus: Corpus, name: str, key: str) -> NmtError:
    remedy = suggest(name, corpus.columns) if corpus.columns else ""
    return NmtError(
        f"{key} names {name}, but {corpus.name} has no such column. "
        f"{remedy or f'Prepare it with `corpus.extra_columns={name}`.'}"
    )
