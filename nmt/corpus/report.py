"""Report what `prepare` found: as data for report.json, as a page to read, and in a few notes."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nmt.config.settings import Config
from nmt.corpus.filters import CHANGES, explain
from nmt.corpus.prepared import DROPPED, MANIFEST, READABLE_REPORT, REPORT, Corpus
from nmt.progress import Reporter, counted
from nmt.storage.files import write_file
from nmt.storage.records import write_record
from nmt.text.languages import are_distinct_languages

Report = dict[str, Any]
Reports = dict[str, Report]  # Each pair of languages has a report.

_LENGTH_BOUNDS = (5, 10, 15, 20, 30, 40, 60, 80, 120, 250)  # The lengths are in words.
_BAR_WIDTH = 40
_SWITCHES = {
    "empty": "cleaning.drop_empty=false",
    "copy": "cleaning.drop_copies=false",
    "duplicate": "cleaning.drop_duplicates=false",
    "overlap": "cleaning.drop_overlap=false",
}


def make_report(
    findings: dict[str, Any],
    words: NDArray[np.float32],
    languages: tuple[str, str],
    held_out: dict[str, int],
) -> Report:
    """Build the report. `words` holds the word counts, in the shape [training pairs, 2]."""
    starts = [0, *(bound + 1 for bound in _LENGTH_BOUNDS)]
    labels = [f"{a}-{b}" for a, b in zip(starts, _LENGTH_BOUNDS, strict=False)] + [f"{starts[-1]}+"]
    lengths = {
        language: dict(zip(labels, np.histogram(side, [*starts, np.inf])[0].tolist(), strict=True))
        for language, side in zip(languages, words.T, strict=True)
    }
    warnings = [
        *findings["warnings"],
        *_drop_warnings(findings, len(words) + sum(held_out.values())),
    ]
    return (
        {"kept": len(words), "held_out": held_out, "lengths": lengths}
        | findings
        | {"warnings": warnings}
    )


def _drop_warnings(findings: dict[str, Any], kept: int) -> list[str]:
    counts = {reason: entry["count"] for reason, entry in findings["dropped"].items()}
    warnings = []
    if (dropped := sum(counts.values())) > kept:
        warnings.append(
            f"Most pairs were dropped: {dropped:,} of {dropped + kept:,}, "
            f"mainly because {explain(max(counts, key=counts.__getitem__))}."
        )
    if counts["malformed"]:
        first = findings["dropped"]["malformed"]["examples"][0]
        warnings.append(
            f"{first['file']}, line {first['line']}: too few or too many cells, as in "
            f"{counted(counts['malformed'], 'row')} in all. Quote a text that holds the separator. "
            "If the extra cells are no part of the pair, give `corpus.source_column` and "
            "`corpus.target_column`."
        )
    return warnings


def explain_emptiness(findings: dict[str, Any], split: str) -> str:
    if split != "train":
        return " ".join(_skipped_lines(findings)) or "Check that it holds text."
    counts = {reason: entry["count"] for reason, entry in findings["dropped"].items()}
    lines = [_dropped_line(reason, count) for reason, count in counts.items() if count]
    switches = [switch for reason, switch in _SWITCHES.items() if counts[reason]]
    remedy = f"To keep them, set {' '.join(switches)}." if switches else "Check what it holds."
    return " ".join([*lines, remedy])


def describe_kept_overlap(count: int) -> str:
    return f"Training keeps {counted(count, 'pair')} with a sentence of a validation or test set."


def _dropped_line(reason: str, count: int) -> str:
    return f"Dropped {counted(count, 'training pair')}: {explain(reason)} ({reason})."


def _skipped_lines(findings: dict[str, Any]) -> list[str]:
    return [
        f"Skipped {counted(count, f'{split} pair')}: {explain(reason)} ({reason})."
        for split, counts in findings["skipped"].items()
        for reason, count in counts.items()
    ]


def _summary(report: Report, examples: bool = False) -> list[str]:
    lines = []
    for reason, entry in report["dropped"].items():
        if entry["count"]:
            lines.append(_dropped_line(reason, entry["count"]))
        for example in entry["examples"] if examples else []:
            lines.append(f"  {example['file']}, line {example['line']}")
            lines += [f"    {example[side]!r}" for side in ("source", "target")]
    if doubt := report.get("alignment_doubt"):
        lines.append(f"No pair was dropped as misaligned: {doubt}.")
    lines += _skipped_lines(report)
    lines += [f"{counted(n, 'line')} {CHANGES[name]}." for name, n in report["changed"].items()]
    if sizes := [f"{size:,} {split}" for split, size in report["held_out"].items()]:
        lines.append(f"Held out {' and '.join(sizes)} pairs, which training never sees.")
    if documents := report.get("held_out_documents"):
        lines.append(f"They come from {counted(documents, 'whole document')}.")
    return lines


def _as_text(report: Report) -> list[str]:
    lines = [f"Kept {counted(report['kept'], 'training pair')}.", ""]
    lines += [f"Warning: {warning}" for warning in report["warnings"]]
    lines += _summary(report, examples=True)
    for language, counts in report["lengths"].items():
        lines += ["", f"Words in a training sentence, {language}"]
        for label, count in counts.items():
            bar = "#" * round(_BAR_WIDTH * count / max(1, *counts.values()))
            lines.append(f"{label:>9} {count:>11,} {bar}".rstrip())
    return lines


def write_reports(folder: Path, reports: Reports, is_multilingual: bool) -> None:
    if is_multilingual:
        report: Report = {"pairs": reports}
        lines = [line for pair, own in reports.items() for line in (pair, *_as_text(own), "")]
    else:
        (report,) = reports.values()
        lines = [*_as_text(report), ""]
    write_record(folder / REPORT, report, editable=True)
    write_file(folder / READABLE_REPORT, "\n".join(lines).encode(errors="replace"))


def describe(corpus: Corpus, config: Config, reports: Reports, reporter: Reporter) -> None:
    if config.corpus.description:
        reporter.note(config.corpus.description)
    for credit in corpus.credits:
        terms = credit["licence"] or f"see {corpus.folder / MANIFEST}"
        name = f"{credit['name']} {credit['version']}".strip()
        reporter.note(f"The terms of {name}: {terms.rstrip('.')}.")
    warnings = []
    for pair, report in reports.items():
        label = f"{pair}: " if corpus.is_multilingual else ""
        for line in _summary(report):
            reporter.note(label + line)
        warnings += [label + warning for warning in report["warnings"]]
    if not corpus.validation_sets and config.holdout.valid is None:
        reporter.note("The corpus is too small to hold pairs out for validation and testing.")
    for source, target in corpus.bitexts[next(iter(corpus.splits))]:
        if config.cleaning.drop_copies is None and not are_distinct_languages(source, target):
            reporter.note(
                f"{source} and {target} are not taken for two languages, so pairs whose target "
                "is their source stay. See cleaning.drop_copies."
            )
    if config.corpus.tests and "test" not in corpus.splits and config.holdout.test is None:
        reporter.note(
            f"The test sets are {', '.join(config.corpus.tests)}, and none is held out of the "
            "training pairs. To hold one out as well, give holdout.test=N."
        )
    for warning in warnings:
        reporter.warn(warning)
    if corpus.is_multilingual:
        for direction in corpus.directions:
            own = [split for split in corpus.splits if direction in corpus.directions_of(split)]
            sizes = ", ".join(f"{corpus.bitext(split, direction).pairs:,} {split}" for split in own)
            reporter.note(f"{direction}: {sizes} pairs.")
    sizes = ", ".join(f"{pairs:,} {split}" for split, pairs in corpus.splits.items())
    unit = "lines" if corpus.is_monolingual else "pairs"
    reporter.note(f"Wrote {corpus.folder}: {sizes} {unit}, with {READABLE_REPORT} and {DROPPED}.")
