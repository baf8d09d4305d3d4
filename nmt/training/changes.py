"""Which settings may change when a run continues, or when it starts from a trained model."""

import json
from pathlib import Path

from nmt.config import DATA_SECTIONS, Architecture, Config
from nmt.errors import NmtError
from nmt.runs.run import Run
from nmt.schema import as_flat, settings_of

FIXED_KEYS = {
    key
    for key, field, _ in settings_of(Config)
    if field.metadata["fixed"] or key.startswith((*DATA_SECTIONS, "model."))
}


def _described(key: str, old: object, new: object) -> str:
    return f"{key}: {json.dumps(old, ensure_ascii=False)} -> {json.dumps(new, ensure_ascii=False)}"


def accepted_changes(run: Run, config: Config) -> list[str]:
    """Describe how `config` differs from the run's, or refuse it."""
    old, new = as_flat(run.read_config()), as_flat(config)
    changes = {key: _described(key, old[key], new[key]) for key in old if old[key] != new[key]}
    if refused := [change for key, change in changes.items() if key in FIXED_KEYS]:
        raise NmtError(
            f"{run.folder} cannot continue with these changes:\n  " + "\n  ".join(refused) + "\n"
            "Leave them out to continue it, or start another run with --run NAME. "
            f"Add --init-from {run.last} to keep its weights."
        )
    return list(changes.values())


def check_same_structure(folder: Path, trained: Architecture, wanted: Architecture) -> None:
    old, new = trained.structure(), wanted.structure()
    if changes := [_described(f"model.{k}", old[k], new[k]) for k in old if old[k] != new[k]]:
        raise NmtError(
            f"The architecture comes from {folder}, and only its dropout rates may change:\n  "
            + "\n  ".join(changes)
            + "\nLeave these settings out, or train without --init-from."
        )
