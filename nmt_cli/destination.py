"""Where a command's result goes: stdout, or the place that --output names."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from nmt.errors import NmtError
from nmt.storage import new_file
from nmt_cli.display import PlainDisplay

STANDARD_STREAM = Path("-")


def is_ordinary_file(output: Path) -> bool:
    """As opposed to stdout, a pipe or a device, which are not ours to replace."""
    if output == STANDARD_STREAM:
        return False
    return not output.exists() or (output.is_file() and output.parent != Path("/dev"))


def protect(output: Path, inputs: Iterable[Path | None]) -> None:
    if is_ordinary_file(output) and output.resolve() in [path.resolve() for path in inputs if path]:
        raise NmtError(f"{output} would overwrite the text itself. Choose another name.")


@contextlib.contextmanager
def writer(output: Path, display: PlainDisplay) -> Iterator[Callable[[bytes], object]]:
    if output == STANDARD_STREAM:
        yield display.result
    elif is_ordinary_file(output):
        with new_file(output.resolve()) as stream:
            yield stream.write
        display.note(f"Wrote {output}.")
    else:
        with output.open("ab", buffering=0) as pipe:
            yield pipe.write
