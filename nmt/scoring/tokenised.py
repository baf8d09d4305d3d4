"""BLEU on Moses-tokenised text, as older papers report it. It runs higher than sacreBLEU."""

import importlib.metadata
import re
from collections.abc import Callable, Sequence

from sacrebleu.metrics import BLEU
from sacremoses import MosesPunctNormalizer, MosesTokenizer

from nmt.errors import NmtError
from nmt.languages import language_of
from nmt.scoring.result import Score, Text

_QUOTES = str.maketrans("„“”‟«»‚‘’", '""""""\'\'\'')
# One pass that consumes both neighbours, as in the original script: a-b-c is split only once.
_COMPOUND = re.compile(r"(\S)-(\S)")


def paper_bleu(hypotheses: Text, references: Sequence[Text], language: str | None) -> Score:
    """Cased, with Unicode punctuation and quotes made plain, and German compounds split."""
    language = _known(language)
    normaliser, tokeniser = MosesPunctNormalizer(language), MosesTokenizer(language)
    split_compounds = language == "de"

    def tokenise(line: str) -> str:
        plain = normaliser.replace_unicode_punct(line).translate(_QUOTES)
        tokens = tokeniser.tokenize(plain, return_str=True)
        return _COMPOUND.sub(r"\1 ##AT##-##AT## \2", tokens) if split_compounds else tokens

    compounds = "split" if split_compounds else "whole"
    method = f"case:mixed|tok:moses-{language}|punct:unicode+quotes|compounds:{compounds}"
    return _bleu("paper-bleu", method, tokenise, hypotheses, references)


def lowercased_bleu(hypotheses: Text, references: Sequence[Text], language: str | None) -> Score:
    """As Multi30k papers have it: lower-cased, then normalised and tokenised by Moses."""
    language = _known(language)
    normaliser, tokeniser = MosesPunctNormalizer(language), MosesTokenizer(language)

    def tokenise(line: str) -> str:
        return tokeniser.tokenize(normaliser.normalize(line.lower()), return_str=True)

    method = f"case:lc|tok:moses-{language}|punct:moses"
    return _bleu("lc-tok-bleu", method, tokenise, hypotheses, references)


def _known(language: str | None) -> str:
    if not language:
        raise NmtError("Moses tokenisation needs the language. Give it, as in --target-lang de.")
    return language_of(language)


def _bleu(
    name: str,
    method: str,
    tokenise: Callable[[str], str],
    hypotheses: Text,
    references: Sequence[Text],
) -> Score:
    first, *others = (list(map(tokenise, text.lines)) for text in (hypotheses, *references))
    result = BLEU(tokenize="none", smooth_method="none", force=True).corpus_score(first, others)
    version = importlib.metadata.version("sacremoses")
    signature = f"not-sacreBLEU|nrefs:{len(others)}|{method}|smooth:none|sacremoses:{version}"
    return Score(
        name, result.score, signature, {"hyp_len": result.sys_len, "ref_len": result.ref_len}
    )
