"""Check a run's new pairs, and find out what its model must remember about them."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from nmt.config.settings import Config
from nmt.corpus.prepared import Corpus
from nmt.data.array_files import SentenceFiles
from nmt.data.binarize import TokenFolder
from nmt.data.flow import Flow
from nmt.data.pipeline import SPAN_MASK
from nmt.data.shards import Shard, length_limit
from nmt.data.stages import corpus_weights, target_tokens
from nmt.data.token_files import Ints
from nmt.errors import NmtError, suggest
from nmt.progress import Reporter, counted
from nmt.registry import find
from nmt.runs.run import is_meant
from nmt.text.sentences import sentence_ends
from nmt.tokenizers.base import Tokenizer
from nmt.training.validation import validation_sets

# A corpus counts as paragraphs if this share of its lines has several sentences. In a corpus of
# sentences, up to a tenth of the lines have two, where the aligner joined them.
_SHARE_OF_PARAGRAPHS = 1 / 3
_MOST_MONOLINGUAL = 5  # Text of one language may be so many times the pairs without a warning.


def check_transforms(corpora: Sequence[Corpus], config: Config, reporter: Reporter) -> None:
    main, names = corpora[0], config.train.transforms
    if main.is_monolingual:
        raise NmtError(
            f"{main.name} has text of one language, which cannot teach translation by itself. Name "
            f"a corpus of pairs as `corpus`, and add 'train.mix={{{main.name}:1}}'."
        )
    if main.treebank and (own := [n for n in names if find("transform", n).is_built_in]):
        raise NmtError(f"{own[0]} is for text, and {main.name} has trees. Leave it out.")
    if SPAN_MASK in names and not any(corpus.is_monolingual for corpus in corpora):
        reporter.warn(
            f"{SPAN_MASK} has no effect until the mix has a corpus that was prepared with `mono`."
        )


def check_members(config: Config, reporter: Reporter) -> None:
    """A joined corpus is one corpus, so a weight for one of its members only adds to it."""
    joined, weights = config.corpus.name, corpus_weights(config)
    for member in (each for each in config.corpus.join if each in weights):
        if config.train.stages and not weights[member]:
            others = ",".join(f"{each}:1" for each in config.corpus.join if each != member)
            raise NmtError(
                f"{member} is a part of {joined}, so the weight 0 cannot take it out. Give that "
                f"stage the mix {{{joined}:0,{others}}}."
            )
        reporter.note(f"{joined} holds the pairs of {member}, whose own weight adds to them.")


def warn_of_much_monolingual_text(
    shards: Sequence[Shard], draws: Sequence[int], config: Config, reporter: Reporter
) -> None:
    """The pairs decide the number of epochs, and each epoch also has the text of one language."""
    tokens = list(zip(shards, target_tokens(draws, shards), strict=True))
    of_pairs = sum(count for shard, count in tokens if not shard.is_monolingual)
    for shard, count in tokens if of_pairs and config.train.max_epochs else ():
        if shard.is_monolingual and (ratio := count / of_pairs) > _MOST_MONOLINGUAL:
            weight = corpus_weights(config)[shard.name] / ratio
            reporter.warn(
                f"{shard.name} has {ratio:,.0f} times as much text as the pairs, which makes the "
                f"run that much longer. With the weight {weight:.2g}, each epoch takes a part of "
                "it that is as large as the pairs."
            )


def warn_of_cut_tags(
    corpora: Sequence[Corpus], tokenizer: Tokenizer, owner: str, reporter: Reporter
) -> None:
    for tag in {each.source_tag for each in corpora} - {None, *tokenizer.tags}:
        reporter.warn(f"{owner} has no piece for {tag}, so it is cut up.")


def warn_of_unknown_targets(
    corpora: list[Corpus], folders: list[TokenFolder], tokenizer: Tokenizer, reporter: Reporter
) -> None:
    if tokenizer.unk_id in tokenizer.banned_ids:  # Byte fallback can spell any text.
        return
    if not tokenizer.takes_raw_text:  # `bpe` has said which pieces it left out.
        return
    for corpus, folder in zip(corpora, folders, strict=True):
        stored, count = folder.sentences("train")[1], 0
        for _, block in SentenceFiles.of(stored).blocks(len(stored)):
            places = np.flatnonzero(block.ids == tokenizer.unk_id)
            count += len(np.unique(block.offsets.searchsorted(places, side="right")))
        if count:
            reporter.warn(
                f"{counted(count, 'training target')} of {corpus.name} hold <unk>, which the model "
                "will learn to write. Keep train.add_characters on, and take any <unk> out of the "
                "text."
            )


def sample_sources(flow: Flow, draws: Sequence[int]) -> list[tuple[str, str]]:
    """Return some stored sources of translations, each with its language."""
    pools = [(shard, direction) for shard in flow.shards for direction in shard.directions]
    draws = [0 if shard.is_monolingual else n for n, (shard, _) in zip(draws, pools, strict=True)]
    if not any(draws):
        return []
    pairs, decode = flow.reader.read(flow.sample(draws)), flow.vocabulary.source.decode
    own = enumerate(pairs.origins["pool"])
    return [(decode(pairs.source[row]), pools[pool][1].source) for row, pool in own]


def leading_tags(sources: Sequence[tuple[str, str]], tokenizer: Tokenizer) -> list[str]:
    """Return the tags that start a sample of the training sources, or none if any lacks a tag."""
    found = {tokenizer.split_tag(line)[0].partition(" ")[0] for line, _ in sources}
    return [] if "" in found else sorted(found)


def has_paragraphs(sources: Sequence[tuple[str, str]]) -> bool:
    """Say whether so many training sources have several sentences that the model expects them."""
    return fmean([bool(sentence_ends(*each)) for each in sources] or [0]) >= _SHARE_OF_PARAGRAPHS


def check_usable_pairs(
    shards: Sequence[Shard],
    held_out: Sequence[Ints],
    earlier: Sequence[Shard],
    config: Config,
    reporter: Reporter,
) -> None:
    """Require usable pairs in each direction. A `train.mix` corpus may be held out altogether.

    The run has had the `earlier` shards so far.
    """
    over = f"over {length_limit(config)} tokens (train.max_length, model.max_positions)"
    served = {
        direction
        for shard in (*earlier, *shards)
        for direction, pool in zip(shard.directions, shard.pools, strict=True)
        if pool.pairs
    }
    for shard, numbers in zip(shards, held_out, strict=True):
        sizes = shard.tokens.sizes("train")
        leaks = np.diff(numbers.searchsorted(np.cumsum([0, *sizes])))
        for size, leaked, pool, direction in zip(
            sizes, leaks, shard.pools, shard.directions, strict=True
        ):
            every = f"Every {f'{direction} ' if sizes[1:] else ''}training pair of {shard.name}"
            if not pool.pairs and leaked < size:
                raise NmtError(f"{every} is {over}. Raise the limit.")
            is_needed = shard.name == config.corpus.name or direction not in served
            if not pool.pairs and is_needed and not shard.is_monolingual:
                raise NmtError(
                    f"{every} has a sentence of a validation or test set. Prepare "
                    f"{config.corpus.name} with other sets. If its sentences are meant to "
                    "recur, as labels do, prepare it with cleaning.drop_overlap=false."
                )
        if too_long := len(shard.left_out) - len(numbers):
            reporter.warn(f"Leaving out {counted(too_long, 'pair')} of {shard.name}: {over}.")


def check_validation(corpus: Shard, config: Config, reporter: Reporter) -> None:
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
    if not config.corpus.treebank and "brackets" in train.more_metrics:
        raise NmtError("Only a parser is validated by brackets. Choose another metric.")
    if empty := next((each.name for each in sets if not len(each.for_loss.rows)), None):
        which = f" of {empty}" if sets[1:] else ""
        raise NmtError(
            f"Every validation pair{which} is over {limit} tokens. Raise train.max_length."
        )
    if left_out := sum(len(each.sources) - len(each.for_loss.rows) for each in sets):
        reporter.warn(
            f"The validation loss leaves out {counted(left_out, 'pair')} over {limit} tokens. "
            "The score counts every line."
        )
