"""Work out the directions that a run trains on, and the language tokens that they get."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from nmt.corpus.prepared import Corpus
from nmt.errors import NmtError
from nmt.finetuning.directions import RunDirections
from nmt.model.config import ModelConfig
from nmt.model.languages import ModelLanguages
from nmt.progress import Reporter
from nmt.text.directions import Direction, listed, sources_of, targets_of
from nmt.text.languages import find_language
from nmt.tokenizers.base import Vocabulary
from nmt.training.batches import TrainingData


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
    known = list(dict.fromkeys([*(start.directions if start else []), *trained]))
    return replace(
        config,
        source_lang=",".join(sources_of(known)),
        target_lang=",".join(targets_of(known)),
        directions=[list(each) for each in known],
    )


def describe_sampling(data: TrainingData) -> str:
    draws, pairs = Counter[Direction](), Counter[Direction]()
    for direction, pool in zip(data.directions, data.pools, strict=True):
        draws[direction] += pool.draws
        pairs[direction] += len(pool.pairs)
    shares = [f"{d} {n / draws.total():.0%} ({n / pairs[d]:.2f} passes)" for d, n in draws.items()]
    temperature = data.config.train.direction_temperature
    return f"An epoch at train.direction_temperature={temperature:g}: {listed(shares)}."


def check_mixed_corpora(
    corpora: Sequence[Corpus], directions: RunDirections, reporter: Reporter
) -> None:
    main = corpora[0]
    for other in corpora[1:]:
        mismatch = main.mismatch(other.folder, other.source_lang, other.target_lang)
        if mismatch and not directions and other.directions[0] == main.directions[0].reversed:
            raise NmtError(
                f"{mismatch} The model would learn to translate backwards. Prepare {other.name} "
                "with `source_lang` and `target_lang` swapped, or give each as a `corpus`."
            )
        if mismatch and not directions:
            reporter.warn(f"{mismatch} For a model that tells them apart, give each as a `corpus`.")
