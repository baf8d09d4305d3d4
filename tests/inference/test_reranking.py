import dataclasses
import itertools
import json
import shutil
from statistics import fmean
from types import SimpleNamespace

import pytest
import sacrebleu

import nmt as library
from nmt import Translator
from nmt.inference.mbr import expected_utilities, pairwise_chrf
from nmt.inference.reranking import Reranker
from nmt.inference.segments import Segment, Translation, join_segments
from nmt.parts import Metric
from tests.helpers import MICRO, demo_lines

SENTENCES = demo_lines("test.en")[:5]


@pytest.fixture(scope="module")
def translator(trained_original):
    return Translator.load(trained_original / "runs/mine/best")


@pytest.fixture
def loads():
    """The metric `length` is registered, and this list grows whenever it is loaded."""
    calls = []

    @library.register("metric", "length")
    class Length(Metric):
        needs_source, needs_reference, higher_is_better = True, False, False

        def __init__(self, ratio: float = 1.0):
            self.ratio = ratio

        def load(self, device):
            calls.append(device.type)

        def sentence_scores(self, texts):
            pairs = zip(texts.hypotheses, texts.sources, strict=True)
            return [abs(len(text) - self.ratio * len(source)) for text, source in pairs]

    return calls


def texts_of(lists):
    return [[each.text for each in own] for own in lists]


def test_expected_utilities_count_repeated_candidates_but_score_them_once():
    lists, seen = [["a b", "a c", "a b", ""], ["x"], ["yy", "y"]], []

    def utility(hypotheses, sources, references):
        seen.extend(hypotheses)
        pairs = zip(hypotheses, references, strict=True)
        return [sacrebleu.sentence_chrf(text, [other]).score for text, other in pairs]

    found = expected_utilities(utility, ["1", "2", "3"], lists)
    assert found == [pytest.approx(pairwise_chrf(own, 2).mean(1)) for own in lists]
    assert len(seen) == 9 + 1 + 4


@pytest.mark.parametrize(
    ("metric", "plain", "sign"),
    [("bleu", sacrebleu.sentence_bleu, 1), ("ter", sacrebleu.sentence_ter, -1)],
)
@pytest.mark.parametrize("sampling", [False, True])
def test_mbr_takes_any_metric_as_its_utility(translator, metric, plain, sign, sampling):
    candidates = {"sampling": True} if sampling else {"beam": 6}
    lists = texts_of(translator.alternatives(SENTENCES, nbest=6, **candidates))
    picked = translator.translate(SENTENCES, mbr=6, mbr_metric=metric, sampling=sampling)
    for own, text in zip(lists, picked, strict=True):
        utility = {h: sign * fmean(plain(h, [r]).score for r in own) for h in own}
        assert utility[text] == pytest.approx(max(utility.values()))
    assert picked != [own[0] for own in lists]


@pytest.mark.parametrize("sampling", [False, True])
def test_a_metric_reranks_the_n_best_list(trained_original, loads, sampling):
    translator = Translator.load(trained_original / "runs/mine/best")
    lists = texts_of(translator.alternatives(SENTENCES, beam=6, nbest=6, sampling=sampling))
    settings = {"length": {"ratio": 2}}
    options = {"beam": 6, "rerank": ["length"], "metric_settings": settings, "sampling": sampling}
    expected = [
        sorted(dict.fromkeys(own), key=lambda text: abs(len(text) - 2 * len(source)))[:3]
        for source, own in zip(SENTENCES, lists, strict=True)
    ]
    assert texts_of(translator.alternatives(SENTENCES, nbest=3, **options)) == expected
    best = [own[0] for own in expected]
    assert translator.translate(["", *SENTENCES], **options) == ["", *best]
    assert best != [own[0] for own in lists] and translator.translate([""], **options) == [""]
    by_mbr = {"mbr": 6, "mbr_metric": "length", "metric_settings": settings, "sampling": sampling}
    assert translator.translate(SENTENCES, **by_mbr) == best
    assert loads == ["cpu"]


