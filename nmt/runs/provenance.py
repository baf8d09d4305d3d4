"""Record in a model which runs made it, so that it can be shared with a model card."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from nmt.config.effects import without_effect
from nmt.config.settings import Config, effect_of, is_private
from nmt.config.validation import as_flat
from nmt.corpus.prepared import Corpus
from nmt.model.config import ModelConfig, Provenance
from nmt.text.directions import languages_of

_SECTIONS = ("seed", "presets.recipe", "optim.", "train.")


def described(corpus: Corpus, description: str = "") -> dict[str, Any]:
    keys = "name", "use", "version", "licence", "citation"
    credits = [{key: each[key] for key in keys} for each in corpus.credits]
    return {
        "name": corpus.name,
        "pairs": corpus.splits["train"],
        "directions": list(map(str, corpus.directions)),
        "languages": languages_of(corpus.directions),
        "description": description,
    } | ({"credits": credits} if credits else {})


def with_run(before: Provenance, corpora: Sequence[Corpus], config: Config) -> Provenance:
    own = [described(corpora[0], config.corpus.description), *map(described, corpora[1:])]
    entry = {"corpora": own, "settings": _settings(config)}
    return dataclasses.replace(before, training=[*before.training, entry])


def with_current_settings(
    model: ModelConfig, config: Config, added: Sequence[dict[str, Any]] = ()
) -> ModelConfig:
    """Update the model's newest entry, if any, since a run may get other settings and corpora."""
    if not model.provenance.training:
        return model
    *earlier, own = model.provenance.training
    corpora = [*own["corpora"], *(each for each in added if each not in own["corpora"])]
    training = [*earlier, own | {"corpora": corpora, "settings": _settings(config)}]
    provenance = dataclasses.replace(model.provenance, training=training)
    return dataclasses.replace(model, provenance=provenance)


def _settings(config: Config) -> dict[str, Any]:
    """Return the settings that differ from the defaults, and that had an effect."""
    defaults = as_flat(Config())
    return {
        key: value
        for key, value in as_flat(config).items()
        if key.startswith(_SECTIONS) and not is_private(key)
        if effect_of(key, config) in ("learning", "duration")
        if value != defaults.get(key) and not any(without_effect(config, [key]))
    }
