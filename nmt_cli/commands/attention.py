from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nmt_cli.options import command, device_option, model_option, run_option

if TYPE_CHECKING:
    from nmt_cli.invocation import Invocation


@click.command(options_metavar="[OPTIONS] SENTENCE")
@run_option
@model_option
@click.option("--source", metavar="TEXT", help="The sentence, if it could be taken for KEY=VALUE.")
@click.option("--target", metavar="TEXT", help="A translation to use in place of the model's.")
@click.option(
    "--kind",
    "kinds",
    type=click.Choice(["encoder", "decoder", "cross"]),
    multiple=True,
    help="Draw only this. Like the next two, it may be repeated.",
)
@click.option("--layer", "layers", type=int, multiple=True, help="Draw only this layer, from 1.")
@click.option("--head", "heads", type=int, multiple=True, help="Draw only this head, from 1.")
@click.option("--focus", metavar="TOKEN", help="Also draw what this one token attends to.")
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder to write to; by default attention/ in the run, or here.",
)
@device_option
@command
def attention(
    call: Invocation,
    run: str | None,
    model: Path | None,
    source: str | None,
    target: str | None,
    kinds: tuple[str, ...],
    layers: tuple[int, ...],
    heads: tuple[int, ...],
    focus: str | None,
    output: Path | None,
    device: str | None,
) -> None:
    """Draw a sentence's attention by layer and head, as PNG and as one HTML page."""
    call.uses("search.", words=0 if source else 1)
    chosen, model = call.choose_model(run, model)
    if not (source := source or "".join(call.words)):
        raise click.UsageError('Give a sentence: nmt attention "The dog sees a ball."')

    from nmt.attention.maps import record_attention
    from nmt.attention.page import write_page
    from nmt.attention.pictures import draw_focus, draw_map
    from nmt.decoding.loading import load_line_translator

    translator = load_line_translator([model], device, call.section("search"), call.display)
    everything = record_attention(translator, source, target)
    maps = [
        each.select(layers, heads) for each in everything.maps if not kinds or each.kind in kinds
    ]
    wanted = dataclasses.replace(everything, maps=maps)
    focused = wanted.focused_on(focus) if focus else None
    call.display.result(f"{wanted.target}\n".encode())

    folder = output or (chosen.folder if chosen else Path()) / "attention"
    if (folder / "attention.html").exists():  # An earlier sentence's pictures would mislead.
        for name in ("encoder", "decoder", "cross", "focus"):
            (folder / f"{name}.png").unlink(missing_ok=True)
    write_page(wanted, path := folder / "attention.html")
    call.display.note(f"Wrote {path}.")
    for each in maps:
        draw_map(each, path := folder / f"{each.kind}.png")
        call.display.note(f"Wrote {path}.")
    if focused:
        draw_focus(focused, path := folder / "focus.png")
        call.display.note(f"Wrote {path}.")
