"""Time one toolkit's beam search, in that toolkit's own environment. Loading is left out."""

import argparse
import json
import runpy
import time
from collections.abc import Callable
from pathlib import Path

Translate = Callable[[list[str]], list[str]]


def ours(options: argparse.Namespace) -> Translate:
    import warnings

    from nmt import Translator
    from nmt.runtime.allocator import keep_freed_memory

    keep_freed_memory()  # `nmt generate` does this too.
    warnings.simplefilter("ignore")
    translator = Translator.load(options.model, precision=options.precision)
    search = {"beam": options.beam, "lenpen": 0.6, "max_len_a": 0}
    search |= {"batch_size": options.batch} if options.batch else {}
    return lambda lines: translator.translate(lines, max_len_b=options.length - 1, **search)


def ctranslate2(options: argparse.Namespace) -> Translate:
    import ctranslate2

    script = runpy.run_path(f"{options.model}/translate.py")
    split, join = script["split"], script["join"]
    del script["translate"].__globals__["translator"], script["translator"]
    translator = ctranslate2.Translator(
        options.model,
        "auto",
        compute_type=options.precision,
        inter_threads=options.side_by_side,
        intra_threads=options.threads // options.side_by_side,
    )
    search = {
        "beam_size": options.beam,
        "length_penalty": 0.6,
        "max_decoding_length": options.length,
    }

    def translate(lines: list[str]) -> list[str]:
        results = translator.translate_batch(
            list(map(split, lines)), max_batch_size=options.batch, **search
        )
        return [join(result.hypotheses[0]) for result in results]

    return translate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("toolkit", choices=["ours", "ctranslate2"])
    for name in ("model", "input", "precision"):
        parser.add_argument(name)
    for name in ("lines", "batch", "length"):
        parser.add_argument(name, type=int)
    parser.add_argument("--threads", type=int, default=1, help="CTranslate2's, in all")
    parser.add_argument("--beam", type=int, default=4)
    parser.add_argument("--side-by-side", type=int, default=1, help="batches at a time")
    options = parser.parse_args()
    translate = {"ours": ours, "ctranslate2": ctranslate2}[options.toolkit](options)
    lines = Path(options.input).read_text("utf-8").splitlines()[: options.lines]
    translate(lines[:1])
    start = time.perf_counter()
    output = translate(lines)
    print("\n" + json.dumps({"seconds": time.perf_counter() - start, "output": output}))


if __name__ == "__main__":
    main()
