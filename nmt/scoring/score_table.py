"""Tabulate several systems' scores on several test sets, as text, Markdown, LaTeX or JSON."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev

from nmt.scoring.latex import latex_comment, latex_table
from nmt.scoring.metric import Score
from nmt.scoring.report import SIGNIFICANT, Rows, aligned, as_values, score_cell

_WRONG_LANGUAGE, _NOTHING = "Wrong language", "-"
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
    zero_shot: bool = False  # The system was not trained on this direction.
    # A group's scores are the means of these, which are by run and then by metric.
    runs: dict[str, dict[str, float]] = field(default_factory=dict)

    @property
    def row(self) -> tuple[str, str]:
        return self.test_set, f"{self.source_lang}-{self.target_lang}"


@dataclass(frozen=True)
class ScoreTable:
    """A table holds all results. A system has none in a direction that it was not made for."""

    systems: list[str]
    results: list[Result]
    groups: dict[str, list[str]] = field(default_factory=dict)  # These systems are several runs.

    @property
    def means(self) -> dict[str, dict[str, float]]:
        """Return the means by system and metric, omitting any system that lacks a row.

        A row that is zero-shot for any system counts for none, so that the means can be compared.
        """
        return _as_numbers(self._means(zero_shot=False))

    @property
    def zero_shot_means(self) -> dict[str, dict[str, float]]:
        """Return the means over the rows that `means` leaves out."""
        return _as_numbers(self._means(zero_shot=True))

    def as_json(self) -> str:
        results = [vars(each) | {"scores": as_values(each.scores)} for each in self.results]
        table = {"systems": self.systems, "groups": self.groups, "results": results}
        return json.dumps(table | {"means": self.means, "zero_shot_means": self.zero_shot_means})

    def as_latex(self) -> str:
        """Return a tabular for each metric, in the style of booktabs, and the notes as comments."""
        parts = [latex_table(*table, len(self.systems)) for table in self._tables()]
        notes = ["These tables need the package booktabs.", *self._notes()]
        return "\n\n".join([*parts, "\n".join(map(latex_comment, notes))])

    def as_markdown(self) -> str:
        parts = [markdown_table(top + end, len(self.systems)) for top, end in self._tables()]
        return "\n\n".join([*parts, "\n".join(f"- {escaped(note)}" for note in self._notes())])

    def __str__(self) -> str:
        parts = ["\n".join(aligned(top + end)) for top, end in self._tables()]
        return "\n\n".join([*parts, "\n".join(self._notes())])

    @property
    def _rows(self) -> dict[tuple[str, str], dict[str, Result]]:
        """Return the results by test set and direction, and then by system."""
        rows: dict[tuple[str, str], dict[str, Result]] = {}
        for result in self.results:
            rows.setdefault(result.row, {})[result.system] = result
        return rows

    def _rows_of_a_mean(self, zero_shot: bool) -> list[dict[str, Result]]:
        rows = self._rows.values()
        return [row for row in rows if any(each.zero_shot for each in row.values()) == zero_shot]

    def _means(self, zero_shot: bool) -> dict[str, dict[str, Score]]:
        rows = self._rows_of_a_mean(zero_shot)
        return {
            system: {
                metric: _mean_of([row[system] for row in rows], metric)
                for metric in rows[0][system].scores
            }
            for system in self.systems
            if rows and all(system in row for row in rows)
        }

    def _tables(self) -> Iterator[tuple[Rows, Rows]]:
        """Yield a table for each metric: its header and its rows, and then its rows of means."""
        rows, means = self._rows, {}
        if len(rows) > 1:
            means["Mean"] = self._means(zero_shot=False)
        if len(self._rows_of_a_mean(zero_shot=True)) > 1:
            means["Zero-shot mean"] = self._means(zero_shot=True)
        for metric, first in self.results[0].scores.items():
            table, end = [[first.name, "", *self.systems]], []
            for labels, own in rows.items():
                table.append([*labels, *(self._cell(own, s, metric) for s in self.systems)])
            for label, mean in means.items():
                cells = {s: score_cell(mean[s][metric], mean[s][metric]) for s in mean}
                if cells:
                    end.append([label, "", *(cells.get(s, _NOTHING) for s in self.systems)])
            yield table, end
        if any(result.wrong_language is not None for result in self.results):
            table = [[_WRONG_LANGUAGE, "", *self.systems]]
            for labels, own in rows.items():
                shares = (own[s].wrong_language if s in own else None for s in self.systems)
                table.append([*labels, *(_NOTHING if x is None else f"{x:.1%}" for x in shares)])
            yield table, []

    def _cell(self, row: dict[str, Result], system: str, metric: str) -> str:
        if system not in row:
            return _NOTHING
        own, baseline = row[system], next(iter(row.values()))
        text = score_cell(own.scores[metric], baseline.scores[metric], is_brief=True)
        return text + (" †" if own.trained_on else "") + (" ‡" if own.zero_shot else "")

    def _notes(self) -> list[str]:
        scores = [score for result in self.results for score in result.scores.values()]
        notes = []
        if any("p_value" in score.figures for score in scores):
            firsts = {next(iter(row)) for row in self._rows.values() if len(row) > 1}
            baseline = firsts.pop() if len(firsts) == 1 else "the first score in its row"
            test = ", by Welch's t-test over seeds and sentences" if self.groups else ""
            notes.append(f"* marks p < {SIGNIFICANT} against {baseline}{test}.")
        if self.groups:
            notes.append("± is the standard deviation over the seeds.")
            notes += [
                f"{name} is the mean of {', '.join(own)}." for name, own in self.groups.items()
            ]
        if any("ci" in score.figures for score in scores):
            notes.append("± is a 95% confidence interval.")
        if any(result.trained_on for result in self.results):
            notes.append("† marks a system that was trained on some of these sentences.")
        if any(result.zero_shot for result in self.results):
            notes.append("‡ marks a zero-shot direction. Its row does not count for the mean.")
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


def over_seeds(like: Score, values: Sequence[float]) -> Score:
    """Return the mean of some runs' scores, with their standard deviation if there are several."""
    figures = {"standard_deviation": stdev(values)} if len(values) > 1 else {}
    return Score(like.name, fmean(values), like.signature, figures, like.decimals)


def _mean_of(results: Sequence[Result], metric: str) -> Score:
    """Average a system's rows. A group's spread is that of its runs' own means."""
    by_run = [fmean(each.runs[run][metric] for each in results) for run in results[0].runs]
    alone = fmean(each.scores[metric].score for each in results)
    return over_seeds(results[0].scores[metric], by_run or [alone])


def _as_numbers(scores: dict[str, dict[str, Score]]) -> dict[str, dict[str, float]]:
    return {system: {m: each.score for m, each in own.items()} for system, own in scores.items()}


def markdown_table(rows: Rows, numeric_columns: int = 0) -> str:
    """Write a table whose first row is its header. Its last `numeric_columns` align right."""
    header, *body = (f"| {' | '.join(map(escaped, row))} |" for row in rows)
    rule = "|---" * (len(rows[0]) - numeric_columns) + "|--:" * numeric_columns + "|"
    return "\n".join([header, rule, *body])


def escaped(text: str) -> str:
    """Escape the characters that Markdown would take for markup."""
    return _MARKDOWN.sub(r"\\\g<0>", text)
