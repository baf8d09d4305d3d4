"""Write docs/reference/settings.md from nmt/config/sections/: `make docs`."""

import dataclasses
import itertools
import json
import typing
from pathlib import Path

from nmt import registry
from nmt.config.settings import Config, is_fixed
from nmt.config.validation import as_flat, settings_of

PAGE = Path(__file__).parent / "reference/settings.md"
INTRODUCTION = """# Settings

This page is generated from `nmt/config/sections/` by `make docs`. The defaults are the paper's
base model. Presets change them, and `--print-config` shows the result. A fixed setting cannot
change during a run.
"""


def choices(field: dataclasses.Field) -> list[str]:
    if kind := field.metadata["part"]:
        parts = [registry.find(kind, name) for name in registry.names(kind)]
        built_in = [f"`{part.name}`" for part in parts if part.is_built_in]
        return [*built_in, "or a [plug-in](parts.md)"] if built_in else []
    if typing.get_origin(field.type) is typing.Literal:
        return [f"`{option}`" for option in typing.get_args(field.type)]
    return []


def render() -> str:
    defaults, lines = as_flat(Config()), [INTRODUCTION]
    for section, rows in itertools.groupby(
        settings_of(Config).items(), lambda row: row[0].split(".")[0]
    ):
        lines += [f"## {section}", "", "| Key | Default | Fixed | Meaning |", "|---|---|---|---|"]
        for key, field in rows:
            meaning = field.metadata["doc"]
            if options := choices(field):
                meaning += f" Choices: {', '.join(options)}."
            fixed = "yes" if is_fixed(key) else ""
            lines.append(
                f"| `{key}` | `{json.dumps(defaults.get(key, {}))}` | {fixed} | {meaning} |"
            )
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")
