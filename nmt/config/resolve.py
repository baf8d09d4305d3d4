"""Decide every setting, by one rule: what the user chose beats what nmt picked.

From the bottom, the layers are: the defaults of settings.py; the model and recipe that nmt picked;
its defaults for a corpus of this size; a named model; a named recipe; a named corpus's preset; the
model being fine-tuned; what the corpus remembers; and the overrides of this call. Within a preset,
its own values beat all that it inherits. What the user wrote in a preset also beats a built-in
corpus's preset.
"""

import dataclasses
import math
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from nmt.config.presets import Preset, PresetFile, PresetLibrary
from nmt.config.settings import Architecture, Config
from nmt.config.validation import Flat, as_flat, build

GIVEN = "given"
_DEFAULT, _PICKED, _STORED = "default", "picked by nmt", "stored with the run"
_CHOICES = ("presets.model", "presets.recipe")
_ANY_CORPUS, _ANY_TREEBANK = "_default", "_treebank"  # The presets of corpora that have none.
LIMITS = ("train.max_steps", "train.max_epochs")
_REPLACED: dict[str, tuple[str, object]] = {
    "train.save_every": ("train.min_save_minutes", 0.0),
    "optim.lr": ("optim.relative_lr", None),
    "search.lenpen": ("train.pick_lenpen", False),
    "train.both_ways_epochs": ("train.both_ways_share", 0.0),
}
_OF_A_MODEL = ("model.", "search.")  # The sections that a model folder stores.
_FREE_IN_FINE_TUNING = (
    *("model.dropout", "model.attention_dropout", "model.activation_dropout"),
    "search.",
)
_SHAPE = ("d_model", "d_ff", "encoder_layers", "decoder_layers")


class Layer(NamedTuple):
    origin: str
    values: Flat
    is_users_preset: bool = False
    is_inherited: bool = False  # From a model, which has every value whether it was chosen or not.

    def without(self, sections: tuple[str, ...]) -> "Layer":
        kept = {key: value for key, value in self.values.items() if not key.startswith(sections)}
        return self._replace(values=kept)

    def only(self, keys: Container[str]) -> "Layer":
        return self._replace(values={k: v for k, v in self.values.items() if k in keys})


class _PresetLayers(NamedTuple):
    picked: list[Layer]  # By nmt, with its defaults for the corpus's size.
    named: list[Layer]  # The model and the recipe, where the user or a preset named them.
    corpus: list[Layer]
    choices: list[Layer]  # They only record the names of the model and the recipe.
    own: list[Layer]  # What the user's own files decide within each of these presets.


class CorpusSize(NamedTuple):
    pairs: int  # The distinct training pairs that an epoch sees.
    characters: int  # Distinct ones.


@dataclass(frozen=True, repr=False)
class Settings:
    """Every setting's value, and where it came from."""

    config: Config
    layers: Sequence[Layer]
    passed_over: Sequence[str] = ()  # A sentence for each value of the user's presets that lost.

    @property
    def values(self) -> dict[str, Any]:
        return as_flat(self.config)

    @property
    def origins(self) -> dict[str, str]:
        found = {key: layer.origin for key, layer in _last_words(self.layers)[1].items()}
        return {key: found.get(key, _DEFAULT) for key in self.values}

    def __repr__(self) -> str:
        return self.as_yaml(with_origins=True)

    def as_yaml(self, with_origins: bool = False) -> str:
        if not with_origins:
            return as_yaml(dataclasses.asdict(self.config))
        origins = self.origins
        entries = {key: f"{key}: {_on_one_line(value)}" for key, value in self.values.items()}
        return "".join(f"{entry:46}  # {origins[key]}\n" for key, entry in entries.items())


def as_yaml(values: dict[str, Any]) -> str:
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True, width=100)


def _on_one_line(value: Any) -> str:
    in_list = yaml.safe_dump([value], default_flow_style=True, allow_unicode=True, width=math.inf)
    return in_list.strip()[1:-1]


def merge(layers: Sequence[Layer], passed_over: Sequence[str] = ()) -> Settings:
    return Settings(build(Config, _last_words(layers)[0]), layers, passed_over)


def _last_words(layers: Iterable[Layer]) -> tuple[Flat, dict[str, Layer]]:
    """Each key's value, and the layer that decided it. Later layers win.

    One that sets a limit on training replaces earlier limits of both kinds. Otherwise
    `train.max_steps=50000` would still stop at a preset's four epochs. Likewise, one that
    sets a key of `_REPLACED` turns off what would otherwise decide in its place.
    """
    values: Flat = {}
    winners: dict[str, Layer] = {}
    for layer in layers:
        sets_limit = any(layer.values.get(key) is not None for key in LIMITS)
        own = dict.fromkeys(LIMITS) | layer.values if sets_limit else layer.values
        for key, (rival, off) in _REPLACED.items():
            if key in own and values.get(rival) and not layer.is_inherited:
                own = {rival: off} | own
        values |= own
        winners |= dict.fromkeys(own, layer)
    return values, winners


