"""Plot the learning curves of runs."""

from collections.abc import Sequence
from typing import BinaryIO

from nmt.errors import import_extra
from nmt.runs.run import Run
from nmt.runs.run_table import FIGURES, validation_figures

FORMATS = ("png", "svg", "pdf")

_COLOURS = 10  # matplotlib's cycle has this many colours, so further runs get other dashes.
_DASHES = ("-", "--", ":", "-.")


def draw_curves(runs: Sequence[Run], stream: BinaryIO, format: str) -> None:
    """Plot against target tokens, since runs may differ in the size of an update."""
    figures = import_extra("matplotlib.figure", "A plot")
    ticks = import_extra("matplotlib.ticker", "A plot")
    # This maps each panel and run to its points, which are (target tokens, value).
    panels: dict[str, dict[str, list[tuple[int, float]]]] = {}
    for run in runs:
        config = run.read_config()
        for entry in run.history:
            valid = validation_figures(entry, config.train)
            # The NLL is plotted, since `loss` depends on the criterion.
            values = {"Training cross-entropy": entry.get("nll")}
            shown = [name for name in reversed(valid) if name != "chrf"]
            values |= {f"Validation {FIGURES.get(name, name)}": valid[name] for name in shown}
            for title, value in values.items():
                if value is not None:
                    points = panels.setdefault(title, {}).setdefault(run.name, [])
                    points.append((entry["target_tokens"], value))

    rows_of_legend = -(-len(runs) // 2)
    size = 4.5 * max(2, len(panels)), 4 + 0.22 * rows_of_legend
    figure, lines = figures.Figure(size, layout="constrained"), {}
    for place, (title, curves) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), place)
        axes.set(title=title.replace("Loss", "loss"), xlabel="Target tokens")
        axes.xaxis.set_major_formatter(ticks.EngFormatter(sep=""))
        axes.grid(alpha=0.3)
        for number, run in enumerate(runs):
            if points := curves.get(run.name, []):
                (lines[run.name],) = axes.plot(
                    *zip(*points, strict=True),
                    color=f"C{number % _COLOURS}",
                    linestyle=_DASHES[number // _COLOURS % len(_DASHES)],
                    marker="." if len(points) < 30 else None,
                )
    legend = figure.legend(
        lines.values(), list(lines), loc="outside lower center", ncols=2, frameon=False
    )
    for text in legend.get_texts():
        text.set_parse_math(False)  # A name may hold a $.
    figure.savefig(stream, format=format, dpi=120)
