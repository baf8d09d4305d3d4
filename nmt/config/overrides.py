"""Settings as users give them: a mapping in Python, or `key=value` words."""

import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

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
            if combined.setdefault(key, value) != value:
                raise NmtError(f"{key} is given twice, with different values. Keep one.")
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
        flatten(Config, {key: text})  # A wrong key matters more than a wrong value.
        # Paths and language codes stay as typed: `no` is Norwegian, and a path may hold commas.
        is_plain_text = key in _TEXT_KEYS and text != "null" and not text.startswith(("'", '"'))
        value = text if is_plain_text else _parse_value(key, text)
        if key in values and values[key] != value:
            warn(f"{key} is given twice: {text} is used, and {values[key]} is not.")
        values[key] = value
    return values


def _parse_value(key: str, text: str) -> Any:
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.errors import HydraException

    try:
        override = OverridesParser.create().parse_override(f"{key}={text}")
    except HydraException:
        override = None
    if override is None or override.is_sweep_override():
        raise NmtError(
            f"Cannot read the value in {key}={text}. Write numbers without commas, lists as [a,b], "
            f"and text with special characters in inner quotes: \"{key}=['<a>']\"."
        )
    return override.value()
