"""Score labelled brackets by the rules of EVALB (Sekine and Collins)."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from nmt.errors import NmtError
from nmt.parsing.trees import (
    NO_TAG,
    REPAIRED_TOP,
    Span,
    Tree,
    are_tagged,
    base_label,
    parse_all,
    parse_tree,
    split_trees,
)
from nmt.progress import counted
from nmt.text.lines import Text, read_lines

# These parameters change what EVALB prints, but not the totals over all sentences.
_IGNORED_PARAMETERS = ("DEBUG", "MAX_ERROR", "CUTOFF_LEN", "DELETE_LABEL_FOR_LENGTH")


@dataclass
class EvalbParameters:
    """This class holds the settings of an EVALB parameter file."""

    name: str
    labelled: bool = True
    deleted: set[str] = field(default_factory=set)
    same_labels: dict[str, str] = field(default_factory=dict)
    same_words: dict[str, str] = field(default_factory=dict)
    any_root: bool = False  # Take an outermost ROOT, S1 or unnamed bracket for TOP.

    @classmethod
    def collins(cls) -> "EvalbParameters":
        deleted = {"TOP", "-NONE-", ",", ":", "``", "''", "."}
        return cls("collins", deleted=deleted, same_labels={"PRT": "ADVP"}, any_root=True)

    @classmethod
    def read(cls, path: Path) -> "EvalbParameters":
        rules = cls(path.name)
        for number, line in enumerate(read_lines(path), start=1):
            match line.split():
                case ["LABELED", "0" | "1" as value]:
                    rules.labelled = value == "1"
                case ["DELETE_LABEL", label]:
                    rules.deleted.add(label)
                case ["EQ_LABEL" | "EQ_WORD" as key, one, other]:
                    same = rules.same_labels if key == "EQ_LABEL" else rules.same_words
                    same[other] = same.get(one, one)
                case [key, *_] if not key.startswith("#") and key not in _IGNORED_PARAMETERS:
                    raise NmtError(f"{path}, line {number}: nmt cannot follow {line!r}. Remove it.")
        return rules

    def reduce(self, tree: Tree) -> tuple[list[str], Counter[Span]]:
        """Return the words and the brackets of a tree that count for the score."""
        tree = (tree.under_top() if self.any_root else tree).without_tags(self.deleted)
        spans = (span._replace(label=base_label(span.label)) for span in tree.spans)
        brackets = Counter(
            Span(self.same_labels.get(label, label) if self.labelled else "", start, end)
            for label, start, end in spans
            if label not in self.deleted
        )
        return [self.same_words.get(word, word) for word in tree.words], brackets


def bracket_score(
    hypotheses: Text, reference: Text, rules: EvalbParameters
) -> tuple[float, dict[str, float]]:
    """Return F1, and the figures to read beside it, such as precision and recall.

    As in EVALB, a sentence without a tree is skipped, and one whose words differ from the reference
    is an error. Neither counts for the score, so the figures say how many there are of each.
    """
    texts, golds = _align(hypotheses, reference)
    tagged = are_tagged([text for text in texts if text.strip()])
    totals: Counter[str] = Counter()
    for text, gold in zip(texts, golds, strict=True):
        try:
            guess = parse_tree(text, tagged)
        except ValueError:
            totals["errors"] += 1
            continue
        totals["repaired"] += any(span.label == REPAIRED_TOP for span in guess.spans)
        words, guessed = rules.reduce(_with_tags_of(gold, guess))
        gold_words, wanted = rules.reduce(gold)
        outcome = "skipped" if not guess.words else "valid" if words == gold_words else "errors"
        totals[outcome] += 1
        if outcome == "valid":
            matched = (guessed & wanted).total()
            totals.update(guessed=guessed.total(), wanted=wanted.total(), matched=matched)

    def percent(count: int, of: int) -> float:
        return 100 * count / of if of else 0.0

    figures = {
        "precision": percent(totals["matched"], totals["guessed"]),
        "recall": percent(totals["matched"], totals["wanted"]),
        "sentences": len(golds),
    } | {key: totals[key] for key in ("valid", "errors", "skipped", "repaired")}
    return percent(2 * totals["matched"], totals["guessed"] + totals["wanted"]), figures


def _align(hypotheses: Text, reference: Text) -> tuple[Sequence[str], list[Tree]]:
    """Return the text of each hypothesis, and the reference's trees."""
    golds = parse_all(list(split_trees(reference)), reference.name)
    # Only with one line for each sentence can a blank or broken tree be matched to its reference.
    if len(hypotheses) == len(golds):
        return hypotheses, golds
    texts = [text for _, text in split_trees(hypotheses)]
    if len(texts) != len(golds):
        raise NmtError(
            f"{hypotheses.name} has {counted(len(texts), 'tree')} but {reference.name} has "
            f"{len(golds):,}. Check that they are of the same test set, and that brackets balance."
        )
    return texts, golds


def _with_tags_of(gold: Tree, guess: Tree) -> Tree:
    """Fill the guess's missing tags from the reference, since tags decide what is punctuation."""
    for known in (gold, gold.without_tags(["-NONE-"])):
        if len(known.tags) == len(guess.tags):
            pairs = zip(guess.tags, known.tags, strict=True)
            return dataclasses.replace(
                guess, tags=[k if tag == NO_TAG else tag for tag, k in pairs]
            )
    return guess
