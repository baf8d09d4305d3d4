"""Work out the directions that a run trains on, and the language tokens that they get."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from nmt.corpus.prepared import Corpus
from nmt.data.shards import Shard
from nmt.errors import NmtError
from nmt.finetuning.directions import RunDirections
from nmt.model.config import ModelConfig
from nmt.model.languages import ModelLanguages
from nmt.progress import Reporter
from nmt.text.directions import Direction, languages_of, listed, sources_of, targets_of
from nmt.text.languages import find_language, spellings_of
from nmt.tokenizers.base import Vocabulary


def directions_of_new_model(corpora: Sequence[Corpus], vocabulary: Vocabulary) -> RunDirections:
    if not corpora[0].is_multilingual:
        return []
    codes = list(vocabulary.source.language_ids)
    return [
        [Direction(*(find_language(code, codes, "The run") for code in d)) for d in c.directions]
        for c in corpora
    ]


def why_not_reversible(
    corpora: Sequence[Corpus], directions: RunDirections, vocabulary: Vocabulary
) -> str | None:
    obstacles = {
        "the model is told its languages, so prepare the corpus with `both_ways`": directions,
        "the two sides have different vocabularies": not vocabulary.has_same_pieces,
        "the sources start with a tag": any(corpus.source_tag for corpus in corpora),
    }
    return next((why for why, applies in obstacles.items() if applies), None)


def with_directions(
    config: ModelConfig, directions: RunDirections, start: ModelLanguages | None
) -> ModelConfig:
    """Add the run's directions to the config. A fine-tuned model also keeps those that it had."""
    if not directions:
        return config
    trained = [each for own in directions for each in own]
    if start and (start.takes_any_direction or start.placement == "prompt"):
        # A published model has so many languages that those of the run become its defaults.
        source, target = (
            codes[0] if len(codes) == 1 else None
            for codes in (sources_of(trained), targets_of(trained))
        )
        config = replace(config, default_source=source, default_target=target)
        if not start.directions and not start.names_languages:
            return replace(config, source_lang=None, target_lang=None)
    return listing(config, [*(start.directions if start else []), *trained])


def listing(config: ModelConfig, directions: Sequence[Direction]) -> ModelConfig:
    """Return the config of a model that was trained on these directions."""
    known = list(dict.fromkeys(directions))
    return replace(
        config,
        source_lang=",".join(sources_of(known)),
        target_lang=",".join(targets_of(known)),
        directions=[list(each) for each in known],
    )


def describe_sampling(shards: Sequence[Shard], by_pool: Sequence[int], temperature: float) -> str:
    """Say what share of an epoch each direction gets, given the draws from each pool."""
    draws, pairs = Counter[Direction](), Counter[Direction]()
    pools = ((s, *each) for s in shards for each in zip(s.directions, s.pools, strict=True))
    for count, (shard, direction, pool) in zip(by_pool, pools, strict=True):
        if count and not shard.is_monolingual:
            draws[direction] += count
            pairs[direction] += pool.pairs
    shares = [f"{d} {n / draws.total():.0%} ({n / pairs[d]:.2f} passes)" for d, n in draws.items()]
    return f"An epoch at train.direction_temperature={temperature:g}: {listed(shares)}."


def check_mixed_corpora(
    corpora: Sequence[Corpus], directions: RunDirections, reporter: Reporter
) -> None:
    main = corpora[0]
    pairs = [each for corpus in corpora if not corpus.is_monolingual for each in corpus.directions]
    for other in corpora[1:]:
        if other.is_monolingual:
            written = languages_of(pairs) if directions else targets_of(main.directions)
            if not (other.source_tag or spellings_of(other.target_lang, written)):
                raise NmtError(
                    f"{other.name} has {other.target_lang} text, but the model writes "
                    f"{listed(written)}, and could not tell when to write which. Prepare "
                    f"{other.name} with a `source_tag`."
                )
            continue
        mismatch = main.mismatch(other.folder, other.source_lang, other.target_lang)
        if mismatch and not directions and other.directions[0] == main.directions[0].reversed:
            raise NmtError(
                f"{mismatch} The model would learn to translate backwards. Prepare {other.name} "
                "with `source_lang` and `target_lang` swapped, or give each as a `corpus`."
            )
        if mismatch and not directions:
            reporter.warn(f"{mismatch} For a model that tells them apart, give each as a `corpus`.")
