"""Tensors on disk, as safetensors: no pickle, so opening a file cannot run code."""

import errno
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from nmt.storage.records import DamagedFileError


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


def open_tensors(path: Path, framework: str = "pt") -> Any:
    try:
        return safe_open(path, framework)
    except SafetensorError as error:
        raise DamagedFileError(path, error) from None


def read_tensors(path: Path) -> dict[str, Any]:
    with open_tensors(path) as stored:
        return {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118


def read_notes(path: Path) -> dict[str, Any]:
    with open_tensors(path, "numpy") as stored:
        return json.loads((stored.metadata() or {}).get("nmt", "{}"))
