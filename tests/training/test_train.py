"""Test `nmt train` when nothing goes wrong."""

import json
import math

import pytest
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from nmt.data.flow import Flow
from tests.helpers import MICRO, demo_lines, write_demo, write_lines


def test_the_model_learns_and_validation_bleu_is_what_score_gives(trained):
    log = trained.log("mine")
    assert log[0]["loss"] == pytest.approx(math.log(700), abs=1.5)
    assert log[-1]["loss"] < 1.8 and log[-1]["valid_bleu"] > 50
    assert log[-1]["valid_perplexity"] == pytest.approx(math.exp(log[-1]["valid_loss"]))
    assert log[-1]["target_tokens"] == pytest.approx(300 * 400, rel=0.02)
    trained("generate --model runs/mine/last --split valid --beam 1 --output out")
    scores = json.loads(trained("score --hyp out --ref raw/valid.de --json").stdout)
    assert scores["bleu"]["score"] == log[-1]["valid_bleu"]


def test_what_a_run_keeps_and_records(trained):
    run = trained.run("mine")
    # Step 100 is kept because it was the second best at step 280.
    assert trained.checkpoints("mine") == [100, 200, 260, 280, 300]
    resumable = sorted(path.parent.name for path in run.glob("checkpoints/*/trainer.safetensors"))
    assert resumable == ["step-0000280", "step-0000300"]
    assert trained.weights("mine") == trained.weights("mine", "checkpoints/step-0000300")
    best = max(trained.log("mine"), key=lambda entry: entry.get("valid_bleu", -1))["step"]
    assert trained.weights("mine", "best") == trained.weights(
        "mine", f"checkpoints/step-{best:07d}"
    )

    assert yaml.safe_load((run / "config.yaml").read_text())["model"]["d_model"] == 48
    record = trained.record("mine")
    assert record["finished"] and "train.max_steps=300" in record["stopped"]
    assert {"nmt", "torch", "sentencepiece"} <= set(record["starts"][0]["versions"])
    events = EventAccumulator(str(run / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("valid/bleu")] == [100, 200, 300]


def test_missing_stages_run_by_themselves(nmt):
    result = nmt(f"train --corpus demo-en-de {MICRO} train.max_steps=1 search.max_len_b=1")
    assert result.stdout == ""
    for part in ("Using the run demo-en-de-transformer_tiny", "800 pieces", "Next: nmt average"):
        assert part in result.stderr


def test_epochs_see_every_token_once(toy):
    toy(f"train --run a {MICRO} train.max_epochs=3")
    (description,) = (toy.root / "data/toy").glob("*/tokens-*/tokens.json")
    tokens = json.loads(description.read_text())["splits"]["train"]["target"]["tokens"]
    assert (toy.log("a")[-1]["target_tokens"], toy.log("a")[-1]["epoch"]) == (3 * tokens, 3)


def test_early_stopping_counts_across_a_restart(toy):
    # At this rate the weights do not move, so no validation beats the first.
    command = f"train --run a {MICRO} recipe=paper optim.lr=1e-30 train.validate_every=2"
    toy(f"{command} train.patience=3 train.max_steps=4")
    assert "at step 8: the loss did not improve" in toy(f"{command} train.max_steps=50").stderr
    assert toy.weights("a", "best") == toy.weights("a", "checkpoints/step-0000002")
    assert "Nothing to do" in toy(command).stderr


def test_checkpoints_by_minutes(toy):
    toy(f"train --run a {MICRO} train.max_steps=4 train.save_every=null train.save_minutes=1e-9")
    toy(f"train --run b {MICRO} train.max_steps=4 train.save_every=null train.save_minutes=60")
    assert (toy.checkpoints("a"), toy.checkpoints("b")) == ([1, 2, 3, 4], [4])


def test_a_corpus_without_validation_trains_and_translates(toy):
    toy("prepare bare -s en -t de --train raw/train holdout.valid=0 holdout.test=0")
    assert "no validation set" in toy.fails(f"train {MICRO} train.patience=2")
    assert "no best model" in toy(f"train {MICRO} train.max_steps=1").stderr
    assert "/last" in toy("generate -i -", "A dog.").stderr
    assert "no test split" in toy.fails("generate")


def test_corpora_are_mixed_by_weight_and_share_a_vocabulary(toy):
    write_lines(toy.root / "extra.en", ["<bt> xylophone"] * 40)
    write_lines(toy.root / "extra.de", ["Xylophon"] * 40)
    toy("prepare extra -s en -t de --train extra cleaning.drop_duplicates=false")
    toy(f"train --corpus toy --run a {MICRO} train.max_epochs=1 'train.mix={{extra:2.5}}'")
    main, extra = (
        json.loads((toy.root / folder / "tokens.json").read_text())["splits"]["train"]["target"]
        for folder in toy.record("a")["tokens"]
    )
    assert extra["tokens"] == 40 * 2  # The word got a piece of its own.
    assert toy.log("a")[-1]["target_tokens"] == main["tokens"] + 2.5 * extra["tokens"]
    assert "Did you mean extra?" in toy.fails(f"train --run b {MICRO} 'train.mix={{extr:1}}'")


def test_subword_sampling_segments_each_epoch_anew(toy):
    toy(f"train --run plain {MICRO} train.max_epochs=1")
    toy(f"train --run a {MICRO} train.max_epochs=2 train.log_every=1 train.subword_sampling=0.2")
    first, both = (entry["target_tokens"] for entry in toy.log("a") if entry["epoch"] in (1, 2))
    assert toy.log("plain")[-1]["target_tokens"] < first != both - first


def test_fine_tuning_starts_afresh_from_the_models_weights_and_subwords(trained):
    write_demo(trained.root / "new", train=200, valid=10)
    for name in ("train.de", "valid.de"):  # In the new domain, dogs have another name.
        text = (trained.root / "new" / name).read_text("utf-8")
        (trained.root / "new" / name).write_text(text.replace("Hund", "Katz"), "utf-8")
    trained("prepare new -s en -t de --train new/train --valid new/valid")
    command = "train --init-from runs/mine/best train.max_steps=30 train.validate_every=10"
    assert "model.d_ff: 96 -> 8" in trained.fails(f"{command} model.d_ff=8")
    trained(f"{command} model.dropout=0 optim.lr=0.003")

    start, *log = trained.log("new-finetuned")
    assert start["step"] == 0 and log[0]["step"] == 1 and log[-1]["loss"] < log[0]["loss"] < 2.5
    assert trained.record("new-finetuned")["vocabulary"] == trained.record("mine")["vocabulary"]
    config = yaml.safe_load((trained.run("new-finetuned") / "config.yaml").read_text())
    assert (config["optim"]["name"], config["model"]["pre_norm"]) == ("adam", True)
    trained.run("mine").rename(trained.root / "elsewhere")
    assert "from step 30" in trained(f"{command} train.max_steps=31").stderr


def test_over_long_sentences_are_dealt_with_before_step_one(toy):
    for name in ("train.en", "train.de", "valid.en", "valid.de", "test.en", "test.de"):
        lines = demo_lines(name)
        write_lines(toy.root / "raw" / name, [*lines[:60], " ".join(lines[:8])])
    limits = "model.positions=learned model.max_positions=64 train.max_tokens=10"
    errors = toy(f"train {MICRO} train.max_steps=2 {limits}").stderr
    before_training = errors[: errors.index("Training ")]
    assert "Leaving out 1 pair of toy" in before_training
    assert "validation loss leaves out 1 pair" in before_training
    assert toy("generate --beam 1").stdout.count("\n") == 61
    assert "Every training pair" in toy.fails(f"train --run b {MICRO} train.max_length=2")


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_mixed_precision_follows_the_float32_curve(toy, precision):
    command = f"train {MICRO} model.dropout=0 train.max_steps=8 train.log_every=1"
    toy(f"{command} --run exact train.precision=float32")
    toy(f"{command} --run mixed train.precision={precision}")
    exact, mixed = ([entry["loss"] for entry in toy.log(run)] for run in ("exact", "mixed"))
    assert mixed != exact and mixed == pytest.approx(exact, abs=0.05)


def test_a_run_says_that_its_precision_has_changed_and_that_fp16_is_slow_on_a_cpu(toy):
    first = toy(f"train --run a {MICRO} train.max_steps=1 train.precision=float32").stderr
    second = toy("train --run a train.max_steps=2 train.precision=fp16").stderr
    for message in ("Until now, this run trained in float32.", "slower in fp16"):
        assert message in second and message not in first


@pytest.mark.slow
def test_a_compiled_model_follows_the_eager_curve(toy):
    command = f"train {MICRO} model.dropout=0 train.max_steps=8 train.log_every=1"
    command += " train.precision=float32"
    toy(f"{command} --run eager")
    toy(f"{command} --run compiled train.compile=true")
    eager, compiled = ([entry["loss"] for entry in toy.log(run)] for run in ("eager", "compiled"))
    assert compiled == pytest.approx(eager, abs=1e-3)


@pytest.mark.parametrize("how", ["epochs=1", "share=0.6"])
def test_the_first_epochs_can_go_both_ways(nmt, monkeypatch, how):
    write_demo(nmt.root, train=60, valid=2)
    nmt("prepare mine -s en -t de --train train --valid valid holdout.test=0")
    seen, update = [], Flow.update

    def watched(data, step):
        batch, decode = update(data, step), data.vocabulary.source.decode
        epoch = (step - 1) // data.segments[0].updates
        seen.extend((epoch, *(decode(side[n]) for side in batch.sides)) for n in range(len(batch)))
        return batch

    monkeypatch.setattr(Flow, "update", watched)
    nmt(f"train {MICRO} train.max_epochs=2 train.both_ways_{how} search.max_len_b=2")
    nmt("train train.max_epochs=6")
    files = [(nmt.root / f"data/mine/train.{code}").read_text("utf-8") for code in ("en", "de")]
    pairs = set(zip(*map(str.splitlines, files), strict=True))
    first, second, third = ({(s, t) for epoch, s, t in seen if epoch == n} for n in (0, 1, 2))
    assert second == third == pairs and 15 < len(first - pairs) < 45
    assert (first & pairs) | {(t, s) for s, t in first - pairs} == pairs
    nmt("prepare both --join mine --both-ways")
    assert "told its languages" in nmt.fails("train train.both_ways_epochs=1")
    one_step = f"train {MICRO} train.max_steps=1 search.max_len_b=2"
    assert "several directions" in nmt(f"{one_step} train.both_ways_share=0.5").stderr


@pytest.mark.parametrize(
    ("other", "said", "epochs"),
    [
        ("", "both ways for the first 2 epochs", 2),
        ("train.both_ways_share=0.2", "it is under an epoch", 0),
        ("train.patience=3", "no effect, since with train.patience", 0),
        ("subwords.tags=[FORMAL]", "no effect, since the sources have tags", 0),
    ],
)
def test_a_share_of_a_run_goes_both_ways_or_the_user_is_told(toy, other, said, epochs):
    share = "" if "share" in other else "train.both_ways_share=0.5"
    whole_epochs = "train.max_epochs=4 train.tokens_per_update=100000 search.max_len_b=2"
    settings = " ".join(each for each in MICRO.split() if "tokens_per_update" not in each)
    assert said in toy(f"train --run a {settings} {whole_epochs} {share} {other}").stderr
    assert json.loads((toy.root / "runs/a/run.json").read_text())["both_ways_epochs"] == epochs
