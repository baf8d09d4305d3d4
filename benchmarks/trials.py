"""Choose the defaults for large corpora by trials of equal cost, on KFTT and Europarl.

Each trial trains for the same time, with a schedule that ends as the time does, and is scored on
validation text. It changes one thing in the best trial so far, which is the one with the fewest
bits a character. Results are appended to a table, from which the same command continues.
"""

import argparse
import dataclasses
import math
import os
import shutil
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import nmt
from benchmarks import common, europarl
from nmt.config.overrides import parse_overrides
from nmt.config.sections.optim import OptimConfig
from nmt.progress import Silent
from nmt.storage.files import content_hash
from nmt.text.lines import read_lines
from nmt.training.schedules import make_schedule

CORPORA = {"kftt": "kftt-en-ja", "europarl": europarl.CORPUS}
COLUMNS = (
    *("Trial", "Corpus", "Pairs", "Device", "Seconds", "Change", "Updates", "Target tokens"),
    *("Bits a character", "BLEU", "chrF", "Settings"),
)
_VALID_LINES = 1200
_NEVER = 10_000_000  # No trial comes near this step.

# Every trial spells out what a preset would pick, so a change of the defaults alters no trial.
_COMMON = (
    "recipe=fast model=transformer_small optim.schedule=linear optim.decay_from=0.37 "
    "subwords.sample_lines=400000 model.dropout=0.1 optim.weight_decay=0 optim.name=adam"
)
_MUON = (
    "optim.name=muon optim.muon_lr=0.015 optim.lr=0.005 optim.warmup_steps=60 "
    "optim.weight_decay=0.05"
)


def _shape(encoder: int, decoder: int, width: int, inner: int) -> str:
    return (
        f"model.encoder_layers={encoder} model.decoder_layers={decoder} model.d_model={width} "
        f"model.d_ff={inner} model.heads={max(4, width // 64)}"
    )


_SMALL = (
    f"{_shape(6, 6, 256, 1024)} subwords.vocab_size=16000 train.tokens_per_update=4000 "
    "optim.lr=0.002 optim.warmup_steps=1000"
)
_BASE = (
    f"{_shape(6, 6, 512, 2048)} subwords.vocab_size=32000 train.tokens_per_update=8000 "
    "optim.lr=0.001 optim.warmup_steps=1000"
)
# One core makes only some hundred updates, so Adam gets a short warm-up too. So short a run favours
# small updates and small models. Those come last, so that the other changes are not tried on them.
_ON_A_CPU = [
    _SMALL.replace("warmup_steps=1000", "warmup_steps=100"),
    _MUON,
    "subwords.vocab_size=8000",
    _shape(6, 3, 256, 1024),
    "optim.muon_lr=0.0075",
    "optim.lr=0.01",
    "train.tokens_per_update=2000",
    _shape(6, 3, 512, 2048),
]
# A list starts with a first guess, and goes on with the changes that are likely to gain most.
CANDIDATES = {
    ("cpu", "kftt"): _ON_A_CPU,
    ("cpu", "europarl"): _ON_A_CPU,
    ("cuda", "kftt"): [
        _SMALL,
        "train.tokens_per_update=16000",
        _MUON,
        _shape(6, 6, 512, 2048),
        _shape(6, 3, 512, 2048),
        "optim.muon_lr=0.0075",
        "optim.lr=0.0025",
        "train.tokens_per_update=32000",
        "subwords.vocab_size=8000",
        "subwords.vocab_size=32000",
    ],
    ("cuda", "europarl"): [
        _BASE,
        "train.tokens_per_update=16000",
        _MUON,
        "subwords.vocab_size=16000",
        _shape(6, 3, 512, 2048),
        _shape(6, 6, 256, 1024),
        "optim.muon_lr=0.0075",
        "optim.lr=0.0025",
        "train.tokens_per_update=32000",
        "subwords.vocab_size=8000",
    ],
}
SECONDS = {"cpu": 300, "cuda": 25}


