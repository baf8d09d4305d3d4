import shutil
from collections import Counter

import numpy as np
import pytest
import sacrebleu
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from nmt import Translator
from nmt.config.sections.train import TrainConfig
from nmt.data.flow import Flow
from nmt.training.checkpoints import Progress, Validation
from tests.helpers import MICRO, Cli
from tests.interop.stand_ins import make_marian
from tests.three_languages import language_of, rows, write_rows, write_three

TRAIN = f"train {MICRO} search.max_len_b=2"


@pytest.fixture
def seen(monkeypatch):
    """The pairs of each update as the model gets them: language tokens, source, target."""
    pairs, update = [], Flow.update

    def spy(data, step):
        batch, tokenizer = update(data, step), data.vocabulary.source
        if step > len(pairs):
            rows = range(len(batch))
            pairs.append([describe(tokenizer, batch.source[n], batch.target[n]) for n in rows])
        return batch

    def describe(tokenizer, *sides):
        codes = {index: code for code, index in tokenizer.language_ids.items()}
        tokens = tuple(codes.get(ids[0]) for ids in sides)
        texts = (tokenizer.decode([i for i in ids if i not in codes]) for ids in sides)
        return tokens, *texts

    monkeypatch.setattr(Flow, "update", spy)
    return pairs


@pytest.mark.parametrize("placement", ["source_tag", "both_sides"])
def test_an_epoch_has_each_pair_once_with_its_language_tokens(three, seen, placement):
    three("prepare x --both-ways")
    three(f"{TRAIN} train.max_epochs=1 train.language_tokens={placement}")
    expected = [
        (
            (target, None) if placement == "source_tag" else (source, target),
            row[source],
            row[target],
        )
        for source, target in [("en", "de"), ("en", "fr"), ("de", "en"), ("fr", "en")]
        for row in rows(count=60)
    ]
    assert Counter(pair for update in seen for pair in update) == Counter(expected)


@pytest.fixture
def uneven(nmt):
    """Two corpora, of 160 and of 10 pairs."""
    write_three(nmt.root / "raw", valid=3, test=3)
    for name, code, count in (("large", "de", 160), ("small", "fr", 10)):
        write_rows(nmt.root / name, rows(count=count))
        nmt(f"prepare {name} -s en -t {code} --train {name} --valid raw/valid --test raw/test")
    return nmt


@pytest.mark.parametrize(("temperature", "french"), [(1, 10), (2, 34), (4, 57)])
def test_directions_are_drawn_by_their_share_to_the_power_of_one_over_t(
    uneven, seen, temperature, french
):
    """At T = 2 the odds are 4 to 1, and at T = 4 they are 2 to 1. An epoch has 170 pairs."""
    uneven(
        f"{TRAIN} --corpus large --corpus small train.max_epochs=1 subwords.vocab_size=420 "
        f"train.direction_temperature={temperature}"
    )
    targets = Counter(language_of(target) for update in seen for *_, target in update)
    assert targets == {"fr": french, "de": 170 - french}


@pytest.mark.slow
def test_the_loss_curve_does_not_depend_on_the_number_of_processes(three):
    command = f"{TRAIN} model.dropout=0 train.max_steps=12 train.log_every=1"
    three(f"{command} --run one")
    three(f"{command} --run two --devices 2")
    for key in ("target_tokens", "loss", "valid_loss/en-de", "valid_loss/en-fr"):
        one, two = ([e[key] for e in three.log(run) if key in e] for run in ("one", "two"))
        assert one and two == pytest.approx(one, abs=5e-3)


def test_each_direction_is_validated_as_a_user_would_score_it(many):
    entry, translator = many.log("many")[-1], Translator.load(many.run("many") / "last")
    directions = ["en-de", "en-fr", "de-en", "fr-en"]
    for direction in directions:
        source, target = direction.split("-")
        sources, references = ([row[code] for row in rows("valid", 5)] for code in (source, target))
        found = translator.translate(sources, source_lang=source, target_lang=target, beam=1)
        for metric, plain in (("bleu", sacrebleu.corpus_bleu), ("chrf", sacrebleu.corpus_chrf)):
            expected = plain(found, [references]).score
            assert entry[f"valid_{metric}/{direction}"] == pytest.approx(expected, abs=0.01)
    assert entry["valid_chrf"] == pytest.approx(
        np.mean([entry[f"valid_chrf/{d}"] for d in directions])
    )
    tags = EventAccumulator(str(many.run("many") / "tensorboard")).Reload().Tags()["scalars"]
    assert {"valid/bleu", "valid/bleu/de-en", "valid/loss/en-fr"} <= set(tags)


