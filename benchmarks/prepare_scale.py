"""Measure the time and peak memory of `prepare`, `bpe` and `binarize`, up to WMT14's size.

The text is made-up words with Zipf's frequencies and news-like sentence lengths. Memory is the
largest sum of resident sizes over the command and its workers, sampled on Linux.
"""

import argparse
import gzip
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import nmt
from nmt.text.lines import encode_lines

WORDS = {"en": 700_000, "de": 1_600_000}  # German has more distinct words, for its compounds.
SYLLABLES = {
    "en": [
        c + v + e
        for c in ["b", "c", "d", "f", "g", "h", "l", "m", "n", "p", "r", "s", "t", "th", "w"]
        for v in "aeiou"
        for e in ("", "n", "r")
    ],
    "de": [
        c + v + e
        for c in ["b", "d", "f", "g", "h", "k", "l", "m", "n", "r", "s", "sch", "t", "w", "z"]
        for v in "aeiuäü"
        for e in ("", "n", "r")
    ],
}


def word_list(lang: str, random: np.random.Generator) -> np.ndarray:
    syllables = np.array(SYLLABLES[lang], dtype=object)
    words = random.choice(syllables, WORDS[lang])
    for rank in (40, 1500, 60_000):  # Rarer words are longer.
        words[rank:] += random.choice(syllables, WORDS[lang] - rank)
    return words


def write_text(prefix: Path, pairs: int, median_words: float = 22.2) -> None:
    random = np.random.default_rng(0)
    lengths = np.clip(random.lognormal(np.log(median_words), 0.55, pairs), 1, 200).astype(int)
    for lang, count in WORDS.items():
        words = word_list(lang, random)
        with gzip.open(f"{prefix}.{lang}.gz", "wb", compresslevel=1) as stream:
            for block in np.array_split(lengths, pairs // 50_000 + 1):
                # Ranks whose logarithm is uniform have frequencies of 1 / rank.
                tokens = words[(count ** random.random(block.sum())).astype(int) - 1].tolist()
                ends = block.cumsum().tolist()
                lines = (
                    " ".join(tokens[e - n : e]) for e, n in zip(ends, block.tolist(), strict=True)
                )
                stream.write(encode_lines(f"{line.capitalize()}." for line in lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=int, nargs="*", default=[450_000, 4_500_000])
    for pairs in parser.parse_args().pairs:
        with tempfile.TemporaryDirectory() as folder:
            write_text(Path(folder) / "text", pairs)
            commands = [
                "prepare big -s en -t de --train text",
                "bpe --vocab-size 37000",
                "binarize",
            ]
            results = [f"{command.split()[0]} {nmt(Path(folder), command)}" for command in commands]
            size = sum(path.stat().st_size for path in Path(folder).glob("data/big/train.*"))
        print(f"{pairs:,} pairs, {size / 1e9:.2f} GB: {'; '.join(results)}", flush=True)


if __name__ == "__main__":
    main()
