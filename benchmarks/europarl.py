"""Train the base model on English-French Europarl for some minutes, and score newstest2014.

The first tenth of the time shows how fast this card is. The run then gets as many updates as fit
into the rest, so its learning rate reaches zero as the time ends. The same command continues it.
"""

import argparse
import os
import signal
import sys
import time
from pathlib import Path
from typing import Any

import nmt
from benchmarks import common
from nmt.config.overrides import parse_overrides

CORPUS = "europarl-en-fr"
# A million pairs of speeches spell the names in news better with fewer pieces than the paper's.
SUBWORDS = {"subwords.vocab_size": 16_000, "subwords.sample_lines": 400_000}
# `fast` reaches a good score in far fewer updates than `paper`. Twice its usual tokens keep a large
# card busy. Dropout and epochs are spelt out, since nmt would pick them by the size of the text.
SETTINGS = {
    "model": "transformer_base",
    "recipe": "fast",
    "model.dropout": 0.1,
    "optim.clip_norm": 1.0,
    "train.tokens_per_update": 16_000,
    "train.max_epochs": None,
    "train.validate_every": 2000,
    "train.devices": 1,
}
_UNPLANNED = 10_000_000  # This is `train.max_steps` until the speed is known.
_TRIAL_SHARE, _LONGEST_TRIAL = 0.1, 20  # The trial ends after this share, or so many seconds.


def find_text(folder: Path) -> dict[str, Any]:
    """Return the arguments of `nmt.prepare` that name the files."""

    def find(pattern: str, *folders: Path) -> list[Path]:
        if found := sorted(path.resolve() for each in folders for path in each.rglob(pattern)):
            return found
        sys.exit(f"There is no {pattern} in {' or '.join(map(str, folders))}.")

    def prefix(file: Path) -> Path:
        return file.with_name(file.name.rpartition(".en")[0])

    parts = "part*.en*" if any(folder.rglob("part*.en*")) else "europarl-v7.fr-en.en*"
    with_news = folder, folder.resolve().parent / "wmt14"
    test = find("newstest2014-fren-ref.en.sgm", *with_news)[0]
    return {
        "train": list(dict.fromkeys(map(prefix, find(parts, folder)))),
        "valid": prefix(find("newstest2013.en", *with_news)[0]),
        "overrides": {
            "corpus.test_source": [str(test)],
            "corpus.test_target": [str(test.with_name("newstest2014-fren-ref.fr.sgm"))],
        },
    }


def steps_that_fit(log: list[dict[str, Any]], seconds: float) -> int:
    """Return the step that the run will reach after so many seconds of training."""
    last = log[-1]
    earlier = log[(len(log) - 1) // 2]  # The first updates are slow.
    rate = (last["step"] - earlier["step"]) / (last["seconds"] - earlier["seconds"])
    return last["step"] + max(1, round(rate * (seconds - last["seconds"])))


def _run_trial(run: nmt.Run, settings: dict[str, Any], seconds: float, workdir: Path) -> None:
    """Train the first updates, and save. The learning rate does not yet depend on the run's end."""
    began, is_over = None, False

    def after_update(step: int) -> None:
        nonlocal began, is_over
        began = began or time.monotonic()
        if step > 1 and time.monotonic() - began > min(_TRIAL_SHARE * seconds, _LONGEST_TRIAL):
            is_over = True
            signal.raise_signal(signal.SIGTERM)

    # With the whole run's hours, nmt tries the same routes as it will later. Those hours include
    # the start-up, so even the shortest run gets 100 seconds.
    limits = {"train.max_steps": _UNPLANNED, "train.max_hours": max(seconds, 100) / 3600}
    reporter = common.Follower(after_update)
    try:
        nmt.train(
            CORPUS, run=run.name, overrides=settings | limits, workdir=workdir, reporter=reporter
        )
    except nmt.Interrupted:
        if not is_over:
            raise


def train(minutes: float, name: str, settings: dict[str, Any], workdir: Path) -> nmt.Run:
    run, seconds = nmt.Run(workdir / "runs" / name), 60 * minutes
    if not run.has_weights or run.read_config().train.max_steps == _UNPLANNED:
        while not (run.has_weights and run.history[1:]):
            _run_trial(run, settings, seconds, workdir)
        steps = steps_that_fit(run.history, seconds)
    else:
        steps = run.read_config().train.max_steps
    limits = {"train.max_steps": steps, "train.max_hours": None}
    return nmt.train(
        CORPUS, run=name, overrides=settings | limits, workdir=workdir, reporter=common.Follower()
    )


def as_table(run: nmt.Run, pairs: int, scores: dict[str, nmt.Score]) -> str:
    last = run.history[-1]
    cells = {
        "Device": run.read_record()["starts"][-1]["device"],
        "Pairs": f"{pairs:,}",
        "Minutes of training": f"{last['seconds'] / 60:.1f}",
        "With validation and saving": f"{last['wall_seconds'] / 60:.1f}",
        "Updates": f"{last['step']:,}",
        "Epochs": f"{last['epoch']:.1f}",
        "Target tokens a second": f"{last['target_tokens'] / last['seconds']:,.0f}",
        "newstest2013, greedy BLEU": f"{last['valid_bleu']:.2f}",
    }
    cells |= {f"newstest2014, {metric}": f"{each.score:.2f}" for metric, each in scores.items()}
    rows = [f"| {name} | {value} |" for name, value in cells.items()]
    return "\n".join([f"| Run | {run.name} |", "|---|---|", *rows, "", scores["bleu"].signature])


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.europarl", description=__doc__)
    parser.add_argument(
        "data",
        type=Path,
        help="a folder with part*.en and part*.fr, or europarl-v7.fr-en.*, compressed or not. "
        "newstest2013 and newstest2014 lie in it too, or in a folder wmt14 beside it",
    )
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--minutes", type=float, required=True, help="of training alone")
    parser.add_argument("--run", help="its name; by default europarl-MINUTES")
    options = parser.parse_intermixed_args()
    if not 0 < options.minutes < float("inf"):
        parser.error("--minutes must be above 0.")
    name = options.run or f"europarl-{options.minutes:g}"
    workdir = Path(os.environ.get("NMT_WORKDIR", "."))
    where = {"workdir": workdir, "reporter": common.Follower()}
    try:
        settings = SUBWORDS | SETTINGS | parse_overrides(options.settings)
        text = find_text(options.data)
        nmt.prepare(CORPUS, source_lang="en", target_lang="fr", **text, **where)
        subwords = {key: value for key, value in settings.items() if key.startswith("subwords.")}
        nmt.binarize(CORPUS, overrides=subwords, **where)
        run = train(options.minutes, name, settings, workdir)
        nmt.average(run=name, **where)
        scores = nmt.score(run=name, split="test", metrics=["bleu", "chrf", "paper-bleu"], **where)
    except nmt.NmtError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("Interrupted. The same command continues the run.")
    print(as_table(run, run.read_record()["pairs"], scores))


if __name__ == "__main__":
    main()
