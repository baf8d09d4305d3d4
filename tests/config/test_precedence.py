"""What the user chose beats what nmt picked. The expected values are read off conf/ by hand."""

import pytest
import yaml

import nmt as library
from nmt.config.resolve import CorpusSize, Layer, for_new_run
from tests.helpers import MICRO, demo_lines, write_lines

KEYS = ("optim.name", "optim.lr", "model.dropout", "train.max_epochs", "train.tokens_per_update")
MINE = """
defaults: [fast, _self_]
model: {dropout: 0.15}
optim: {name: adam, lr: 0.0007}
train: {tokens_per_update: 500}
"""


def resolved(given, pairs=None, folders=(), keys=KEYS):
    settings = for_new_run(given, folders, size=pairs and CorpusSize(pairs, 80))
    return [settings.values[key] for key in keys]


@pytest.mark.parametrize(
    ("given", "pairs", "expected"),
    [
        ({}, 300_000, [3, 0.005, 60]),
        ({}, 2_000_000, [3, 0.005, 60]),
        ({"presets.model": "transformer_small"}, 300_000, [6, 0.005, 60]),
        ({"presets.model": "transformer_base"}, 2_000_000, [6, 0.005, 60]),
        ({"optim.name": "adam"}, 300_000, [3, 0.002, 1000]),
        ({"optim.name": "adam"}, 2_000_000, [3, 0.001, 1000]),
    ],
)
def test_a_named_model_has_its_layers_and_a_named_optimizer_its_rate(given, pairs, expected):
    keys = "model.decoder_layers", "optim.lr", "optim.warmup_steps"
    assert resolved(given, pairs, keys=keys) == expected


def test_cut_text_gets_no_transforms():
    assert resolved({"subwords.algorithm": "none"}, 30_000, keys=["train.transforms"]) == [[]]


@pytest.mark.parametrize(
    ("given", "pairs", "expected"),
    [
        ({}, 500, ["muon", 0.01, 0.3, 40, 2000]),
        ({}, 3000, ["muon", 0.01, 0.2, 33, 1500]),
        ({}, 30_000, ["muon", 0.003, 0.15, 28, 3000]),
        ({"presets.recipe": "fast"}, 3000, ["muon", 0.01, 0.3, 20, 2000]),
        ({"presets.recipe": "fast"}, 30_000, ["muon", 0.01, 0.1, 8, 2000]),
        ({}, 300_000, ["muon", 0.005, 0.1, 10, 4000]),
        ({}, 5_000_000, ["muon", 0.005, 0.1, 5, 8000]),
        ({"presets.by_size": False}, 500, ["muon", 0.01, 0.1, 10, 2000]),
        ({"presets.recipe": "fast"}, 500, ["muon", 0.01, 0.3, 40, 2000]),
        ({"presets.recipe": "quality"}, 30_000, ["muon", 0.004, 0.2, 40, 5000]),
        ({"presets.recipe": "quality"}, 5000, ["muon", 0.008, 0.25, 31, 3000]),
        (
            {"presets.recipe": "quality", "presets.model": "transformer_tiny"},
            30_000,
            ["muon", 0.008, 0.25, 31, 3000],
        ),
        ({"presets.recipe": "paper"}, 30_000, ["adam", None, 0.1, None, 25_000]),
        ({"presets.recipe": "finetune"}, 30_000, ["adam", 0.0002, 0.1, 4, 2000]),
        ({"presets.model": "transformer_big"}, 500, ["adam", 0.0005, 0.3, 40, 8000]),
        ({"corpus.treebank": True}, 500, ["muon", 0.01, 0.1, 15, 2000]),
        ({"corpus.name": "multi30k-en-de"}, 29_000, ["muon", 0.01, 0.1, 4, 2000]),
        (
            {"corpus.name": "multi30k-de-en", "presets.recipe": "quality"},
            29_000,
            ["muon", 0.004, 0.2, 40, 5000],
        ),
        (
            {"corpus.name": "multi30k-en-de", "presets.recipe": "paper"},
            29_000,
            ["adam", 0.002, 0.1, 40, 4000],
        ),
        ({"corpus.name": "multi30k-en-de", "optim.lr": 0.5}, 29_000, ["muon", 0.5, 0.1, 4, 2000]),
    ],
    ids=str,
)
def test_the_built_in_presets(given, pairs, expected):
    assert resolved(given, pairs) == expected


