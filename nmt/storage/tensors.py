"""Store tensors as safetensors, which has no pickle, so that opening a file cannot run code."""

import errno
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import xxhash
from safetensors import SafetensorError, safe_open

from nmt.storage.records import DamagedFileError, Record


def write_tensors(path: Path, tensors: Mapping[str, Any], notes: Mapping[str, Any]) -> None:
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    notes = json.loads(json.dumps(notes))
    notes |= {"checksum": _checksum(sorted(tensors.items()), notes)}
    # The notes go under one metadata key, because safetensors orders several keys at random, and
    # equal runs should give equal bytes.
    save_safetensors(path, tensors, {"nmt": json.dumps(notes, sort_keys=True)})


def save_safetensors(path: Path, tensors: Mapping[str, Any], metadata: dict[str, str]) -> None:
    from safetensors.torch import save_file  # It is imported late, so reading notes needs no torch.

    apart, storages = {}, set()
    for name, tensor in tensors.items():
        storage = tensor.untyped_storage()
        # safetensors refuses tensors that share memory, such as views and tied weights.
        is_shared = storage.data_ptr() in storages or storage.nbytes() != tensor.nbytes
        apart[name] = (tensor.clone() if is_shared else tensor).contiguous()
        storages.add(apart[name].untyped_storage().data_ptr())
    try:
        save_file(apart, path, metadata)
    except SafetensorError as error:
        found = re.search(r"os error (\d+)|code: (\d+)", str(error))
        code = int(found[1] or found[2]) if found else errno.EIO
        raise OSError(code, os.strerror(code), str(path)) from error
    # safetensors makes its files private. Others who may read the folder should read this too.
    path.chmod(path.parent.stat().st_mode & 0o666)


def _checksum(tensors: Iterable[tuple[str, Any]], notes: Mapping[str, Any]) -> str:
    """Hash the notes and the tensors, which must come in the order of their names.

    The checksum is stored in the file itself, so that it stays with a file that is copied alone.
    """
    import torch

    digest = xxhash.xxh3_64(json.dumps(notes, sort_keys=True).encode())
    for name, tensor in tensors:
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        if tensor.numel():  # An empty tensor may have no stride to view it by.
            digest.update(tensor.flatten().view(torch.uint8).numpy())
    return digest.hexdigest()


def open_tensors(path: Path, framework: str = "pt", backend: str = "mmap") -> Any:
    try:
        return safe_open(path, framework, backend=backend)
    except (SafetensorError, ValueError) as error:
        raise DamagedFileError(path, error) from None


def read_tensors(path: Path, convert: Callable[[Any], Any] | None = None) -> dict[str, Any]:
    """Read a file's tensors, and check them against its checksum if it has one.

    Without `convert` the tensors are memory-mapped. With it, each is read, converted and dropped
    before the next, so that the whole file is never in memory beside the converted tensors.
    """
    tensors = {}
    with open_tensors(path, backend="pread" if convert else "mmap") as stored:

        def each() -> Iterator[tuple[str, Any]]:
            for name in sorted(stored.keys()):
                tensor = stored.get_tensor(name)
                tensors[name] = convert(tensor) if convert else tensor
                yield name, tensor

        notes = _notes(stored, path)
        expected = notes.pop("checksum", None)
        found = _checksum(each(), notes)
    if expected and expected != found:
        raise DamagedFileError(path, "it does not match its checksum")
    return tensors


def stored_dtypes(path: Path) -> set[str]:
    """Return the dtypes in a file under safetensors' names, such as F32 and BF16."""
    with open_tensors(path, "numpy") as stored:
        return {stored.get_slice(name).get_dtype() for name in stored.keys()}  # noqa: SIM118


def read_notes(path: Path) -> Record:
    with open_tensors(path, "numpy") as stored:
        return _notes(stored, path)


def _notes(stored: Any, path: Path) -> Record:
    try:
        return Record(json.loads((stored.metadata() or {}).get("nmt", "{}")), path)
    except (ValueError, TypeError) as error:
        raise DamagedFileError(path, error) from None
