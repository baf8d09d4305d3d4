"""Check what each lower precision does to BLEU on Multi30k's validation set.

Nothing is timed, so all runs share the card. Several seeds show how much of a gap is chance.
"""

import statistics
from concurrent.futures import ThreadPoolExecutor

import nmt
from benchmarks import common
from benchmarks.gpu_check.bench import FULL, Bench
from benchmarks.gpu_check.training import why_unavailable
from nmt.runtime.processes import usable_cores
from nmt.text.lines import read_lines

_CORPUS, _DEFAULT = "multi30k-en-de", "the defaults"
_OPTIONS = "train.half_residuals", "train.fp8"
# This model is as deep as base, so rounding has as many layers in which to add up.
_SETTINGS = {
    "model": "transformer_small",
    "train.max_epochs": 10,
    "optim.warmup_steps": 200,
    "train.validate_every": 100_000,
    "train.pick_lenpen": False,
    "train.keep_last": 1,
    "train.devices": 1,
}
_AT_SMOKE_SCALE = {"train.max_steps": 2, "train.tokens_per_update": 200, "search.max_len_a": 0}
_AT_SMOKE_SCALE |= {"search.max_len_b": 2, "train.precision": "bf16"}


def run(bench: Bench) -> None:
    is_full = bench.scale == FULL
    shape = {f"model.{key}": size for key, size in bench.scale.shape.items()}
    settings = _SETTINGS | ({} if is_full else _AT_SMOKE_SCALE) | shape | bench.settings
    seeds = (1, 2, 3) if is_full else (1,)
    nmt.prepare(_CORPUS, mirror=bench.mirror, workdir=bench.work)
    nmt.binarize(_CORPUS, workdir=bench.work)
    variants = {_DEFAULT: {}}
    for option in _OPTIONS:
        if reason := why_unavailable(bench, option):
            bench.report(f"BLEU, trained with {option}", "skipped", reason)
        else:
            variants[option] = {option: True}

    def train(name: str, seed: int) -> nmt.Run:
        run = f"{name.replace(' ', '-')}-{seed}"
        words = common.as_words(settings | variants[name] | {"seed": seed})
        print(common.nmt(bench.work, f"train --corpus {_CORPUS} --run {run}", *words).output)
        return nmt.Run(bench.work / "runs" / run)

    bench.wait_until_alone()
    at_once = max(1, usable_cores() * 2 // 3) if bench.is_on_gpu else 1
    with ThreadPoolExecutor(at_once) as pool:
        runs = {name: [pool.submit(train, name, seed) for seed in seeds] for name in variants}
        defaults = [each.result() for each in runs.pop(_DEFAULT)]
        reference = _report(bench, f"trained with {_DEFAULT}", defaults)
        _report(bench, "decoded in float32", defaults, reference, precision="float32")
        for name, futures in runs.items():
            if failure := next(filter(None, (each.exception() for each in futures)), None):
                bench.report_failure(f"BLEU, trained with {name}", str(failure).splitlines()[-1])
            else:
                _report(bench, f"trained with {name}", [f.result() for f in futures], reference)


def _report(
    bench: Bench, how: str, runs: list[nmt.Run], reference: float | None = None, **options: str
) -> float:
    """Return the mean of the runs' scores, with each run's own search."""
    sources, references = (
        list(read_lines(bench.work / "data" / _CORPUS / f"valid.{language}"))
        for language in ("en", "de")
    )
    scores = []
    for each in runs:
        translator = nmt.Translator.load(each.last, **options)
        scores.append(nmt.score(translator.translate(sources), references)["bleu"].score)
    mean = statistics.fmean(scores)
    gap = "" if reference is None else f" It is {mean - reference:+.2f} from {_DEFAULT}."
    listed = ", ".join(f"{score:.2f}" for score in scores)
    bench.report(f"BLEU, {how}", f"{mean:.2f}", f"The seeds give {listed}.{gap}", bleu=scores)
    return mean
