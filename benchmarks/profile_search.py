"""Where the time of beam search goes, on one core."""

import argparse
import time
import warnings
from pathlib import Path

import torch

from nmt import Translator
from nmt.parallel import keep_freed_memory
from nmt.text.lines import read_lines

KINDS = {
    "attention": ("attention", "sampled_addmm", "embedding_bag"),
    "matrix products": ("mm", "linear"),
    "softmax and top-k": ("softmax", "topk", "amax"),
    "copying": ("copy", "index", "cat", "gather"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("input", type=Path)
    parser.add_argument("--lines", type=int, default=1000)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--precision", default="float32")
    parser.add_argument("--length", type=int, default=200)
    options = parser.parse_args()
    keep_freed_memory()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    translator = Translator.load(options.model, device="cpu", precision=options.precision)
    lines = list(read_lines(options.input))[: options.lines]
    search = {"beam": 4, "lenpen": 0.6, "max_len_a": 0, "max_len_b": options.length}
    translator.translate(lines[:1], **search)
    start = time.perf_counter()
    translator.translate(lines, batch_size=options.batch_size, **search)
    total = time.perf_counter() - start  # Without the profiler, whose own cost falls on Python.
    with torch.profiler.profile() as profile:
        translator.translate(lines, batch_size=options.batch_size, **search)
    shares = dict.fromkeys(KINDS, 0.0)
    for event in profile.key_averages():
        if kind := next((k for k in KINDS if any(word in event.key for word in KINDS[k])), None):
            shares[kind] += event.self_cpu_time_total / 1e6 / total
    shares["Python, and small operators"] = 1 - sum(shares.values())
    print(f"{total:.1f} s: {', '.join(f'{kind} {share:.0%}' for kind, share in shares.items())}")


if __name__ == "__main__":
    main()
