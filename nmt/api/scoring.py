"""`score`, `compare` and `log_probs` say how good the translations of one text are."""

import dataclasses
import io
import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, Unpack

from nmt.api.call import Call, Common
from nmt.api.plan import Plan, planned
from nmt.api.splits import Split, choose_corpus, choose_split
from nmt.api.translation_cache import CachedTranslation, last_translated_split
from nmt.errors import NmtError
from nmt.formats.segments import Role, read_one_text, read_texts
from nmt.model.folder import ModelFolder
from nmt.progress import Reporter
from nmt.runs.run import run_around
from nmt.scoring.comparison import Comparison
from nmt.scoring.metric import Score
from nmt.scoring.metrics import Likelihood
from nmt.scoring.report_page import render_report
from nmt.scoring.scorer import Scorers
from nmt.storage.files import Location, Paths
from nmt.storage.outputs import output_file
from nmt.text.compression import without_compression
from nmt.text.languages import language_in_name
from nmt.text.lines import Text, checked_lines, read_file_blocks, read_lines

# A text is a file, a binary stream, or a list of sentences.
Lines = Location | BinaryIO | Sequence[str]

_CHUNK_PAIRS = 2000


@planned
def score(
    hypotheses: Lines | None = None,
    references: Lines | Sequence[Lines] = (),
    *,
    source: Lines | None = None,
    run: str | None = None,
    split: str | None = None,
    metrics: Sequence[str] | None = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
    confidence: bool = False,
    encoding: str | None = None,
    device: str | None = None,
    **common: Unpack[Common],
) -> Plan[dict[str, Score]]:
    """Score translations by each metric. Without `hypotheses`, score a run's.

    A text is a list of sentences or the path of a file. `references` is one text, or a list of
    lists or of `Path`s for several. `target_lang` picks BLEU's tokeniser. With `source_lang`, it
    also picks the direction of a multilingual run. A metric such as COMET also reads `source`, and
    runs on `device`.
    """
    call = Call.of(**common).with_keywords("score", metrics=metrics, language=target_lang)
    systems = [] if hypotheses is None else [hypotheses]
    texts = systems, references, source
    plan = _plan(call, *texts, run, split, source_lang, confidence, encoding, device)

    def carry_out() -> dict[str, Score]:
        if len((comparison := plan.carry_out()).systems) > 1:
            raise NmtError(f"{hypotheses} holds several systems. Score them with nmt.compare.")
        return comparison.scores[0]

    return Plan(plan.settings, carry_out)


@planned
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
    device: str | None = None,
    **common: Unpack[Common],
) -> Plan[Comparison]:
    """Score several systems as `score` does, and compare them with the first.

    The result also gives scores by sentence and by length. `report` names an HTML page to write,
    which shows the systems sentence by sentence.
    """
    call = Call.of(**common).with_keywords("score", metrics=metrics, language=target_lang)
    if isinstance(systems, str | os.PathLike):
        raise NmtError("This takes a list of systems. For one, pass [system].")
    texts = systems, references, source
    return _plan(call, *texts, run, split, source_lang, confidence, encoding, device, report)


