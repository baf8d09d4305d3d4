"""Decide every setting, by one rule: what the user chose beats what nmt picked.

From the bottom, the layers are: the defaults of settings.py; the model and recipe that nmt picked;
its defaults for a corpus of this size; a named model; a named recipe; a named corpus's preset; the
model being fine-tuned; what the corpus remembers; and the overrides of this call. Within a preset,
its own values beat all that it inherits. What the user wrote in a preset also beats a built-in
corpus's preset.
"""

import dataclasses
import math
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import yaml

from nmt.config.presets import PresetFile, PresetLibrary
from nmt.config.sections.model import Architecture
from nmt.config.sections.optim import OptimConfig
from nmt.config.sections.subwords import SubwordConfig
from nmt.config.settings import Config
from nmt.config.validation import Flat, as_flat, build

_DEFAULT, _PICKED, STORED, GIVEN = "default", "picked by nmt", "stored with the run", "given"
_CHOICES = ("presets.model", "presets.recipe")
_ANY_CORPUS, _ANY_TREEBANK = "_default", "_treebank"  # These serve corpora without a preset.
LIMITS = ("train.max_steps", "train.max_epochs")
# A layer that sets one of these keys turns off the rival that would otherwise decide instead.
_REPLACED: dict[str, tuple[str, object]] = {
    "train.save_every": ("train.min_save_minutes", 0.0),
    "optim.lr": ("optim.relative_lr", None),
    "search.lenpen": ("train.pick_lenpen", False),
    "train.both_ways_epochs": ("train.both_ways_share", 0.0),
}
_OF_A_MODEL = ("model.", "search.")  # A model folder stores these sections.
_FREE_IN_FINE_TUNING = (
    *("model.dropout", "model.attention_dropout", "model.activation_dropout"),
    "search.",
)
# A sentence has about four times as many characters as subwords.
_FOR_CHARACTERS: Flat = {
    "train.max_length": 1000,
    "search.max_input_tokens": 1000,
    "search.max_len_a": 4.0,
}
_FOR_CUT_TEXT: Flat = {
    "subwords.vocab_size": 100_000,
    "search.split_sentences": False,  # Its stops do not show where sentences end.
    "score.remove_bpe": True,  # Its references are cut too, while the model's output is joined.
    "train.transforms": [],  # They would take its pieces for words.
}
_SHAPE = ("d_model", "d_ff", "encoder_layers", "decoder_layers")


class Layer(NamedTuple):
    origin: str
    values: Flat
    is_users_preset: bool = False
    is_inherited: bool = False  # The values are a stored model's, so nobody need have chosen them.

    def without(self, sections: tuple[str, ...]) -> "Layer":
        kept = {key: value for key, value in self.values.items() if not key.startswith(sections)}
        return self._replace(values=kept)

    def only(self, keys: Container[str]) -> "Layer":
        return self._replace(values={k: v for k, v in self.values.items() if k in keys})


class CorpusSize(NamedTuple):
    pairs: int  # An epoch sees this many distinct training pairs.
    characters: int  # The text has this many distinct characters.


class VocabularyKind(NamedTuple):
    is_joint: bool
    has_characters: bool  # A side has single characters in place of subwords.
    is_cut: bool  # A side takes text that is cut into pieces already.

    @classmethod
    def of(cls, subwords: SubwordConfig) -> Self:
        has_characters = subwords.algorithm == "char" and not all(subwords.models)
        return cls(subwords.is_joint, has_characters, subwords.keeps_cuts)


@dataclass(frozen=True, repr=False)
class Settings:
    """This class holds every setting's value, and knows where it came from."""

    config: Config
    layers: Sequence[Layer]
    passed_over: Sequence[str] = ()  # Each warning names a value of the user's presets that lost.

    @property
    def values(self) -> dict[str, Any]:
        return as_flat(self.config)

    @property
    def origins(self) -> dict[str, str]:
        found = {key: layer.origin for key, layer in _decide(self.layers)[1].items()}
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
    return Settings(build(Config, _decide(layers)[0]), layers, passed_over)


