"""Measure whether a glossary's terms take the place of the model's own words, on Multi30k.

Each case is a validation sentence and one term that the model's free translation lacks. The term's
place is known without any alignment, since a dictionary names the word that the model wrote.
"""

import argparse
import re
import time
import warnings
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import sacrebleu

from nmt import Translator
from nmt.text.lines import read_lines

# These model-written rows have a word, its usual translation, and a rare one of the same gender.
HOUSE_STYLE = [
    ("man", "Mann", "Kerl"),
    ("woman", "Frau", "Lady"),
    ("dog", "Hund", "Köter"),
    ("street", "Straße", "Gasse"),
    ("shirt", "Hemd", "Leibchen"),
    ("building", "Gebäude", "Bauwerk"),
    ("bike", "Fahrrad", "Velo"),
    ("water", "Wasser", "Nass"),
    ("jacket", "Jacke", "Joppe"),
    ("beach", "Strand", "Badestrand"),
]


class Case(NamedTuple):
    source: str
    reference: str
    draft: str
    own: str  # The draft has this word, and the reference has the term in its place.


def words(line: str) -> list[str]:
    return re.findall(r"[\w-]+", line)


def learn_dictionary(corpus: Path) -> dict[str, list[str]]:
    """Map English words to the German nouns that occur with them more than with any other word."""
    english = [set(re.findall(r"\b[a-z]{3,}\b", line)) for line in read_lines(corpus / "train.en")]
    nouns = [set(re.findall(r" ([A-ZÄÖÜ][\w-]+)", x)) for x in read_lines(corpus / "train.de")]
    alone = Counter(word for own in english + nouns for word in own)
    both = Counter((e, n) for es, ns in zip(english, nouns, strict=True) for e in es for n in ns)
    dice = {(e, n): 2 * c / (alone[e] + alone[n]) for (e, n), c in both.items() if c >= 10}
    best = {n: e for e, n in sorted(dice, key=lambda pair: (dice[pair], pair))}
    found = defaultdict(list)
    for noun, word in sorted(best.items()):
        if both[word, noun] > 0.4 * alone[noun]:
            found[word].append(noun)
    return found


def cases_of(
    rows: list[tuple[str, str, str]], choices: list[tuple[str, str, str]], is_rewritten: bool
) -> dict[tuple[str, str], list[Case]]:
    found = defaultdict(list)
    for source, reference, draft in rows:
        in_source, in_draft = words(source), words(draft)
        for word, own, term in choices:
            if in_source.count(word) == in_draft.count(own) == 1 and term not in draft:
                wanted = re.sub(rf"\b{own}\b", term, reference) if is_rewritten else reference
                if term in words(wanted) and own not in words(wanted):
                    found[word, term].append(Case(source, wanted, draft, own))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="such as data/multi30k-en-de")
    parser.add_argument("model", type=Path)
    parser.add_argument("--lines", type=int, help="use only the first lines")
    parser.add_argument("--cases", type=int, default=20, help="the most for one term")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    sources, references = (
        list(read_lines(options.corpus / f"valid.{x}"))[: options.lines] for x in ("en", "de")
    )
    translator = Translator.load(options.model)
    rows = list(zip(sources, references, translator.translate(sources), strict=True))
    synonyms = [
        (word, own, term)
        for word, nouns in learn_dictionary(options.corpus).items()
        for own in nouns
        for term in nouns
        if own not in term
    ]
    print("| Terms | Cases | Term present | Own word stays | chrF without | chrF with | Seconds |")
    print("|---" * 7 + "|")
    for name, groups in {
        "The reference's synonym": cases_of(rows, synonyms, False),
        "A rare word": cases_of(rows, HOUSE_STYLE, True),
    }.items():
        done, start = [], time.perf_counter()
        for (word, term), own in groups.items():
            own = own[: options.cases]
            output = translator.translate([each.source for each in own], glossary={word: term})
            done += [(case, term, text) for case, text in zip(own, output, strict=True)]
        seconds, wanted = time.perf_counter() - start, [[case.reference for case, *_ in done]]
        present = sum(term.lower() in text.lower() for _, term, text in done) / len(done)
        stays = sum(case.own in words(text) for case, _, text in done) / len(done)
        before = sacrebleu.corpus_chrf([case.draft for case, *_ in done], wanted).score
        after = sacrebleu.corpus_chrf([text for *_, text in done], wanted).score
        print(
            f"| {name} | {len(done)} | {present:.1%} | {stays:.1%} | {before:.1f} | {after:.1f} "
            f"| {seconds:.1f} |"
        )


if __name__ == "__main__":
    main()