@planned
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
    **common: Unpack[Common],
) -> Plan[Iterator[Likelihood]]:
    """Give a model's probability of each pair of two files, or else of a split of the corpus."""
    call = Call.of(**common).with_keywords("corpus", name=corpus)
    call.uses("corpus.name")
    trained, models = call.open_models(run, model)
    chosen, given, reporter = None, (source_lang, target_lang), call.reporter
    if source is None and target is None:
        prepared = choose_corpus(call, trained)[1]
        chosen, languages = choose_split(prepared, split, models[0], given, reporter)
        files = chosen.files
    elif split or "corpus.name" in call.given or source is None or target is None:
        raise NmtError("Give a `split` of a corpus, or two files: a source and its translation.")
    else:
        files, languages = (
            (Path(source), Path(target)),
            models[0].languages.choose(*given, reporter),
        )

    def carry_out() -> Iterator[Likelihood]:
        # These imports come late, since the other metrics need no torch.
        from nmt.inference.segments import cut_into_chunks
        from nmt.inference.translator import Translator
        from nmt.model.quantisation import stored_precision
        from nmt.runtime.devices import pick_device

        if chosen:
            if chosen.name != "train":
                chosen.count_trained_on(run_around(models[0].path), reporter)
            sources, targets = map(read_file_blocks, files)
        else:
            sources = read_one_text(files[0], encoding, "source", reporter)
            targets = read_one_text(files[1], encoding, "reference", reporter)
        reporter.note(f"Scoring {files[1]} as the translation of {files[0]} with {models[0]}.")
        # A likelihood is a measurement, so a GPU does not lower its precision.
        precision = stored_precision(models, pick_device(device))
        translator = Translator.of(models, reporter, device, precision)
        references = itertools.chain.from_iterable(targets)
        columns = list(map(read_lines, chosen.factors(models[0]))) if chosen else []
        cells = zip(*columns, strict=True) if columns else None

        def each_pair() -> Iterator[Likelihood]:
            with reporter.task("Scoring", "pairs") as advance:
                for chunk in cut_into_chunks(
                    sources, _CHUNK_PAIRS, None, references, factors=cells
                ):
                    scored = translator.score_chunk(chunk, languages.leading)
                    yield from (Likelihood(sum(own), len(own)) for own in scored)
                    advance(len(chunk.lines))

        return each_pair()

    return Plan(lambda: call.settings_with(trained, models[0]), carry_out)


def _plan(
    call: Call,
    systems: Sequence[Lines],
    references: Any,
    source: Lines | None,
    run: str | None,
    split: str | None,
    source_lang: str | None,
    confidence: bool,
    encoding: str | None,
    device: str | None,
    report: Location | None = None,
) -> Plan[Comparison]:
    call.uses("score.")
    references, reporter = _several(references), call.reporter
    if systems and (run or split or source_lang or not (references or source)):
        raise NmtError(
            "`hypotheses` needs `references`, and takes no `run`, `split` or `source_lang`."
        )
    trained = None if systems else call.open_run(run)
    settings = call.settings_of(trained, "score")
    call.warn_of_idle(settings)
    config, kept = settings.config.score, None
    call = call.reading(*systems, *references, source, config.evalb_params)
    if trained:
        corpus = call.corpus_of(trained)
        split = split or last_translated_split(trained) or corpus.first_test_set
        corpus.check(split, reporter)
        chosen = Split(corpus, split, corpus.choose_direction(split, source_lang, config.language))
        corpus.require_languages(chosen.direction, source_lang, None)
        if corpus.is_multilingual or not config.language:
            config = dataclasses.replace(config, language=chosen.direction.target)
        kept = CachedTranslation.in_run(trained, ModelFolder(trained.model()), chosen)
        call = call.reading(kept.path)
        own_source, own_reference = map(Text.read, chosen.files)
        source, references = source or own_source, references or [own_reference]
    elif references and isinstance(references[0], str | os.PathLike) and not config.language:
        name = without_compression(Path(references[0]).name)
        config = dataclasses.replace(config, language=language_in_name(name))
    if report:
        call.check_output(Path(report))

    def read(texts: Sequence[Any], role: Role, name: str) -> list[Text]:
        return [
            text
            for number, lines in enumerate(texts, 1)
            for text in _read(lines, f"{name} {number}", role, encoding, reporter)
        ]

    def carry_out() -> Comparison:
        scorers = Scorers(config.parts, device, reporter, caches=True)
        scorers.open(config.metrics)
        outputs = [kept.read(call, device)] if kept else read(systems, "translation", "system")
        trained_on = kept.split.count_trained_on(trained, reporter) if kept else 0
        wanted = read(references, "reference", "reference")
        if kept:
            reporter.note(f"Scoring {outputs[0].name} against {', '.join(t.name for t in wanted)}.")
        original = None if source is None else read([source], "source", "source")[0]
        comparison = Comparison(
            outputs, wanted, original, config, reporter, confidence, trained_on, scorers
        )
        if report:
            with output_file(Path(report), call.inputs) as stream:
                stream.write(render_report(comparison).encode())
            reporter.note(f"Wrote {report}.")
        return comparison

    return Plan(lambda: settings, carry_out)


def _several(references: Any) -> list[Any]:
    """Return a list of references. A list of strings holds the sentences of a single one."""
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
