"""Convert transformers' settings for `generate` to nmt's settings, and back.

Each setting that could change a translation either takes effect, or is named in a warning.
"""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nmt.config.sections.search import SearchConfig
from nmt.config.validation import build, checked
from nmt.model.config import ModelConfig
from nmt.progress import Reporter
from nmt.tokenizers.base import Vocabulary

FILE = "generation_config.json"
# These apply if a model states nothing. transformers' own limit of 20 would cut sentences off.
DEFAULTS = {"num_beams": 1, "length_penalty": 1.0, "early_stopping": False, "max_length": 512}

_STOPS = {False: "estimate", True: "first", "never": "bound"}  # The keys are `early_stopping`.
# nmt follows these settings, whatever their values are.
_FOLLOWED = {*DEFAULTS, "max_new_tokens", "no_repeat_ngram_size", "renormalize_logits"}
# nmt's search has nothing like these. With the values here, they do nothing in transformers either.
_NEUTRAL: dict[str, tuple[Any, ...]] = {
    "min_length": (0, 1, 2),  # The length counts the start, and nmt writes at least one token.
    "min_new_tokens": (0, 1),
    "top_k": (50, 0),
    "prefix": ("",),
    **dict.fromkeys(("temperature", "top_p", "typical_p", "guidance_scale"), (1,)),
    **dict.fromkeys(("repetition_penalty", "encoder_repetition_penalty"), (1,)),
    **dict.fromkeys(("num_return_sequences", "num_beam_groups"), (1,)),
    **dict.fromkeys(("epsilon_cutoff", "eta_cutoff", "min_p", "penalty_alpha"), (0,)),
    **dict.fromkeys(("diversity_penalty", "encoder_no_repeat_ngram_size"), (0,)),
    **dict.fromkeys(("do_sample", "token_healing", "force_bos_token_to_be_generated"), (False,)),
    **dict.fromkeys(("exponential_decay_length_penalty", "sequence_bias", "force_words_ids"), ()),
    **dict.fromkeys(("max_time", "stop_strings", "forced_decoder_ids"), ()),
}
# These decide how fast `generate` is, or what it returns beside the text. An encoder-decoder
# model starts from `decoder_start_token_id`, and not from `bos_token_id`.
_NOT_OF_THE_TEXT = (
    *("_", "transformers_version", "bos_token_id", "output_", "return_dict_in_generate"),
    *("use_cache", "cache_", "max_cache_len", "compile_config", "disable_compile", "low_memory"),
    *("assistant_", "num_assistant_", "is_assistant", "target_lookbehind", "remove_invalid_values"),
)
_OF_TOKENS = (
    *("bad_words_ids", "suppress_tokens", "begin_suppress_tokens", "forced_bos_token_id"),
    *("forced_eos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id"),
)


def generation_settings_in(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Pick the generation settings out of config.json, where older models have them."""
    known = {*_FOLLOWED, *_NEUTRAL, *_OF_TOKENS}
    return {key: value for key, value in settings.items() if key in known}


def with_generation(
    config: ModelConfig,
    vocabulary: Vocabulary,
    generation: Mapping[str, Any],
    folder: Path,
    reporter: Reporter,
) -> ModelConfig:
    """Return `config` with these generation settings applied. It keeps those that are not given."""
    given = {key: value for key, value in generation.items() if value is not None}
    of_tokens: dict[str, Any] = {}
    if "renormalize_logits" in given:
        of_tokens["renormalise"] = bool(given["renormalize_logits"])
    if "forced_eos_token_id" in generation:
        of_tokens["forced_end_is_free"] = "forced_eos_token_id" in given
    config = dataclasses.replace(
        config,
        search=_with_search(config.search, given, folder),
        tokens=dataclasses.replace(config.tokens, **of_tokens),
    )
    if config.tokens.language_tokens == "both_sides":
        for code, index in vocabulary.target.language_ids.items():
            if index == given.get("forced_bos_token_id"):
                config = dataclasses.replace(config, default_target=code)
                del given["forced_bos_token_id"]

    for key, value in given.items():
        if key not in _FOLLOWED and not _changes_nothing(key, value, config, vocabulary):
            reporter.warn(
                f"{folder} sets {key}={json.dumps(value, ensure_ascii=False)}, which nmt's search "
                "does not follow."
            )
    return config


def _with_search(search: SearchConfig, given: Mapping[str, Any], folder: Path) -> SearchConfig:
    def number(key: str, least: int) -> int:
        return checked(f"{folder}: {key}", given[key], int, ge=least)

    values = dataclasses.asdict(search)
    if "num_beams" in given:
        values["beam"] = number("num_beams", 1)
    if "length_penalty" in given:
        values |= {"lenpen": given["length_penalty"], "length_penalty": "power"}
    if "early_stopping" in given:
        stop = given["early_stopping"]
        values["stop"] = next((ours for theirs, ours in _STOPS.items() if theirs == stop), stop)
    if "no_repeat_ngram_size" in given:
        values["no_repeat_ngram"] = number("no_repeat_ngram_size", 0) or None
    if "max_new_tokens" in given:  # This takes precedence over `max_length` in transformers too.
        values |= {"max_len_a": 0.0, "max_len_b": number("max_new_tokens", 1)}
    elif "max_length" in given:  # `max_length` counts the start and end tokens.
        values |= {"max_len_a": 0.0, "max_len_b": number("max_length", 3) - 2}
    return build(SearchConfig, values, f"{folder}: ")


def _changes_nothing(key: str, value: Any, config: ModelConfig, vocabulary: Vocabulary) -> bool:
    """Return whether nmt's search does what the setting asks anyway."""
    if key not in _OF_TOKENS:
        return key.startswith(_NOT_OF_THE_TEXT) or value in _NEUTRAL.get(key, ())
    tokens, banned = config.tokens, vocabulary.target.banned_ids
    harmless: dict[str, list[Any]] = {
        "bad_words_ids": [[index] for index in banned],
        "suppress_tokens": banned,
        "begin_suppress_tokens": [tokens.eos_id, *banned],
        "forced_bos_token_id": [],
        "forced_eos_token_id": [tokens.eos_id],
        "eos_token_id": [tokens.eos_id],
        "pad_token_id": [tokens.pad_id],
        "decoder_start_token_id": [tokens.start_id],
    }
    return all(each in harmless[key] for each in (value if isinstance(value, list) else [value]))


def generation_of(config: ModelConfig, vocabulary: Vocabulary) -> dict[str, Any]:
    tokens, target = config.tokens, vocabulary.target
    forces_language = tokens.language_tokens == "both_sides"
    # transformers would suppress a language's token even where `forced_bos_token_id` asks for it.
    forced = target.language_ids.values() if forces_language else ()
    generation = {
        "pad_token_id": tokens.pad_id,
        "eos_token_id": tokens.eos_id,
        "decoder_start_token_id": tokens.start_id,
        "forced_eos_token_id": tokens.eos_id,
        "num_beams": config.search.beam,
        "length_penalty": config.search.lenpen,
        "no_repeat_ngram_size": config.search.no_repeat_ngram or 0,
        "renormalize_logits": tokens.renormalise,
        "max_length": min(258, config.architecture.max_positions),
        "suppress_tokens": [index for index in target.banned_ids if index not in forced],
        "begin_suppress_tokens": [tokens.eos_id],
    }
    if forces_language and config.default_target:
        generation["forced_bos_token_id"] = target.language_ids[config.default_target]
    return generation
