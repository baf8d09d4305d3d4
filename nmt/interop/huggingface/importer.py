"""Convert a model in the layout of Hugging Face's transformers."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

from torch import Tensor

from nmt.config.sections.model import Architecture
from nmt.config.sections.search import SearchConfig
from nmt.config.validation import build, checked
from nmt.interop.huggingface import bart, generation, t5
from nmt.interop.huggingface.hub_files import read_json, read_licence, read_settings, read_weights
from nmt.interop.huggingface.vocabularies import (
    are_nllbs,
    read_marian_vocabulary,
    read_published_vocabulary,
)
from nmt.interop.scripts import splitter_of
from nmt.interop.weight_names import (
    OUTPUT,
    OUTPUT_BIAS,
    SOURCE,
    TARGET,
    Imported,
    their_names,
    to_ours,
)
from nmt.model.config import ModelConfig, Provenance, TokenConfig
from nmt.model.folder import CONFIG
from nmt.model.languages import ModelLanguages
from nmt.model.weights import in_float32
from nmt.progress import Reporter, counted
from nmt.storage.records import Record, read_record
from nmt.text.directions import Languages
from nmt.text.languages import is_known_language
from nmt.tokenizers.base import Vocabulary
from nmt.tokenizers.vocabulary import load_vocabulary

OWN_FOLDER = "nmt"  # This folder of an export holds what nmt needs and transformers does not know.


_WITH_MARIAN_TOKENIZER = ("marian", "pegasus")
_MADLAD_PROMPT = "<2{target}>"
_NLLB_LICENCE = "cc-by-nc-4.0"


def import_transformers(
    folder: Path, name: str, languages: Languages, reporter: Reporter
) -> Imported:
    """Convert the model in `folder`. `name` is its name on the Hub, or else the folder's name."""
    settings = read_settings(folder, str(folder))
    family, weights = settings["model_type"], read_weights(folder, settings)
    is_t5 = family in ("t5", "mt5")
    shape = (t5 if is_t5 else bart).read_architecture(settings, weights, folder)
    if (folder / OWN_FOLDER / CONFIG).exists():
        config, vocabulary = _as_exported(folder, shape, weights, reporter)
    else:
        config, vocabulary = _as_published(folder, settings, shape, weights, reporter)
        config = dataclasses.replace(config, provenance=_provenance(folder, name, vocabulary))
    config = _with_languages(config, vocabulary, languages)
    if family == "mt5" and not config.provenance.training:
        reporter.note("mT5 as it was published translates only after fine-tuning.")

    names = functools.partial(t5.names_in_t5, shape=shape) if is_t5 else their_names
    ours = to_ours(weights, config, folder, names)
    if family in _WITH_MARIAN_TOKENIZER:  # They are small, and half precision is slow on a CPU.
        ours = {key: in_float32(tensor) for key, tensor in ours.items()}
    return Imported(config, vocabulary, ours)


def _as_exported(
    folder: Path, shape: Architecture, weights: dict[str, Tensor], reporter: Reporter
) -> tuple[ModelConfig, Vocabulary]:
    record = read_record(path := folder / OWN_FOLDER / CONFIG)
    vocabulary = load_vocabulary(record["vocabulary"], path)
    config = build(ModelConfig, record["model"], f"{path}: ")
    if shape.pre_norm:  # Pegasus has one vocabulary size, so the smaller side got unused rows.
        sizes = {SOURCE: vocabulary.source.size}
        sizes |= dict.fromkeys([TARGET, OUTPUT, OUTPUT_BIAS], vocabulary.target.size)
        weights |= {name: weights[name][:size] for name, size in sizes.items() if name in weights}
    # The exported settings only approximate nmt's, so only those that the user edited are applied.
    written = generation.generation_of(config, vocabulary)
    stated = read_json(folder / generation.FILE, optional=True)
    edited = {key: value for key, value in stated.items() if value != written.get(key)}
    config = generation.with_generation(config, vocabulary, edited, folder, reporter)
    return dataclasses.replace(config, architecture=shape), vocabulary


def _as_published(
    folder: Path,
    settings: Record,
    shape: Architecture,
    weights: dict[str, Tensor],
    reporter: Reporter,
) -> tuple[ModelConfig, Vocabulary]:
    family, sizes = settings["model_type"], (len(weights[SOURCE]), len(weights[TARGET]))
    tasks = t5.translation_tasks(settings)
    stated = generation.generation_settings_in(settings) | next(iter(tasks.values()), {})
    stated |= read_json(folder / generation.FILE, optional=True)
    if (start := stated.get("decoder_start_token_id")) is not None:
        start = checked(f"{folder}: decoder_start_token_id", start, int, ge=0, lt=sizes[1])
        settings = Record(settings | {"decoder_start_token_id": start}, settings.path)
    search = SearchConfig()
    of_tokens: dict[str, Any] = {"forced_end_is_free": family not in ("m2m_100", "t5", "mt5")}
    of_model: dict[str, Any] = {"directions": [list(each) for each in tasks]}

    if family in _WITH_MARIAN_TOKENIZER:
        vocabulary = read_marian_vocabulary(folder, sizes, settings)
        search = dataclasses.replace(search, max_input_tokens=shape.max_positions - 1)
        options = read_json(folder / "tokenizer_config.json", optional=True)
        of_model |= {key: options.get(key) for key in ("source_lang", "target_lang")}
    else:
        vocabulary = read_published_vocabulary(folder, sizes[0], settings)
        if family not in ("t5", "mt5"):
            of_tokens["language_tokens"] = "both_sides"
        elif vocabulary.target.language_ids:
            of_tokens["prompt"] = _MADLAD_PROMPT
            stated["prefix"] = settings.get("prefix")  # Any tasks were copied from T5's settings.
        else:
            stated.pop("prefix", None)
            of_tokens["prompt"] = t5.prompt_of(settings, folder, reporter)
        if vocabulary.target.language_ids:
            del of_model["directions"]
    if added := splitter_of(vocabulary.source).added:
        reporter.note(
            f"{folder} has {counted(len(added), 'added token')}, such as {next(iter(added))!r}. "
            "Text is cut around them as in transformers, so a new word starts after each."
        )
    tokens = dataclasses.replace(TokenConfig.of(vocabulary), **of_tokens)
    config = ModelConfig(shape, tokens, search, **of_model)
    stated |= {key: usual for key, usual in generation.DEFAULTS.items() if stated.get(key) is None}
    return generation.with_generation(config, vocabulary, stated, folder, reporter), vocabulary


def _provenance(folder: Path, name: str, vocabulary: Vocabulary) -> Provenance:
    """Record the origin and licence. NLLB's licence binds its derivatives, even without a card."""
    is_nllb = are_nllbs(vocabulary.source.language_ids)
    return Provenance(name, read_licence(folder) or (_NLLB_LICENCE if is_nllb else None))


def _with_languages(
    config: ModelConfig, vocabulary: Vocabulary, languages: Languages
) -> ModelConfig:
    """Set `languages` as a multilingual model's defaults, or as any other model's direction."""
    model, (source, target) = ModelLanguages(config, vocabulary), languages
    if config.directions or model.takes_any_direction:
        if source and (model.needs_source or not is_known_language(source)):
            source = model.find(source)  # MADLAD takes no source, but an unknown one is refused.
        return dataclasses.replace(
            config,
            default_source=source or config.default_source,
            default_target=model.find(target) if target else config.default_target,
        )
    return dataclasses.replace(
        config, source_lang=source or config.source_lang, target_lang=target or config.target_lang
    )
