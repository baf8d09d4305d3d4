"""Find the settings that a user gave, but that have no effect beside the other settings."""

from collections.abc import Callable, Iterable, Iterator

from nmt.config.settings import Config
from nmt.config.validation import as_flat


def _has_own(config: Config, split: str) -> bool:
    corpus = config.corpus
    if corpus.is_multilingual:  # Pairs are still held out for directions that the set lacks.
        return False
    named = split == "valid" and corpus.valids
    return bool(corpus.places[split] or named or getattr(corpus, f"{split}_source"))


def _is_mixed(config: Config) -> bool:
    return bool(config.train.mix or config.train.stages)


def _scores_by(config: Config, *metrics: str) -> bool:
    return bool(set(metrics) & set(config.score.metrics))


# Each row has keys, the condition under which they have no effect, and the reason. A plugged-in
# optimizer or schedule may read all of `optim`, so the conditions name only built-in ones.
_IDLE: list[tuple[tuple[str, ...], Callable[[Config], object], str]] = [
    (("corpus.moses",), lambda c: not c.corpus.fairseq, "the corpus is no fairseq data-bin"),
    (("holdout.valid",), lambda c: c.holdout.valid and _has_own(c, "valid"), "`valid` is given"),
    (("holdout.test",), lambda c: c.holdout.test and _has_own(c, "test"), "`test` is given"),
    (
        ("holdout.seed",),
        lambda c: all(_has_own(c, s) or getattr(c.holdout, s) == 0 for s in ("valid", "test")),
        "no pairs are held out",
    ),
    (("cleaning.lengths",), lambda c: not c.cleaning.max_ratio, "cleaning.max_ratio is null"),
    (("subwords.",), lambda c: c.train.vocabulary_model, "the subwords are another model's"),
    (
        (
            *("subwords.vocab_size", "subwords.algorithm", "subwords.character_coverage"),
            *("subwords.sample_lines", "subwords.seed", "subwords.language_temperature"),
            "subwords.joint",
        ),
        lambda c: all(c.subwords.models),
        "the subwords are those of a given model",
    ),
    (
        ("subwords.character_coverage", "subwords.sample_lines", "subwords.seed"),
        lambda c: c.subwords.keeps_cuts,
        "subwords.algorithm is none",
    ),
    (
        ("subwords.model",),
        lambda c: c.subwords.source_model and c.subwords.target_model,
        "each side has a model of its own",
    ),
    (("subwords.target_model",), lambda c: c.corpus.treebank, "the targets are trees"),
    (
        ("train.subword_sampling",),
        lambda c: c.subwords.algorithm in ("char", "none") and not any(c.subwords.models),
        "this vocabulary can cut a text in one way only",
    ),
    (
        ("train.add_", "train.keep_characters", "train.related_languages", "train.trim_vocabulary"),
        lambda c: not c.train.vocabulary_model,
        "the run learns a vocabulary of its own",
    ),
    (
        ("train.keep_characters",),
        lambda c: c.train.keep_characters and not c.train.add_characters,
        "with train.add_characters=false the vocabulary stays as it is",
    ),
    (
        ("optim.lr",),
        lambda c: c.optim.relative_lr and c.optim.name == "adam",
        "optim.relative_lr is set",
    ),
    (
        ("train.both_ways_share",),
        lambda c: c.train.both_ways_epochs,
        "train.both_ways_epochs is set",
    ),
    (
        ("train.both_ways_share",),
        lambda c: c.train.patience,
        "with train.patience the run may end at any time. Give train.both_ways_epochs",
    ),
    (
        ("train.both_ways_share",),
        lambda c: c.corpus.is_multilingual,
        "the corpus has several directions",
    ),
    (
        ("train.both_ways_share",),
        lambda c: c.subwords.tags or c.corpus.source_tag,
        "the sources have tags",
    ),
    (("optim.relative_lr",), lambda c: c.optim.name != "adam", "optim.name is not adam"),
    (
        ("subwords.language_temperature",),
        lambda c: not c.corpus.is_multilingual and not _is_mixed(c),
        "the corpus has one direction",
    ),
    (
        ("train.direction_temperature", "train.language_tokens"),
        lambda c: not c.corpus.is_multilingual and not (c.train.init_from and _is_mixed(c)),
        "the corpus has one direction",
    ),
    (("train.language_tokens",), lambda c: c.train.init_from, "a fine-tuned model keeps its own"),
    (("subwords.parts_of_speech",), lambda c: not c.corpus.treebank, "the corpus is no treebank"),
    (
        ("model.position_offset",),
        lambda c: c.model.positions in ("rotary", "relative"),
        "these positions depend on distances alone",
    ),
    (
        ("train.teachers",),
        lambda c: c.train.criterion in ("cross_entropy", "rdrop", "simcut"),
        "train.criterion is not distillation",
    ),
    (("optim.muon_",), lambda c: c.optim.name == "adam", "optim.name is adam"),
    (
        ("optim.decay_from",),
        lambda c: c.optim.schedule == "inverse_sqrt",
        "optim.schedule is inverse_sqrt",
    ),
    (("search.stop",), lambda c: c.search.draws_samples, "samples are drawn to their end"),
    (
        ("search.diverse_beam_strength",),
        lambda c: c.search.diverse_beam_groups == 1,
        "search.diverse_beam_groups is 1",
    ),
    (("search.mbr_",), lambda c: not c.search.mbr, "search.mbr is not set"),
    (("search.mbr_beta",), lambda c: c.search.is_reranked, "search.mbr_metric is not chrf"),
    (("search.own_weight",), lambda c: not c.search.rerank, "search.rerank is not set"),
    (
        ("search.metric_settings",),
        lambda c: not c.search.is_reranked,
        "neither search.rerank nor search.mbr_metric names a metric",
    ),
    (("score.tokenize",), lambda c: not _scores_by(c, "bleu"), "bleu is not among the metrics"),
    (
        ("score.lowercase",),
        lambda c: not _scores_by(c, "bleu", "spbleu", "chrf", "chrf++"),
        "only bleu and chrf can ignore case",
    ),
    (
        ("score.evalb_params",),
        lambda c: not _scores_by(c, "brackets"),
        "brackets is not among the metrics",
    ),
]


def without_effect(config: Config, chosen: Iterable[str]) -> Iterator[str]:
    """Yield a warning for each of the `chosen` keys that changes nothing."""
    values, defaults = as_flat(config), as_flat(Config())
    for key in chosen:
        reasons = (why for keys, is_idle, why in _IDLE if key.startswith(keys) and is_idle(config))
        is_off = values.get(key) in (None, False, [], {}) and defaults.get(key) is not True
        if not is_off and (why := next(reasons, None)):
            yield f"{key} has no effect, since {why}."
