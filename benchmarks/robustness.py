"""Score models on a set as it is, and as people also type it: in capitals, or with a typo.

The changes are written here again, so that a fault in a transform cannot hide in its own test.
"""

import argparse
import random
import re
import warnings
from collections.abc import Callable
from pathlib import Path

import sacrebleu

from nmt import Translator
from nmt.text.lines import read_lines


def in_title_case(line: str) -> str:
    return " ".join(word[:1].upper() + word[1:] for word in line.split(" "))


def with_a_typo(line: str) -> str:
    """Swap two neighbouring letters of one word, or drop one. The first letter stays."""
    chance = random.Random(line)
    if not (places := [found.start() for found in re.finditer(r"(?<=\w)\w(?=\w)", line)]):
        return line
    place = chance.choice(places)
    return line[:place] + line[place + 1] + chance.choice([line[place], ""]) + line[place + 2 :]


def without_stop(line: str) -> str:
    return line.removesuffix(".")


# Each form has a change of the source, and one of the reference.
FORMS: dict[str, tuple[Callable[[str], str], Callable[[str], str]]] = {
    "Plain": (str, str),
    "In capitals": (str.upper, str.upper),
    "In title case": (in_title_case, str),
    "With a typo": (with_a_typo, str),
    "Without the final stop": (without_stop, without_stop),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("reference", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    sources, references = list(read_lines(options.source)), list(read_lines(options.reference))
    print(f"| BLEU | {' | '.join(FORMS)} |\n{'|---' * (1 + len(FORMS))}|")
    for model in options.models:
        translator, scores = Translator.load(model), []
        for of_source, of_reference in FORMS.values():
            output = translator.translate(list(map(of_source, sources)))
            bleu = sacrebleu.corpus_bleu(output, [list(map(of_reference, references))])
            scores.append(f"{bleu.score:.2f}")
        print(f"| {model} | {' | '.join(scores)} |", flush=True)


if __name__ == "__main__":
    main()