def _decide(layers: Iterable[Layer]) -> tuple[Flat, dict[str, Layer]]:
    """Return each key's value, and the layer that decided it. Later layers win.

    A layer that sets a limit on training replaces earlier limits of both kinds. Otherwise
    `train.max_steps=50000` would still stop at a preset's four epochs.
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
    kind_of: Callable[[Config], VocabularyKind] = lambda config: VocabularyKind.of(config.subwords),
) -> Settings:
    """Decide a new run's settings. `start` holds those of the model to fine-tune."""
    chosen = (remembered or {}) | given
    layers, own = _from_presets(config_dirs, chosen, size, start)
    values, winners = _decide(layers)
    passed_over = [
        f"{key} in {layer.origin} has no effect, since a value that lies above it holds: "
        f"{_on_one_line(values.get(key))} ({winners[key].origin if key in winners else _DEFAULT})."
        for layer in own
        for key, value in layer.values.items()
        if value not in (None, values.get(key)) and key not in chosen
        if not (key in winners and winners[key].is_users_preset)
    ]
    layers += [Layer("kept with the corpus", remembered or {}), Layer(GIVEN, given)]
    settings = merge(layers, passed_over)
    if not (suiting := _suiting(kind_of(settings.config), settings.config)):
        return settings
    winners = _decide(layers)[1]
    users = {*chosen, *(key for key, layer in winners.items() if layer.is_users_preset)}
    picked = Layer(_PICKED, suiting).only(suiting.keys() - users)
    if settings.config.train.vocabulary_model:
        picked = picked.without(("subwords.", *(_OF_A_MODEL if start else ())))
    return merge([*layers[:-2], picked, *layers[-2:]], passed_over)


def _suiting(kind: VocabularyKind, config: Config) -> Flat:
    """Return the values that follow from a vocabulary other than joint subwords of raw text."""
    values: Flat = {}
    if not kind.is_joint and config.model.tie_embeddings == "all":
        values["model.tie_embeddings"] = "target"
    if kind.has_characters:
        values |= _FOR_CHARACTERS
    return values | _FOR_CUT_TEXT if kind.is_cut else values


def read_presets(
    config: Config, config_dirs: Sequence[Path], size: CorpusSize | None
) -> tuple[Flat, list[Path]]:
    """Return the values that a run's presets have at present, and the user's files among them."""
    values = as_flat(config)
    chosen = {key: values[key] for key in ("corpus.name", "corpus.treebank", *_CHOICES)}
    chosen["optim.name"] = config.optim.name
    start = None
    if config.train.init_from:
        start = Layer(STORED, {k: v for k, v in values.items() if k.startswith(_OF_A_MODEL)})
    chosen["presets.by_size"] = config.presets.by_size
    layers, own = _from_presets(config_dirs, chosen, size, start)
    found = _decide(layer for layer in layers if not layer.is_inherited)[0]
    # The run's stored choices override these values, but an edit to them must be noticed too.
    for layer in own:
        found |= {k: v for k, v in layer.values.items() if k.startswith(("model.", "presets."))}
    # The origin of a `for_size` row is no file's path, so `is_file` leaves it out.
    origins = dict.fromkeys(Path(layer.origin) for layer in layers if layer.is_users_preset)
    return found, [path for path in origins if path.is_file()]


def for_stored_run(stored: Config, given: Flat) -> Settings:
    """Continue with the run's stored settings, whatever the presets have become."""
    values = as_flat(stored) | {"train.devices": None}  # The next machine may have others.
    return merge([Layer(STORED, values), Layer(GIVEN, given)])


def _from_presets(
    config_dirs: Sequence[Path], chosen: Flat, size: CorpusSize | None, start: Layer | None
) -> tuple[list[Layer], list[Layer]]:
    """Return the layers of the presets and of `start`, and then the user's values among them."""
    library = PresetLibrary(config_dirs)
    layers, _ = _stacked(library, chosen, size, start, optimizer=None)
    optimizer = (_decide(layers)[0] | chosen).get("optim.name", OptimConfig.name)
    return _stacked(library, chosen, size, start, optimizer)


def _stacked(
    library: PresetLibrary,
    chosen: Flat,
    size: CorpusSize | None,
    start: Layer | None,
    optimizer: str | None,
) -> tuple[list[Layer], list[Layer]]:
    size = size if chosen.get("presets.by_size", True) else None
    defaults, corpus = _files_for_corpus(library, chosen)
    picking = [Layer(_PICKED, layer.values) for layer in _layers_of(defaults, size)]
    naming = _layers_of(corpus, size)
    if start:
        naming.append(_choices_for_fine_tuning(naming))
    naming.append(Layer(GIVEN, chosen))

    recipe = library.load("recipe", _decide([*picking, *naming])[0]["presets.recipe"])
    # A recipe may name a model, which is used if neither the corpus nor the user names one.
    suiting = [layer.only(["presets.model"]) for layer in _layers_of(recipe.all_files, size)]
    names, deciders = _decide([*picking, *suiting, *naming])
    model = library.load("model", names["presets.model"]) if names["presets.model"] else None
    like = model.composed if model else _nearest_model(start) if start else None
    recipes, models = [recipe.composed.name], [like.family, like.name] if like else []

    picked: list[Layer] = []
    named: list[Layer] = []
    own: list[Layer] = []
    for key, preset in zip(_CHOICES, (model, recipe), strict=True):
        layers = _layers_of(preset.all_files if preset else [], size, recipes, models, optimizer)
        (picked if deciders[key].origin == _PICKED else named).extend(layers)
        own += _users_values(layers)
    # The defaults for a recipe also serve those that extend it, which lie above them.
    by_size = _layers_of(defaults, size, [file.name for file in recipe.files], models, optimizer)
    if start:  # The model brings its own subwords.
        by_size = [layer.without(("subwords.",)) for layer in by_size]
    of_corpus = _layers_of(corpus, size, recipes, models, optimizer)
    own += _users_values(of_corpus)

    built_in = [key for key, layer in _decide(of_corpus)[1].items() if not layer.is_users_preset]
    layers = [*picked, *by_size, *named, *of_corpus, *(layer.only(built_in) for layer in own)]
    layers += [Layer(deciders[key].origin, {key: names[key]}) for key in _CHOICES]
    return (_with_start(layers, named, start) if start else layers), own