@dataclasses.dataclass
class Timer:
    """The timer fits a run's schedule to a time, and stops the run when that is over.

    It starts after the first update, which may wait for compilation.
    """

    seconds: float = 0.0
    schedule: str = "linear"
    began: float | None = None
    is_over: bool = False
    clock: Callable[[], float] = time.monotonic

    def reset(self, seconds: float, schedule: str) -> None:
        self.seconds, self.schedule, self.began, self.is_over = seconds, schedule, None, False

    def after_update(self, step: int) -> None:
        self.began = self.began or self.clock()
        if not self.is_over and self.clock() - self.began >= self.seconds:
            self.is_over = True
            signal.raise_signal(signal.SIGTERM)

    def last_step(self, step: int) -> int:
        """Return the step at which the time will end, at the speed so far."""
        if self.began is None or step <= 2:
            return _NEVER
        each = (self.clock() - self.began) / (step - 2)
        return max(step, 1 + round(self.seconds / each))


TIMER = Timer()


def by_the_clock(step: int, last_step: int, config: OptimConfig) -> float:
    own = dataclasses.replace(config, schedule=TIMER.schedule)
    return make_schedule(own, TIMER.last_step(step))(step)


class Table:
    """The Markdown table of results is also the record of which trials are done."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(_line(COLUMNS) + "|" + "---|" * len(COLUMNS) + "\n", "utf-8")

    def find(self, trial: str) -> dict[str, str] | None:
        rows = (line[2:-2].split(" | ") for line in read_lines(self.path))
        found = (row for row in rows if row[0] == trial and len(row) == len(COLUMNS))
        return next((dict(zip(COLUMNS, row, strict=True)) for row in found), None)

    def append(self, row: dict[str, str]) -> None:
        with self.path.open("a", encoding="utf-8") as stream:
            stream.write(_line([row.get(name, "-") for name in COLUMNS]))


def _line(cells: Any) -> str:
    return f"| {' | '.join(cells)} |\n"


def prepare(name: str, data: Path, workdir: Path) -> nmt.Corpus:
    where = {"workdir": workdir, "reporter": common.Follower()}
    if name == "kftt":
        folder = data / "kftt"
        return nmt.prepare(CORPORA[name], mirror=folder if folder.is_dir() else None, **where)
    text = europarl.find_text(data)
    return nmt.prepare(CORPORA[name], source_lang="en", target_lang="fr", **text, **where)


def train(corpus: nmt.Corpus, run: nmt.Run, settings: dict[str, Any], seconds: float) -> None:
    TIMER.reset(seconds, settings["optim.schedule"])
    until_stopped = {
        "optim.schedule": "by_the_clock",
        "train.max_steps": _NEVER,
        "train.validate_every": _NEVER,
        "train.save_every": None,
        "train.devices": 1,
    }
    if torch.cuda.is_available():
        # This leaves room for the start-up, and is too short to compile any route.
        until_stopped["train.max_hours"] = (2 * seconds + 65) / 3600
    try:
        nmt.train(
            corpus.name,
            run=run.name,
            overrides=settings | until_stopped,
            workdir=run.folder.parents[1],
            reporter=common.Follower(TIMER.after_update),
            tune_allocator=True,
        )
    except nmt.Interrupted:
        if not TIMER.is_over:
            raise
    if not TIMER.is_over:
        raise nmt.NmtError("The start-up took too long. Run the same command again.")


def measure(corpus: nmt.Corpus, run: nmt.Run) -> dict[str, str]:
    """Score the validation text with greedy search. No figure depends on the vocabulary's size."""
    sides = [list(read_lines(path)) for path in corpus.files("valid")]
    sources, references = (lines[:: math.ceil(len(lines) / _VALID_LINES)] for lines in sides)
    translator = nmt.Translator.load(run.last, reporter=Silent())
    nats = -sum(map(sum, translator.log_probs(sources, references)))
    output = translator.translate(sources, beam=1, split_sentences=False)
    metrics = ["char-bleu" if corpus.target_lang == "ja" else "bleu", "chrf"]
    language = {"target_lang": corpus.target_lang, "reporter": Silent()}
    bleu, chrf = nmt.score(output, references, metrics=metrics, **language).values()
    last = run.history[-1]
    return {
        "Updates": f"{last['step']:,}",
        "Target tokens": f"{last['target_tokens']:,}",
        "Bits a character": f"{nats / math.log(2) / sum(map(len, references)):.4f}",
        "BLEU": f"{bleu.score:.2f}",
        "chrF": f"{chrf.score:.2f}",
    }


