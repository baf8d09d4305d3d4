"""Check for free disk before work that would fill it half-way."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from nmt.errors import NmtError


def check_free_space(needs: Sequence[tuple[Path, float]]) -> None:
    """`needs` pairs folders, which need not exist yet, with bytes. Those on one disk add up."""
    by_disk: dict[int, list[tuple[Path, Path, float]]] = {}
    for folder, size in needs:
        existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        by_disk.setdefault(existing.stat().st_dev, []).append((folder, existing, size))
    for users in by_disk.values():
        needed, free = sum(size for *_, size in users), shutil.disk_usage(users[0][1]).free
        if needed > free:
            places = " and ".join(str(folder) for folder, _, size in users if size)
            raise NmtError(
                f"This needs about {needed / 1e9:,.1f} GB in {places}, but {free / 1e9:,.1f} GB is "
                "free. Make room, or choose other disks with --workdir and NMT_CACHE."
            )
