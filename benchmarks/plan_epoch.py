"""Measure the time and peak memory to plan an epoch of 36 million pairs, as WMT14 en-fr has.

The lengths are synthetic. The memory is the whole process's: PyTorch and the mapped files count.
With several directions, their sizes fall as 1, 1/2, 1/3 and so on, and no two share a sentence.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from nmt.config.settings import Config, SubwordConfig
from nmt.data.binarize import SIDES, TokenFolder
from nmt.data.token_files import Sentences, write_selection
from nmt.text.directions import Direction
from nmt.tokenizers.base import Vocabulary
from nmt.tokenizers.language_tokens import LeadingIds
from nmt.tokenizers.subwords import learn_subwords
from nmt.training.batches import RunCorpus, TrainingData


def write_sentences(prefix: Path, count: int, random: np.random.Generator) -> None:
    lengths = np.clip(random.lognormal(3.3, 0.6, count), 2, 300).astype("<i8")
    offsets = np.concatenate([[0], lengths.cumsum()])
    offsets.tofile(f"{prefix}.idx")
    with Path(f"{prefix}.bin").open("wb") as ids:
        ids.truncate(2 * int(offsets[-1]))  # The file is sparse, since planning reads no ids.


def write_token_files(folder: Path, pairs: int, directions: int) -> None:
    random = np.random.default_rng(0)
    if directions > 1:
        write_sentences(folder / "train", 2 * pairs, random)
    for number, side in enumerate(SIDES):
        if directions > 1:
            stored = Sentences.open(folder / "train", "<u2", 2 * pairs)
            write_selection(folder / f"train.{side}", stored, [number * pairs + np.arange(pairs)])
        else:
            write_sentences(folder / f"train.{side}", pairs, random)


def open_corpus(folder: Path, pairs: int, directions: int) -> RunCorpus:
    entry: dict[str, Any] = {"pairs": pairs}
    if directions == 1:
        return RunCorpus(
            TokenFolder(folder, {"train": entry | {side: {"dtype": "<u2"} for side in SIDES}})
        )
    shares = np.cumsum(1 / np.arange(1, directions + 1))
    sizes = np.diff(np.round(shares / shares[-1] * pairs), prepend=0)
    entry["directions"] = [{"pairs": int(size)} for size in sizes]
    stored = {"prefix": "train", "dtype": "<u2", "sentences": 2 * pairs}
    entry["stored"] = dict.fromkeys(SIDES, stored)
    languages = [Direction("en", f"l{number}") for number in range(directions)]
    leading = [LeadingIds((4 + number,)) for number in range(directions)]
    return RunCorpus(TokenFolder(folder, {"train": entry}), 1.0, languages, leading)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--directions", type=int, default=1)
    parser.add_argument("--pairs", type=int, default=36_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        arguments = Path(name), options.pairs, options.directions
        writer = multiprocessing.Process(target=write_token_files, args=arguments)
        writer.start()
        writer.join()
        tokenizer = learn_subwords(["unused"], SubwordConfig())

        start = time.perf_counter()
        data = TrainingData([open_corpus(*arguments)], Vocabulary(tokenizer, tokenizer), Config())
        updates = data.count_updates()
        tokens = data.update(1, updates).target_tokens
        seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{updates:,} updates of about {tokens:,} tokens: {seconds:.1f} s, peak {peak:.2f} GB")


if __name__ == "__main__":
    main()
