"""The registry holds the named parts of a model and its training: nmt's own, and plug-ins.

A part is a function or a class. It takes the arguments of its kind, and any further parameters
are its settings, which users give as SECTION.parts.NAME.KEY.
"""

import contextlib
import dataclasses
import functools
import importlib
import importlib.metadata
import importlib.util
import inspect
import os
import pkgutil
import re
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from nmt.config.validation import checked
from nmt.errors import NmtError, suggest
from nmt.storage.files import content_hash, file_hash

Target = TypeVar("Target", bound=Callable[..., Any])
Section = TypeVar("Section")
Kind = Literal[
    "activation",
    "norm",
    "feed_forward",
    "positions",
    "encoder_layer",
    "decoder_layer",
    "criterion",
    "loss_term",
    "optimizer",
    "schedule",
    "metric",
    "filter",
    "transform",
    "processor",
    "callback",
]

ENTRY_POINTS = "nmt.plugins"


class _Contract(NamedTuple):
    section: str  # This section of the settings chooses a part of this kind.
    built_ins: str | None  # This module registers nmt's own parts. It is imported on first use.
    arguments: tuple[str, ...]
    # If this is true, the arguments go to the constructor. Otherwise a class gets only its settings
    # there, and its instance is called with the arguments.
    is_factory: bool = False
    # The constructor of a class that is called later gets those of these arguments that it names.
    offered: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()  # A call has those of these arguments that the part names.


KINDS: dict[str, _Contract] = {
    "activation": _Contract("model", "nmt.model.layers", ("x",)),
    "norm": _Contract("model", "nmt.model.layers", ("config",), True),
    "feed_forward": _Contract("model", "nmt.model.layers", ("config", "d_ff"), True),
    "positions": _Contract("model", "nmt.model.positions", ("config",), True),
    "encoder_layer": _Contract("model", "nmt.model.layers", ("config",), True),
    "decoder_layer": _Contract("model", "nmt.model.layers", ("config",), True),
    "criterion": _Contract("train", "nmt.training.criteria", ("logits", "target", "forward")),
    "loss_term": _Contract("train", None, ("output", "batch"), offered=("config",)),
    "optimizer": _Contract("optim", "nmt.training.optimizers", ("model", "config"), True),
    "schedule": _Contract("optim", "nmt.training.schedules", ("step", "last_step", "config")),
    "metric": _Contract("score", "nmt.scoring.metrics", ("hypotheses", "references", "config")),
    "filter": _Contract("cleaning", None, ("source", "target")),
    "transform": _Contract(
        "train", "nmt.data.transforms", ("source", "target", "random"), optional=("columns",)
    ),
    "processor": _Contract("search", None, ("scores", "outputs", "sources", "vocabulary")),
    "callback": _Contract("train", "nmt.training.trackers", ("record",)),
}


