"""Read `key=value` arguments."""

import re
from typing import Any

from nmt.config import Config
from nmt.errors import NmtError
from nmt.schema import flatten, settings_of

_OVERRIDE = re.compile(r"\+{0,2}([A-Za-z_][\w.-]*)=(.*)", re.DOTALL)
_GROUP_KEYS = {"model": "presets.model", "recipe": "presets.recipe", "corpus": "corpus.name"}
_TEXT_KEYS = {key for key, _, kind in settings_of(Config) if kind in (str, str | None)}


def is_override(argument: str) -> bool:
    return _OVERRIDE.fullmatch(argument) is not None


def parse_overrides(arguments: list[str]) -> dict[str, Any]:
    """{dotted key: value}. A leading `+`, which Hydra's users are used to, changes nothing."""
    values = {}
    for argument in arguments:
        match = _OVERRIDE.fullmatch(argument)
        assert match
        key, text = _GROUP_KEYS.get(match[1], match[1]), match[2]
        flatten(Config, {key: text})  # A wrong key matters more than a wrong value.
        # Paths and language codes stay as typed: `no` is Norwegian, and a path may hold commas.
        is_plain_text = key in _TEXT_KEYS and text != "null" and not text.startswith(("'", '"'))
        values[key] = text if is_plain_text else _parse_value(key, text)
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
