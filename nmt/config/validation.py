"""Build settings dataclasses from plain values. pydantic checks each value's type and range.

Settings travel as flat dictionaries with dotted keys, such as {"train.max_steps": 500}.
"""

import dataclasses
import difflib
import functools
import os
import re
import typing
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, TypeVar

from nmt.errors import NmtError, suggest

T = TypeVar("T")
Flat = dict[str, Any]
# A setting affects what a run learns, when it ends, or how fast a pass is. One that affects none of
# these concerns the run's operation: its devices, time limits, logging and saving.
Effect = Literal["learning", "duration", "speed", "operation"]

# A section holds the settings of its parts like this: {"rdrop": {"alpha": 5.0}}.
PartSettings = dict[str, dict[str, Any]]

# The keys under SECTION.parts are declared by the parts, and checked by `nmt.registry`.
_PART = re.compile(r"(?P<field>(\w+\.)?parts)(\.(?P<name>[^.]+)(\.(?P<key>[^.]+))?)?")


def setting(
    default: Any,
    doc: str,
    *,
    affects: Effect = "learning",
    fixed: bool = False,
    private: bool = False,
    part: str | None = None,
    **bounds: float,
) -> Any:
    """Declare a field. `bounds` are pydantic's ge, gt, le and lt.

    A `fixed` setting may not change during a run. A `private` one holds paths, which a model that
    is shared must not reveal. With `part`, the value names a part of that kind.
    """
    metadata: dict[str, Any] = {"doc": doc, "affects": affects, "fixed": fixed, "private": private}
    metadata |= {"part": part, "bounds": bounds}
    if isinstance(default, list | dict):
        return dataclasses.field(default_factory=default.copy, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def _fields(cls: Any, prefix: str = "") -> Iterator[tuple[str, dataclasses.Field[Any]]]:
    for field in dataclasses.fields(cls):
        if dataclasses.is_dataclass(field.type):
            yield from _fields(field.type, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name, field


@functools.cache
def settings_of(cls: Any) -> dict[str, dataclasses.Field[Any]]:
    """Return the field of each setting of `cls` and of its sections, by dotted key."""
    return dict(_fields(cls))


def flatten(cls: Any, values: Any, prefix: str = "") -> Flat:
    """Turn nested values into dotted keys, refusing those that `cls` does not have."""
    if not isinstance(values, Mapping):
        raise NmtError(f"{prefix[:-1]} is a section. Set one of its keys, as in {prefix}KEY=VALUE.")
    keys, flat = settings_of(cls), {}
    for name, value in values.items():
        key = f"{prefix}{name}"
        if (part := _PART.fullmatch(key)) and part["field"] in keys:
            is_setting, is_section = bool(part["key"]), True
        else:
            is_setting = key in keys
            is_section = not is_setting and any(known.startswith(f"{key}.") for known in keys)
        if is_setting:
            flat[key] = value
        elif is_section:
            flat |= flatten(cls, {} if value is None else value, f"{key}.")
        else:
            while isinstance(value, Mapping) and value:
                name, value = next(iter(value.items()))
                key = f"{key}.{name}"
            raise NmtError(f"There is no setting {key}. {_nearest_key(key, list(keys))}")
    return flat


def _nearest_key(wrong: str, keys: list[str]) -> str:
    name = wrong.rpartition(".")[2]
    nearest = (
        [key for key in keys if key.rpartition(".")[2] == name]
        or [key for key in keys if wrong.startswith(f"{key}_")]
        or difflib.get_close_matches(wrong, keys, n=1, cutoff=0.7)
        or [key for key in keys if difflib.get_close_matches(name, [key.rpartition(".")[2]])]
    )
    return f"Did you mean {nearest[0]}?" if nearest else "docs/reference/settings.md lists them."


def check_each(cls: Any, values: Any) -> Flat:
    """Check some of the settings of `cls` one by one, and return them as plain values."""
    flat = flatten(cls, values)
    for key, field in settings_of(cls).items():
        if key in flat:
            value = checked(key, flat[key], field.type, **field.metadata.get("bounds", {}))
            flat[key] = _adapter(typing.cast(Any, field.type)).dump_python([value])[0]
    return flat


def build(cls: type[T], values: Any, prefix: str = "") -> T:
    """Make a `cls` from nested or dotted `values`. What is left out keeps its default."""
    flat, arguments = flatten(cls, values), dict[str, Any]()
    for field in dataclasses.fields(typing.cast(Any, cls)):
        name, kind = field.name, typing.cast(Any, field.type)
        if dataclasses.is_dataclass(kind):
            arguments[name] = build(typing.cast(Any, kind), section(flat, name), f"{prefix}{name}.")
        elif name == "parts":
            arguments[name] = {}
            for key, value in section(flat, name).items():
                part, _, own_key = key.partition(".")
                arguments[name].setdefault(part, {})[own_key] = value
        elif name in flat:
            bounds = field.metadata.get("bounds", {})
            arguments[name] = checked(prefix + name, flat[name], kind, **bounds)
        elif field.default is field.default_factory is dataclasses.MISSING:
            raise NmtError(f"{prefix}{name} is missing. Give it a value.")
    return cls(**arguments)


def changed(instance: T, changes: Mapping[str, Any], prefix: str) -> T:
    """Check some settings of a section that has no sections of its own, and apply them."""
    cls: Any = type(instance)
    fields, values = settings_of(cls), flatten(cls, changes)
    for key, value in values.items():
        bounds = fields[key].metadata.get("bounds", {})
        values[key] = checked(prefix + key, value, fields[key].type, **bounds)
    return dataclasses.replace(typing.cast(Any, instance), **values) if values else instance


def section(flat: Mapping[str, Any], name: str) -> Flat:
    """Return the settings of the section `name`, without that prefix in their keys."""
    start = f"{name}."
    return {key.removeprefix(start): value for key, value in flat.items() if key.startswith(start)}


def as_flat(instance: Any) -> Flat:
    return flatten(type(instance), dataclasses.asdict(instance))


def checked(key: str, value: Any, kind: Any, **bounds: float) -> Any:
    """Convert `value` to `kind`. A path counts as text, and a single item as a list of one."""
    from pydantic import ValidationError  # A late import keeps --help quick.

    if typing.get_origin(kind) is list:
        items = value if isinstance(value, list | tuple) else [value]
        return [checked(key, item, *typing.get_args(kind)) for item in items]
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    choices = (kind, *typing.get_args(kind))
    if isinstance(value, bool) and str in choices:
        raise NmtError(f"{key} must be text. YAML reads a bare no as false: write 'no'.")
    if isinstance(value, bool) and (int in choices or float in choices):  # pydantic would take 1.
        raise NmtError(f"{key} must be a number, not {value}.")
    try:
        return _adapter(kind, **bounds).validate_python([value])[0]
    except ValidationError as failure:
        error = failure.errors()[0]
    key, value = ".".join([key, *map(str, error["loc"][1:])]), error["input"]
    if typing.get_origin(kind) is Literal:
        raise NmtError(f"{key} cannot be {value!r}. {suggest(str(value), map(str, choices[1:]))}")
    if requirement := re.match(r"Input (should be [^,]+)", error["msg"]):
        raise NmtError(f"{key} {requirement[1]}, not {value!r}.")
    raise NmtError(f"{key}: {error['msg']}.")


@functools.cache
def _adapter(kind: Any, **bounds: Any) -> Any:
    """Make a validator for a list of `kind`, as pydantic takes no `config` for a bare dataclass."""
    from pydantic import ConfigDict, Field, TypeAdapter

    rules = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)
    return TypeAdapter(list[Annotated[kind, Field(**bounds)]], config=rules)
