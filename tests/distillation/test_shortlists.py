"""Test how a shortlist is learned, and the commands that use one."""

import collections
import runpy
import shutil

import numpy as np
import pytest

import nmt as library
from nmt.data.token_files import Sentences
from nmt.distillation import shortlist_learning
from nmt.model.folder import ModelFolder
from tests.helpers import EOS, MICRO, demo_lines, random_sentences, snapshot, write_lines

SHORTLIST = "shortlist.safetensors"


@pytest.fixture(autouse=True)
def few_common_pieces(monkeypatch):
    """The demo's German has hardly more pieces than every sentence would get."""
    monkeypatch.setattr(shortlist_learning, "COMMON", 12)


def plain_model_1(sources, targets, iterations):
    probability = collections.defaultdict(lambda: 1.0)
    for _ in range(iterations):
        counts, totals = collections.Counter(), collections.Counter()
        for source, target in zip(sources, targets, strict=True):
            for t in target:
                for s in source:
                    share = probability[s, t] / sum(probability[other, t] for other in source)
                    counts[s, t] += share
                    totals[s] += share
        probability = {(s, t): count / totals[s] for (s, t), count in counts.items()}
    return probability


@pytest.mark.parametrize("links_at_once", [40, 10_000])
def test_the_probabilities_are_those_of_ibm_model_1(monkeypatch, links_at_once):
    monkeypatch.setattr(shortlist_learning, "_LINKS_AT_ONCE", links_at_once)
    sources = random_sentences([3, 9, 2, 5, 7] * 4, seed=1)
    targets = random_sentences([4, 8, 2, 9, 3] * 4, seed=2)
    sides = (Sentences.from_lists([ids[:-1] for ids in side], EOS) for side in (sources, targets))
    keys, values = shortlist_learning.translation_probabilities(*sides, 23, iterations=3)
    found = {divmod(key, 23): value for key, value in zip(keys.tolist(), values, strict=True)}
    assert found == pytest.approx(plain_model_1(sources, targets, 3))


def test_it_is_learned_once_and_leaves_the_model_as_it_is(trained):
    before = snapshot(trained.run("mine") / "best")
    first = trained("generate --shortlist")
    assert "Learning" in first.stderr and snapshot(trained.run("mine") / "best") == before
    shutil.copytree(trained.run("mine") / "best", trained.root / "copy")
    again = trained("generate --model copy -i raw/test.en --shortlist --batch-size 1")
    assert again.stdout == first.stdout and "Learning" not in again.stderr


def test_greedy_search_changes_only_where_it_took_a_piece_that_is_not_listed(trained):
    trained("generate --shortlist")
    translator = library.Translator.load(trained.run("mine") / "best")
    shortlist, (source, target) = translator.shortlists.by_target["de"], translator.vocabulary
    lines, unchanged = demo_lines("test.en")[:30], 0
    results = (translator.alternatives(lines, beam=1, shortlist=on) for on in (True, False))
    for ids, (listed,), (whole,) in zip(source.encode(lines), *results, strict=True):
        likely, _ = shortlist.by_source.gather(np.array(ids))
        allowed = set(target.pieces([*shortlist.common.tolist(), *likely.tolist(), *ids]))
        assert set(listed.tokens) <= allowed
        if set(whole.tokens) <= allowed:
            # The other pieces' probability goes to those that are left.
            assert listed.text == whole.text and listed.score > whole.score
            unchanged += 1
    assert unchanged > len(lines) / 2


def test_terms_and_prefixes_stay_reachable(trained):
    write_lines(trained.root / "terms.tsv", ["dog\tXylophon"])
    command = "generate -i - --shortlist --glossary terms.tsv --prefix Qué"
    output = trained(command, "The dog sleeps.\n").stdout
    assert output.startswith("Qué") and "Xylophon" in output


def test_a_model_outside_a_run_needs_a_corpus_in_its_languages(trained):
    shutil.copytree(trained.run("mine") / "best", trained.root / "copy")
    command = "generate --model copy -i raw/test.en --shortlist"
    assert "Give a --corpus with training pairs" in trained.fails(command)
    with pytest.raises(library.NmtError, match="has no shortlist"):
        library.Translator.load(trained.root / "copy").translate(["A dog."], shortlist=True)
    trained("prepare back -s de -t en --train raw/train")
    assert "in the model's languages" in trained.fails(f"{command} --corpus back")
    assert "Learning" in trained(f"{command} --corpus demo").stderr
    assert "Learning" not in trained(f"{command} --corpus demo").stderr
    trained("prepare other -s en -t de --train raw/test")
    assert "from 30 pairs" in trained(f"{command} --corpus other").stderr


def test_a_shortlist_for_another_vocabulary_is_refused(trained):
    trained("generate --shortlist")
    trained(f"train --run other {MICRO} train.max_steps=1 subwords.vocab_size=500")
    shutil.copy(
        ModelFolder(trained.run("mine/best")).cached_shortlist,
        trained.run("other/best") / SHORTLIST,
    )
    assert "is for another vocabulary" in trained.fails("generate --run other --shortlist")


def test_the_export_to_ctranslate2_carries_it(trained):
    ours = trained(
        "generate --shortlist --beam 1 search.max_len_a=0 search.max_len_b=12"
    ).stdout.splitlines()
    trained("export --format ctranslate2 --output out")
    script = runpy.run_path(str(trained.root / "out/translate.py"))
    sources = demo_lines("test.en")[:30]
    # CTranslate2 makes one list for a whole batch.
    assert [script["translate"]([line], 1, 12, shortlist=True)[0] for line in sources] == ours

    def score(use_vmap):
        options = {"beam_size": 1, "return_scores": True, "use_vmap": use_vmap}
        return script["translator"].translate_batch([script["split"](sources[0])], **options)[0]

    assert score(True).scores[0] > score(False).scores[0]
