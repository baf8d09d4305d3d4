"""Measure how long fairseq trains to reach our default recipe's validation BLEU on Multi30k.

`make benchmark ONLY=quality` runs the race. Run as a module, this tries fairseq's settings.
"""

from collections.abc import Iterator
from pathlib import Path

import sacrebleu

from benchmarks.common import Finished, Row, nmt
from benchmarks.peers import HOME
from benchmarks.training import (
    CORPUS,
    ON_GPU,
    FairseqSettings,
    import_fairseq_model,
    our_train,
    share_data,
    train_fairseq_model,
    vocabulary_folder,
)
from nmt.runtime.processes import usable_cores
from nmt.text.lines import read_lines

BEST = FairseqSettings(max_tokens=1120, weight_decay=0.1)
TRIED = (
    FairseqSettings(lr=0.0025),
    FairseqSettings(),
    FairseqSettings(lr=0.01, weight_decay=0.1),
    BEST,
    FairseqSettings(max_tokens=1120, lr=0.01, weight_decay=0.1),
    FairseqSettings(max_tokens=560, weight_decay=0.1),
)
TRIAL_EPOCHS = 4
# Each length is a run of its own, since the rate has to reach zero at its end.
EPOCHS = (4.5, 5, 6, 7, 8, 10)


def validation_bleu(work: Path, model: str) -> float:
    """Score a model on the validation set, with the same search and scorer for every system."""
    search = (
        "--beam 4 --lenpen 0.6 search.length_penalty=gnmt search.max_len_a=1 search.max_len_b=50 "
        "search.stop=bound"
    )
    nmt(work, f"generate --model {model} --corpus {CORPUS} --split valid -o valid.hyp {search}")
    output, references = (
        list(read_lines(work / p)) for p in ("valid.hyp", f"data/{CORPUS}/valid.de")
    )
    return sacrebleu.corpus_bleu(output, [references]).score


def run_fairseq(work: Path, settings: FairseqSettings, epochs: float) -> tuple[Finished, float]:
    """Train with fairseq. Return the finished command, and its last weights' validation BLEU."""
    finished = train_fairseq_model(work, settings, epochs)
    subwords = vocabulary_folder(work) / "sentencepiece.model"
    import_fairseq_model(work, work / "fairseq/checkpoint_last.pt", work / "data-bin", subwords)
    return finished, validation_bleu(work, "imported")


def race(work: Path, _rounds: int) -> Iterator[Row]:
    """Time each system's whole training command, until fairseq reaches nmt's BLEU.

    A machine's speed drifts, so nmt trains both before and after fairseq.
    """
    share_data(work)
    row = Row("Training to a validation BLEU", "s")
    # Each system has its settings and its number of processes. fairseq trains in float32, so our
    # row in float32 shows how much of the lead is due to half precision.
    ours = {"nmt": ("", 1), "nmt, float32": ("train.precision=float32", 1)}
    if not ON_GPU:
        ours["nmt, a process a core"] = ("", usable_cores())

    scores = {}
    for system, (settings, devices) in ours.items():
        finished = our_train(work, settings, devices)
        row.add(system, finished.seconds, finished)
        scores[system] = validation_bleu(work, "runs/timed/last")
        row.notes.append(f"{system} reaches {scores[system]:.2f}")

    for epochs in EPOCHS:
        finished, reached = run_fairseq(work, BEST, epochs)
        row.add(f"fairseq, {epochs} epochs", finished.seconds, finished)
        row.notes.append(f"fairseq reaches {reached:.2f} in {epochs} epochs")
        yield row
        if reached >= scores["nmt"]:
            break

    for system, (settings, devices) in ours.items():
        finished = our_train(work, settings, devices)
        row.add(system, finished.seconds, finished)
    yield row


def main() -> None:
    work = HOME / "work"
    work.mkdir(parents=True, exist_ok=True)
    share_data(work)
    print(
        f"| fairseq's settings | sacreBLEU after {TRIAL_EPOCHS} epochs | Seconds |\n|---|---|---|"
    )
    for settings in TRIED:
        finished, reached = run_fairseq(work, settings, TRIAL_EPOCHS)
        print(f"| `{settings}` | {reached:.2f} | {finished.seconds:.0f} |", flush=True)


if __name__ == "__main__":
    main()
