"""`score_table`: several systems, on every test set and in every direction."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from nmt.api.call import Call, Overrides
from nmt.api.kept import ensure_translated, translated_elsewhere
from nmt.config.settings import ScoreConfig
from nmt.config.validation import section
from nmt.corpus.prepared import ALL, Corpus
from nmt.errors import NmtError
from nmt.model.languages import ModelLanguages
from nmt.progress import Reporter
from nmt.scoring.comparison import Comparison, Scores
from nmt.scoring.results import Result, ScoreTable
from nmt.storage.files import Location, Paths, file_hash
from nmt.text.directions import Direction, languages_of, listed, split_codes
from nmt.text.languages import share_in_other_languages, spellings_of
from nmt.text.lines import Text
from nmt.training.run import KeptTranslations, Run
from nmt.training.seen import run_around


class _System(NamedTuple):
    name: str
    model: Path
    languages: ModelLanguages
    run: Run | None  # If it was named as one.


class _Row(NamedTuple):
    """One direction of a test set."""

    name: str
    corpus: Corpus
    split: str
    direction: Direction

    @property
    def files(self) -> tuple[Path, Path]:
        return self.corpus.files(self.split, *self.direction)

    @property
    def text_hashes(self) -> tuple[str, ...]:
        return tuple(map(file_hash, self.files))


def score_table(
    systems: Sequence[str | Run | os.PathLike[str]] = (),
    *,
    corpus: str | Sequence[str] = (),
    split: str | Sequence[str] = ALL,
    source_lang: str | None = None,
    target_lang: str | None = None,
    metrics: Sequence[str] | None = None,
    confidence: bool = False,
    device: str | None = None,
    overrides: Overrides | None = None,
    workdir: Location | None = None,
    config_dirs: Paths = (),
    user_dir: Paths = (),
    reporter: Reporter | None = None,
) -> ScoreTable:
    """Score runs and models on the test sets of corpora, and translate what is missing for it.

    A system is a run or its name, or the path of a model folder. The first is the baseline. By
    default the corpora are those of the runs. `source_lang` and `target_lang` narrow the
    directions, and may be lists such as de,fr.
    """
    call = Call(overrides, workdir, config_dirs, user_dir, reporter)
    call.also_given("score", metrics=metrics)
    call.uses("score.", "search.", "corpus.name")
    if isinstance(systems, str | os.PathLike | Run):
        raise NmtError("This takes a list of systems. For one, pass [system].")
    call.preview(lambda: call.settings_of(None, "score"))
    chosen = _open_systems(call, systems)
    settings = call.settings_of(chosen[0].run, "score")
    call.warn_of_idle(settings)
    corpora = _choose_corpora(call, chosen, _as_list(corpus))
    rows = _rows(corpora, _as_list(split), source_lang, target_lang, call.reporter)

    # A direction that is named in full is wanted even of a model that was not trained on it.
    is_named = bool(source_lang and target_lang)
    by_row = {key: [s for s in chosen if _takes(s, row, is_named)] for key, row in rows.items()}
    for system in chosen:
        if not any(system.name == each.name for own in by_row.values() for each in own):
            directions = listed(dict.fromkeys(row.direction for row in rows.values()))
            raise NmtError(
                f"{system.name} translates none of {directions}. Name a `corpus` in its "
                "languages, or leave it out."
            )
    results: list[Result] = []
    for key, row in rows.items():
        if not by_row[key]:
            call.reporter.note(f"No system translates {row.direction}, so it is left out.")
            continue
        outputs = [_translated(call, system, row, device) for system in by_row[key]]
        is_paired = by_row[key][0] is chosen[0]
        scores = _scores(outputs, row, settings.config.score, is_paired, confidence, call.reporter)
        for system, output, own in zip(by_row[key], outputs, scores, strict=True):
            trained = system.run or run_around(system.model)
            seen = call.count_trained_on(trained, row.corpus, row.split, row.direction)
            wrong = _wrong_language(system, output, row, call.reporter)
            results.append(Result(system.name, row.name, *row.direction, own, wrong, seen))
    return ScoreTable([system.name for system in chosen], results)


def _as_list(value: str | Sequence[str]) -> list[str]:
    return list(dict.fromkeys([value] if isinstance(value, str) else value))


def _open_systems(call: Call, given: Sequence[str | Run | os.PathLike[str]]) -> list[_System]:
    systems: list[_System] = []
    last_run = [] if given else [call.choose_run(None)]
    for each in [*given, *last_run]:
        if isinstance(each, os.PathLike) or (isinstance(each, str) and len(Path(each).parts) > 1):
            name, model, run = os.fspath(each), Path(each), None
        else:
            run = each if isinstance(each, Run) else call.choose_run(each)
            assert run
            name, model = run.name, run.model()
        if any(name == other.name for other in systems):
            raise NmtError(f"{name} is given twice. Give each system once.")
        systems.append(_System(name, model, ModelLanguages.read(model), run))
    return systems


def _choose_corpora(call: Call, systems: Sequence[_System], names: list[str]) -> list[Corpus]:
    if "corpus.name" in call.given:
        names = _as_list([*names, call.given["corpus.name"]])
    if not names and (runs := [system.run for system in systems if system.run]):
        return list({corpus.name: corpus for corpus in map(call.corpus_of, runs)}.values())
    if not names:
        call.choose_corpus()
    return [Corpus.open(call.workspace, name) for name in names or [call.given["corpus.name"]]]


def _rows(
    corpora: Sequence[Corpus],
    splits: Sequence[str],
    source_lang: str | None,
    target_lang: str | None,
    reporter: Reporter,
) -> dict[tuple[str, ...], _Row]:
    """By their text, so that a test set that is in several corpora comes once."""
    for split in splits:
        if split != ALL and not any(split in corpus.splits for corpus in corpora):
            corpora[0].require(split)
    rows: dict[tuple[str, ...], _Row] = {}
    offered: list[Direction] = []
    for corpus in corpora:
        own = (corpus.test_sets if split == ALL else [split] for split in splits)
        for split in dict.fromkeys(
            each for names in own for each in names if each in corpus.splits
        ):
            corpus.check(split, reporter)
            offered += corpus.directions_of(split)
            for direction in _directions(corpus, split, source_lang, target_lang):
                row = _Row(split, corpus, split, direction)
                rows.setdefault(row.text_hashes, row)
    if not offered:
        raise NmtError(f"{corpora[0].name} has no test set. Prepare one, or name another `split`.")
    for side, argument, wanted in (
        (0, "source_lang", source_lang),
        (1, "target_lang", target_lang),
    ):
        for code in split_codes(wanted):
            if not spellings_of(code, [row.direction[side] for row in rows.values()]):
                raise NmtError(
                    f"No test set fits `{argument}={code}`. They have "
                    f"{listed(dict.fromkeys(offered))}."
                )
    labels = [(row.name, row.direction) for row in rows.values()]
    if len(set(labels)) < len(labels):  # Different texts go by one name.
        return {k: r._replace(name=f"{r.corpus.name}/{r.split}") for k, r in rows.items()}
    return rows


def _directions(
    corpus: Corpus, split: str, source_lang: str | None, target_lang: str | None
) -> Iterator[Direction]:
    codes = languages_of(corpus.directions)
    sources, targets = (
        [found for code in split_codes(wanted) for found in spellings_of(code, codes)]
        for wanted in (source_lang, target_lang)
    )
    if source_lang and target_lang and corpus.is_multilingual:
        named = (Direction(source, target) for source in sources for target in targets)
        yield from (each for each in named if corpus.find_bitext(split, each))
        return
    for each in corpus.directions_of(split):
        if (not source_lang or each.source in sources) and (
            not target_lang or each.target in targets
        ):
            yield each


def _takes(system: _System, row: _Row, is_named: bool) -> bool:
    languages = system.languages
    if is_named and languages.placement and languages.directions:
        return all(spellings_of(code, languages.codes) for code in row.direction)
    return languages.translates(row.direction)


def _translated(call: Call, system: _System, row: _Row, device: str | None) -> Text:
    search = section(call.given, "search")
    if system.run and not search and (kept := _kept_in_run(call, system.run, row)):
        return Text(system.name, ensure_translated(call, kept, device))
    lines = translated_elsewhere(call, system.model, row.files, row.direction, search, device)
    return Text(system.name, lines)


def _kept_in_run(call: Call, run: Run, row: _Row) -> KeptTranslations | None:
    """If the run's own corpus has this very test set."""
    try:
        corpus = call.corpus_of(run)
        own = row._replace(
            corpus=corpus, direction=corpus.choose_direction(row.split, *row.direction)
        )
        is_same = own.text_hashes == row.text_hashes
    except (NmtError, OSError):  # It lacks the split or the direction, or is gone.
        return None
    return KeptTranslations(run, corpus, own.split, own.direction) if is_same else None


def _scores(
    outputs: list[Text],
    row: _Row,
    config: ScoreConfig,
    is_paired: bool,
    confidence: bool,
    reporter: Reporter,
) -> list[Scores]:
    """Unless `is_paired`, the baseline has no output here, and so there are no p-values."""
    config = dataclasses.replace(config, language=row.direction.target)
    source, reference = map(Text.read, row.files)
    groups = [outputs] if is_paired else [[output] for output in outputs]
    comparisons = [
        Comparison(own, [reference], source, config, reporter, confidence) for own in groups
    ]
    scores = [each for comparison in comparisons for each in comparison.scores]
    for score in (score for own in scores for score in own.values()):
        if not confidence:
            score.figures.pop("ci", None)
            score.figures.pop("mean", None)
    return scores


def _wrong_language(system: _System, output: Text, row: _Row, reporter: Reporter) -> float | None:
    if not system.languages.is_multilingual:
        return None
    others = [*system.languages.codes, row.direction.source]
    try:
        return share_in_other_languages(output, row.direction.target, others)
    except NmtError as lack:
        reporter.note(f"The language of the {row.direction} output is not checked. {lack}")
        return None