def for_new_run(
    given: Flat,
    config_dirs: Sequence[Path],
    remembered: Flat | None = None,
    size: CorpusSize | None = None,
    start: Layer | None = None,
) -> Settings:
    """`start` holds the architecture and search settings of the model to fine-tune."""
    chosen = (remembered or {}) | given
    layers, own = _from_presets(config_dirs, chosen, size, start)
    values, winners = _last_words(layers)
    passed_over = [
        f"{key} in {layer.origin} has no effect, since a value that lies above it holds: "
        f"{_on_one_line(values.get(key))} ({winners[key].origin if key in winners else _DEFAULT})."
        for layer in own
        for key, value in layer.values.items()
        if value not in (None, values.get(key)) and key not in chosen
        if not (key in winners and winners[key].is_users_preset)
    ]
    layers += [Layer("kept with the corpus", remembered or {}), Layer(GIVEN, given)]
    return merge(layers, passed_over)


def _from_presets(
    config_dirs: Sequence[Path], chosen: Flat, size: CorpusSize | None, start: Layer | None
) -> tuple[list[Layer], list[Layer]]:
    """The layers of the presets and of the model to fine-tune, and the user's own values."""
    size = size if chosen.get("presets.by_size", True) else None
    library = PresetLibrary(config_dirs)
    family = _nearest_family(start.values) if start else None
    picked, named, corpus, choices, own = _preset_layers(library, chosen, size, family)
    built_in = {
        key
        for key, layer in _last_words(corpus)[1].items()
        if not layer.is_users_preset and not key.startswith("presets.")
    }
    layers = [*picked, *named, *corpus, *(layer.only(built_in) for layer in own), *choices]
    if not start:
        return layers, own
    # The model keeps its architecture and its search, except where the user chose otherwise.
    changed = {
        key
        for key, layer in _last_words(layers)[1].items()
        if key.startswith(_FREE_IN_FINE_TUNING) and (layer.is_users_preset or layer in named)
    }
    layers = [
        layer.only([k for k in layer.values if k in changed or not k.startswith(_OF_A_MODEL)])
        for layer in layers
    ]
    return [*layers, start.only(start.values.keys() - changed)._replace(is_inherited=True)], own


def _nearest_family(model: Flat) -> str | None:
    """The built-in model whose values in a recipe best suit a trained one, by its shape."""

    def distance(preset: PresetFile) -> float:
        own = {key: preset.values.get(f"model.{key}", getattr(Architecture, key)) for key in _SHAPE}
        return sum(abs(math.log(model.get(f"model.{k}", size) / size)) for k, size in own.items())

    library = PresetLibrary([])
    presets = [library.load("model", name).composed for name in library.names("model")]
    return min(presets, key=distance).name


def read_presets(
    config: Config, config_dirs: Sequence[Path], size: CorpusSize | None
) -> tuple[Flat, list[Path]]:
    """What the presets of a run say at present, and the user's files among them."""
    values = as_flat(config)
    chosen = {key: values[key] for key in ("corpus.name", "corpus.treebank", *_CHOICES)}
    start = None
    if config.train.init_from:
        start = Layer(_STORED, {k: v for k, v in values.items() if k.startswith(_OF_A_MODEL)})
    chosen["presets.by_size"] = config.presets.by_size
    layers, own = _from_presets(config_dirs, chosen, size, start)
    found = _last_words(layer for layer in layers if not layer.is_inherited)[0]
    # The run's own model and recipe hide these, but an edit to them must be noticed too.
    for layer in own:
        found |= {k: v for k, v in layer.values.items() if k.startswith(("model.", "presets."))}
    # A row of a table by size has more than its file's name as its origin.
    origins = dict.fromkeys(Path(layer.origin) for layer in layers if layer.is_users_preset)
    return found, [path for path in origins if path.is_file()]


def for_stored_run(stored: Config, given: Flat) -> Settings:
    """Continue with the run's stored settings, whatever the presets have become."""
    values = as_flat(stored) | {"train.devices": None}  # The next machine may have others.
    return merge([Layer(_STORED, values), Layer(GIVEN, given)])


