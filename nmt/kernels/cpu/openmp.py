"""Run a compiled function on all threads of PyTorch's own OpenMP team.

Between two operators those threads spin, so other threads would have to fight them for the cores.
Training alternates between operators and kernels hundreds of times in an update.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from nmt.kernels.cpu.vectors import BYTE, INT, LONG
from nmt.kernels.jit import kernel
from nmt.runtime.threads import torch_functions

_LEAST_TO_SHARE = 1 << 15  # Fewer elements take less time than it costs to call the team.
_BODY = ir.FunctionType(ir.VoidType(), [BYTE.as_pointer()])
_LAUNCH = ir.FunctionType(ir.VoidType(), [_BODY.as_pointer(), BYTE.as_pointer(), INT, INT])


class Team(NamedTuple):
    """A team holds the number of threads, and the addresses of three OpenMP functions."""

    threads: int
    launch: int = 0
    own_number: int = 0
    size: int = 0


@functools.cache
def _addresses() -> list[int]:
    functions = torch_functions("GOMP_parallel", "omp_get_thread_num", "omp_get_num_threads")
    return [ctypes.cast(each, ctypes.c_void_p).value or 0 for each in functions]


def can_use_all_threads() -> bool:
    return torch.get_num_threads() == 1 or bool(_addresses())


def team_for(elements: int) -> Team:
    """Return a team of all threads or of one, since OpenMP ends those that a smaller team omits."""
    is_shared = elements >= _LEAST_TO_SHARE and _addresses()
    return Team(torch.get_num_threads() if is_shared else 1, *_addresses())


@kernel
def share_of(count: int, unit: int, part: int, parts: int) -> tuple[int, int]:
    """Return the start and end of one part of `count` items. The start is a multiple of `unit`."""
    units = -(-count // unit)
    return units * part // parts * unit, min(count, units * (part + 1) // parts * unit)


def on_each_thread(function: Callable[[Any, int, int], None]) -> Any:
    """Turn `function(job, part, parts)` into one that compiled code calls with (team, job)."""
    dispatcher: Any = kernel(function)

    @intrinsic
    def launch(_: Any, team: Any, job: Any) -> Any:
        arguments = (job, types.int64, types.int64)
        dispatcher.compile(arguments)
        return types.void(team, job), functools.partial(_launch, dispatcher.overloads[arguments])

    return launch


def _launch(compiled: Any, context: Any, b: Any, _signature: Any, values: Any) -> None:
    context.add_linking_libs([compiled.library])
    # The threads share the team, the job, and a flag that a failed check of bounds sets.
    shared = cgutils.alloca_once_value(b, cgutils.make_anonymous_struct(b, [*values, BYTE(0)]))
    body = _body(compiled, context, b.module, shared.type)
    threads, launch, *_ = cgutils.unpack_tuple(b, values[0])
    data = b.bitcast(shared, BYTE.as_pointer())
    with b.if_else(b.icmp_signed(">", threads, LONG(1))) as (several, one):
        with several:
            launch = b.inttoptr(launch, _LAUNCH.as_pointer())
            b.call(launch, [body, data, b.trunc(threads, INT), INT(0)])
        with one:
            b.call(body, [data])
    with b.if_then(cgutils.is_true(b, b.load(cgutils.gep_inbounds(b, shared, 0, 2)))):
        context.call_conv.return_user_exc(b, IndexError, ("A kernel left an array's bounds.",))


def _body(compiled: Any, context: Any, module: Any, shared_type: Any) -> Any:
    body = ir.Function(module, _BODY, module.get_unique_name("on_one_thread"))
    body.linkage = "internal"
    body.attributes.add("noinline")
    b = ir.IRBuilder(body.append_basic_block())
    shared = b.bitcast(body.args[0], shared_type)
    team, job, failed = (cgutils.gep_inbounds(b, shared, 0, field) for field in range(3))
    threads, _, *questions = cgutils.unpack_tuple(b, b.load(team))
    answers = [cgutils.alloca_once_value(b, LONG(alone)) for alone in (0, 1)]
    with b.if_then(b.icmp_signed(">", threads, LONG(1))):  # OpenMP may grant fewer threads.
        for question, answer in zip(questions, answers, strict=True):
            ask = b.inttoptr(question, ir.FunctionType(INT, []).as_pointer())
            b.store(b.sext(b.call(ask, []), LONG), answer)
    arguments = [b.load(each) for each in (job, *answers)]
    status, _ = context.call_internal_no_propagate(
        b, compiled.fndesc, compiled.signature, arguments
    )
    with b.if_then(status.is_error):
        b.store(BYTE(1), failed)
    b.ret_void()
    return body