def _files_for_corpus(
    library: PresetLibrary, chosen: Flat
) -> tuple[list[PresetFile], list[PresetFile]]:
    """Return the files with nmt's defaults for the corpus, and then the files of its own preset."""
    defaults = library.load("corpus", _ANY_CORPUS).files
    without_sizes = [dataclasses.replace(file, for_size={}) for file in defaults]
    if (name := chosen.get("corpus.name")) in library.files("corpus"):
        preset = library.load("corpus", name)
        own = [file for file in preset.files if file.name != _ANY_CORPUS]
        asks_for_sizes = own != preset.files
        return (defaults, own) if asks_for_sizes else (without_sizes, preset.all_files)
    if chosen.get("corpus.treebank"):
        return [*without_sizes, *library.load("corpus", _ANY_TREEBANK).files], []
    return defaults, []


def _layers_of(
    files: Iterable[PresetFile],
    size: CorpusSize | None,
    recipes: Sequence[str] = (),
    models: Sequence[str | None] = (),
    optimizer: str | None = None,
) -> list[Layer]:
    """Stack each file's plain values, then those for the recipe, model, optimizer and size."""
    layers = []
    for file in files:
        cases = [file.for_recipe[name] for name in recipes if name in file.for_recipe]
        cases += [file.for_model[name] for name in models if name in file.for_model]
        cases += [case for name, case in file.for_optimizer.items() if name == optimizer]
        layers.append(Layer(file.origin, file.values, not file.is_built_in))
        layers += _layers_of([*cases, *_size_row(file, size)], size, recipes, models, optimizer)
    return layers


def _size_row(file: PresetFile, size: CorpusSize | None) -> list[PresetFile]:
    """Return the file's row for a corpus of this size, or an empty list if it has none."""
    if not size or not (reached := [least for least in file.for_size if least <= size.pairs]):
        return []
    row = file.for_size[max(reached)]
    values = dict(row.values)
    if pieces := values.get("subwords.vocab_size"):
        # Chinese has more characters than a small corpus would otherwise get pieces.
        values["subwords.vocab_size"] = max(pieces, 500 + 2 * size.characters)
    return [dataclasses.replace(row, values=values)]


def _users_values(layers: list[Layer]) -> list[Layer]:
    """Keep only the values that the user's own files decide among the layers of one preset."""
    winners = _decide(layers)[1]
    return [
        layer.only([key for key, winner in winners.items() if winner is layer])
        for layer in layers
        if layer.is_users_preset
    ]


def _choices_for_fine_tuning(corpus: list[Layer]) -> Layer:
    """Pick no model, and pick `finetune` unless the user's corpus names a recipe and no model."""
    users = {key for key, layer in _decide(corpus)[1].items() if layer.is_users_preset}
    keeps_recipe = users.intersection(_CHOICES) == {"presets.recipe"}
    recipe = {} if keeps_recipe else {"presets.recipe": "finetune"}
    return Layer(_PICKED, {"presets.model": None} | recipe)


def _nearest_model(start: Layer) -> PresetFile:
    """Find the built-in model nearest in shape to `start`, which gets its `for_model` values."""

    def distance(preset: PresetFile) -> float:
        own = {key: preset.values.get(f"model.{key}", getattr(Architecture, key)) for key in _SHAPE}
        return sum(abs(math.log(start.values.get(f"model.{k}", n) / n)) for k, n in own.items())

    library = PresetLibrary([])
    presets = [library.load("model", name).composed for name in library.names("model")]
    return min(presets, key=distance)


def _with_start(layers: list[Layer], named: list[Layer], start: Layer) -> list[Layer]:
    """Let the fine-tuned model keep its architecture and search, unless the user chose others."""
    changed = {
        key
        for key, layer in _decide(layers)[1].items()
        if key.startswith(_FREE_IN_FINE_TUNING) and (layer.is_users_preset or layer in named)
    }
    layers = [
        layer.only([k for k in layer.values if k in changed or not k.startswith(_OF_A_MODEL)])
        for layer in layers
    ]
    return [*layers, start.only(start.values.keys() - changed)._replace(is_inherited=True)]
