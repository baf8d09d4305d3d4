"""A run can validate on a direction that it does not train."""

import pytest
import sacrebleu

from nmt import Translator
from tests.helpers import write_lines

TUNE = "train --corpus french --run tuned --init-from runs/many/last train.validate_every=30"


def test_forgetting_shows_and_does_not_choose_the_best(many):
    many("prepare old -s en -t de --train raw/train --valid raw/test")
    sources, references = (
        (many.root / f"raw/test.{code}").read_text().splitlines() for code in ("en", "de")
    )
    for code in ("en", "fr"):
        train, test = ((many.root / f"raw/{s}.{code}").read_text() for s in ("train", "test"))
        write_lines(many.root / f"new.{code}", [*train.splitlines()[:200], test.splitlines()[0]])
    many("prepare french -s en -t fr --train new --valid raw/valid")
    notes = many(f"{TUNE} --watch old train.max_steps=30 optim.relative_lr=0.05").stderr
    assert "Leaving out 1 pair of french" in notes and "watched:old/en-de  " in notes

    before, after = (each for each in many.log("tuned") if "valid_bleu" in each)
    for entry, model in ((before, many.run("many")), (after, many.run("tuned"))):
        output = Translator.load(model / "last").translate(
            sources, source_lang="en", target_lang="de", beam=1
        )
        expected = sacrebleu.corpus_chrf(output, [references]).score
        assert entry["valid_chrf/watched:old/en-de"] == pytest.approx(expected, abs=0.5)
        assert entry["valid_loss"] == entry["valid_loss/valid"]
    assert after["valid_loss/watched:old/en-de"] > before["valid_loss/watched:old/en-de"]

    (many.root / "data/old").rename(many.root / "gone")
    many("train --run tuned train.max_steps=31")
    assert "valid_chrf/watched:old/en-de" in many.log("tuned")[-1]


def test_a_direction_that_the_model_lacks_is_refused(trained):
    for split in ("train", "valid"):
        (trained.root / f"raw/{split}.fr").write_bytes(
            (trained.root / f"raw/{split}.de").read_bytes()
        )
    trained("prepare old -s en -t fr --train raw/valid --valid raw/valid")
    tune = "train --corpus demo --run b --init-from runs/mine/last"
    assert "translates into de, and not into fr" in trained.fails(f"{tune} --watch old")
    assert "another corpus than demo" in trained.fails(f"{tune} --watch demo")
