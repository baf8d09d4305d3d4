"""Measure the flow of training data on a generated corpus of 100 million pairs.

The corpus repeats the pairs of two aligned text files, and takes about 14 GB of disk. A new process
verifies its checksums, counts its pairs and makes updates, as a run does. A worker then makes them
with BPE-dropout and capitals. A new run's search for held-out sentences is not included.
"""

import argparse
import functools
import itertools
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nmt.config.sections.subwords import SubwordConfig
from nmt.config.settings import Config
from nmt.config.validation import build
from nmt.data.binarize import SIDES, TokenFolder
from nmt.data.bpe import DESCRIPTION, open_vocabulary
from nmt.data.capital_pieces import with_capitals
from nmt.data.flow import Flow
from nmt.data.pairs import Pairs
from nmt.data.shards import Shard, length_limit
from nmt.data.stages import make_segment
from nmt.data.token_files import Sentences, write_sentences
from nmt.data.transforms import UpperCase
from nmt.runtime.processes import map_in_processes
from nmt.storage.files import file_hash
from nmt.storage.records import write_record
from nmt.text.directions import Direction
from nmt.text.lines import read_lines
from nmt.tokenizers.base import Vocabulary
from nmt.tokenizers.language_tokens import LeadingIds
from nmt.tokenizers.subwords import learn_subwords
from nmt.tokenizers.vocabulary import write_vocabulary

HEAVY = {"train.subword_sampling": 0.1, "train.transforms": ["upper_case"]}


class Timing(NamedTuple):
    tokens: int
    seconds: float
    cpu_seconds: float  # These are this process's own, which other programs hardly change.


def write_corpus(work: tuple[Path, list[Path], int, int]) -> TokenFolder:
    root, files, pairs, pieces = work
    texts = [list(itertools.islice(read_lines(path), 100_000)) for path in files]
    lines = with_capitals(list(itertools.chain(*texts)), UpperCase.rate, [])
    tokenizer = learn_subwords(lines, SubwordConfig(pieces))
    write_record(root / DESCRIPTION, write_vocabulary(Vocabulary(tokenizer, tokenizer), root))
    (folder := root / "tokens").mkdir()
    entry: dict[str, Any] = {"pairs": pairs}
    for side, text in zip(SIDES, texts, strict=True):
        block = Sentences.from_lists(tokenizer.encode(text), tokenizer.eos_id)
        copies, rest = divmod(pairs, len(block))
        blocks = [*[block] * copies, block.take(np.arange(rest))]
        write_sentences(folder / f"train.{side}", blocks, "<u2")
        entry[side] = {"dtype": "<u2"}
    checksums = {path.name: file_hash(path) for path in folder.iterdir()}
    return TokenFolder(folder, {"train": entry}, checksums)


def open_flow(tokens: TokenFolder, settings: dict[str, Any]) -> Flow:
    config = build(Config, settings)
    tokens.verified(open_vocabulary(tokens.folder.parent))
    shard = Shard("generated", tokens, [Direction("en", "xx")], [LeadingIds()])
    shards = [shard.counted(length_limit(config), held_out=np.zeros(0, int))]
    flow, weights = Flow(shards, [], config), {"generated": 1.0}
    growth = flow.growth(make_segment(1, weights, shards, config, 1.0).draws)
    flow.segments = [make_segment(1, weights, shards, config, growth)]
    return flow


def timed(made: Iterable[Pairs]) -> Timing:
    wall, own = time.perf_counter(), time.process_time()
    tokens = sum(len(pairs.target.ids) for pairs in made)
    return Timing(tokens, time.perf_counter() - wall, time.process_time() - own)


def measure(work: tuple[TokenFolder, dict[str, Any], int, int]) -> list[str]:
    tokens, settings, updates, workers = work
    flow = functools.cache(lambda: open_flow(tokens, settings))
    first = timed(flow().update(step) for step in [1])
    # Each of eight workers makes every eighth update, and so draws a window for every four.
    steps = range(2, 2 + 8 * updates, 8)
    own = timed(map(flow().update, steps))
    later = range(steps.stop, steps.stop + 8 * (updates + 2 * workers), 8)
    made = map_in_processes(flow().update, later, workers)
    timed(itertools.islice(made, 2 * workers))  # Workers take a while to start.
    fed = timed(made)
    lines = [
        f"First update: {first.seconds:.1f} s, with {first.cpu_seconds:.1f} s of CPU",
        f"Making updates: {own.tokens / own.cpu_seconds:,.0f} target tokens a second of CPU",
        f"From {workers} worker(s): {fed.tokens / fed.seconds:,.0f} target tokens a second",
        f"Receiving them: {fed.tokens / fed.cpu_seconds:,.0f} target tokens a second of CPU",
    ]
    status = Path("/proc/self/status").read_text()  # `getrusage` would count the parent's memory.
    peak = int(status.partition("VmHWM:")[2].split()[0])
    return [*lines, f"Peak memory of the whole process: {peak * 1024 / 1e6:.0f} MB"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    parser.add_argument("--pairs", type=int, default=100_000_000)
    parser.add_argument("--pieces", type=int, default=32_000)
    parser.add_argument("--updates", type=int, default=60, help="of 25,000 target tokens each")
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        files = [options.source, options.target]
        (tokens,) = map_in_processes(
            write_corpus, [(Path(name), files, options.pairs, options.pieces)], 1
        )
        for title, settings in (("No transform", {}), ("BPE-dropout and capitals", HEAVY)):
            work = tokens, settings, options.updates, options.workers
            (lines,) = map_in_processes(measure, [work], 1)
            print("\n  ".join([f"{title}, {options.pairs:,} pairs", *lines]), flush=True)


if __name__ == "__main__":
    from benchmarks import data_flow  # Workers find the functions by the module's own name.

    data_flow.main()