def test_a_presets_own_values_beat_all_that_it_inherits_and_the_defaults_by_size(tmp_path):
    write_lines(tmp_path / "recipe/mine.yaml", [MINE])
    write_lines(tmp_path / "recipe/short.yaml", ["{defaults: [quality], train: {max_steps: 7}}"])
    assert resolved({"presets.recipe": "mine"}, 500, [tmp_path]) == ["adam", 0.0007, 0.15, 40, 500]
    limits = ("train.max_steps", "train.max_epochs")
    assert resolved({"presets.recipe": "short"}, 500, [tmp_path], limits) == [7, None]


def test_a_named_model_beats_a_picked_recipe_but_not_a_named_one(tmp_path):
    model = "{defaults: [transformer_tiny], pre_norm: false, dropout: 0.2}"
    write_lines(tmp_path / "model/post.yaml", [model])
    given, keys = {"presets.model": "post"}, ("model.pre_norm", "model.dropout")
    assert resolved(given, 500, [tmp_path], keys) == [False, 0.2]
    assert resolved(given | {"presets.recipe": "quality"}, 500, [tmp_path], keys) == [True, 0.25]


def test_a_recipe_may_name_a_model_unless_the_corpus_or_the_user_does(tmp_path):
    mine = "{defaults: [fast], presets: {model: transformer_small}}"
    write_lines(tmp_path / "recipe/mine.yaml", [mine])
    write_lines(tmp_path / "corpus/news.yaml", ["presets: {model: transformer_base}"])
    for given, width in [
        ({}, 256),
        ({"corpus.name": "news"}, 512),
        ({"presets.model": "transformer_tiny"}, 128),
    ]:
        chosen = given | {"presets.recipe": "mine"}
        assert resolved(chosen, 500, [tmp_path], ["model.d_model"]) == [width]


def test_a_corpus_preset_may_ask_for_the_sizes_or_bring_its_own(tmp_path):
    asks = "{defaults: [_default], subwords: {vocab_size: 1234}}"
    write_lines(tmp_path / "corpus/asks.yaml", [asks])
    write_lines(tmp_path / "corpus/own.yaml", ["for_size: {0: {optim: {lr: 0.3}}, 900: {seed: 2}}"])
    keys = ("subwords.vocab_size", "train.max_epochs", "optim.lr", "seed")
    assert resolved({"corpus.name": "asks"}, 500, [tmp_path], keys) == [1234, 40, 0.01, 1]
    assert resolved({"corpus.name": "own"}, 500, [tmp_path], keys) == [8000, 10, 0.3, 1]


def test_a_users_values_for_a_recipe_apply_to_that_recipe_alone(tmp_path):
    mine = "{defaults: [_default], for_recipe: {fast: {train: {max_epochs: 3}}}}"
    write_lines(tmp_path / "corpus/mine.yaml", [mine])
    given, keys = {"corpus.name": "mine"}, ("presets.recipe", "train.max_epochs")
    assert resolved(given, 500, [tmp_path], keys) == ["fast", 3]
    assert resolved(given, 3000, [tmp_path], keys) == ["low_resource", 33]


def test_values_for_the_recipe_the_model_and_the_size_win_in_that_order_and_may_nest(tmp_path):
    mine = """
    optim: {lr: 0.1, beta1: 0.1, beta2: 0.1, eps: 0.1}
    for_size: {0: {optim: {eps: 0.4}}}
    for_model:
      transformer_tiny:
        optim: {beta2: 0.3, eps: 0.3}
        for_recipe: {paper: {optim: {beta2: 0.5}}}
    for_recipe: {fast: {optim: {beta1: 0.2, beta2: 0.2, eps: 0.2}}}
    """
    write_lines(tmp_path / "corpus/mine.yaml", [mine])
    given, keys = {"corpus.name": "mine"}, [f"optim.{k}" for k in ("lr", "beta1", "beta2", "eps")]
    assert resolved(given, 500, [tmp_path], keys) == [0.1, 0.2, 0.3, 0.4]
    paper = given | {"presets.recipe": "paper"}
    assert resolved(paper, 500, [tmp_path], keys) == [0.1, 0.1, 0.5, 0.4]


def test_a_larger_model_keeps_its_dropout_on_a_small_corpus():
    given = {"presets.model": "transformer_base", "presets.recipe": "paper"}
    assert resolved(given, 5000, keys=["model.dropout"]) == [0.1]


