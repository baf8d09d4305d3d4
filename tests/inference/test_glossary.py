"""A glossary's term takes the place of the model's own word, in one of its senses."""

import gzip
import re

import pytest

from nmt import NmtError, Translator, limits
from nmt.inference.glossary import Glossary
from tests.documents.models import Notes


@pytest.fixture(scope="module")
def translator(trained_original):
    return Translator.load(trained_original / "runs/mine/best")


def test_a_sense_that_the_model_writes_anyway_changes_nothing(translator, tmp_path):
    source = ["The dog sleeps."]
    (free,) = translator.translate(source)
    (tmp_path / "terms.tsv").write_text(f"dog\tPudel\ndog\t{free.split()[1]}\ndog\tMops\n")
    assert translator.translate(source, glossary=tmp_path / "terms.tsv") == [free]


def test_every_alternative_has_one_sense_and_its_own_token_scores(translator):
    sources, terms = ["The dog sleeps."], {"dog": ["Pudel", "Mops"]}
    (found,) = translator.alternatives(sources, glossary=terms, nbest=3)
    assert found[0].text == translator.translate(sources, glossary=terms)[0]
    for each in found:
        assert len(re.findall("Pudel|Mops", each.text)) == 1 and not each.warnings
    (expected,) = translator.log_probs(sources, [found[0].text])
    assert found[0].token_scores == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("sense", "text", "is_in"),
    [
        ("Ball", "Die Ballspiele", True),
        ("Ball", "Der Fußball", True),
        ("Ball", "Der ball", False),
        ("chien", "Chien méchant", True),
        ("iPhone", "IPhone", False),
        ("学校", "我在学校里", True),
    ],
)
def test_the_forms_in_which_a_sense_counts(sense, text, is_in):
    assert Glossary([("x", sense, "")]).find("x").are_all_in(text) == is_in


def test_too_many_senses_or_none_are_refused(translator):
    for senses, problem in [(list(map(str, range(limits.SENSES + 1))), "senses"), ([], "expected")]:
        with pytest.raises(NmtError, match=problem):
            translator.translate(["A dog."], glossary={"dog": senses})


@pytest.mark.slow
def test_a_real_model_writes_the_term_in_place_of_its_own_word(public_data, nmt):
    folder = public_data / "fairseq-multi30k"
    files = "--dict-dir", folder / "data-bin", "--spm", folder / "sentencepiece.model"
    nmt(["import", folder / "checkpoint.pt", *files, "--output", "model"])
    translator = Translator.load(nmt.root / "model", reporter=Notes())
    lines = gzip.decompress((public_data / "multi30k/val.en.gz").read_bytes()).decode().splitlines()
    sources = [line for line in lines if line.startswith("A dog ")]
    drafts = translator.translate(sources)
    assert len(drafts) == 8 and all(draft.startswith("Ein Hund") for draft in drafts)
    for text in translator.translate(sources, glossary={"dog": "Köter"}):
        assert re.match("Eine? Köter", text) and not re.search(r"\bHund\b", text)
    senses = {"woman": ["Tisch", "Dame", "Wasser"]}
    (text,) = translator.translate(["A woman is reading a book."], glossary=senses)
    assert text.startswith("Eine Dame ") and "Frau" not in text
