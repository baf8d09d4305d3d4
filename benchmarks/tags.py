"""Measure how often a tag lands on its word's translation, and what tags cost in BLEU.

Each Multi30k sentence with a noun of the glossary gets that noun in bold, and all are translated
as one web page.
"""

import argparse
import html
import re
import tempfile
import warnings
from pathlib import Path

import lxml.html
import sacrebleu

import nmt
from benchmarks.ways_to_decode import learn_glossary
from nmt.text.lines import read_lines


def with_a_bold_noun(sentence: str, glossary: dict[str, str]) -> tuple[str, str] | None:
    """Mark the last noun, which moves most. Return the paragraph and the noun's translation."""
    words = re.findall(r"[\w'-]+", sentence)
    if not (nouns := [word for word in words if word in glossary and words.count(word) == 1]):
        return None
    marked = re.sub(
        rf"(?<![\w'-]){nouns[-1]}(?![\w'-])", r"<b>\g<0></b>", html.escape(sentence, False)
    )
    return f"<p>{marked}</p>", glossary[nouns[-1]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="such as data/multi30k-en-de")
    parser.add_argument("model", type=Path)
    parser.add_argument("--split", default="test")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    glossary = learn_glossary(options.corpus)
    sides = (read_lines(options.corpus / f"{options.split}.{lang}") for lang in ("en", "de"))
    cases = [
        (source, reference, *marked)
        for source, reference in zip(*sides, strict=True)
        if (marked := with_a_bold_noun(source, glossary))
    ]
    sources, references, paragraphs, terms = zip(*cases, strict=True)
    with tempfile.TemporaryDirectory() as folder:
        page = Path(folder, "page.html")
        page.write_text("\n".join(paragraphs), "utf-8")
        output = nmt.translate(page, output=Path(folder, "de.html"), model=options.model).path
        translated = lxml.html.fragments_fromstring(output.read_text("utf-8"))
    tagged = [paragraph.text_content() for paragraph in translated]
    plain = nmt.Translator.load(options.model).translate(sources)

    # A hit is one word in bold, which holds the term, as its plural or a compound does.
    bold = [paragraph.find("b").text_content() for paragraph in translated]
    hits = sum(
        term.lower() in text.lower() and " " not in text
        for term, text in zip(terms, bold, strict=True)
    )
    has_term = sum(term.lower() in text.lower() for term, text in zip(terms, tagged, strict=True))
    bleu = [sacrebleu.corpus_bleu(each, [references]).score for each in (tagged, plain)]
    print(
        "| Sentences | Tag on the term | Where the model wrote the term "
        "| BLEU, tags removed | BLEU, plain |"
    )
    print("|---" * 5 + "|")
    print(
        f"| {len(cases)} | {hits / len(cases):.1%} | {hits / has_term:.1%} of {has_term} "
        f"| {bleu[0]:.2f} | {bleu[1]:.2f} |"
    )


if __name__ == "__main__":
    main()
