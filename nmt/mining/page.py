"""Write a page that shows the aligned texts side by side, with the doubtful links marked."""

from html import escape
from pathlib import Path
from string import Template

from nmt.formats.extra_columns import DOUBTFUL
from nmt.mining.bitext import AlignedDocument, Bitext, Pair
from nmt.text.languages import is_right_to_left, short_code

_ROWS_AT_ONCE = 100  # A browser lays out only the tables in view, so a book has many of them.


def page_of(bitext: Bitext, languages: tuple[str, str]) -> str:
    problems = "".join(
        f"<li>{escape(each)}</li>" for each in dict.fromkeys(bitext.left_out.values())
    )
    return Template(Path(__file__).with_name("page.html").read_text("utf-8")).substitute(
        summary=escape(bitext.summary),
        doubtful=DOUBTFUL,
        left_out=problems and f"<h2>Left out</h2><ul>{problems}</ul>",
        documents="\n".join(_section(document, languages) for document in bitext.documents),
    )


def _section(document: AlignedDocument, languages: tuple[str, str]) -> str:
    marks = [
        f'lang="{escape(short_code(code))}" dir="{"rtl" if is_right_to_left(code) else "ltr"}"'
        for code in languages
    ]
    rows = [_row(row, marks) for row in document.rows()]
    parts = ("\n".join(rows[n : n + _ROWS_AT_ONCE]) for n in range(0, len(rows), _ROWS_AT_ONCE))
    names = "".join(f"<bdi>{escape(name)}</bdi>" for name in document.names)
    tables = "".join(f"<div><table>{part}</table></div>" for part in parts)
    return f"<section><h2>{names}</h2>{tables}</section>"


def _row(row: Pair, marks: list[str]) -> str:
    kind, verdict = "sure", f"{row.score:.2f}"
    if not (row.source and row.target):
        kind, verdict = "alone", "no partner"
    elif row.score < DOUBTFUL:
        kind, verdict = "doubtful", f"{verdict}<br>doubtful"
    source, target = (
        f"<td><small>{escape(place)}</small><p {own}>{escape(text)}</p></td>"
        for text, place, own in zip(
            (row.source, row.target), (row.source_place, row.target_place), marks, strict=True
        )
    )
    return f'<tr class="{kind}">{source}<td>{verdict}</td>{target}</tr>'
