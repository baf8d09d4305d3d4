"""Measure each way to decode on Multi30k: its BLEU, chrF and time, and the glossary terms kept."""

import argparse
import re
import time
import warnings
from collections import Counter
from pathlib import Path

import sacrebleu

from nmt import Translator
from nmt.inference.glossary import Glossary
from nmt.runtime.allocator import keep_freed_memory
from nmt.text.lines import read_lines


def learn_glossary(corpus: Path) -> dict[str, str]:
    """Map English words to the German nouns that mostly occur in the same training pairs."""
    english = [set(re.findall(r"\b[a-z]{3,}\b", line)) for line in read_lines(corpus / "train.en")]
    nouns = [set(re.findall(r" ([A-ZÄÖÜ]\w+)", line)) for line in read_lines(corpus / "train.de")]
    alone = Counter(word for words in english + nouns for word in words)
    together = Counter(
        (e, n) for es, ns in zip(english, nouns, strict=True) for e in es for n in ns
    )
    dice = {(e, n): 2 * c / (alone[e] + alone[n]) for (e, n), c in together.items() if c >= 20}
    return dict(pair for pair in sorted(dice, key=dice.__getitem__) if dice[pair] > 0.7)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="such as data/multi30k-en-de")
    parser.add_argument("models", type=Path, nargs=2, help="the second is for the ensemble")
    options = parser.parse_args()
    keep_freed_memory()
    warnings.simplefilter("ignore")
    sources, references = (list(read_lines(options.corpus / f"test.{x}")) for x in ("en", "de"))
    terms = learn_glossary(options.corpus)
    wanted = list(map(Glossary((*entry, "") for entry in terms.items()).terms_for, sources))
    one, both = Translator.load(options.models[0]), Translator.load(options.models)
    ways = {
        "Greedy": (one, {"beam": 1}),
        "Beam 4": (one, {}),
        "Beam 4, the second model": (Translator.load(options.models[1]), {}),
        "Beam 4, an ensemble of the two": (both, {}),
        "Beam 4 with the glossary": (one, {"glossary": terms}),
    }
    print(f"{len(terms)} terms, which occur {sum(map(len, wanted)):,} times.\n")
    print(
        "| Search | sacreBLEU | chrF | Seconds | Terms present | As whole words |\n"
        + "|---" * 6
        + "|"
    )
    for name, (translator, search) in ways.items():
        start = time.perf_counter()
        output = translator.translate(sources, **search)
        seconds = time.perf_counter() - start
        scores = [
            f(output, [references]).score for f in (sacrebleu.corpus_bleu, sacrebleu.corpus_chrf)
        ]
        cases = [(term, line) for own, line in zip(wanted, output, strict=True) for term in own]
        present = sum(term.lower() in line.lower() for term, line in cases) / len(cases)
        whole = sum(term in re.findall(r"\w+", line) for term, line in cases) / len(cases)
        cells = [
            name,
            *(f"{s:.2f}" for s in scores),
            f"{seconds:.1f}",
            f"{present:.1%}",
            f"{whole:.1%}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
