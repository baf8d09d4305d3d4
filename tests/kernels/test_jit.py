"""These tests check which compiled kernels the cache keeps."""

import os
import time

import numba
import pytest

from nmt.kernels.jit import EntryPoint, jit
from nmt.storage.files import cache_folder


@jit
def doubled(x):
    return 2 * x


def write_kernel(folder, days_unused):
    folder.mkdir(parents=True)
    (folder / "checksum").touch()
    os.utime(folder / "checksum", (time.time() - days_unused * 86_400,) * 2)


@pytest.mark.parametrize("has_numba_folder", [False, True])
def test_compiling_deletes_only_the_long_unused_kernels_of_nmts_own_cache(
    tmp_path, monkeypatch, has_numba_folder
):
    own, shared = cache_folder() / "kernels", tmp_path / "numba"
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(shared) if has_numba_folder else "")
    for folder, days in {"old/a": 40, "old/b": 31, "in use/a": 40, "in use/b": 29}.items():
        write_kernel(own / folder, days)
    write_kernel(shared / "other program/a", 400)
    (own / "still compiling/a").mkdir(parents=True)

    assert EntryPoint(doubled)(4) == 8
    assert not (own / "old").exists() and not EntryPoint(doubled).needs_compiling
    kept = own / "in use/a", own / "still compiling/a", shared / "other program/a"
    assert all(each.exists() for each in kept)
