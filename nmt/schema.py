"""Build settings dataclasses from plain values, checking every key, type and range."""

import dataclasses
import difflib
import functools
import math
import operator
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, TypeVar

from nmt.errors import NmtError, suggest

T = TypeVar("T")

_BOUNDS = {
    "at_least": operator.ge,
    "above": operator.gt,
    "at_most": operator.le,
    "below": operator.lt,
}
_TYPE_NAMES = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}
_field_types: Callable[[Any], dict[str, Any]] = functools.cache(typing.get_type_hints)


def setting(default: Any, doc: str, *, fixed: bool = False, **bounds: float) -> Any:
    """Declare a field. A `fixed` one may not change during a run. See `_BOUNDS` for `bounds`."""
    metadata = {"doc": doc, "fixed": fixed, "bounds": bounds}
    if isinstance(default, list | dict):
        return dataclasses.field(default_factory=default.copy, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def settings_of(cls: Any, prefix: str = "") -> Iterator[tuple[str, dataclasses.Field[Any], Any]]:
    """The dotted key, field and type of each setting of `cls` and of its sections."""
    for field in dataclasses.fields(cls):
        kind = _field_types(cls)[field.name]
        if dataclasses.is_dataclass(kind):
            yield from settings_of(kind, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, field, kind


def flatten(cls: Any, values: Any, prefix: str = "") -> dict[str, Any]:
    """Turn nested values into {dotted key: value}, refusing keys that `cls` does not have."""
    keys = [key for key, _, _ in settings_of(cls)]
    if not isinstance(values, Mapping):
        raise NmtError(f"{prefix[:-1]} is a section. Set one of its keys, as in {prefix}KEY=VALUE.")
    flat = {}
    for name, value in values.items():
        key = f"{prefix}{name}"
        if key in keys:
            flat[key] = value
        elif any(known.startswith(f"{key}.") for known in keys):
            flat |= flatten(cls, {} if value is None else value, f"{key}.")
        else:
            while isinstance(value, Mapping) and value:
                name, value = next(iter(value.items()))
                key = f"{key}.{name}"
            raise NmtError(f"There is no setting {key}. {_nearest_key(key, keys)}")
    return flat


def _nearest_key(wrong: str, keys: list[str]) -> str:
    name = wrong.rpartition(".")[2]
    nearest = (
        [key for key in keys if key.rpartition(".")[2] == name]
        or difflib.get_close_matches(wrong, keys, n=1, cutoff=0.7)
        or [key for key in keys if difflib.get_close_matches(name, [key.rpartition(".")[2]])]
    )
    return f"Did you mean {nearest[0]}?" if nearest else "--print-config lists them all."


def build(cls: type[T], values: Any, prefix: str = "") -> T:
    """An instance of `cls` from nested or dotted `values`. What is left out keeps its default."""
    flat = flatten(cls, values)
    arguments = {}
    for field in dataclasses.fields(typing.cast(Any, cls)):
        name, kind = field.name, _field_types(cls)[field.name]
        if dataclasses.is_dataclass(kind):
            arguments[name] = build(typing.cast(Any, kind), section(flat, name), f"{prefix}{name}.")
        elif name in flat:
            arguments[name] = _convert(flat[name], kind, prefix + name)
            _check_bounds(arguments[name], field.metadata.get("bounds", {}), prefix + name)
        elif field.default is field.default_factory is dataclasses.MISSING:
            raise NmtError(f"{prefix}{name} is missing. Give it a value.")
    return cls(**arguments)


def check_types(cls: Any, flat: Mapping[str, Any]) -> dict[str, Any]:
    """Check some dotted keys of `cls` one by one, and give them back as plain values."""
    checked = {}
    for key, field, kind in settings_of(cls):
        if key in flat:
            value = _convert(flat[key], kind, key)
            _check_bounds(value, field.metadata.get("bounds", {}), key)
            items = value.values() if isinstance(value, dict) else []
            checked[key] = flat[key] if any(map(dataclasses.is_dataclass, items)) else value
    return checked


def section(flat: Mapping[str, Any], name: str) -> dict[str, Any]:
    """The dotted keys under `name`, without it."""
    start = f"{name}."
    return {key.removeprefix(start): value for key, value in flat.items() if key.startswith(start)}


def as_flat(instance: Any) -> dict[str, Any]:
    return flatten(type(instance), dataclasses.asdict(instance))


def updated(instance: T, changes: Mapping[str, Any], prefix: str = "") -> T:
    """`dataclasses.replace`, with the checks of `build`."""
    return build(type(instance), {**as_flat(instance), **changes}, prefix)


def _convert(value: Any, kind: Any, key: str) -> Any:
    origin, parameters = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):  # Only ever `X | None`.
        return None if value is None else _convert(value, parameters[0], key)
    if origin is Literal:
        if value not in parameters:
            raise NmtError(f"{key} cannot be {value!r}. {suggest(str(value), parameters)}")
        return value
    if origin is list:
        items = value if isinstance(value, list | tuple) else [value]
        return [_convert(item, parameters[0], key) for item in items]
    if origin is dict:
        if not isinstance(value, Mapping):
            raise NmtError(f"{key} must be a mapping such as {{name:value}}, not {value!r}.")
        return {str(name): _convert(item, parameters[1], key) for name, item in value.items()}
    if dataclasses.is_dataclass(kind):
        return build(typing.cast(Any, kind), value, f"{key}.")
    return _convert_scalar(value, kind, key)


def _convert_scalar(value: Any, kind: type, key: str) -> Any:
    if isinstance(value, bool):
        if kind is bool:
            return value
        if kind is str:
            raise NmtError(f"{key} must be text. YAML reads a bare no as false: write 'no'.")
    elif isinstance(value, int | float) and math.isfinite(value):
        if kind in (float, str) or (kind is int and value == int(value)):
            return kind(value)
    elif isinstance(value, str) and kind is str:
        return value
    raise NmtError(f"{key} must be {_TYPE_NAMES[kind]}, not {value!r}.")


def _check_bounds(value: Any, bounds: Mapping[str, float], key: str) -> None:
    for number in value.values() if isinstance(value, dict) else [value]:
        for name, bound in bounds.items():
            if number is not None and not _BOUNDS[name](number, bound):
                raise NmtError(f"{key} must be {name.replace('_', ' ')} {bound}, not {number}.")