def test_the_length_penalty_of_a_model_to_fine_tune_does_not_stop_the_pick():
    start = Layer("the model", {"search.lenpen": 1.0})
    assert for_new_run({"presets.recipe": "fast"}, [], start=start).config.train.pick_lenpen


def test_only_the_fast_recipe_drops_the_tiny_models_dropout_on_much_text(tmp_path):
    keys = ("model.dropout", "train.tokens_per_update")
    assert resolved({}, 79_999, [tmp_path], keys) == [0.1, 2000]
    assert resolved({}, 80_000, [tmp_path], keys) == [0.0, 4000]
    assert resolved({"presets.recipe": "quality"}, 80_000, [tmp_path], keys) == [0.25, 3000]
    assert resolved({"presets.recipe": "paper"}, 80_000, [tmp_path], keys)[0] == 0.1
    assert resolved({"presets.model": "transformer_base"}, 80_000, [tmp_path], keys) == [0.1, 8000]


def test_a_stored_run_keeps_the_row_of_a_recipes_own_table(toy):
    recipe = "{defaults: [fast], optim: {lr: 0.004}, for_size: {0: {optim: {lr: 0.005}}}}"
    write_lines(toy.root / "mine/recipe/mine.yaml", [recipe])
    toy(f"train --run a --config-dir mine recipe=mine {MICRO} train.max_hours=1e-9")
    again = yaml.safe_load(toy("train --run a --config-dir mine --print-config").stdout)
    assert again["optim"]["lr"] == 0.005


def test_a_stored_run_sees_an_edit_to_its_row_even_after_the_corpus_has_shrunk(toy):
    recipe = "{defaults: [fast], for_size: {0: {optim: {lr: 0.1}}, 100: {optim: {lr: %s}}}}"
    write_lines(toy.root / "mine/recipe/mine.yaml", [recipe % 0.005])
    toy(f"train --run a --config-dir mine recipe=mine {MICRO} train.max_hours=1e-9")
    for lang in ("en", "de"):
        write_lines(toy.root / f"raw/train.{lang}", demo_lines(f"train.{lang}")[:50])
    toy("prepare toy")
    write_lines(toy.root / "mine/recipe/mine.yaml", [recipe % 0.006])
    again = yaml.safe_load(toy("train --run a --config-dir mine --print-config").stdout)
    assert again["optim"]["lr"] == 0.006


def test_a_corpus_that_train_prepares_gets_the_settings_for_its_size(toy):
    recipe = "{defaults: [fast], for_size: {100: {optim: {lr: 0.005}}}}"
    write_lines(toy.root / "mine/recipe/mine.yaml", [recipe])
    command = f"train --corpus demo-en-de --run a --config-dir mine recipe=mine {MICRO}"
    toy(f"{command} train.max_hours=1e-9")
    assert yaml.safe_load((toy.run("a") / "config.yaml").read_text())["optim"]["lr"] == 0.005


def test_each_value_shows_where_it_came_from(toy):
    write_lines(toy.root / "mine/recipe/mine.yaml", [MINE])
    command = "train --config-dir mine recipe=mine seed=3"
    shown = toy(f"{command} --print-config --show-origin").stdout
    origins = {line.partition(":")[0]: line.rpartition("# ")[2] for line in shown.splitlines()}
    expected = {
        "seed": "given",
        "optim.beta1": "default",
        "presets.model": "picked by nmt",
        "optim.lr": str(toy.root / "mine/recipe/mine.yaml"),
        "optim.schedule": "conf/recipe/fast.yaml",
        "model.d_model": "conf/model/transformer_tiny.yaml",
        "train.max_epochs": "conf/corpus/_default.yaml, for 0 pairs or more",
        "subwords.vocab_size": "kept with the corpus",
    }
    assert {key: origins[key] for key in expected} == expected
    place = {"workdir": toy.root, "config_dirs": toy.root / "mine"}
    settings = library.resolve_config(overrides={"recipe": "mine", "seed": 3}, **place)
    assert yaml.safe_load(shown) == settings.values


def test_a_stored_run_keeps_what_its_size_gave_it_when_presets_are_read_again(toy):
    write_lines(toy.root / "mine/recipe/mine.yaml", ["{defaults: [fast], optim: {lr: 0.004}}"])
    toy(f"train --run a --config-dir mine recipe=mine {MICRO} train.max_hours=1e-9")
    stored = yaml.safe_load((toy.run("a") / "config.yaml").read_text())
    assert (stored["optim"]["lr"], stored["train"]["max_epochs"]) == (0.004, 40)
    again = yaml.safe_load(toy("train --run a --config-dir mine --print-config").stdout)
    assert again | {"format_version": 4} == stored


