"""Write docs/settings.md from nmt/config.py: `make docs`."""

import itertools
import json
import typing
from pathlib import Path

from nmt.config import Config
from nmt.schema import as_flat, settings_of
from nmt.training.changes import FIXED_KEYS

PAGE = Path(__file__).with_name("settings.md")
INTRODUCTION = """# Settings

Generated from `nmt/config.py` by `make docs`. These defaults are the paper's base model; presets
change them, and `--print-config` shows the result. A fixed setting cannot change during a run.
"""


def choices(kind: object) -> list[str]:
    if typing.get_origin(kind) is typing.Literal:
        return list(typing.get_args(kind))
    return [choice for inner in typing.get_args(kind) for choice in choices(inner)]


def render() -> str:
    defaults, lines = as_flat(Config()), [INTRODUCTION]
    for section, rows in itertools.groupby(settings_of(Config), lambda row: row[0].split(".")[0]):
        lines += [f"## {section}", "", "| Key | Default | Fixed | Meaning |", "|---|---|---|---|"]
        for key, field, kind in rows:
            meaning = field.metadata["doc"]
            if options := choices(kind):
                meaning += f" Choices: {', '.join(f'`{option}`' for option in options)}."
            fixed = "yes" if key in FIXED_KEYS else ""
            lines.append(f"| `{key}` | `{json.dumps(defaults[key])}` | {fixed} | {meaning} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")