@dataclasses.dataclass
class Trials:
    table: Table
    workdir: Path
    device: str
    seconds: float
    fixed: dict[str, Any]  # These settings beat those of every candidate.
    deadline: float
    longest: float = 0.0  # The slowest trial so far took this many seconds, with its scoring.

    def climb(self, corpus: nmt.Corpus, changes: list[str]) -> bool:
        """Try each change on the best settings so far. Return false if the time ran out first."""
        best, fewest_bits = parse_overrides(_COMMON.split()), math.inf
        for number, change in enumerate(changes):
            settings = best | parse_overrides(change.split()) | self.fixed
            if not (row := self._result(corpus, settings, change if number else "the start")):
                return False
            bits = math.inf if row["Bits a character"] == "-" else float(row["Bits a character"])
            if bits < fewest_bits or not number:
                best, fewest_bits = settings, bits
        print(f"The best on {corpus.name}: {' '.join(common.as_words(best))}")
        return True

    def _result(
        self, corpus: nmt.Corpus, settings: dict[str, Any], change: str
    ) -> dict[str, str] | None:
        pairs = corpus.splits["train"]
        row = {"Corpus": corpus.name, "Pairs": f"{pairs:,}", "Device": self.device}
        row |= {"Seconds": f"{self.seconds:g}"}
        trial = content_hash(row, settings)[:8]
        if done := self.table.find(trial):
            return done
        began = time.monotonic()
        if began + max(self.longest, self.seconds) > self.deadline:
            return None
        row |= {"Trial": trial, "Change": change, "Settings": " ".join(common.as_words(settings))}
        run = nmt.Run(self.workdir / "runs" / f"trial-{trial}")
        shutil.rmtree(run.folder, ignore_errors=True)  # An interrupted trial starts over.
        try:
            train(corpus, run, settings, self.seconds)
            row |= measure(corpus, run)
        except nmt.NmtError as error:
            if "diverged" not in str(error):
                raise
            row["Change"] += ", which diverged"
        self.table.append(row)
        shutil.rmtree(run.folder)
        self.longest = max(self.longest, time.monotonic() - began)
        return self.table.find(trial)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.trials", description=__doc__)
    parser.add_argument(
        "data",
        type=Path,
        help="a folder with the text that benchmarks.europarl needs, and KFTT's files in its "
        "folder kftt. Without that one, KFTT is downloaded",
    )
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE", help="for every trial")
    parser.add_argument("--only", action="append", choices=list(CORPORA))
    parser.add_argument("--seconds", type=float, help="of a trial: 300 on a CPU, 25 on a GPU")
    parser.add_argument("--minutes", type=float, help="start no trial that would end after these")
    parser.add_argument("--results", type=Path, help="the table; by default tables/trials.md")
    parser.add_argument("--threads", type=int, default=1, help="of a trial on a CPU")
    parser.add_argument(
        "--then",
        action="append",
        default=[],
        metavar="'KEY=VALUE ...'",
        help="one more change to try after the list. May be repeated",
    )
    options = parser.parse_intermixed_args()
    for name in ("seconds", "minutes", "threads"):
        if getattr(options, name) is not None and not 0 < getattr(options, name) < math.inf:
            parser.error(f"--{name} must be above 0.")
    deadline = time.monotonic() + 60 * (options.minutes or math.inf)
    kind = "cuda" if torch.cuda.is_available() else "cpu"
    if kind == "cpu":
        torch.set_num_threads(options.threads)
        TIMER.clock = time.process_time  # Other work on the machine then costs a trial nothing.
    device = torch.cuda.get_device_name() if kind == "cuda" else f"CPU, threads: {options.threads}"
    workdir = Path(os.environ.get("NMT_WORKDIR", "."))
    nmt.register("schedule", "by_the_clock")(by_the_clock)
    try:
        fixed = parse_overrides(options.settings)
        table = Table(options.results or workdir / "tables" / "trials.md")
        trials = Trials(table, workdir, device, options.seconds or SECONDS[kind], fixed, deadline)
        is_complete = all(
            trials.climb(
                prepare(name, options.data, workdir), CANDIDATES[kind, name] + options.then
            )
            for name in options.only or CORPORA
        )
    except nmt.NmtError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("Interrupted. The same command continues the trials.")
    rest = "" if is_complete else " The time is over, and the same command continues the trials."
    print(f"The results are in {table.path}.{rest}", file=sys.stderr)


if __name__ == "__main__":
    main()