def fine_tuning(given, folders=(), **architecture):
    values = {f"model.{key}": value for key, value in architecture.items()}
    start = Layer("the model", values | {"model.dropout": 0.05, "search.beam": 5})
    return for_new_run(given, folders, size=CorpusSize(3000, 80), start=start)


TINY = {"d_model": 128, "d_ff": 256, "encoder_layers": 4, "decoder_layers": 4}
BASE = {"d_model": 512, "d_ff": 2048, "encoder_layers": 6, "decoder_layers": 6}


@pytest.mark.parametrize(
    ("recipe", "shape", "expected"),
    [
        (None, TINY, ["adam", 0.0002, 0.05, 6, 500]),
        ("fast", TINY, ["muon", 0.01, 0.05, 20, 2000]),
        ("fast", TINY | {"d_model": 32, "decoder_layers": 1}, ["muon", 0.01, 0.05, 20, 2000]),
        ("fast", BASE, ["adam", 0.001, 0.05, 20, 8000]),
        ("quality", TINY, ["muon", 0.008, 0.25, 31, 3000]),
        ("quality", TINY | {"d_model": 256, "d_ff": 512}, ["muon", 0.004, 0.2, 40, 5000]),
    ],
)
def test_a_named_recipe_holds_in_fine_tuning(recipe, shape, expected):
    values = fine_tuning({"presets.recipe": recipe} if recipe else {}, **shape).values
    assert [values[key] for key in KEYS] == expected
    assert (values["model.pre_norm"], values["presets.model"]) == (False, None)


def test_a_users_presets_hold_in_fine_tuning_or_are_named(tmp_path):
    mine = (
        "{defaults: [finetune, _self_], model: {dropout: 0.2, pre_norm: true}, search: {beam: 2}}"
    )
    write_lines(tmp_path / "recipe/mine.yaml", [mine])
    write_lines(tmp_path / "corpus/a.yaml", ["{presets: {recipe: mine}, for_size: {0: {seed: 4}}}"])
    settings = fine_tuning({"corpus.name": "a"}, [tmp_path], **TINY, pre_norm=False)
    keys = ("presets.recipe", "model.dropout", "search.beam", "seed", "model.pre_norm")
    assert [settings.values[key] for key in keys] == ["mine", 0.2, 2, 4, False]
    (warning,) = settings.passed_over
    assert warning.startswith(f"model.pre_norm in {tmp_path}/recipe/mine.yaml has no effect")

    write_lines(tmp_path / "corpus/b.yaml", ["presets: {model: transformer_big, recipe: paper}"])
    settings = fine_tuning({"corpus.name": "b"}, [tmp_path], **TINY)
    assert settings.config.presets.recipe == "finetune"
    assert [each.split()[0] for each in settings.passed_over] == ["presets.model", "presets.recipe"]


def test_what_a_user_wrote_in_a_recipe_beats_a_built_in_corpus(tmp_path):
    write_lines(
        tmp_path / "recipe/mine.yaml", ["{defaults: [fast, _self_], train: {max_epochs: 2}}"]
    )
    given = {"corpus.name": "demo-en-de", "presets.recipe": "mine"}
    keys = ("train.max_epochs", "train.max_steps", "train.tokens_per_update")
    assert resolved(given, 3000, [tmp_path], keys) == [2, None, 600]
    assert not for_new_run(given, [tmp_path]).passed_over


@pytest.mark.parametrize(
    ("given", "pairs", "has_them"),
    [
        ({}, 9999, False),
        *(({}, pairs, True) for pairs in (10_000, 50_000, 80_000, 200_000, 1_000_000)),
        ({"presets.recipe": "quality"}, 30_000, True),
        *(({"presets.recipe": name}, 30_000, False) for name in ("paper", "student", "finetune")),
        ({"corpus.treebank": True}, 30_000, False),
        ({"corpus.name": "multi30k-en-de"}, 29_000, False),
    ],
    ids=str,
)
def test_the_users_own_text_gets_transforms_once_it_is_large_enough(given, pairs, has_them):
    expected = ["title_case", "typos", "drop_final_stop"] if has_them else []
    assert resolved(given, pairs, keys=["train.transforms"]) == [expected]
