"""Write a table for LaTeX's booktabs package, in which users' names stay text."""

import re
import unicodedata

from nmt.scoring.report import Rows

_COMMANDS = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "'": r"\textquotesingle{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",  # LaTeX's default text font has no straight double quote.
    "±": r"$\pm$",
    # At the start of a row, \\ or a rule would take these for its own argument.
    **{character: f"{{{character}}}" for character in "[]*"},
    **{character: f"\\{character}" for character in "#$%&_{}"},
}
_LIGATURE = re.compile(r"([-,])(?=\1)")  # TeX would join two hyphens into a dash.
# In a cell of figures, the marks are raised, and take no width so that the digits stay aligned.
_MARKS = {"*": "*", "†": r"\dagger", "‡": r"\ddagger"}


def as_text(text: str) -> str:
    """Escape all that LaTeX would take for markup. A control character becomes a space."""
    composed = unicodedata.normalize("NFC", text)  # pdfLaTeX has no combining accents.
    plain = "".join(_COMMANDS.get(each, each) if each.isprintable() else " " for each in composed)
    return _LIGATURE.sub(r"\1{}", plain)


def latex_comment(text: str) -> str:
    return "% " + "".join(each if each.isprintable() else " " for each in text)


def latex_table(rows: Rows, totals: Rows, numeric_columns: int) -> str:
    """Write a table whose first row is its header. Its last `numeric_columns` hold figures."""
    header, *body = rows
    labels = len(header) - numeric_columns

    def line(row: list[str]) -> str:
        return " & ".join([*map(as_text, row[:labels]), *map(_figure, row[labels:])]) + r" \\"

    return "\n".join(
        [
            rf"\begin{{tabular}}{{{'l' * labels}{'r' * numeric_columns}}}",
            r"\toprule",
            " & ".join(map(as_text, header)) + r" \\",
            r"\midrule",
            *map(line, body),
            *([r"\midrule", *map(line, totals)] if totals else []),
            r"\bottomrule",
            r"\end{tabular}",
        ]
    )


def _figure(cell: str) -> str:
    if cell == "-":
        return "--"
    words = cell.split()
    number = as_text(" ".join(word for word in words if word not in _MARKS)).replace("-", "$-$")
    marks = "".join(_MARKS[word] for word in words if word in _MARKS)
    return rf"{number}\rlap{{$^{{{marks}}}$}}" if marks else number
