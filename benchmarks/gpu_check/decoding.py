"""Translate with the base model, from text to text: a large file, and one sentence at a time."""

from collections.abc import Sequence
from typing import Any

import nmt
from benchmarks import common
from benchmarks.gpu_check.bench import Bench, against_target
from benchmarks.gpu_check.inputs import MODEL, lines_of
from benchmarks.gpu_check.profiles import Profile
from nmt.runtime.backend_flags import with_tf32
from nmt.text.lines import encode_lines, read_lines

MANY, ONE = "Beam 4, many sentences", "Beam 4, one sentence at a time"
_MANY_TARGET, _ONE_TARGET = 200_000, 2000
_BEAM, _SAMPLING = {"beam": 4}, {"sampling": True}


def _tokens(translator: nmt.Translator, lines: Sequence[str], search: dict[str, Any]) -> int:
    return sum(len(best.tokens) for best, *_ in translator.alternatives(lines, **search))


def run(bench: Bench) -> None:
    reporter = common.Follower()
    bench.wait_until_together()
    # The first load fills Triton's cache on disk. Its race is disturbed, and so does not count.
    _, first_load = bench.timed(lambda: nmt.Translator.load(bench.work / MODEL, reporter=reporter))
    bench.wait_until_alone()
    lines, reporter = lines_of(bench)[: bench.scale.lines], common.Follower()
    with with_tf32():  # `nmt generate` runs like this.
        translator, load = bench.timed(
            lambda: nmt.Translator.load(bench.work / MODEL, reporter=reporter)
        )
        _report_routes(bench, translator, first_load, load, reporter.warnings)
        _, first = bench.timed(lambda: _tokens(translator, lines, _BEAM))
        tokens, seconds = bench.timed(lambda: _tokens(translator, lines, _BEAM))
        bench.report_rate(
            MANY,
            tokens / seconds,
            f"`Translator` takes {len(lines):,} lines at once. Its first call ran at "
            f"{tokens / first:,.0f}.",
            tokens=tokens,
            seconds=seconds,
            first_seconds=first,
        )
        _one_at_a_time(bench, translator, lines[: bench.scale.single_lines])
        sampled = _tokens(translator, lines, _SAMPLING)

    # A profiler slows down the launches that come after it, so it comes last. The translator waits
    # with its caches, which take a small part of the card's memory.
    _large_file(bench, "Beam 4, a large file", lines, tokens, _BEAM)
    _large_file(bench, "Sampled back-translation, a large file", lines, sampled, _SAMPLING)
    with with_tf32():
        profile = Profile(bench)
        _tokens(translator, lines, _BEAM)
        profile.report(f"{MANY}: their profile", seconds)


def _report_routes(
    bench: Bench, translator: nmt.Translator, first_load: float, load: float, warnings: list[str]
) -> None:
    trials = translator.decoder.trials
    remarks = [
        f"{trial.route}: "
        + (
            trial.failure
            or ", ".join(f"{1000 * s:.2f} ms for {n:,} rows" for n, s in trial.seconds.items())
        )
        + ";"
        for trial in trials
    ]
    dtype = str(translator.models[0].source_weight.dtype).removeprefix("torch.")
    remarks.append(f"It loads in {load:.1f} s, and the first time in {first_load:.1f}, in {dtype}.")
    picked = next((trial.route for trial in trials if trial.is_picked), "no race")
    raw = {"trials": [vars(trial) for trial in trials], "load_seconds": [first_load, load]}
    bench.report("Decoding: a race of steps", picked, " ".join(remarks + warnings), **raw)
    bench.report_faults("Decoding", {each.route: each.failure for each in trials if each.failure})


def _one_at_a_time(bench: Bench, translator: nmt.Translator, lines: Sequence[str]) -> None:
    def translate_each() -> int:
        return sum(_tokens(translator, [line], _BEAM) for line in lines)

    _, first = bench.timed(translate_each)
    tokens, seconds = bench.timed(translate_each)
    bench.report_rate(
        ONE,
        tokens / seconds,
        against_target(tokens / seconds, _ONE_TARGET),
        f"A sentence takes {1000 * seconds / len(lines):.1f} ms, and in the first round "
        f"{1000 * first / len(lines):.1f}.",
        tokens=tokens,
        seconds=seconds,
        first_seconds=first,
    )


def _large_file(
    bench: Bench, work: str, lines: list[str], tokens: int, search: dict[str, Any]
) -> None:
    """Do what `nmt generate` does. The outputs for `lines` have so many `tokens`."""
    source, output, copies = bench.work / "large.src", bench.work / "large.tgt", bench.scale.copies
    source.write_bytes(encode_lines(lines * copies))
    output.unlink(missing_ok=True)
    reporter = common.Follower()
    _, whole = bench.timed(
        lambda: nmt.generate(
            source,
            output=output,
            model=bench.work / MODEL,
            tune_allocator=True,
            workdir=bench.work,
            reporter=reporter,
            **search,
        )
    )
    if (written := len(list(read_lines(output)))) != copies * len(lines):
        raise RuntimeError(f"{copies * len(lines):,} lines gave {written:,} translations.")
    rate = copies * tokens / (seconds := reporter.seconds["Translating"])
    bench.report_rate(
        work,
        rate,
        against_target(rate, _MANY_TARGET) if search is _BEAM else "",
        f"`generate` takes {seconds:.1f} s for {written:,} lines, after {whole - seconds:.1f} to "
        "load.",
        tokens=copies * tokens,
        seconds=seconds,
        seconds_with_loading=whole,
    )
