"""Time and peak memory to plan an epoch of 36 million pairs, the size of WMT14 English-French.

The lengths are synthetic. The memory is the whole process's: PyTorch and the mapped index count.
"""

import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import numpy as np

from nmt.config.settings import Config, SubwordConfig
from nmt.data.binarize import SIDES, TokenFolder
from nmt.tokenizers.base import Vocabulary
from nmt.tokenizers.subwords import learn_subwords
from nmt.training.batches import TrainingData

PAIRS = 36_000_000


def write_token_files(folder: Path) -> None:
    random = np.random.default_rng(0)
    for side in SIDES:
        lengths = np.clip(random.lognormal(3.3, 0.6, PAIRS), 2, 300).astype("<i8")
        offsets = np.concatenate([[0], lengths.cumsum()])
        offsets.tofile(folder / f"train.{side}.idx")
        with (folder / f"train.{side}.bin").open("wb") as ids:
            ids.truncate(2 * int(offsets[-1]))  # A sparse file: planning never reads the ids.


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        writer = multiprocessing.Process(target=write_token_files, args=(Path(name),))
        writer.start()
        writer.join()
        entry = {"pairs": PAIRS} | {side: {"dtype": "<u2"} for side in SIDES}
        tokenizer = learn_subwords(["unused"], SubwordConfig())

        start = time.perf_counter()
        folder = TokenFolder(Path(name), {"train": entry})
        data = TrainingData([folder], [1.0], Vocabulary(tokenizer, tokenizer), Config())
        updates = data.count_updates()
        tokens = data.update(1, updates).target_tokens
        seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{updates:,} updates of about {tokens:,} tokens: {seconds:.1f} s, peak {peak:.2f} GB")


if __name__ == "__main__":
    main()
