"""Read the settings that users give, as a mapping in Python or as `key=value` arguments."""

import itertools
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from nmt import limits
from nmt.config.settings import Config
from nmt.config.validation import Flat, check_each, flatten, settings_of
from nmt.errors import NmtError

_OVERRIDE = re.compile(r"\+{0,2}([A-Za-z_][\w.-]*)=(.*)", re.DOTALL)
_GROUP_KEYS = {"model": "presets.model", "recipe": "presets.recipe", "corpus": "corpus.name"}
_TEXT_KEYS = {key for key, field in settings_of(Config).items() if field.type in (str, str | None)}


def combine(*sources: Mapping[str, Any]) -> Flat:
    """Check several sets of settings and join them. They may not contradict each other."""
    combined: Flat = {}
    for source in sources:
        if not isinstance(source, Mapping):
            raise NmtError(f'`overrides` maps keys to values, as in {{"seed": 2}}, not {source!r}.')
        # {"model": NAME} chooses a preset, while {"model": {...}} holds that section's keys.
        named = {
            _GROUP_KEYS.get(key, key) if isinstance(value, str) else key: value
            for key, value in source.items()
        }
        for key, value in check_each(Config, named).items():
            if key in combined and combined[key] != value:
                raise NmtError(f"{key} is given twice, with different values. Keep one.")
            combined[key] = value
    return combined


def is_override(argument: str) -> bool:
    return _OVERRIDE.fullmatch(argument) is not None


def parse_overrides(arguments: Iterable[str], warn: Callable[[str], None] = warnings.warn) -> Flat:
    """As in Hydra, a later value replaces an earlier one. A leading `+` changes nothing."""
    values: Flat = {}
    for argument in arguments:
        if not (match := _OVERRIDE.fullmatch(argument)):
            raise NmtError(f"Unexpected argument {argument}. Settings are KEY=VALUE.")
        key, text = _GROUP_KEYS.get(match[1], match[1]), match[2]
        flatten(Config, {key: text})  # Report a wrong key before a wrong value.
        # Paths and language codes stay as typed: `no` is Norwegian, and a path may hold commas.
        is_plain_text = key in _TEXT_KEYS and text != "null" and not text.startswith(("'", '"'))
        value = text if is_plain_text else _parse_value(key, text)
        if key in values and values[key] != value:
            warn(f"{key} is given twice: {text} is used, and {values[key]} is not.")
        values[key] = value
    return values


def _parsed(key: str, text: str) -> Any:
    """Return Hydra's reading of an override, or None if its grammar refuses the text."""
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.errors import HydraException

    try:
        return OverridesParser.create().parse_override(f"{key}={text}")
    except HydraException:
        return None


def _parse_value(key: str, text: str) -> Any:
    override = _parsed(key, text)
    if override is None or override.is_sweep_override():
        raise NmtError(
            f"Cannot read the value in {key}={text}. Write numbers without commas, lists as [a,b], "
            f"and text with special characters in inner quotes: \"{key}=['<a>']\". To train a run "
            "for each of several values, add -m."
        )
    return override.value()


def parse_sweep(
    arguments: Iterable[str], warn: Callable[[str], None] = warnings.warn
) -> tuple[Flat, dict[str, list[Any]]]:
    """Return the settings that have one value, and the values of those that have several."""
    single, grid = [], {}
    for argument in arguments:
        key = argument.lstrip("+").partition("=")[0]
        if (texts := _swept_values(key, argument.partition("=")[2])) is None:
            single.append(argument)
        elif _GROUP_KEYS.get(key, key) in grid:
            raise NmtError(f"{key} is swept twice. Give all its values in one list.")
        else:
            values = [parse_overrides([f"{key}={text}"]) for text in texts]
            grid[_GROUP_KEYS.get(key, key)] = [each.popitem()[1] for each in values]
    return parse_overrides(single, warn), grid


def _swept_values(key: str, text: str) -> list[str] | None:
    """Split a sweep into its values, or return None if `text` is a single value."""
    if (override := _parsed(key, text)) is None:
        # Hydra's grammar refuses some unquoted text, such as text beyond ASCII.
        is_text = _GROUP_KEYS.get(key, key) in _TEXT_KEYS
        return text.split(",") if is_text and "," in text else None
    if not override.is_sweep_override():
        return None
    if not (override.is_choice_sweep() or override.is_range_sweep()) or text.startswith("glob"):
        raise NmtError(f"A sweep cannot list {key}={text}. Write a,b,c or range(START,STOP,STEP).")
    # Take one value more than the limit, so that the sweep can refuse to exceed it.
    return list(itertools.islice(override.sweep_string_iterator(), limits.SWEEP_RUNS + 1))
