"""`score`, `compare` and `log_probs`: how good translations are."""

import dataclasses
import io
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from nmt.api.call import Call, Overrides
from nmt.api.translation_cache import ensure_translated
from nmt.errors import NmtError
from nmt.formats.segments import Role, read_one_text, read_texts
from nmt.model.languages import ModelLanguages
from nmt.progress import Reporter
from nmt.runs.run import KeptTranslations, last_translated_split, run_around
from nmt.scoring.comparison import Comparison
from nmt.scoring.metrics import Likelihood, Score
from nmt.scoring.report import render_report
from nmt.storage.files import Location, Paths
from nmt.storage.outputs import output_file
from nmt.text.compression import without_compression
from nmt.text.languages import language_in_name
from nmt.text.lines import Text, checked_lines, read_file_blocks

# A file, a binary stream, or a list of sentences.
Lines = Location | BinaryIO | Sequence[str]

_CHUNK_PAIRS = 2000


def score(
    hypotheses: Lines | None = None,
    references: Lines | Sequence[Lines] = (),
    *,
    run: str | None = None,
    split: str | None = None,
    metrics: Sequence[str] | None = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
    confidence: bool = False,
    encoding: str | None = None,
    overrides: Overrides | None = None,
    workdir: Location | None = None,
    config_dirs: Paths = (),
    user_dir: Paths = (),
    reporter: Reporter | None = None,
) -> dict[str, Score]:
    """Score translations by each metric. Without `hypotheses`, score a run's.

    A text is a list of sentences or the path of a file. `references` is one text, or a list of
    lists or of `Path`s for several. `target_lang` picks BLEU's tokeniser. With `source_lang`, it
    also picks the direction of a multilingual run.
    """
    call = Call(overrides, workdir, config_dirs, user_dir, reporter)
    call.also_given("score", metrics=metrics, language=target_lang)
    systems = [] if hypotheses is None else [hypotheses]
    comparison = _compare(
        call, systems, references, None, run, split, source_lang, confidence, encoding
    )
    if len(comparison.systems) > 1:
        raise NmtError(f"{hypotheses} holds several systems. Score them with nmt.compare.")
    return comparison.scores[0]


def compare(
    systems: Sequence[Lines] = (),
    references: Lines | Sequence[Lines] = (),
    *,
    source: Lines | None = None,
    run: str | None = None,
    split: str | None = None,
    metrics: Sequence[str] | None = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
    confidence: bool = False,
    report: Location | None = None,
    encoding: str | None = None,
    overrides: Overrides | None = None,
    workdir: Location | None = None,
    config_dirs: Paths = (),
    user_dir: Paths = (),
    reporter: Reporter | None = None,
) -> Comparison:
    """As `score`, for several systems: against the first, by sentence and by length.

    `report` names an HTML page to write, which shows them sentence by sentence.
    """
    call = Call(overrides, workdir, config_dirs, user_dir, reporter)
    call.also_given("score", metrics=metrics, language=target_lang)
    if isinstance(systems, str | os.PathLike):
        raise NmtError("This takes a list of systems. For one, pass [system].")
    if report:
        call.check_output(Path(report))
    comparison = _compare(
        call, systems, references, source, run, split, source_lang, confidence, encoding
    )
    if report:
        with output_file(Path(report), call.inputs) as stream:
            stream.write(render_report(comparison).encode())
        call.reporter.note(f"Wrote {report}.")
    return comparison


