"""Attention as PNG files, and as one HTML page that needs no other file and no network."""

import json
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from nmt.errors import import_extra
from nmt.inference.attention.maps import AttentionMap, SentenceAttention
from nmt.storage.files import new_file, write_file

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_INCHES_PER_TOKEN = 0.16
_MOST_PIXELS_ACROSS = 6000


def write_all(attention: SentenceAttention, focus: str | None, folder: Path) -> Iterator[Path]:
    """Yield each file once it is written."""
    focused = attention.focused_on(focus) if focus else None
    if (folder / "attention.html").exists():  # An earlier sentence's pictures would mislead.
        for name in ("encoder", "decoder", "cross", "focus"):
            (folder / f"{name}.png").unlink(missing_ok=True)
    write_page(attention, folder / "attention.html")
    yield folder / "attention.html"
    for each in attention.maps:
        draw_map(each, folder / f"{each.kind}.png")
        yield folder / f"{each.kind}.png"
    if focused:
        draw_focus(focused, folder / "focus.png")
        yield folder / "focus.png"


def write_page(attention: SentenceAttention, path: Path) -> None:
    maps = [
        vars(each) | {"weights": (100 * each.weights).round().astype(int).tolist()}
        for each in attention.maps
    ]
    data = json.dumps(vars(attention) | {"maps": maps}, separators=(",", ":"))
    # With no "<" left, nothing in a sentence can end the script element. The page's own code
    # then uses these strings as text only.
    template = Path(__file__).with_name("page.html").read_text("utf-8")
    write_file(path, template.replace("{{data}}", data.replace("<", "\\u003c")).encode())


def draw_map(attention: AttentionMap, path: Path) -> None:
    """A grid with a row for each layer and a column for each head."""
    layers, heads, queries, keys = attention.weights.shape
    width, height = (_INCHES_PER_TOKEN * size + 0.4 for size in (keys, queries))
    figure = _figure(max(5, heads * width + 1), layers * height + 1.4)
    grid = figure.subplots(layers, heads, squeeze=False)
    for (row, column), axes in np.ndenumerate(grid):
        # Labels are slow to draw, so only the grid's edges have them.
        row_labels = attention.queries if column == 0 else []
        column_labels = attention.keys if row == layers - 1 else []
        _heat_map(axes, attention.weights[row, column], row_labels, column_labels)
        axes.set_title(f"layer {attention.layers[row]}, head {attention.heads[column]}", size=9)
    figure.suptitle(f"{attention.kind.capitalize()} attention: rows attend to columns")
    _save(figure, path)


def draw_focus(found: list[tuple[AttentionMap, int]], path: Path) -> None:
    """What one token attends to, with a row for each head of each layer."""
    width = sum(_INCHES_PER_TOKEN * 1.5 * len(each.keys) + 1.6 for each, _ in found)
    rows = max(len(each.layers) * len(each.heads) for each, _ in found)
    figure = _figure(width, _INCHES_PER_TOKEN * rows + 1.4)
    for axes, (each, query) in zip(
        figure.subplots(1, len(found), squeeze=False)[0], found, strict=True
    ):
        names = [f"layer {layer}, head {head}" for layer in each.layers for head in each.heads]
        _heat_map(axes, each.weights[:, :, query].reshape(len(names), -1), names, each.keys)
        title = f'{each.kind.capitalize()} attention of "{each.queries[query]}"'
        axes.set_title(title, size=10, parse_math=False)
    _save(figure, path)


def _figure(width: float, height: float) -> "Figure":
    figures = import_extra("matplotlib.figure", "A PNG picture")
    dpi = min(110, _MOST_PIXELS_ACROSS / max(width, height))
    return figures.Figure((width, height), dpi, layout="constrained")


def _heat_map(axes: "Axes", weights: np.ndarray, rows: list[str], columns: list[str]) -> None:
    axes.imshow(weights, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    # Without `parse_math`, a token with dollar signs would be read as a formula.
    axes.set_yticks(range(len(rows)), rows, size=8, parse_math=False)
    axes.set_xticks(range(len(columns)), columns, size=8, parse_math=False, rotation=90)
    axes.tick_params(length=0)


def _save(figure: "Figure", path: Path) -> None:
    with new_file(path) as stream, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The page shows every script.
        figure.savefig(stream, format="png")
