"""Each public function first makes a plan, which writes nothing, and then carries it out."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, ParamSpec, TypeVar, get_args

from nmt.api.call import Call, NothingYetError
from nmt.config.resolve import Settings
from nmt.model.folder import ModelFolder
from nmt.storage.files import as_paths

P = ParamSpec("P")
T = TypeVar("T", covariant=True)


@dataclass(frozen=True)
class Plan(Generic[T]):
    # The full settings are worked out on request, since most work reads only a few of them.
    settings: Callable[[], Settings]
    carry_out: Callable[[], T]


def planned(make_plan: Callable[P, Plan[T]]) -> Callable[P, T]:
    """Turn a function that returns a plan into the public function, which carries it out."""

    @functools.wraps(make_plan)
    def public(*arguments: P.args, **keywords: P.kwargs) -> T:
        return make_plan(*arguments, **keywords).carry_out()

    # `help` and the manual show the plan's result, and each of the keywords in `Common`.
    (result,) = get_args(make_plan.__annotations__["return"])
    *own, rest = inspect.signature(make_plan).parameters.values()
    own += [*inspect.signature(Call.of).parameters.values()]
    shown = inspect.Signature(
        own if rest.name == "common" else [*own, rest], return_annotation=result
    )
    public.__annotations__ = make_plan.__annotations__ | {"return": result}
    public.__signature__ = shown  # type: ignore[attr-defined]
    return public


def plan_of(public: Callable[..., T], /, *arguments: Any, **keywords: Any) -> Plan[T]:
    """Return the plan that a call of a public function would carry out.

    A call that lacks a run or a corpus still has settings to show, and fails when it is made.
    """
    try:
        plan: Plan[T] = inspect.unwrap(public)(*arguments, **keywords)
    except NothingYetError as error:
        settings: Callable[[], Settings] = error.call.new_settings
        if models := as_paths(keywords.get("model")):
            settings = functools.partial(error.call.settings_with, None, ModelFolder(models[0]))
        return Plan(settings, lambda: public(*arguments, **keywords))
    return plan
