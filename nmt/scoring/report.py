"""This module shows a comparison as tables, as JSON, or as a web page with every sentence."""

import json
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from pathlib import Path
from string import Template
from typing import Any

import regex
from rapidfuzz.distance import Indel

from nmt import limits
from nmt.errors import NmtError
from nmt.scoring.comparison import Comparison, Scores
from nmt.scoring.metric import Score
from nmt.scoring.metrics import Likelihood
from nmt.text.scripts import IDEOGRAPHIC, RUN_ON

Rows = list[list[str]]

SIGNIFICANT = 0.05
LEGEND = f"± is a 95% confidence interval, and * marks p < {SIGNIFICANT} against the first system."
# A token is a word or else one character, so scripts without spaces are compared by character.
_TOKEN = regex.compile(rf"[\w--{IDEOGRAPHIC}--{RUN_ON}]+|\X", regex.VERSION1)


def as_values(scores: Scores) -> dict[str, Any]:
    return {
        name: {"score": s.score, "signature": s.signature, **s.figures}
        for name, s in scores.items()
    }


def is_significant(score: Score, baseline: Score) -> bool:
    # sacreBLEU's tests give their smallest p when there is no difference at all.
    return score.figures.get("p_value", 1) < SIGNIFICANT and score.score != baseline.score


def score_cell(score: Score, baseline: Score, *, is_brief: bool = False) -> str:
    """Write a score with its interval, any details unless `is_brief`, and a * if significant."""
    parts = [score.rounded(score.score)]
    if (spread := score.figures.get("ci", score.figures.get("standard_deviation"))) is not None:
        parts.append(f"± {score.rounded(spread)}")
    if not is_brief and (seen := score.figures.get("trained_on")):
        parts.append(f"(trained on {seen:,} of the lines)")
    if not is_brief and (p := score.figures.get("p_value")) is not None:
        parts.append(f"(p = {p:.4f})")
    if is_significant(score, baseline):
        parts.append("*")
    return " ".join(parts)


def system_rows(comparison: Comparison, scores: Sequence[Scores]) -> Rows:
    rows = [["System", *(score.name for score in scores[0].values())]]
    named = zip(comparison.systems, scores, strict=True)
    return rows + [
        [system.name, *map(score_cell, own.values(), scores[0].values())] for system, own in named
    ]


def length_rows(comparison: Comparison) -> Rows:
    rows: Rows = []
    for label, (count, scores) in comparison.by_length().items():
        header, *body = system_rows(comparison, scores)
        rows = rows or [["Source words", "Sentences", *header]]
        rows += [[label, str(count), *row] for row in body]
    return rows


def _length_records(comparison: Comparison) -> list[dict[str, Any]]:
    return [
        {"source_words": label, "sentences": count, "system": system.name}
        | {name: score.score for name, score in own.items()}
        for label, (count, scores) in comparison.by_length().items()
        for system, own in zip(comparison.systems, scores, strict=True)
    ]


def _sentence_records(comparison: Comparison) -> list[dict[str, Any]]:
    scores = comparison.by_sentence()
    return [
        {"line": index + 1, "system": system.name} | {name: own[name][index] for name in own}
        for index in range(len(comparison.systems[0]))
        for system, own in zip(comparison.systems, scores, strict=True)
    ]


def score_lines(comparison: Comparison, as_json: bool) -> list[str]:
    scores = comparison.scores
    if as_json:
        named = dict(zip((s.name for s in comparison.systems), map(as_values, scores), strict=True))
        return [json.dumps(named if len(scores) > 1 else as_values(scores[0]))]
    if len(scores) == 1:
        return [f"{score}  {score.signature}" for score in scores[0].values()]
    signatures = [f"{score.name}: {score.signature}" for score in scores[0].values()]
    return [*aligned(system_rows(comparison, scores)), "", LEGEND, *signatures]


def sentence_lines(comparison: Comparison, as_json: bool) -> list[str]:
    records = _sentence_records(comparison)
    if as_json:
        return list(map(json.dumps, records))
    places = {name: own[0].scorer.metric.decimals for name, own in comparison.measurements.items()}
    rows = (
        (f"{v:.{places[key]}f}" if isinstance(v, float) else str(v) for key, v in record.items())
        for record in records
    )
    return list(map("\t".join, [records[0], *rows]))


def length_lines(comparison: Comparison, as_json: bool) -> list[str]:
    if as_json:
        return list(map(json.dumps, _length_records(comparison)))
    return aligned(length_rows(comparison))


def aligned(rows: Rows) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def likelihood_lines(
    pairs: Iterable[Likelihood], by_sentence: bool, as_json: bool
) -> Iterator[str]:
    """Yield the log-probabilities as text: a line for each pair, or one line for all."""
    total = Likelihood()
    for line, pair in enumerate(pairs, 1):
        total += pair
        if by_sentence and as_json:
            per_token = pair.per_token if pair.tokens else None
            yield json.dumps({"line": line, "per_token": per_token, **vars(pair)})
        elif by_sentence:
            yield f"{pair.per_token:.4f}\t{pair.log_prob:.4f}\t{pair.tokens}"
    if by_sentence:
        return
    if not total.tokens:
        raise NmtError("There is no pair to score. Give files with one sentence a line.")
    figures = f"log_prob {total.log_prob:.2f}, tokens {total.tokens:,}"
    values = {"perplexity": {"score": total.perplexity, **vars(total)}}
    yield json.dumps(values) if as_json else f"perplexity = {total.perplexity:.2f} ({figures})"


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
    """Return a sentence's HTML. A lone system is compared with the reference and ranked by chrF."""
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
    """Return `text` as HTML, with `tag` around the tokens that any of `others` lacks."""
    tokens, differing = _TOKEN.findall(text), set[int]()
    for other in others:
        edits = Indel.editops(tokens, _TOKEN.findall(other))
        differing.update(edit.src_pos for edit in edits if edit.tag == "delete")
    html = (
        f"<{tag}>{escape(t)}</{tag}>" if i in differing else escape(t) for i, t in enumerate(tokens)
    )
    return "".join(html).replace(f"</{tag}><{tag}>", "")