@pytest.mark.parametrize("sampling", [False, True])
def test_a_line_of_two_sentences_gets_the_best_reranked_combinations(translator, loads, sampling):
    options = {"beam": 4, "nbest": 4, "rerank": ["length"], "sampling": sampling}
    seen = {}

    def listening(sources, *arguments):
        seen.update(zip(sources, found := Reranker().ordered(sources, *arguments), strict=True))
        return found

    spied = dataclasses.replace(translator, reranker=SimpleNamespace(ordered=listening))
    (found,) = spied.alternatives([" ".join(SENTENCES[:2])], **options)
    gaps = [[abs(len(text) - len(source)) for text, _ in seen[source]] for source in SENTENCES[:2]]
    assert [-each.score for each in found] == sorted(map(sum, itertools.product(*gaps)))[:4]
    assert found[0].text == " ".join(seen[source][0][0] for source in SENTENCES[:2])


def test_a_combination_that_leaves_a_sentence_out_comes_last():
    def part(*scored):
        return [Translation(text, score, [], []) for text, score in scored], Segment("x", [4])

    parts = [part(("A.", -2), ("", -1)), part(("B.", -1), ("C.", -5))]
    assert [each.text for each in join_segments(parts, 3, True)] == ["A. B.", "A. C.", "B."]


def test_models_of_both_directions_rerank_by_their_weights(trained, translator):
    trained(f"train --run back --reverse {MICRO} train.max_steps=2 search.max_len_b=2")
    folders = [str(trained.run(name) / "last") for name in ("mine", "back")]
    forward, backward = map(Translator.load, folders)
    options = {"rerank": folders, "rerank_weights": [0.5, 3], "own_weight": 2}
    found = translator.alternatives(SENTENCES, nbest=4, **options)
    lists = translator.alternatives(SENTENCES, nbest=4)
    for source, own, reranked in zip(SENTENCES, lists, found, strict=True):
        expected = {
            each.text: 2 * each.score
            + 0.5 * fmean(forward.log_probs([source], [each.text])[0])
            + 3 * fmean(backward.log_probs([each.text], [source])[0])
            for each in own
        }
        scores = {each.text: each.score for each in reranked}
        assert scores == pytest.approx(expected, abs=1e-3)
        assert list(scores.values()) == sorted(scores.values(), reverse=True)

    # A kept translation is made again once the model that reranked it has changed.
    shutil.copytree(folders[0], trained.root / "judge")
    trained("generate --run mine --rerank judge")
    assert "Translating" not in trained("score --run mine").stderr
    shutil.copytree(folders[1], trained.root / "judge", dirs_exist_ok=True)
    assert "Translating" in trained("score --run mine").stderr
    index = json.loads((trained.run("mine") / "translations/index.json").read_text())
    assert index["splits"]["test"]["search"] == {"rerank": ["judge"]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--rerank bleu", "bleu needs a reference"),
        ("--rerank comet-q", "Did you mean comet-qe?"),
        ("--rerank raw", "raw is not a model folder"),
        ("--rerank comet-qe --beam 1", "needs several candidates"),
        ("--rerank comet-qe --mbr 4", "--rerank cannot go with --mbr"),
        ("--rerank comet-qe --sampling --nbest 9", "--nbest 9 needs --beam 9"),
        ("--rerank comet-qe search.rerank_weights=[1,2]", "one number for each"),
        ("--rerank comet-qe search.metric_settings={comet-qe:{modle:x}}", "comet-qe.model?"),
        ("--mbr 4 --mbr-metric blue", "Did you mean bleu?"),
    ],
)
def test_what_cannot_rerank_is_refused_before_the_search(trained, options, message):
    told = trained.fails(f"generate {options}")
    assert message in told and "Translating" not in told


def test_a_translator_names_a_setting_that_has_no_effect(trained):
    translator = Translator.load(trained.run("mine") / "best")
    with pytest.warns(UserWarning, match="search.own_weight has no effect"):
        translator.translate(["A dog."], own_weight=3)
