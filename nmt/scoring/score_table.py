"""Tabulate several systems' scores on several test sets, as text, Markdown or JSON."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import fmean

from nmt.scoring.metrics import Score
from nmt.scoring.report import SIGNIFICANT, Rows, aligned, as_values, score_cell

_MEAN, _WRONG_LANGUAGE, _NOTHING = "Mean", "Wrong language", "-"
_MARKDOWN = re.compile(r"[\\`*_|<>\[\]&~$]")


@dataclass(frozen=True)
class Result:
    """A result holds the scores of one system on one test set, in one direction."""

    system: str
    test_set: str
    source_lang: str
    target_lang: str
    scores: dict[str, Score]  # Each metric has a score, whose p-value is against the row's first.
    # A multilingual model wrote this share of its lines in the wrong language.
    wrong_language: float | None = None
    trained_on: int = 0  # The system saw this many of the sources in training.

    @property
    def row(self) -> tuple[str, str]:
        return self.test_set, f"{self.source_lang}-{self.target_lang}"


@dataclass(frozen=True)
class ScoreTable:
    """A table holds all results. A system has none in a direction that it was not made for."""

    systems: list[str]
    results: list[Result]

    @property
    def means(self) -> dict[str, dict[str, float]]:
        """Return the means by system and metric, omitting any system that lacks a row."""
        means = {}
        for system in self.systems:
            own = [result for result in self.results if result.system == system]
            if len(own) == len(self._rows):
                means[system] = {m: fmean(r.scores[m].score for r in own) for m in own[0].scores}
        return means

    def as_json(self) -> str:
        results = [vars(each) | {"scores": as_values(each.scores)} for each in self.results]
        return json.dumps({"systems": self.systems, "results": results, "means": self.means})

    def as_markdown(self) -> str:
        parts = [markdown_table(table, len(self.systems)) for table in self._tables()]
        return "\n\n".join([*parts, "\n".join(f"- {escaped(note)}" for note in self._notes())])

    def __str__(self) -> str:
        parts = ["\n".join(aligned(table)) for table in self._tables()]
        return "\n\n".join([*parts, "\n".join(self._notes())])

    @property
    def _rows(self) -> dict[tuple[str, str], dict[str, Result]]:
        """Return the results by test set and direction, and then by system."""
        rows: dict[tuple[str, str], dict[str, Result]] = {}
        for result in self.results:
            rows.setdefault(result.row, {})[result.system] = result
        return rows

    def _tables(self) -> Iterator[Rows]:
        """Yield a table for each metric, with a row for each test set and direction."""
        rows, means = self._rows, self.means
        for metric, first in self.results[0].scores.items():
            table = [[first.name, "", *self.systems]]
            for labels, own in rows.items():
                table.append([*labels, *(self._cell(own, s, metric) for s in self.systems)])
            if len(rows) > 1 and means:
                cells = (
                    f"{means[s][metric]:.2f}" if s in means else _NOTHING for s in self.systems
                )
                table.append([_MEAN, "", *cells])
            yield table
        if any(result.wrong_language is not None for result in self.results):
            table = [[_WRONG_LANGUAGE, "", *self.systems]]
            for labels, own in rows.items():
                shares = (own[s].wrong_language if s in own else None for s in self.systems)
                table.append([*labels, *(_NOTHING if x is None else f"{x:.1%}" for x in shares)])
            yield table

    def _cell(self, row: dict[str, Result], system: str, metric: str) -> str:
        if system not in row:
            return _NOTHING
        own, baseline = row[system], next(iter(row.values()))
        text = score_cell(own.scores[metric], baseline.scores[metric], is_brief=True)
        return f"{text} †" if own.trained_on else text

    def _notes(self) -> list[str]:
        scores = [score for result in self.results for score in result.scores.values()]
        notes = []
        if any("p_value" in score.figures for score in scores):
            firsts = {next(iter(row)) for row in self._rows.values() if len(row) > 1}
            baseline = firsts.pop() if len(firsts) == 1 else "the first score in its row"
            notes.append(f"* marks p < {SIGNIFICANT} against {baseline}.")
        if any("ci" in score.figures for score in scores):
            notes.append("± is a 95% confidence interval.")
        if any(result.trained_on for result in self.results):
            notes.append("† marks a system that was trained on some of these sentences.")
        # The tokeniser follows the language, so one metric may have several signatures.
        targets: dict[tuple[str, str], dict[str, None]] = {}
        for result in self.results:
            for score in result.scores.values():
                targets.setdefault((score.name, score.signature), {})[result.target_lang] = None
        for (name, signature), codes in targets.items():
            is_the_only = sum(other == name for other, _ in targets) == 1
            which = "" if is_the_only else f" into {', '.join(codes)}"
            notes.append(f"{name}{which}: {signature}")
        return notes


def markdown_table(rows: Rows, numeric_columns: int = 0) -> str:
    """Write a table whose first row is its header. Its last `numeric_columns` align right."""
    header, *body = (f"| {' | '.join(map(escaped, row))} |" for row in rows)
    rule = "|---" * (len(rows[0]) - numeric_columns) + "|--:" * numeric_columns + "|"
    return "\n".join([header, rule, *body])


def escaped(text: str) -> str:
    """Escape the characters that Markdown would take for markup."""
    return _MARKDOWN.sub(r"\\\g<0>", text)
