"""List the completions that the shell offers when Tab is pressed."""

from pathlib import Path

import click

from nmt.config.settings import Config
from nmt.config.validation import settings_of


def _starting(names: list[str], typed: str) -> list[str]:
    return sorted(name for name in set(names) if name.startswith(typed))


def _presets(group: str) -> list[str]:
    from nmt.storage.files import bundled  # A late import keeps --help quick.

    return [path.stem for path in bundled("conf").glob(f"{group}/[!_]*.yaml")]


def _folders(context: click.Context, pattern: str) -> list[str]:
    return [path.parent.name for path in Path(context.params.get("workdir") or ".").glob(pattern)]


def runs(context: click.Context, _option: click.Parameter, typed: str) -> list[str]:
    return _starting(_folders(context, "runs/*/config.yaml"), typed)


def corpora(context: click.Context, _option: click.Parameter, typed: str) -> list[str]:
    return _starting(_folders(context, "data/*/corpus.json") + _presets("corpus"), typed)


def arguments(context: click.Context, option: click.Parameter, typed: str) -> list[str]:
    keys = [f"{key}=" for key in settings_of(Config)]
    chosen = [f"{group}={name}" for group in ("model", "recipe") for name in _presets(group)]
    named = corpora(context, option, typed) if context.command.name == "prepare" else []
    return named + _starting(keys + chosen, typed)
