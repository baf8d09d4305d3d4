"""This module defines and words the failures that a user can put right, as opposed to bugs."""

import difflib
import errno
import importlib
import re
from collections.abc import Iterable
from typing import Any


class NmtError(Exception):
    """The input was bad, or an operation failed. The message names the place and the remedy.

    A name in backticks is a setting's key or a function's argument. The command line shows its
    own option for it.
    """


class Interrupted(KeyboardInterrupt):
    """A signal stopped training. The run was saved first, and the same call continues it."""

    def __init__(self, signal: int, run: str) -> None:
        super().__init__(signal, run)
        self.signal, self.run = signal, run

    def __str__(self) -> str:
        return f"The run {self.run} received signal {self.signal}."


def suggest(wrong: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the nearest known name, or else lists all known names."""
    names = sorted(known)
    if nearest := difflib.get_close_matches(wrong, names, n=1, cutoff=0.7):
        return f"Did you mean {nearest[0]}?"
    return f"Choose from: {', '.join(names)}." if names else "There are none yet."


def explain_os_error(error: OSError) -> str:
    place = f"{error.filename}: " if error.filename else ""
    remedy = "Check the path and its permissions."
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        remedy = "What was saved before is whole. Free some space and run the same command again."
    return f"{place}{error.strerror or error}. {remedy}"


def import_extra(module: str, purpose: str) -> Any:
    """Import a library that is not installed with nmt by default."""
    try:
        return importlib.import_module(module)
    except ImportError:
        package = module.partition(".")[0].replace("_", "-")
        raise NmtError(f"{purpose} needs {package}: pip install {package}") from None


def first_line(error: BaseException) -> str:
    """Summarise a compiler's or a kernel's error in one line, since it may run for pages."""
    if "InvalidCxxCompiler" in f"{type(error).__name__} {error}":
        return "there is no C++ compiler. Install g++ or clang++, or name one in CXX."
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def without_advice_on(section: str, message: str) -> str:
    """Cut a message before its advice about a section's settings, where those do not apply."""
    return re.split(rf"(?<=[.]) (?=[^.]*`{section}\.)", message)[0]
