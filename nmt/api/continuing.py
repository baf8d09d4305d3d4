"""Decide the settings of a stored run, so that the same command always continues it."""

import dataclasses
import os
from pathlib import Path

from nmt.api.call import Call
from nmt.config.edits import PresetsAsRead
from nmt.config.resolve import LIMITS, Layer, Settings, for_stored_run, merge
from nmt.config.sections.subwords import SUBWORD_FILES
from nmt.config.settings import effect_of, is_fixed
from nmt.config.validation import Flat, as_flat
from nmt.runs.run import RECORD, Run
from nmt.storage.records import read_disposable
from nmt.text.directions import listed

MODEL_KEYS = ("train.init_from", "train.vocabulary_from")


def as_typed(call: Call) -> Flat:
    """Pick the given settings that a run may store in another form, such as a Hub name.

    A model's path is relative to the workspace, so that the two can move together.
    """
    typed = {k: v for k, v in call.given.items() if k.startswith(("corpus.", "holdout."))}
    typed.pop("corpus.name", None)
    for key in (*MODEL_KEYS, *SUBWORD_FILES):
        if model := call.given.get(key):
            typed[key] = os.path.relpath(model, call.workspace.root)
    return typed


def with_first_command(call: Call, run: Run) -> Call:
    """Let a run that ended before its first checkpoint start over, as it was asked for then.

    A command that describes a run itself, by a preset or any other fixed setting, replaces it.
    """
    record = read_disposable(run.folder / RECORD)
    if not (first := record.get("given")):
        return call
    fixed = {key: value for key, value in call.given.items() if is_fixed(key)}
    if fixed not in ({}, {"corpus.name": first["corpus.name"]}):
        return call
    call.reporter.note(
        f"{run.folder} has no checkpoint, so it starts over with the settings that it was given."
    )
    replaced = {"train.devices", *(LIMITS if call.given.keys() & LIMITS else ())}
    given = {key: value for key, value in first.items() if key not in replaced} | call.given
    folders = filter(Path.is_dir, map(Path, record["presets"]["folders"]))
    return dataclasses.replace(call, given=given, config_dirs=[*call.config_dirs, *folders])


def continued_settings(call: Call, run: Run) -> tuple[Settings, PresetsAsRead | None]:
    """Apply the edits to the user's presets, and return those presets too if they were read."""
    stored, record = run.read_config(), run.read_record()
    settings = for_stored_run(stored, call.given)
    if not record["presets"]:
        if call.config_dirs:
            call.reporter.warn(
                f"{run.folder} has no record of its presets, so it keeps its stored settings and "
                "does not read `config_dirs`. To change a setting, give it as an override."
            )
        return settings, None
    earlier = PresetsAsRead(**record["presets"])
    if not call.config_dirs:
        if gone := [file for file in earlier.files if not Path(file).exists()]:
            call.reporter.note(
                f"{gone[0]} is gone, so the run keeps the values that it has from your presets. "
                "If they have moved, name their folder with `config_dirs`."
            )
        if gone or not earlier.files:
            return settings, None
    folders = [*call.config_dirs, *(f for f in map(Path, earlier.folders) if f.is_dir())]
    folders = list(dict.fromkeys(folder.resolve() for folder in folders))
    presets, values = PresetsAsRead.read(stored, folders, earlier.pairs), as_flat(stored)
    edits = {
        key: value
        for key, value in presets.edits_since(earlier).items()
        if key not in call.given and values.get(key) != value
    }

    # A preset that was edited for the next experiment must not stop a job that is queued again.
    wanted = values | edits | call.given
    ends = [key for key in values if effect_of(key) == "duration"]
    is_over = run.finished and all(wanted[key] == values[key] for key in ends)
    held_back = [key for key in edits if is_over or is_fixed(key)]
    origin = listed(presets.files)
    why = "is finished" if is_over else "cannot change that"
    passed_over = [
        f"Your edit of {key} in {origin} is not applied, since {run.folder} {why}. "
        "A new `run` would get it."
        for key in held_back
    ]
    applied = Layer(origin, edits, is_users_preset=True).only(edits.keys() - held_back)
    below, given = settings.layers
    return merge([below, applied, given], passed_over), presets
