"""Any metric serves scoring, significance and validation, whether it is a function or a class."""

import json
import subprocess
import sys

import pytest
import sacrebleu
import sentencepiece
from sacrebleu.tokenizers import tokenizer_spm

import nmt as library
from nmt.parts import Metric
from tests.helpers import MICRO, SEARCH_PATH, demo_lines, write_lines

SOURCE, REFERENCE = demo_lines("test.en")[:40], demo_lines("test.de")[:40]
A = [line.replace("der", "die") for line in REFERENCE]
B = [line.replace("ein ", "").replace("ist", "sind") for line in REFERENCE]
SHORTER = """
import nmt
from nmt.parts import Metric

@nmt.register("metric", "letters")
class Letters(Metric):
    needs_source, needs_reference, higher_is_better = True, False, False

    def __init__(self, scale: float = 1.0):
        self.scale = scale

    def load(self, device):
        with open("loads", "a") as stream:
            print(device, file=stream)

    def sentence_scores(self, texts):
        return [self.scale * len(h) / len(s) for h, s in zip(texts.hypotheses, texts.sources)]
"""


def compared(metric, **options):
    return library.compare([A, B], REFERENCE, metrics=[metric], source=SOURCE, **options)


def test_a_metric_of_statistics_gets_sacrebleus_own_intervals_and_p_values():
    @library.register("metric", "mine")
    class Mine(Metric):
        chrf = sacrebleu.CHRF()

        def statistics(self, texts):
            return self.chrf._extract_corpus_statistics(texts.hypotheses, texts.references)

        def from_totals(self, totals):
            return self.chrf._compute_score_from_stats(totals).score

    for test in ("bootstrap", "randomisation"):
        ours, theirs = (
            compared(name, overrides={"score.test": test}).scores[1][name]
            for name in ("mine", "chrf")
        )
        assert ours.score == pytest.approx(theirs.score)
        assert ours.figures == pytest.approx(theirs.figures)
    assert ours.signature == "plug-in|nrefs:1|ar:10000|seed:12345"
    assert theirs.signature.startswith("nrefs:1|ar:10000|seed:12345|case:mixed|")


def test_a_function_gets_an_interval_only_if_it_is_a_mean():
    @library.register("metric", "exact")
    def exact(hypotheses, references, config):
        return 100 * sum(map(str.__eq__, hypotheses, references[0])) / len(hypotheses)

    @library.register("metric", "words")
    def words(hypotheses, references, config):
        return len({word for line in hypotheses for word in line.split()})

    @library.register("metric", "gaps")
    def gaps(hypotheses, references, config):
        return library.Score("Gaps", 1 / (len(hypotheses) - 1), "mine")

    score = compared("exact").scores[1]["exact"]
    share = score.score / 100
    assert score.figures["ci"] == pytest.approx(196 * (share * (1 - share) / 40) ** 0.5, rel=0.15)
    assert 0 < score.figures["p_value"] <= 1
    for name in ("words", "gaps"):
        with pytest.warns(UserWarning, match=f"{name} has no intervals"):
            assert compared(name).scores[1][name].figures == {}


def test_a_faulty_metric_is_named():
    @library.register("metric", "short")
    class Short(Metric):
        def sentence_scores(self, texts):
            return [1.0]

    with pytest.raises(library.NmtError, match=r"metric short.*1 result for 40 sentences"):
        library.score(A, REFERENCE, metrics=["short"])


@pytest.mark.parametrize("devices", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_plugin_is_loaded_once_and_chooses_the_best_model(toy, devices):
    write_lines(toy.root / "ideas/letters.py", [SHORTER])
    toy(
        f"train --run a --user-dir ideas {MICRO} train.max_steps=12 train.validate_every=3 "
        f"train.devices={devices} search.max_len_b=5 optim.warmup_steps=3 "
        "train.best_metric=letters train.valid_metrics=[ter] score.parts.letters.scale=10"
    )
    assert (toy.root / "loads").read_text() == "cpu\n"
    log = {entry["step"]: entry for entry in toy.log("a") if "valid_ter" in entry}
    values = [entry["valid_letters"] for entry in log.values()]
    (run,) = json.loads(toy("runs --json").stdout)["runs"]
    assert log[run["best_step"]]["valid_letters"] == run["best"]["letters"] == min(values)
    assert 1 < max(values) > min(values)
    toy("score --user-dir ideas --split valid --split test --metric letters")
    assert (toy.root / "loads").read_text() == "cpu\n" * 2


def test_an_unknown_metric_stops_training_before_it_starts(toy):
    assert "Did you mean comet?" in toy.fails(f"train --run a {MICRO} train.best_metric=commet")
    assert not toy.run("a").exists()


def test_spbleu_is_bleu_on_the_pieces_of_sacrebleus_model(nmt, monkeypatch):
    def no_network(url, path):
        raise OSError("no network")

    monkeypatch.setattr(tokenizer_spm, "download_file", no_network)
    monkeypatch.setattr(tokenizer_spm, "SACREBLEU_DIR", str(nmt.root))
    write_lines(nmt.root / "hyp", B)
    write_lines(nmt.root / "ref", REFERENCE)
    command, path = "score --hyp hyp --ref ref --metric spbleu", "models/flores200sacrebleuspm"
    assert f"save it as {nmt.root / path}" in nmt.fails(command)

    (nmt.root / "models").mkdir()
    with (nmt.root / path).open("wb") as stream:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(REFERENCE), model_writer=stream, vocab_size=100, minloglevel=2
        )
    model = sentencepiece.SentencePieceProcessor(str(nmt.root / path))
    output, wanted = ([" ".join(model.encode(x, out_type=str)) for x in t] for t in (B, REFERENCE))
    expected = sacrebleu.corpus_bleu(output, [wanted], tokenize="none", force=True).score
    printed = nmt(command).stdout
    assert printed.startswith(f"spBLEU = {expected:.2f} ") and "|tok:flores200|" in printed
    assert f"{expected:.2f}" != f"{sacrebleu.corpus_bleu(B, [REFERENCE]).score:.2f}"


def test_sacrebleus_metrics_need_no_torch(nmt):
    write_lines(nmt.root / "a", A)
    write_lines(nmt.root / "b", B)
    code = (
        "import sys; sys.modules['torch'] = None; from nmt_cli.main import main; "
        "main('score --hyp a --hyp b --ref a'.split())"
    )
    command, env = [sys.executable, "-c", code], {"PYTHONPATH": SEARCH_PATH, "PYTHONUTF8": "1"}
    assert b"(p = " in subprocess.check_output(command, cwd=nmt.root, env=env)


def test_a_cached_score_is_that_of_the_metrics_present_settings():
    @library.register("metric", "scaled")
    class Scaled(Metric):
        fingerprint = "1"

        def __init__(self, factor: float = 1.0):
            self.factor = factor

        def sentence_scores(self, texts):
            return [self.factor * len(each) for each in texts.hypotheses]

    for factor in (1, 100):
        given = {"score.parts.scaled.factor": factor}
        scores = library.score(["abc"], ["abc"], metrics=["scaled"], overrides=given)
        assert scores["scaled"].score == 3 * factor
