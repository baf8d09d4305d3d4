"""Compile functions with Numba, and keep the machine code in nmt's cache.

Numba's own cache notices neither damage nor a change to a function in another file. So each entry
point has a folder that is named by a hash of the source, the compiler and the processor. A folder
is trusted only if its checksum matches.
"""

import contextlib
import functools
import shutil
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from filelock import FileLock
from llvmlite import binding

from nmt.storage.files import cache_folder, content_hash, file_hash

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_CHECKSUM, _LOCK = "checksum", threading.Lock()
_DAYS_UNUSED = 30  # After so long without use, the kernels of another install are deleted.

# Numba compiles for these features of the processor. NUMBA_CPU_FEATURES may restrict them.
_GIVEN = numba.config.CPU_FEATURES
_FLAGS = binding.get_host_cpu_features().flatten() if _GIVEN is None else _GIVEN
FEATURES = frozenset(each[1:] for each in _FLAGS.split(",") if each.startswith("+"))


def jit(function: Function) -> Function:
    """Compile a function for other compiled functions to call. Python calls an `EntryPoint`."""
    return cast(Function, numba.njit(function, no_cpython_wrapper=True, **_OPTIONS))


def kernel(function: Function) -> Function:
    """Compile as `jit` does, for a function that neither allocates nor returns an array.

    Numba then skips reference counting, which is slow, above all where threads share arrays.
    """
    return cast(Function, numba.njit(function, no_cpython_wrapper=True, _nrt=False, **_OPTIONS))


class EntryPoint:
    """An entry point lets Python call a compiled function, always with the first call's types."""

    def __init__(self, function: Any) -> None:
        self.function, self._compiled = function.py_func, None
        self._options = _OPTIONS | {"_nrt": function.targetoptions.get("_nrt", True)}

    def __call__(self, *arguments: Any) -> Any:
        if self._compiled is None:
            with _LOCK:
                self._compiled = self._compiled or self._load(tuple(map(numba.typeof, arguments)))
        return self._compiled(*arguments)

    @property
    def needs_compiling(self) -> bool:
        return self._compiled is None and not _is_sound(self._folder())

    def _folder(self) -> Path:
        root = Path(numba.config.CACHE_DIR or cache_folder() / "kernels")
        return root / _fingerprint() / self.function.__name__

    def _load(self, types: tuple[Any, ...]) -> Any:
        folder = self._folder()
        with contextlib.suppress(OSError, NotImplementedError):
            folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(folder.with_suffix(".lock")):  # A second process waits, and then loads.
                if not _is_sound(folder):
                    _delete_unused_kernels()
                    shutil.rmtree(folder, ignore_errors=True)
                compiled = self._compile(types, folder)
                (folder / _CHECKSUM).write_text(_checksum(folder))
                return compiled
        # The cache cannot be written or locked. Numba only reads a folder that it can write.
        with tempfile.TemporaryDirectory() as name:
            if _is_sound(folder):
                for path in folder.rglob("*.nb?"):
                    copy = Path(name, path.relative_to(folder))
                    copy.parent.mkdir(exist_ok=True)
                    copy.write_bytes(path.read_bytes())
            return self._compile(types, Path(name))

    def _compile(self, types: tuple[Any, ...], folder: Path) -> Any:
        # Numba reads this setting only while it decorates a function.
        before, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
        try:
            compiled = numba.njit(self.function, cache=True, **self._options)
        finally:
            numba.config.CACHE_DIR = before
        compiled.compile(types)
        compiled.disable_compile()
        return compiled


@functools.cache
def _fingerprint() -> str:
    """Hash what the machine code depends on: the source, the compiler and the processor.

    Numba's cache is keyed by the source's path and date, so another install gets another folder.
    """
    package = Path(__file__).parents[1]
    sources = sorted(p for name in ("kernels", "search") for p in (package / name).rglob("*.py"))
    return content_hash(
        [(str(path), path.stat().st_mtime, file_hash(path)) for path in sources],
        [numba.__version__, numba.config.BOUNDSCHECK, numba.config.PYVERSION],
        [numba.config.CPU_NAME or binding.get_host_cpu_name(), sorted(FEATURES)],
    )


def _delete_unused_kernels() -> None:
    """Prune nmt's own cache, but not NUMBA_CACHE_DIR, which other programs may share.

    Each load writes its checksum again, so that file's date tells the last use.
    """
    with contextlib.suppress(OSError):
        for folder in (cache_folder() / "kernels").iterdir():
            uses = [path.stat().st_mtime for path in folder.glob(f"*/{_CHECKSUM}")]
            is_unused = uses and time.time() - max(uses) > _DAYS_UNUSED * 86_400
            if is_unused and folder.name != _fingerprint():
                shutil.rmtree(folder, ignore_errors=True)


def _checksum(folder: Path) -> str:
    return content_hash([file_hash(path) for path in sorted(folder.rglob("*.nb?"))])


def _is_sound(folder: Path) -> bool:
    with contextlib.suppress(OSError):
        return (folder / _CHECKSUM).read_bytes() == _checksum(folder).encode()
    return False