@dataclass(frozen=True)
class Part:
    kind: str
    name: str
    target: Callable[..., Any]

    def __str__(self) -> str:
        return f"the {self.kind} {self.name}"

    @property
    def module(self) -> str:
        return getattr(self.target, "__module__", None) or ""

    @property
    def is_built_in(self) -> bool:
        return self.module == KINDS[self.kind].built_ins

    @property
    def file(self) -> str:
        return getattr(sys.modules.get(self.module), "__file__", None) or self.module

    @property
    def is_called_later(self) -> bool:
        return inspect.isclass(self.target) and not KINDS[self.kind].is_factory

    @property
    def wanted(self) -> list[str]:
        """List the offered arguments that the part's constructor takes."""
        offered = KINDS[self.kind].offered if self.is_called_later else ()
        return [name for name in offered if name in inspect.signature(self.target).parameters]

    def source_code(self) -> str:
        """Return the text of the part's file. In a notebook, return the part's own code."""
        for holder in (sys.modules.get(self.module), self.target):
            with contextlib.suppress(OSError, TypeError):
                return inspect.getsource(holder or self.target)
        return ""

    def parameters(self) -> list[inspect.Parameter]:
        """Return the settings: the parameters after the kind's arguments that JSON can store."""
        arguments = () if self.is_called_later else KINDS[self.kind].arguments
        try:
            signature = inspect.signature(self.target, eval_str=True)
        except NameError:  # An annotation names something that is imported for type checkers only.
            signature = inspect.signature(self.target)
        except ValueError:  # A function that is written in C may have no signature.
            return []
        try:
            taken = signature.bind_partial(*arguments).arguments
        except TypeError:
            raise NmtError(
                f"The {self.kind} {self.name} in {self.file} must take ({', '.join(arguments)})."
            ) from None
        storable = bool | int | float | str | list | tuple | dict | None
        return [
            each
            for each in signature.parameters.values()
            if each.name not in (*taken, *self.wanted, *KINDS[self.kind].optional)
            and each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
            and (each.default is each.empty or isinstance(each.default, storable))
        ]

    def settings(self, given: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
        """Return the value of each setting, from a section's `parts` or else from its default."""
        values = {}
        for each in self.parameters():
            key = f"{KINDS[self.kind].section}.parts.{self.name}.{each.name}"
            value = given.get(self.name, {}).get(each.name, each.default)
            if value is each.empty:
                raise NmtError(f"The {self.kind} {self.name} needs {key}. Give it a value.")
            is_annotated = each.annotation is not each.empty and not isinstance(
                each.annotation, str
            )
            if is_annotated and value is not each.default:
                value = checked(key, value, each.annotation)
            elif each.default not in (None, each.empty):
                value = checked(key, value, type(each.default))
            values[each.name] = value
        return values


_PARTS: dict[str, dict[str, Part]] = {kind: {} for kind in KINDS}
_USER_DIRS: dict[Path, str] = {}  # This maps each loaded folder to a hash of its files.
_LOADING = threading.RLock()


def register(kind: Kind, name: str) -> Callable[[Target], Target]:
    """Return a decorator that registers a function or class as `name`, for a setting to choose."""
    if kind not in KINDS:
        raise NmtError(f"There is no kind of part {kind!r}. {suggest(str(kind), KINDS)}")
    if not re.fullmatch(r"\w[\w+-]*", name):
        raise NmtError(f"{name!r} cannot name a part. Use letters, digits, _ and -.")

    def add(target: Target) -> Target:
        part = Part(kind, name, target)
        part.parameters()  # A wrong signature is best refused at the line that has it.
        _import_built_ins(kind)
        # The same file may register a name again, as when a notebook's cell is run twice.
        if (taken := _PARTS[kind].get(name)) and taken.file != part.file:
            owner = "nmt" if taken.is_built_in else taken.file
            raise NmtError(f"The {kind} {name} is taken by {owner}. Choose another name.")
        _PARTS[kind][name] = part
        return target

    return add


def names(kind: str) -> list[str]:
    _import_built_ins(kind)
    _import_installed_plugins()
    return list(_PARTS[kind])


def find(kind: str, name: str) -> Part:
    _import_built_ins(kind)
    if name not in _PARTS[kind] and name not in names(kind):
        raise NmtError(
            f"There is no {kind} named {name}. {suggest(name, names(kind))} If it is a plug-in, "
            "give its folder as `user_dir`, or install its package."
        )
    return _PARTS[kind][name]


def bind(
    kind: Kind, name: str, settings: Mapping[str, Mapping[str, Any]], **offered: object
) -> Callable[..., Any]:
    """Return the part with its `settings` filled in. It then takes the arguments of its kind."""
    part = find(kind, name)
    own = part.settings(settings)
    if part.is_called_later:
        return part.target(**own, **{key: offered[key] for key in part.wanted})
    return functools.partial(part.target, **own) if own else part.target


def chosen_in(section: Any) -> Iterator[Part]:
    """Yield the parts that a section of the settings names."""
    for field in dataclasses.fields(section):
        if kind := field.metadata["part"]:
            value = getattr(section, field.name)
            yield from (find(kind, name) for name in (value if type(value) is list else [value]))


def plugins_in(section: Any) -> list[Part]:
    return [part for part in chosen_in(section) if not part.is_built_in]


def with_part_settings(section: Section, given: Iterable[str] = ()) -> Section:
    """Return `section` with every setting of the parts that it names, and of no other part.

    Other settings are dropped if a preset set them, and refused if `given` has their NAME.KEY.
    """
    values: dict[str, dict[str, Any]] = {}
    for part in chosen_in(section):
        if own := part.settings(section.parts):  # type: ignore[attr-defined]
            shared = values.setdefault(part.name, {})
            if clashes := [key for key in own if shared.get(key, own[key]) != own[key]]:
                raise NmtError(
                    f"Two chosen parts are named {part.name}, so they share the setting "
                    f"{clashes[0]}, but its defaults differ. Rename one part, or that setting."
                )
            shared.update(own)
    known = [f"{name}.{key}" for name, own in values.items() for key in own]
    if unknown := sorted(set(given) - set(known)):
        advice = suggest(unknown[0], known) if known else "Choose that part too, or leave it out."
        raise NmtError(f"None of the chosen parts has the setting {unknown[0]}. {advice}")
    return dataclasses.replace(section, parts=values)  # type: ignore[type-var]


def load_user_dir(folder: str | os.PathLike[str]) -> None:
    """Import each Python file and package in `folder`, unless none has changed since last time."""
    path = Path(folder).resolve()
    if not path.is_dir():
        raise NmtError(f"{folder} is not a folder. `user_dir` names a folder of Python files.")
    with _LOADING:
        modules = [module.name for module in pkgutil.iter_modules([str(path)])]
        if (path / "__init__.py").exists():
            modules.insert(0, "__init__")
        if not modules:
            raise NmtError(f"{folder} has no Python files. Check `user_dir`.")
        files = [*path.glob("*.py"), *(f for name in modules for f in (path / name).rglob("*.py"))]
        state = content_hash({str(file): file_hash(file) for file in files})
        if _USER_DIRS.get(path) == state:
            return
        # The files load in a package of their own, so that a model.py hides no other module.
        spec = ModuleSpec(f"nmt_user_{content_hash(str(path))}", None, is_package=True)
        spec.submodule_search_locations = [str(path)]
        _forget_modules(path, [spec.name, *modules])
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        sys.path.append(str(path))  # While they load, the files may import each other by name.
        try:
            for module in modules:
                _import_plugin(functools.partial(importlib.import_module, f"{spec.name}.{module}"))
        finally:
            sys.path.remove(str(path))
        _USER_DIRS[path] = state


def _forget_modules(folder: Path, top_names: list[str]) -> None:
    """Unload the folder's modules, so that a notebook, say, imports edited files afresh."""
    importlib.invalidate_caches()
    for name in [name for name in sys.modules if name.partition(".")[0] in top_names]:
        if Path(getattr(sys.modules[name], "__file__", None) or "").is_relative_to(folder):
            del sys.modules[name]


@contextlib.contextmanager
def explaining_failure_of(plugins: list[Part]) -> Iterator[None]:
    """Name the plug-ins in an error, since a faulty one often fails deep inside nmt or PyTorch."""
    try:
        yield
    except (TypeError, ValueError, AttributeError, LookupError, RuntimeError) as error:
        if not plugins:
            raise
        files = {part.file for part in plugins}
        own = [f for f in traceback.extract_tb(error.__traceback__) if f.filename in files]
        place = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
        raise NmtError(
            f"With {' and '.join(map(str, plugins))}: {type(error).__name__}: {error}{place}\n"
            "docs/reference/parts.md says what each kind of part takes and must give."
        ) from error


def _import_built_ins(kind: str) -> None:
    if module := KINDS[kind].built_ins:
        importlib.import_module(module)


@functools.cache
def _import_installed_plugins() -> None:
    for entry_point in importlib.metadata.entry_points(group=ENTRY_POINTS):
        _import_plugin(entry_point.load)


def _import_plugin(load: Callable[[], object]) -> None:
    try:
        load()
    except Exception as error:  # The user's code can raise anything.
        frames = traceback.extract_tb(error.__traceback__)
        modules = [f for f in frames if f.name == "<module>"] or frames
        file, line = modules[-1].filename, modules[-1].lineno
        if isinstance(error, SyntaxError):
            file, line = error.filename or file, error.lineno
        reason = error if isinstance(error, NmtError) else f"{type(error).__name__}: {error}"
        raise NmtError(f"A plug-in failed to load. {file}, line {line}: {reason}") from error


def for_worker() -> tuple[list[Path], bytes]:
    """Return the arguments of `load_in_worker`. A script's or notebook's parts go by value."""
    import cloudpickle

    plugins = [part for parts in _PARTS.values() for part in parts.values() if not part.is_built_in]
    return list(_USER_DIRS), cloudpickle.dumps(plugins)


def load_in_worker(user_dirs: list[Path], pickled: bytes) -> None:
    import cloudpickle

    for folder in user_dirs:
        load_user_dir(folder)
    for part in cloudpickle.loads(pickled):
        _PARTS[part.kind][part.name] = part
