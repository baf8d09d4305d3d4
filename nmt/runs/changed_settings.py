"""Decide which settings may differ from those of a stored run, or of the model to fine-tune."""

import dataclasses
import functools
import json
from collections.abc import Mapping
from pathlib import Path

from nmt.config.sections.model import Architecture
from nmt.config.settings import Config, effect_of, is_fixed
from nmt.config.validation import as_flat
from nmt.errors import NmtError
from nmt.progress import Reporter
from nmt.registry import with_part_settings
from nmt.runs.run import Run


def _differences(old: Mapping[str, object], new: Mapping[str, object]) -> dict[str, str]:
    shown = functools.partial(json.dumps, ensure_ascii=False)
    return {
        key: f"{key}: {shown(old.get(key))} -> {shown(new.get(key))}"
        for key in {**old, **new}
        if old.get(key) != new.get(key)
    }


def accepted_changes(run: Run, config: Config) -> dict[str, str]:
    """Describe how `config` differs from the run's, or refuse it."""
    stored = run.read_config()
    # A plug-in may have gained a setting since, and its default is no change.
    stored = dataclasses.replace(stored, model=with_part_settings(stored.model))
    changes = _differences(as_flat(stored), as_flat(config))
    if "train.init_from" in changes and config.train.init_from:
        began = stored.train.init_from or "nothing"
        raise NmtError(
            f"{run.folder} exists already, and began from {began}. To start from "
            f"{config.train.init_from}, name a new `run`."
        )
    if refused := [change for key, change in changes.items() if is_fixed(key)]:
        raise NmtError(
            f"{run.folder} cannot continue with these changes:\n  " + "\n  ".join(refused) + "\n"
            "Leave them out to continue it, or name another run with `run`. "
            f"Add `train.init_from={run.last}` to keep its weights."
        )
    return changes


def record_changes(run: Run, step: int, changes: dict[str, str]) -> None:
    """Record the changes that affect the run's learning or its end, from `step` on."""
    kept = [change for key, change in changes.items() if effect_of(key) in ("learning", "duration")]
    earlier, entry = run.read_record()["changes"], {"step": step, "settings": kept}
    if kept and [entry] != earlier[-1:]:  # A start that was killed may have noted them already.
        run.update_record(changes=[*earlier, entry])


def refuse_changes_to_finished(
    run: Run, config: Config, changes: dict[str, str], reporter: Reporter
) -> None:
    """Refuse changes to what a finished run learned, and warn of others, such as its limits."""
    # A run does not carry its devices over, so they differ even if the user gave none.
    changes = {key: change for key, change in changes.items() if key != "train.devices"}
    both = run.read_config(), config
    if refused := [each for key, each in changes.items() if effect_of(key, *both) == "learning"]:
        listing = "\n  ".join(refused)
        raise NmtError(
            f"{run.folder} is finished, so these were not applied:\n  {listing}\n"
            "To train with them, start another run with `run=NEW`, or raise this one's limit."
        )
    for change in changes.values():
        reporter.warn(f"{run.folder} is finished, so this was not applied: {change}")


def check_same_structure(folder: Path, trained: Architecture, wanted: Architecture) -> None:
    if changes := _differences(with_part_settings(trained).structure(), wanted.structure()):
        raise NmtError(
            f"The architecture comes from {folder}, and only its dropout rates may change:\n  "
            + "\n  ".join(changes.values())
            + "\nLeave these settings out, or train without `init_from`."
        )