@pytest.mark.parametrize("targets", ["de", "de,fr"])
def test_best_and_patience_follow_the_named_set(nmt, targets):
    """`noise` has nothing to do with the training text, so its loss soon rises."""
    write_three(nmt.root / "raw", train=60, valid=4)
    write_rows(nmt.root / "odd", [{"en": "q x", "de": "§ ¶ § ¶ ¤", "fr": "¶ ¤ § ¤"}])
    nmt(f"prepare x -s en -t {targets} --train raw/train --valid near=raw/valid --valid noise=odd")
    command = f"{TRAIN} train.max_steps=40 train.validate_every=4 train.best_metric=loss"
    for name in ("near", "noise"):
        nmt(f"{command} train.patience=3 train.best_set={name} --run {name}")
        log = [entry for entry in nmt.log(name) if "valid_loss" in entry]
        losses = [sum(v for k, v in e.items() if k.startswith(f"valid_loss/{name}")) for e in log]
        best = log[int(np.argmin(losses))]["step"]
        assert log[-1]["step"] == min(40, best + 3 * 4)
        assert (nmt.weights(name, "best") == nmt.weights(name)) == (name == "near")
    assert "noise" in nmt.fails(f"{command} --run other train.best_set=noize")


@pytest.mark.parametrize(
    ("metric", "name", "step"),
    [
        ("score", None, 1),
        ("bleu", "en-fr", 2),
        ("chrf", None, 3),
        ("chrf", "law/en-de", 1),
        ("loss", "law", 2),
    ],
)
def test_the_mean_or_a_named_set_decides(metric, name, step):
    figures = {1: [(5, 40, 60), (5, 10, 10)], 2: [(1, 10, 10), (6, 20, 20)], 3: [(3, 1, 50)] * 2}

    def validation(step):
        own = (dict(zip(("loss", "score", "chrf"), each, strict=True)) for each in figures[step])
        return Validation(step, 0, 0, dict(zip(("law/en-de", "news/en-fr"), own, strict=True)))

    progress = Progress(validations=list(map(validation, figures)))
    assert progress.ranking(TrainConfig(best_metric=metric, best_set=name))[0].step == step


def test_a_model_fine_tuned_in_one_direction_keeps_the_others(many):
    for split in ("train", "valid"):  # The corpus spells its code in another way.
        own = [row | {"fra": row["fr"]} for row in rows(split, 8)]
        write_rows(many.root / split, own, ("en", "fra"))
    many("prepare one -s en -t fra --train train --valid valid")
    many("train --run tuned --init-from runs/many/best train.max_steps=2 optim.warmup_steps=900")
    translator = Translator.load(many.run("tuned") / "last")
    assert translator.directions == [("en", "de"), ("en", "fr"), ("de", "en"), ("fr", "en")]
    for code in ("de", "fr"):
        (found,) = translator.translate(["The dog sees the ball."], target_lang=code)
        assert language_of(found) == code
    assert many.log("tuned")[1]["nll"] < 2.5  # With German's token, French would cost far more.
    many(
        "train --run new --init-from runs/many/best --corpus czech corpus.source_lang=en "
        "corpus.target_lang=cs corpus.train_source=train.en corpus.train_target=train.fra "
        "train.max_steps=1 --related cs=fr"
    )
    start = Translator.load(many.run("new") / "start")
    assert start.directions == [*translator.directions, ("en", "cs")]
    assert language_of(start.translate(["The dog sees the ball."], target_lang="cs")[0]) == "fr"


def test_a_model_without_language_tokens_cannot_be_given_several_targets(three):
    make_marian(three.root / "opus")
    three("import opus -o ours")
    assert "cannot learn to choose among de, fr" in three.fails("train --init-from ours")


def test_an_opus_mt_model_is_fine_tuned_with_its_own_tags(nmt, seen):
    write_rows(nmt.root / "a", [row | {"fr": "ein"} for row in rows("test", 20)])
    nmt("prepare x -s en -t de,fr --train a cleaning.max_ratio=null holdout.valid=0 holdout.test=0")
    make_marian(nmt.root / "opus", tags=[">>deu<<", ">>fra<<", ">>nld<<"])
    nmt("import opus -o ours")
    nmt("train --run a --init-from ours train.max_epochs=1 search.max_len_b=2")
    tags = {(tokens[0], target == "ein") for update in seen for tokens, _, target in update}
    assert tags == {("deu", False), ("fra", True)}
    assert Translator.load(nmt.run("a") / "last").directions == [("en", "deu"), ("en", "fra")]


def test_a_joined_run_moves_with_its_workspace_and_follows_its_corpora(uneven, tmp_path_factory):
    command = f"{TRAIN} --corpus large --corpus small --run a subwords.vocab_size=420"
    uneven(f"{command} train.max_steps=1")
    moved = Cli(shutil.copytree(uneven.root, tmp_path_factory.mktemp("moved") / "w"))
    assert "Finished at step 2" in moved(f"{command} train.max_steps=2").stderr
    write_rows(uneven.root / "small", rows(count=20))
    uneven("prepare small")
    assert "en-fr: 20 train" in uneven("prepare large+small").stderr


def test_two_varieties_cannot_be_fine_tuned_onto_one_token(three):
    three(f"{TRAIN} --run a train.max_steps=1")
    own = [row | {"fr-CA": f"{row['fr']}!"} for row in rows(count=9)]
    write_rows(three.root / "two", own, ("en", "fr", "fr-CA"))
    three("prepare two -s en -t fr,fr-CA --train two")
    assert "both en-fr and en-fr-CA" in three.fails("train --init-from runs/a/last")
