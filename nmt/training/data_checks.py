"""Check a new run's pairs, and find out what its model must remember about them."""

import itertools
from statistics import fmean

import numpy as np

from nmt.config.settings import Config
from nmt.corpus.prepared import Corpus
from nmt.data.binarize import TokenFolder
from nmt.data.token_files import Ints
from nmt.errors import NmtError, suggest
from nmt.progress import Reporter, counted
from nmt.runs.run import is_meant
from nmt.text.sentences import sentence_ends
from nmt.tokenizers.base import Tokenizer
from nmt.training.batches import RunCorpus, TrainingData, length_limit
from nmt.training.validation import validation_sets

# A corpus counts as paragraphs if this share of its lines has several sentences. In a corpus of
# sentences, up to a tenth of the lines have two, where the aligner joined them.
_SHARE_OF_PARAGRAPHS = 1 / 3


def corpus_weights(config: Config) -> dict[str, float]:
    assert config.corpus.name
    return {config.corpus.name: 1.0} | dict(sorted(config.train.mix.items()))


def warn_of_unknown_targets(
    corpora: list[Corpus], folders: list[TokenFolder], tokenizer: Tokenizer, reporter: Reporter
) -> None:
    if tokenizer.unk_id in tokenizer.banned_ids:  # Byte fallback can spell any text.
        return
    for corpus, folder in zip(corpora, folders, strict=True):
        targets = folder.sentences("train")[1]
        if count := sum(tokenizer.unk_id in targets[index] for index in range(len(targets))):
            reporter.warn(
                f"{counted(count, 'training target')} of {corpus.name} hold <unk>, which the model "
                "will learn to write. Keep train.add_characters on, and take any <unk> out of the "
                "text."
            )


def leading_tags(data: TrainingData, tokenizer: Tokenizer) -> list[str]:
    """Return the tags that start a sample of the training sources, or none if any lacks a tag."""
    if not tokenizer.tags:
        return []
    found = {
        tokenizer.split_tag(tokenizer.decode(part[index]))[0].partition(" ")[0]
        for part in data.stored.source.parts
        for index in range(0, len(part), len(part) // 2000 + 1)
    }
    return [] if "" in found else sorted(found)


def has_paragraphs(data: TrainingData, config: Config) -> bool:
    """Say whether so many training sources have several sentences that the model expects them."""
    languages = [each.source for each in data.directions] or [config.corpus.languages[0]]
    tokenizer, shares = data.vocabulary.source, []
    for pool, language in zip(data.pools, itertools.cycle(languages), strict=False):
        ids, lengths = data.stored.source.gather(pool.pairs[:: len(pool.pairs) // 500 + 1])
        lines = (
            tokenizer.decode(each[:-1].tolist()) for each in np.split(ids, lengths.cumsum()[:-1])
        )
        shares.append(fmean(bool(sentence_ends(line, language)) for line in lines))
    return fmean(shares, [pool.draws for pool in data.pools]) >= _SHARE_OF_PARAGRAPHS


def check_usable_pairs(
    data: TrainingData, corpora: list[RunCorpus], left_out: Ints, reporter: Reporter
) -> None:
    """Require usable pairs in each direction. A `train.mix` corpus may be held out altogether."""
    over = f"over {length_limit(data.config)} tokens (train.max_length, model.max_positions)"
    held_out = np.diff(left_out.searchsorted(data.stored.source.bounds)).tolist()
    counts = zip(data.usable_pairs, held_out, strict=True)
    for name, corpus in zip(corpus_weights(data.config), corpora, strict=True):
        sizes, too_long = corpus.tokens.sizes("train"), 0
        for number, (size, (usable, leaks)) in enumerate(zip(sizes, counts, strict=False)):
            direction = corpus.directions[number] if corpus.directions else None
            every = f"Every {f'{direction} ' if sizes[1:] else ''}training pair of {name}"
            if not usable and leaks < size:
                raise NmtError(f"{every} is {over}. Raise the limit.")
            if not usable and (corpus is corpora[0] or direction not in (None, *data.directions)):
                raise NmtError(
                    f"{every} has a sentence of a validation or test set. Prepare "
                    f"{data.config.corpus.name} with other sets. If its sentences are meant to "
                    "recur, as labels do, prepare it with cleaning.drop_overlap=false."
                )
            too_long += size - usable - leaks
        if too_long:
            reporter.warn(f"Leaving out {counted(too_long, 'pair')} of {name}: {over}.")


def check_validation(corpus: RunCorpus, config: Config, reporter: Reporter) -> None:
    train, limit = config.train, length_limit(config)
    if not (sets := validation_sets(corpus, config)):
        lack = f"{config.corpus.name} has no validation set"
        # Fine-tuning has patience by default, and must work without a validation set too.
        for key in ("best_set",) if train.init_from else ("patience", "best_set"):
            if getattr(train, key):
                raise NmtError(f"{lack}, which train.{key} needs. Prepare it with `valid`.")
        early = ", and train.patience cannot stop it" if train.patience else ""
        reporter.warn(
            f"{lack}, so the run will have no best model{early}. Prepare it with `valid` for one."
        )
        return
    if not any(is_meant(each.name, train.best_set) for each in sets):
        names = {part for each in sets for part in (each.name, *each.name.split("/"))}
        raise NmtError(
            f"train.best_set={train.best_set} names no validation set. "
            f"{suggest(train.best_set or '', names)}"
        )
    if config.corpus.treebank and train.best_metric in ("bleu", "chrf"):
        raise NmtError(
            f"A parser has no {train.best_metric}. Set train.best_metric to score or loss."
        )
    if empty := next((each.name for each in sets if not len(each.for_loss.numbers)), None):
        which = f" of {empty}" if sets[1:] else ""
        raise NmtError(
            f"Every validation pair{which} is over {limit} tokens. Raise train.max_length."
        )
    if left_out := sum(len(each.sources) - len(each.for_loss.numbers) for each in sets):
        reporter.warn(
            f"The validation loss leaves out {counted(left_out, 'pair')} over {limit} tokens. "
            "The score counts every line."
        )
