"""Guard every output whose path the user chooses.

A file that is named as an output is replaced, as by the shell's `>`, unless it is one of the
command's inputs or a part of a model, a corpus or a run. In a folder that is named as an output,
nmt replaces only the files that it wrote there before.
"""

import contextlib
import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock

from nmt.errors import NmtError, explain_os_error
from nmt.storage.files import move_into_place, remove_leftovers, staged, temporaries
from nmt.storage.owners import owner_of

Inputs = Iterable[object]  # Paths and open files count as inputs. Anything else is ignored.

_STAGING = "nmt-output"


def is_ordinary_file(path: Path) -> bool:
    """Return whether `path` is a regular file or absent. A pipe or a device cannot be replaced."""
    return not path.exists() or (path.is_file() and path.parent != Path("/dev"))


def check_output(path: Path, inputs: Inputs) -> None:
    """Refuse a file that may not be written. Call it before the work, so that none is wasted."""
    with _as_refusal(path):
        if path.is_dir():
            raise NmtError(f"{path} is a folder. Name a file to write.")
        if not is_ordinary_file(path):
            return
        if is_among(path, inputs):
            raise NmtError(f"{path} would overwrite one of the inputs. Choose another name.")
        _check_place(path, path.resolve().parent)
        if path.exists() and not os.access(path, os.W_OK):
            raise NmtError(f"{path} is read-only. Choose another name, or make it writable.")


def check_output_folder(path: Path, inputs: Inputs = ()) -> None:
    """Refuse a folder that may not be written to. Call it before the work, like `check_output`."""
    with _as_refusal(path):
        if path.exists() and not path.is_dir():
            raise NmtError(f"{path} is a file. Name a folder to write to.")
        if is_among(path, inputs):
            raise NmtError(f"{path} is one of the inputs. Choose another `output`.")
        _check_place(path, path.resolve())


@contextlib.contextmanager
def _as_refusal(path: Path) -> Iterator[None]:
    """Turn an `OSError` into an `NmtError` that names `path` as the user gave it."""
    try:
        with contextlib.suppress(FileNotFoundError):
            path.stat()  # Unlike `exists`, this reports a link loop, or a file used as a folder.
        yield
    except OSError as error:
        error.filename = f"{path} cannot be written"
        raise NmtError(explain_os_error(error)) from None


def _check_place(path: Path, folder: Path) -> None:
    """Refuse a protected or unwritable path. The output goes in `folder`, which need not exist."""
    if owner := owner_of(path.resolve()) or owner_of(path.parent.resolve() / path.name):
        raise NmtError(f"{path} would overwrite {owner}. Choose another name.")
    # Permissions do not tell all, so the missing names are tried out in a folder that is removed.
    existing = next(each for each in (folder, *folder.parents) if each.exists())
    with _staging(existing, path) as new:
        (new / path.resolve().relative_to(existing)).mkdir(parents=True)


def is_among(path: Path, inputs: Inputs) -> bool:
    """Return whether `path` is the same file as an input, even by a link or a redirected stdin."""
    for each in inputs:
        with contextlib.suppress(OSError, ValueError, AttributeError):
            place = each if isinstance(each, str | os.PathLike) else each.fileno()  # type: ignore[attr-defined]
            if os.path.samestat(os.stat(place), path.stat()):  # noqa: PTH116
                return True
    return False


@contextlib.contextmanager
def output_file(path: Path, inputs: Inputs) -> Iterator[BinaryIO]:
    """Yield a stream whose file appears once complete. Links are followed, and pipes written to."""
    check_output(path, inputs)
    if not is_ordinary_file(path):
        with path.open("ab", 0) as stream:
            yield stream
        return
    with _staging(path.resolve().parent, path) as new:
        with new.open("wb") as stream:
            yield stream
        move_into_place(new, path.resolve())


@contextlib.contextmanager
def output_folder(path: Path, inputs: Inputs = (), ours: Collection[str] = ()) -> Iterator[Path]:
    """Yield a folder to fill. Its files then move into `path`, and replace those named in `ours`.

    Everything else in `path` stays as it is.
    """
    check_output_folder(path, inputs)
    folder = path.resolve()
    with _staging(folder if folder.exists() else folder.parent, path) as new:
        new.mkdir()
        yield new
        # The largest file holds the weights. It moves last, so that its arrival completes a model.
        written = sorted(new.iterdir(), key=lambda file: file.stat().st_size)
        if not folder.exists():
            move_into_place(new, folder)
            return
        for file in written:
            if file.name not in ours and os.path.lexists(folder / file.name):
                raise NmtError(
                    f"{path / file.name} is not as nmt wrote it, so it is not replaced. Move it "
                    "away, or choose another `output`."
                )
        for file in written:
            move_into_place(file, folder / file.name)
        for name in set(ours) - {file.name for file in written}:
            (folder / name).unlink(missing_ok=True)


def is_unused(folder: Path) -> bool:
    if not folder.is_dir():
        return not folder.exists()
    return set(folder.iterdir()) <= set(temporaries(folder, _STAGING))


@contextlib.contextmanager
def _staging(parent: Path, output: Path) -> Iterator[Path]:
    """Yield an unused path in a private folder, whose lock shows that it is not a leftover."""
    for place in (output.resolve().parent, output):
        remove_leftovers(place, _STAGING)
    with staged(output, beside=parent / _STAGING) as folder:
        folder.mkdir(0o700)
        with FileLock(folder / ".lock"):
            yield folder / "new"
