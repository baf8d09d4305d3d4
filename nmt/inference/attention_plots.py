"""Draw a sentence's attention as PNG files and as one HTML page."""

import contextlib
import json
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from nmt.errors import NmtError, import_extra
from nmt.inference.attention import AttentionMap, SentenceAttention
from nmt.storage.files import file_hash
from nmt.storage.outputs import output_folder

PAGE = "attention.html"
_PICTURES = ("encoder.png", "decoder.png", "cross.png", "focus.png")
_DATA = re.compile(rb'<script id="data" type="application/json">(\{"source".*)</script>')
_CELL_PIXELS, _MOST_PIXELS_ACROSS, _FEWEST_FOR_TEXT = 18, 6000, 7
_GAP = 2  # This many cells lie between two panels.

# A panel holds its title, its weights [rows, columns], and the labels of its rows and columns.
Panel = tuple[str, np.ndarray, Sequence[str], Sequence[str]]


def write_all(attention: SentenceAttention, focus: str | None, folder: Path) -> list[Path]:
    """Write the page and the pictures, and remove an earlier sentence's, which would mislead."""
    focused = attention.focused_on(focus) if focus else None
    grids = {
        f"{each.kind}.png": (
            f"{each.kind.capitalize()} attention: rows attend to columns",
            _by_layer_and_head(each),
        )
        for each in attention.maps
    }
    if focused:
        grids["focus.png"] = f'What "{focus}" attends to', [[_of_one_query(*f) for f in focused]]
    lack = None
    with output_folder(folder, ours=_written_before(folder)) as staging:
        try:
            for name, (title, grid) in grids.items():
                _draw(title, grid, staging / name)
        except NmtError as error:  # The page needs no matplotlib.
            lack = error
        pictures = {path.name: file_hash(path) for path in sorted(staging.iterdir())}
        _write_page(attention, pictures, staging / PAGE)
    if lack:
        raise NmtError(f"Wrote {folder / PAGE}. {lack}")
    return [folder / name for name in (PAGE, *pictures)]


def _written_before(folder: Path) -> list[str]:
    """Return the files that an earlier call wrote into `folder`, as the page there lists them."""
    with contextlib.suppress(OSError, ValueError):
        if found := _DATA.search((folder / PAGE).read_bytes()):
            hashes = json.loads(found[1]).get("pictures", {})
            there = [name for name in _PICTURES if (folder / name).is_file()]
            return [PAGE, *(name for name in there if file_hash(folder / name) == hashes.get(name))]
    return []


def _write_page(attention: SentenceAttention, pictures: dict[str, str], path: Path) -> None:
    maps = [
        vars(each) | {"weights": (100 * each.weights).round().astype(int).tolist()}
        for each in attention.maps
    ]
    data = json.dumps(vars(attention) | {"maps": maps, "pictures": pictures}, separators=(",", ":"))
    # With no "<" left, nothing in a sentence can end the script element. The page's own code
    # then uses these strings as text only.
    template = Path(__file__).with_name(PAGE).read_text("utf-8")
    path.write_bytes(template.replace("{{data}}", data.replace("<", "\\u003c")).encode())


def _by_layer_and_head(attention: AttentionMap) -> list[list[Panel]]:
    """Make a grid of panels. Labels are slow to draw, so only the grid's edges have them."""
    return [
        [
            (
                f"layer {layer}, head {head}",
                weights,
                attention.queries if head == attention.heads[0] else [],
                attention.keys if layer == attention.layers[-1] else [],
            )
            for head, weights in zip(attention.heads, of_layer, strict=True)
        ]
        for layer, of_layer in zip(attention.layers, attention.weights, strict=True)
    ]


def _of_one_query(attention: AttentionMap, query: int) -> Panel:
    names = [
        f"layer {layer}, head {head}" for layer in attention.layers for head in attention.heads
    ]
    weights = attention.weights[:, :, query].reshape(len(names), -1)
    return f"{attention.kind.capitalize()} attention", weights, names, attention.keys


def _draw(title: str, grid: list[list[Panel]], path: Path) -> None:
    """Lay the grid out in cells and draw it, since matplotlib's own layout takes far longer."""
    figures = import_extra("matplotlib.figure", "A PNG picture")
    colours = import_extra("matplotlib", "A PNG picture").colormaps["Blues"]

    def room_for(labels: Sequence[str]) -> int:
        return round(0.45 * max(map(len, labels), default=0)) + 1

    placed, top, width = [], 2 * _GAP, room_for([title]) + 8
    for row in grid:
        left = 0
        for panel in row:
            left += room_for(panel[2])
            placed.append((top, left, panel))
            left += max(panel[1].shape[1], room_for([panel[0]])) + _GAP - 1
        top += max(len(weights) + room_for(columns) for _, weights, _, columns in row) + 1
        width = max(width, left)

    cell = max(1, min(_CELL_PIXELS, _MOST_PIXELS_ACROSS // max(width, top)))
    figure = figures.Figure((width, top), dpi=cell)  # With this dpi, an inch is one cell.
    cells = np.full((top, width, 4), 255, np.uint8)

    def write(x: float, y: float, text: str, size: int = 48, **style: object) -> None:
        if cell >= _FEWEST_FOR_TEXT:
            # Without `parse_math`, a token with dollar signs would be read as a formula.
            figure.text(x / width, 1 - y / top, text, size=size, parse_math=False, **style)

    write(width / 2, 1.5, title, size=64, ha="center")
    for y, x, (name, weights, rows, columns) in placed:
        height, across = weights.shape
        cells[y : y + height, x : x + across] = colours(weights.clip(0, 1), bytes=True)
        write(x, y - 0.4, name)
        for index, label in enumerate(rows):
            write(x - 0.3, y + index + 0.5, label, ha="right", va="center")
        for index, label in enumerate(columns):
            write(x + index + 0.5, y + height + 0.3, label, ha="center", va="top", rotation=90)
    figure.figimage(cells.repeat(cell, axis=0).repeat(cell, axis=1), origin="upper")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The page shows every script.
        figure.savefig(path, dpi=cell, format="png")
