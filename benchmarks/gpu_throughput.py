"""Target tokens a second of the paper's base model, on made-up text with news-like lengths."""

import argparse
import random
import string
import tempfile
from pathlib import Path

from benchmarks.common import nmt, training_rate
from nmt.text.lines import encode_lines


def write_corpus(prefix: Path, pairs: int) -> None:
    chance = random.Random(0)
    words = ["".join(chance.choices(string.ascii_lowercase, k=6)) for _ in range(12_000)]
    lengths = [min(100, 1 + int(chance.lognormvariate(3.1, 0.55))) for _ in range(pairs)]
    for lang in ("src", "tgt"):
        lines = (" ".join(chance.choices(words, k=length)) for length in lengths)
        Path(f"{prefix}.{lang}").write_bytes(encode_lines(lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", help="more KEY=VALUE settings for `nmt train`")
    with tempfile.TemporaryDirectory() as folder:
        workdir = Path(folder)
        write_corpus(workdir / "text", 40_000)
        nmt(workdir, "prepare made-up -s src -t tgt --train", workdir / "text")
        paper = ["model=transformer_base", "recipe=paper", "subwords.vocab_size=37000"]
        limits = ["train.max_steps=60", "train.log_every=10", "train.max_tokens=16384"]
        nmt(workdir, "train", "--run", "speed", *paper, *limits, *parser.parse_args().settings)
        print((workdir / "runs/speed/run.json").read_text())
        print(f"{training_rate(workdir / 'runs/speed', after_step=10):,.0f} target tokens/s")


if __name__ == "__main__":
    main()