def log_probs(
    source: Location | None = None,
    target: Location | None = None,
    *,
    run: str | None = None,
    model: Paths = (),
    corpus: str | None = None,
    split: str | None = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
    encoding: str | None = None,
    device: str | None = None,
    overrides: Overrides | None = None,
    workdir: Location | None = None,
    config_dirs: Paths = (),
    user_dir: Paths = (),
    reporter: Reporter | None = None,
) -> Iterator[Likelihood]:
    """How probable a model finds each pair of two files, or else of a split of the corpus."""
    from nmt.inference.segments import cut_into_chunks  # Late: the other metrics need no torch.
    from nmt.inference.translator import Translator
    from nmt.model.quantisation import stored_precision
    from nmt.runtime.devices import pick_device

    call = Call(overrides, workdir, config_dirs, user_dir, reporter)
    call.also_given("corpus", name=corpus)
    call.uses("corpus.name")
    chosen, models = call.choose_models(run, model)
    if source is None and target is None:
        _, prepared = call.choose_corpus_for(chosen)
        split = split or prepared.first_test_set
        prepared.check(split, call.reporter)
        direction, languages = call.choose_direction(
            prepared, split, models[0], source_lang, target_lang
        )
        if split != "train":
            call.count_trained_on(run_around(models[0]), prepared, split, direction)
        source, target = prepared.files(split, *direction)
        sources, targets = read_file_blocks(source), read_file_blocks(target)
    elif split or "corpus.name" in call.given or source is None or target is None:
        raise NmtError("Give a `split` of a corpus, or two files: a source and its translation.")
    else:
        languages = ModelLanguages.read(models[0]).choose(source_lang, target_lang, call.reporter)
        sources = read_one_text(Path(source), encoding, "source", call.reporter)
        targets = read_one_text(Path(target), encoding, "reference", call.reporter)
    call.reporter.note(f"Scoring {target} as the translation of {source} with {models[0]}.")
    # A likelihood is a measurement, so a GPU does not lower its precision.
    precision: Any = stored_precision(models, pick_device(device))
    translator = Translator.load(models, device=device, precision=precision, reporter=call.reporter)
    references = itertools.chain.from_iterable(targets)

    def each_pair() -> Iterator[Likelihood]:
        with call.reporter.task("Scoring", "pairs") as advance:
            for chunk in cut_into_chunks(sources, _CHUNK_PAIRS, references=references):
                scored = translator.score_chunk(chunk, languages.leading)
                yield from (Likelihood(sum(own), len(own)) for own in scored)
                advance(len(chunk.lines))

    return each_pair()


def _compare(
    call: Call,
    systems: Sequence[Lines],
    references: Any,
    source: Lines | None,
    run: str | None,
    split: str | None,
    source_lang: str | None,
    confidence: bool,
    encoding: str | None,
) -> Comparison:
    call.uses("score.")
    references = _several(references)
    if systems and (run or split or source_lang or not references):
        raise NmtError(
            "`hypotheses` needs `references`, and takes no `run`, `split` or `source_lang`."
        )
    chosen = None if systems else call.choose_run(run)
    settings = call.settings_of(chosen, "score")
    call.preview(lambda: settings)
    call.warn_of_idle(settings)
    config, language, trained_on = settings.config.score, None, 0
    call.inputs += [*systems, *references, source, config.evalb_params]
    if chosen:
        corpus = call.corpus_of(chosen)
        split = split or last_translated_split(chosen) or corpus.first_test_set
        corpus.check(split, call.reporter)
        direction = corpus.choose_direction(split, source_lang, config.language)
        corpus.require_languages(direction, source_lang, None)
        if corpus.is_multilingual:
            config = dataclasses.replace(config, language=direction.target)
        own_source, own_reference = map(Text.read, corpus.files(split, *direction))
        source, references = source or own_source, references or [own_reference]
        systems = [ensure_translated(call, KeptTranslations(chosen, corpus, split, direction))]
        language = direction.target
        trained_on = call.count_trained_on(chosen, corpus, split, direction)
    elif isinstance(references[0], str | os.PathLike):
        language = language_in_name(without_compression(Path(references[0]).name))

    def read(texts: Sequence[Any], role: Role, name: str) -> list[Text]:
        return [
            text
            for number, lines in enumerate(texts, 1)
            for text in _read(lines, f"{name} {number}", role, encoding, call.reporter)
        ]

    outputs = read(systems, "translation", "system")
    wanted = read(references, "reference", "reference")
    if chosen:
        call.reporter.note(
            f"Scoring {outputs[0].name} against {', '.join(t.name for t in wanted)}."
        )
    original = None if source is None else read([source], "source", "source")[0]
    config = dataclasses.replace(config, language=config.language or language)
    return Comparison(outputs, wanted, original, config, call.reporter, confidence, trained_on)


def _several(references: Any) -> list[Any]:
    """A list of strings is the sentences of one reference. Any other list holds several."""
    if isinstance(references, str | os.PathLike | io.IOBase):
        return [references]
    items = list(references)
    return [items] if items and isinstance(items[0], str) else items


def _read(
    lines: Any, name: str, role: Role, encoding: str | None, reporter: Reporter
) -> list[Text]:
    if isinstance(lines, str | os.PathLike):
        return read_texts(Path(lines), encoding, role, reporter)
    if hasattr(lines, "read1"):
        return read_texts(lines, encoding, role, reporter)
    return [lines if isinstance(lines, Text) else Text(name, checked_lines(lines))]
