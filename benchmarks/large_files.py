"""Measure the time and peak memory of `prepare` on a TSV and a TMX of 500 MB of short pairs."""

import argparse
import itertools
import tempfile
from pathlib import Path

from benchmarks.common import nmt
from nmt.storage.files import bundled
from nmt.text.lines import read_lines

FORMS = {
    "tsv": ("en\tde\n", "{}\t{}\n", ""),
    "tmx": (
        "<tmx><body>\n",
        '<tu><tuv xml:lang="en"><seg>{}</seg></tuv><tuv xml:lang="de"><seg>{}</seg></tuv></tu>\n',
        "</body></tmx>\n",
    ),
}


def write_file(path: Path, size: float) -> int:
    """Write about `size` bytes of distinct pairs, and return their number."""
    head, pair, tail = FORMS[path.suffix[1:]]
    sides = (read_lines(bundled(f"data/demo/train.{lang}")) for lang in ("en", "de"))
    with path.open("wb") as stream:
        stream.write(head.encode())
        for count, (en, de) in enumerate(itertools.cycle(zip(*sides, strict=True)), 1):
            size -= stream.write(pair.format(f"{count}: {en}", f"{count}: {de}").encode())
            if size <= 0:
                break
        stream.write(tail.encode())
    return count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=500)
    size = parser.parse_args().megabytes * 1e6
    for form in FORMS:
        with tempfile.TemporaryDirectory() as folder:
            pairs = write_file(Path(folder, f"big.{form}"), size)
            result = nmt(Path(folder), f"prepare big -s en -t de --train big.{form}")
        print(f"{form}, {pairs:,} pairs: {result}", flush=True)


if __name__ == "__main__":
    main()
