"""Write docs/reference/commands.md from the commands' own help."""

import re
from pathlib import Path

import click

from nmt_cli.main import main

PAGE = Path(__file__).parent / "reference/commands.md"
_COMMON = ("--workdir", "--config-dir", "--user-dir", "--print-config", "--show-origin")


def _table(records: list[tuple[str, str]]) -> list[str]:
    # Markdown would take a bar for the end of a cell, and a tag such as <bt> for HTML.
    cells = [
        (flags.replace("|", "\\|"), re.sub("[|<]", r"\\\g<0>", text)) for flags, text in records
    ]
    rows = [f"| `{flags}` | {text} |" for flags, text in cells]
    return ["| Option | Meaning |", "|---|---|", *rows, ""]


def render() -> str:
    lines = ["# Commands", "", "Generated from the code by `make docs`. A name in brackets is the"]
    lines += ["[setting](settings.md) that an option stands for.", ""]
    for name, command in main.commands.items():
        context = click.Context(command, info_name=name)
        records = [r for p in command.params if (r := p.get_help_record(context)) and r[1]]
        common = [record for record in records if record[0].startswith(_COMMON)]
        usage = " ".join(["nmt", name, *command.collect_usage_pieces(context)])
        lines += [f"## `nmt {name}`", "", f"`{usage}`", "", command.get_short_help_str(200), ""]
        lines += _table([record for record in records if record not in common])
    return "\n".join([*lines, "## Every command", "", *_table(common)])


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")
