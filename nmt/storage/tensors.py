"""Tensors on disk, as safetensors: no pickle, so opening a file cannot run code."""

import errno
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import xxhash
from safetensors import SafetensorError, safe_open

from nmt.storage.records import DamagedFileError, Record


def write_tensors(path: Path, tensors: Mapping[str, Any], notes: Mapping[str, Any]) -> None:
    from safetensors.torch import save_file  # Late, so that reading notes needs no torch.

    on_host, storages = {}, set()
    for name, tensor in tensors.items():
        tensor = tensor.detach().cpu().contiguous()
        storage = tensor.untyped_storage()
        # safetensors refuses tensors that share memory, such as views and tied weights.
        is_shared = storage.data_ptr() in storages or storage.nbytes() != tensor.nbytes
        on_host[name] = tensor.clone() if is_shared else tensor
        storages.add(on_host[name].untyped_storage().data_ptr())
    notes = json.loads(json.dumps(notes))
    notes |= {"checksum": _checksum(on_host, notes)}
    try:
        # One metadata key: safetensors orders several at random, and equal runs should
        # give equal bytes.
        save_file(on_host, path, {"nmt": json.dumps(notes, sort_keys=True)})
    except SafetensorError as error:
        found = re.search(r"os error (\d+)|code: (\d+)", str(error))
        code = int(found[1] or found[2]) if found else errno.EIO
        raise OSError(code, os.strerror(code), str(path)) from error
    # safetensors makes its files private. Others who may read the folder should read this too.
    path.chmod(path.parent.stat().st_mode & 0o666)


def _checksum(tensors: Mapping[str, Any], notes: Mapping[str, Any]) -> str:
    """It is stored in the file itself, so that it stays with a file that is copied alone."""
    import torch

    digest = xxhash.xxh3_64(json.dumps(notes, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.flatten().view(torch.uint8).numpy())
    return digest.hexdigest()


def open_tensors(path: Path, framework: str = "pt") -> Any:
    try:
        return safe_open(path, framework)
    except (SafetensorError, ValueError) as error:
        raise DamagedFileError(path, error) from None


def read_tensors(path: Path) -> dict[str, Any]:
    """They are checked against the file's checksum, unless it is from before those."""
    with open_tensors(path) as stored:
        tensors = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
    notes = read_notes(path)
    if (checksum := notes.pop("checksum", None)) and checksum != _checksum(tensors, notes):
        raise DamagedFileError(path, "it does not match its checksum")
    return tensors


def read_notes(path: Path) -> Record:
    with open_tensors(path, "numpy") as stored:
        try:
            return Record(json.loads((stored.metadata() or {}).get("nmt", "{}")), path)
        except (ValueError, TypeError) as error:
            raise DamagedFileError(path, error) from None