def _preset_layers(
    library: PresetLibrary, chosen: Flat, size: CorpusSize | None, family: str | None
) -> _PresetLayers:
    """`family` stands for the model that is fine-tuned, where a preset has values by model."""

    def files_of(preset: Preset) -> list[PresetFile]:
        return [preset.composed, *preset.files]

    # What nmt picks for any corpus, and what this corpus's own preset says.
    defaults = library.load("corpus", _ANY_CORPUS).files
    corpus: list[PresetFile] = []
    if (name := chosen.get("corpus.name")) in library.files("corpus"):
        corpus = files_of(library.load("corpus", name))
        if any(file.name == _ANY_CORPUS for file in corpus):  # Then it asks for the sizes.
            defaults = _with_size_rows(defaults, size)
            corpus = [file for file in corpus[1:] if file.name != _ANY_CORPUS]
        corpus = _with_size_rows(corpus, size)
    elif chosen.get("corpus.treebank"):
        defaults += library.load("corpus", _ANY_TREEBANK).files
    else:
        defaults = _with_size_rows(defaults, size)

    picking = [Layer(_PICKED, file.values) for file in defaults]
    naming = [Layer(file.origin, file.values, not file.is_built_in) for file in corpus]
    if family:
        # A user's corpus keeps its recipe, unless that comes with a model to train from nothing.
        users = {key for key, layer in _last_words(naming)[1].items() if layer.is_users_preset}
        keeps_recipe = users.intersection(_CHOICES) == {"presets.recipe"}
        recipe_choice = {} if keeps_recipe else {"presets.recipe": "finetune"}
        naming.append(Layer(_PICKED, {"presets.model": None} | recipe_choice))
    naming.append(Layer(GIVEN, chosen))
    recipe_name = _last_words([*picking, *naming])[0]["presets.recipe"]
    recipe = library.load("recipe", recipe_name)
    # A recipe may name the model that suits it, for when neither the corpus nor the user does.
    suiting = [
        Layer(file.origin, {"presets.model": file.values["presets.model"]})
        for file in _with_size_rows(files_of(recipe), size)
        if "presets.model" in file.values
    ]
    names, deciders = _last_words([*picking, *suiting, *naming])
    model_name = names["presets.model"]
    model = library.load("model", model_name) if model_name else None
    like = model or (library.load("model", family) if family else None)
    models = [like.composed.family, like.composed.name] if like else []

    def layers_of(files: list[PresetFile], recipes: list[str]) -> list[Layer]:
        layers = []
        for file in files:
            by_recipe = [file.for_recipe.get(each, {}) for each in recipes]
            by_model = [file.for_model.get(each or "", {}) for each in models]
            # The table by size gives the tiny model a dropout, and a recipe may need another.
            is_size_table = file.is_built_in and file.name == _ANY_CORPUS
            cases = [
                file.values,
                *(by_model + by_recipe if is_size_table else by_recipe + by_model),
            ]
            layers += [Layer(file.origin, case, not file.is_built_in) for case in cases]
        return layers

    picked: list[Layer] = []
    named: list[Layer] = []
    own: list[Layer] = []
    for key, preset in zip(_CHOICES, (model, recipe), strict=True):
        if preset:
            place = picked if deciders[key].origin == _PICKED else named
            layers = layers_of(_with_size_rows(files_of(preset), size), [recipe_name])
            place += layers
            own += _users_words(layers)
    # The defaults for a recipe also serve those that extend it, which lie above them.
    by_size = layers_of(defaults, [file.name for file in recipe.files])
    if family:  # The model brings its own.
        by_size = [layer.without(("subwords.",)) for layer in by_size]
    of_corpus = layers_of(corpus, [recipe_name])
    choices = [Layer(deciders[key].origin, {key: names[key]}) for key in _CHOICES]
    own += _users_words(of_corpus)
    return _PresetLayers([*picked, *by_size], named, of_corpus, choices, own)


def _users_words(layers: list[Layer]) -> list[Layer]:
    """The values that the user's own files decide among `layers`, which are those of one preset."""
    winners = _last_words(layers)[1]
    return [
        layer.only([key for key, winner in winners.items() if winner is layer])
        for layer in layers
        if layer.is_users_preset
    ]


def _with_size_rows(files: list[PresetFile], size: CorpusSize | None) -> list[PresetFile]:
    return [each for file in files for each in (file, *_size_row(file, size))]


def _size_row(file: PresetFile, size: CorpusSize | None) -> list[PresetFile]:
    """The file's row for a corpus of this size, if it has one."""
    if not size or not (reached := [least for least in file.for_size if least <= size.pairs]):
        return []
    row = file.for_size[max(reached)]
    values = dict(row.values)
    if pieces := values.get("subwords.vocab_size"):
        # Chinese has more characters than a small corpus would otherwise get pieces.
        values["subwords.vocab_size"] = max(pieces, 500 + 2 * size.characters)
    origin = f"{row.origin}, for {max(reached):,} pairs or more"
    return [dataclasses.replace(row, origin=origin, values=values)]
