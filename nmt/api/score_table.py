"""`score_table`: several systems, on every test set and in every direction."""

import dataclasses
import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from nmt.api.call import Call, Overrides
from nmt.api.translation_cache import ensure_translated, translated_elsewhere
from nmt.config.settings import ScoreConfig
from nmt.config.validation import section
from nmt.corpus.prepared import ALL, Corpus
from nmt.errors import NmtError
from nmt.model.languages import ModelLanguages
from nmt.progress import Reporter, Silent
from nmt.runs.run import KeptTranslations, Run, last_translated_split, run_around
from nmt.scoring.comparison import Comparison, Scores
from nmt.scoring.score_table import Result, ScoreTable
from nmt.storage.files import Location, Paths, file_hash
from nmt.text.directions import (
    Direction,
    languages_of,
    listed,
    sources_of,
    split_codes,
    targets_of,
    with_commas,
)
from nmt.text.languages import share_in_other_languages, spellings_of
from nmt.text.lines import Text


class _System(NamedTuple):
    name: str
    model: Path
    languages: ModelLanguages
    run: Run | None  # If it was named as one.


@dataclasses.dataclass(frozen=True)
class _Row:
    """One direction of a test set."""

    name: str
    corpus: Corpus
    split: str
    direction: Direction

    @property
    def files(self) -> tuple[Path, Path]:
        return self.corpus.files(self.split, *self.direction)

    @functools.cached_property
    def text_hashes(self) -> tuple[str, ...]:
        return tuple(map(file_hash, self.files))


def score_table(
    systems: Sequence[str | Run | os.PathLike[str]] = (),
    *,
    corpus: str | Sequence[str] = (),
    split: str | Sequence[str] = ALL,
    source_lang: str | Sequence[str] | None = None,
    target_lang: str | Sequence[str] | None = None,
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

    A system is a run or its name, or the path of a model folder. In each row, the first that
    has a score is the baseline. By default the corpora are those of the runs. `source_lang` and
    `target_lang` narrow the directions, and may be lists.
    """
    call = Call(overrides, workdir, config_dirs, user_dir, reporter)
    call.also_given("score", metrics=metrics)
    sources, targets = (split_codes(with_commas(each)) for each in (source_lang, target_lang))
    call.uses("score.", "search.", "corpus.name")
    if isinstance(systems, str | os.PathLike | Run):
        raise NmtError("This takes a list of systems. For one, pass [system].")
    call.preview(lambda: call.settings_of(None, "score"))
    chosen = _open_systems(call, systems)
    settings = call.settings_of(chosen[0].run, "score")
    call.warn_of_idle(settings)
    corpora = _choose_corpora(call, chosen, _as_list(corpus))
    rows = _rows(_sets(corpora, _as_list(split), call.reporter), sources, targets)

    # A direction that is named in full is wanted even of a model that was not trained on it.
    is_named = bool(sources and targets)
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
        scores = _scores(outputs, row, settings.config.score, confidence, call.reporter)
        for system, output, own in zip(by_row[key], outputs, scores, strict=True):
            trained = system.run or run_around(system.model)
            seen = call.count_trained_on(trained, row.corpus, row.split, row.direction)
            wrong = _wrong_language(system, output, row, call.reporter)
            results.append(Result(system.name, row.name, *row.direction, own, wrong, seen))
    return ScoreTable([system.name for system in chosen], results)


def split_for_table(run: str | None, split: str | None, workdir: Location | None) -> str | None:
    """For the command line: if one run's split is more than one text, the split to tabulate."""
    call = Call(None, workdir, (), (), Silent())
    try:
        chosen = call.choose_run(run)
        assert chosen
        corpus = call.corpus_of(chosen)
    except NmtError:  # The function that the command goes on to call reports it.
        return None
    if corpus.is_multilingual:
        return split or last_translated_split(chosen) or corpus.first_test_set
    return ALL if split == ALL and ALL not in corpus.splits else None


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


def _sets(
    corpora: Sequence[Corpus], splits: Sequence[str], reporter: Reporter
) -> list[tuple[Corpus, str]]:
    """A split need only be in one of the corpora."""
    for split in splits:
        if split != ALL and not any(split in corpus.splits for corpus in corpora):
            corpora[0].require(split)
    found = []
    for corpus in corpora:
        wanted = [*splits, *corpus.test_sets] if ALL in splits else splits
        for split in dict.fromkeys(name for name in wanted if name in corpus.splits):
            corpus.check(split, reporter)
            found.append((corpus, split))
    if not found:
        raise NmtError(f"{corpora[0].name} has no test set. Prepare one, or name another `split`.")
    return found


def _rows(
    sets: Sequence[tuple[Corpus, str]], sources: Sequence[str], targets: Sequence[str]
) -> dict[tuple[str, ...], _Row]:
    """By their text, so that a test set that is in several corpora comes once."""
    rows: dict[tuple[str, ...], _Row] = {}
    for corpus, split in sets:
        for direction in _directions(corpus, split, sources, targets):
            row = _Row(split, corpus, split, direction)
            rows.setdefault(row.text_hashes, row)

    found = [row.direction for row in rows.values()]
    for argument, wanted, codes in (
        ("source_lang", sources, sources_of(found)),
        ("target_lang", targets, targets_of(found)),
    ):
        if lacking := [code for code in wanted if not spellings_of(code, codes)]:
            offered = (each for corpus, split in sets for each in corpus.directions_of(split))
            raise NmtError(
                f"No test set fits `{argument}={lacking[0]}`. They have "
                f"{listed(dict.fromkeys(offered))}."
            )

    if len({(row.name, row.direction) for row in rows.values()}) == len(rows):
        return rows
    # Different texts go by one name.
    return {k: dataclasses.replace(r, name=f"{r.corpus.name}/{r.split}") for k, r in rows.items()}


def _directions(
    corpus: Corpus, split: str, sources: Sequence[str], targets: Sequence[str]
) -> list[Direction]:
    """An empty list stands for any language. Two lists may ask for an unseen direction."""
    codes = languages_of(corpus.directions)
    own_sources, own_targets = (
        [found for code in wanted for found in spellings_of(code, codes)] if wanted else codes
        for wanted in (sources, targets)
    )
    named = [Direction(source, target) for source in own_sources for target in own_targets]
    if sources and targets and corpus.is_multilingual:
        return [each for each in named if corpus.find_bitext(split, each)]
    return [each for each in corpus.directions_of(split) if each in named]


def _takes(system: _System, row: _Row, is_named: bool) -> bool:
    languages = system.languages
    if languages.translates(row.direction):
        return True
    can_try = is_named and bool(languages.placement and languages.directions)
    return can_try and all(map(languages.can_be_asked_for, row.direction))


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
        own = _Row(row.name, corpus, row.split, corpus.choose_direction(row.split, *row.direction))
        is_same = own.text_hashes == row.text_hashes
    except (NmtError, OSError):  # It lacks the split or the direction, or is gone.
        return None
    return KeptTranslations(run, corpus, own.split, own.direction) if is_same else None


def _scores(
    outputs: list[Text], row: _Row, config: ScoreConfig, confidence: bool, reporter: Reporter
) -> list[Scores]:
    config = dataclasses.replace(config, language=row.direction.target)
    source, reference = map(Text.read, row.files)
    scores = Comparison(outputs, [reference], source, config, reporter, confidence).scores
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
