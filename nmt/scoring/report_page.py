"""Show a comparison as a web page with every sentence."""

from collections.abc import Sequence
from html import escape
from pathlib import Path, PurePath
from string import Template

import regex
from rapidfuzz.distance import Indel

from nmt import limits
from nmt.errors import NmtError
from nmt.scoring.comparison import Comparison
from nmt.scoring.report import LEGEND, Rows, length_rows, system_rows
from nmt.text.scripts import IDEOGRAPHIC, RUN_ON

# A token is a word or else one character, so scripts without spaces are compared by character.
_TOKEN = regex.compile(rf"[\w--{IDEOGRAPHIC}--{RUN_ON}]+|\X", regex.VERSION1)


def render_report(comparison: Comparison) -> str:
    """Return the report's HTML. `escape` guards every text, and the page's script writes none."""
    if not comparison.references:
        raise NmtError("A `report` ranks the sentences by chrF, so it needs `references`.")
    for text in (*comparison.systems, *comparison.references):
        for number, line in enumerate(text, 1):
            if len(line) > limits.REPORT_CHARACTERS:
                raise NmtError(
                    f"{text.name}, line {number}: a report takes at most "
                    f"{limits.REPORT_CHARACTERS:,} characters a line. Compare sentences and not "
                    "documents, or leave `report` out."
                )
    scores, chrf = comparison.scores, [own["chrf"] for own in comparison.by_sentence(["chrf"])]
    names = short_names(comparison.names)
    tables = [system_rows(names, scores)]
    if comparison.source:
        tables.append(length_rows(comparison, names))
    notes = [f"{a} is {b}" for a, b in zip(names, comparison.names, strict=True) if a != b]
    notes += [LEGEND, *(f"{score.name}: {score.signature}" for score in scores[0].values())]
    numbered = list(enumerate(names))
    compared = numbered[1:] or numbered
    return Template(Path(__file__).with_name("report.html").read_text("utf-8")).substitute(
        tables="\n".join(map(_table, tables)),
        notes="<br>".join(map(escape, notes)),
        systems="".join(f'<option value="{n}">{escape(name)}</option>' for n, name in compared),
        sentences="\n".join(
            _sentence(comparison, names, index, [own[index] for own in chrf])
            for index in range(len(chrf[0]))
        ),
    )


def short_names(paths: Sequence[str]) -> list[str]:
    """Name files by their own names, or else by the parts of their paths that not all share."""
    parts = [PurePath(each).parts for each in paths]
    shared = set(parts[0]).intersection(*parts)
    own_names = [PurePath(each).name for each in paths]
    differing = ["/".join(part for part in own if part not in shared) for own in parts]
    for names in (own_names, differing):
        if all(names) and len(set(names)) == len(names):
            return names
    return list(paths)


def _table(rows: Rows) -> str:
    def row(cells: list[str], tag: str) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    body = "".join(row(cells, "td") for cells in rows[1:])
    return f'<div class="scores"><table>{row(rows[0], "th")}{body}</table></div>'


def _sentence(comparison: Comparison, names: list[str], index: int, chrf: list[float]) -> str:
    """Return a sentence's HTML. A lone system is compared with the reference and ranked by chrF."""
    given = [("Source", comparison.source)] if comparison.source else []
    given += [("Reference", text) for text in comparison.references]
    rows = [(label, escape(text[index]), "") for label, text in given]
    baseline, *others = (system[index] for system in comparison.systems)
    marked = [_marked(baseline, others or [comparison.references[0][index]], "del")]
    marked += [_marked(other, [baseline], "ins") for other in others]
    gains = [score - (chrf[0] if others else 0) for score in chrf]
    for number, name in enumerate(names):
        figure = f"{chrf[number]:.1f}" + (f" ({gains[number]:+.1f})" if number else "")
        rows.append((name, marked[number], figure))
    body = "".join(
        f'<tr><th>{escape(label)}</th><td dir="auto">{text}</td>'
        f'<td class="figure">{figure}</td></tr>'
        for label, text, figure in rows
    )
    data = f'data-line="{index + 1}" data-gains="{",".join(f"{gain:.2f}" for gain in gains)}"'
    return f"<section {data}><h3>{index + 1}</h3><table>{body}</table></section>"


def _marked(text: str, others: list[str], tag: str) -> str:
    """Return `text` as HTML, with `tag` around the tokens that any of `others` lacks."""
    tokens, differing = _TOKEN.findall(text), set[int]()
    for other in others:
        edits = Indel.editops(tokens, _TOKEN.findall(other))
        differing.update(edit.src_pos for edit in edits if edit.tag == "delete")
    html = (
        f"<{tag}>{escape(t)}</{tag}>" if i in differing else escape(t) for i, t in enumerate(tokens)
    )
    return "".join(html).replace(f"</{tag}><{tag}>", "")
