"""A sentence's attention weights by layer and head, as PNG files and as one HTML page."""

import json
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch

from nmt.config.settings import SearchConfig
from nmt.errors import NmtError, import_extra, suggest
from nmt.inference.forced import attention_modules
from nmt.inference.translator import Translator
from nmt.model.attention import CrossAttention, SelfAttention
from nmt.model.attention_backends import RecordedAttention
from nmt.model.layout import pack_sentences
from nmt.search.beams import Request
from nmt.storage.files import new_file, write_file

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_INCHES_PER_TOKEN = 0.16
_MOST_PIXELS_ACROSS = 6000


@dataclass(frozen=True)
class AttentionMap:
    kind: str  # encoder, decoder or cross
    queries: list[str]
    keys: list[str]
    weights: np.ndarray  # [layers, heads, queries, keys]; each row sums to 1.
    layers: list[int]  # Numbered from 1.
    heads: list[int]

    def select(self, layers: Sequence[int], heads: Sequence[int]) -> "AttentionMap":
        """Only these layers and heads. An empty choice means all."""
        for name, chosen, present in (("layer", layers, self.layers), ("head", heads, self.heads)):
            if missing := set(chosen) - set(present):
                raise NmtError(
                    f"{self.kind.capitalize()} attention has no {name} {min(missing)}. "
                    f"Choose from 1 to {len(present)}."
                )
        layers, heads = sorted(set(layers or self.layers)), sorted(set(heads or self.heads))
        weights = self.weights[np.ix_([n - 1 for n in layers], [n - 1 for n in heads])]
        return AttentionMap(self.kind, self.queries, self.keys, weights, layers, heads)


@dataclass(frozen=True)
class SentenceAttention:
    source: str
    target: str
    maps: list[AttentionMap]

    def focused_on(self, token: str) -> list[tuple[AttentionMap, int]]:
        """The maps in which `token` is a query, each with the last row that it has there."""
        found = [(each, i) for each in self.maps for i, q in enumerate(each.queries) if q == token]
        if not found:
            tokens = {query for each in self.maps for query in each.queries}
            raise NmtError(f"{token!r} is not one token of this sentence. {suggest(token, tokens)}")
        return list({each.kind: (each, row) for each, row in found}.values())


@torch.inference_mode()
def record_attention(
    translator: Translator, search: SearchConfig, source: str, target: str | None
) -> SentenceAttention:
    """For `source` with the given `target`, or else with the model's own translation."""
    model, (source_side, target_side) = translator.models[0], translator.vocabulary
    (source_ids,) = source_side.encode([source_side.in_own_form(source.strip())])
    limit = translator.longest_input(search)
    if not 0 < len(source_ids) <= limit:
        raise NmtError(f"The sentence has {len(source_ids)} tokens. Give one with 1 to {limit}.")
    if target is None:
        target_ids = translator.search_all([Request(source_ids)], search)[0][0].ids
        target = target_side.finish(target_side.decode(target_ids), source)
    else:
        (target_ids,) = target_side.encode([target])
    if len(target_ids) >= model.config.architecture.max_positions:
        raise NmtError("The target is longer than model.max_positions. Give a shorter one.")

    recorded, inputs = RecordedAttention(set(model.modules())), list[object]()
    for ids in (source_ids, target_ids):
        packed, layout = pack_sentences([ids], target_side.eos_id, model.device)
        inputs += [packed, layout.with_backend(recorded)]
    model(*inputs)

    sources = source_side.labels([*source_ids, source_side.eos_id])
    targets = target_side.labels([*target_ids, target_side.eos_id])
    # As a query, a decoder position is named after the token that it predicts. As a key, it is
    # named after the token that it was given.
    kinds = {
        "encoder": (sources, sources, attention_modules(model.encoder, SelfAttention)),
        "decoder": (
            targets,
            ["<s>", *targets[:-1]],
            attention_modules(model.decoder, SelfAttention),
        ),
        "cross": (targets, sources, attention_modules(model.decoder, CrossAttention)),
    }
    maps = []
    for kind, (queries, keys, modules) in kinds.items():
        weights = torch.cat([recorded.weights[module] for module in modules]).cpu().numpy()
        layers, heads = (list(range(1, size + 1)) for size in weights.shape[:2])
        maps.append(AttentionMap(kind, queries, keys, weights, layers, heads))
    return SentenceAttention(source, target, maps)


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
    template = Path(__file__).with_name("attention.html").read_text("utf-8")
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
