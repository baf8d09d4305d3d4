"""One self-contained page that compares systems sentence by sentence."""

import difflib
import re
from html import escape
from pathlib import Path
from string import Template

from nmt.scoring.comparison import Comparison
from nmt.scoring.tables import LEGEND, Rows, length_rows, system_rows

# A word, or else one character, which is how scripts without spaces get compared.
_TOKEN = re.compile(r"[^\W\u0e00-\u17ff\u3040-\u9fff]+|.", re.DOTALL)


def render_report(comparison: Comparison) -> str:
    """Every text passes through `escape`, and the page's script never writes any."""
    scores, chrf = comparison.scores, [own["chrf"] for own in comparison.by_sentence(["chrf"])]
    tables = [system_rows(comparison, scores)]
    if comparison.source:
        tables.append(length_rows(comparison))
    numbered = list(enumerate(comparison.systems))
    compared = numbered[1:] or numbered
    return Template(Path(__file__).with_name("report.html").read_text("utf-8")).substitute(
        tables="\n".join(map(_table, tables)),
        legend=escape(LEGEND),
        signatures="<br>".join(escape(f"{s.name}: {s.signature}") for s in scores[0].values()),
        systems="".join(
            f'<option value="{n}">{escape(text.name)}</option>' for n, text in compared
        ),
        sentences="\n".join(
            _sentence(comparison, index, [own[index] for own in chrf])
            for index in range(len(chrf[0]))
        ),
    )


def _table(rows: Rows) -> str:
    def row(cells: list[str], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    return f"<table>{row(rows[0], 'th')}{''.join(row(cells, 'td') for cells in rows[1:])}</table>"


def _sentence(comparison: Comparison, index: int, chrf: list[float]) -> str:
    """A lone system is marked against the reference, and ranked by its own score."""
    given = [("Source", comparison.source)] if comparison.source else []
    given += [("Reference", text) for text in comparison.references]
    rows = [(label, escape(text[index]), "") for label, text in given]
    baseline, *others = (system[index] for system in comparison.systems)
    marked = [_marked(baseline, others or [comparison.references[0][index]], "del")]
    marked += [_marked(other, [baseline], "ins") for other in others]
    gains = [score - (chrf[0] if others else 0) for score in chrf]
    for number, system in enumerate(comparison.systems):
        figure = f"{chrf[number]:.1f}" + (f" ({gains[number]:+.1f})" if number else "")
        rows.append((system.name, marked[number], figure))
    body = "".join(
        f'<tr><th>{escape(label)}</th><td dir="auto">{text}</td>'
        f'<td class="figure">{figure}</td></tr>'
        for label, text, figure in rows
    )
    data = f'data-line="{index + 1}" data-gains="{",".join(f"{gain:.2f}" for gain in gains)}"'
    return f"<section {data}><h3>{index + 1}</h3><table>{body}</table></section>"


def _marked(text: str, others: list[str], tag: str) -> str:
    """`text`, with `tag` around what any of `others` lacks."""
    tokens, differing = _TOKEN.findall(text), set[int]()
    for other in others:
        matcher = difflib.SequenceMatcher(
            None, tokens, _TOKEN.findall(other), autojunk=len(tokens) > 1000
        )
        for kind, start, end, *_ in matcher.get_opcodes():
            differing.update(range(start, end) if kind != "equal" else ())
    html = (
        f"<{tag}>{escape(t)}</{tag}>" if i in differing else escape(t) for i, t in enumerate(tokens)
    )
    return "".join(html).replace(f"</{tag}><{tag}>", "")
