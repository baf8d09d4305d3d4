"""Each option, key, preset value and glossary row takes effect, or the user is told of it."""

import ast
import inspect
import json
import shutil
import textwrap

import click
import pytest
import yaml

import nmt as library
from nmt.config.settings import Config
from nmt.config.validation import settings_of
from nmt.model.folder import ModelFolder
from nmt_cli.main import main
from tests.corpus.common import DEMO, pairs_of, prepare, write_pairs
from tests.formats.forms import workbook, write_files
from tests.helpers import MICRO, Cli, demo_lines, write_demo, write_lines
from tests.interop.stand_ins import make_marian

SHORT = "train.max_steps=1 search.max_len_b=2"
OPTIONS = [
    pytest.param(name, option, id=f"{name} {option.opts[-1]}")
    for name, command in main.commands.items()
    for option in command.params
    if isinstance(option, click.Option)
]
FUNCTIONS = "prepare bpe binarize train average generate score compare log_probs attention"
FUNCTIONS = [
    *FUNCTIONS.split(),
    "score_table",
    "evaluate",
    "import_model",
    "export_model",
    "sweep",
    "list_runs",
    "distill",
    "translate",
    "serve",
    "align",
    "corpora",
]
REQUIRED = {
    "import": ["c.pt", "--output new"],
    "export": ["--format ctranslate2", "--output new"],
    "attention": ["Hi"],
    "translate": ["a.po", "--output b.po"],
    "distill": ["--teacher old"],
    "align": ["a b", "--output c.tsv"],
    "corpora": ["--source-lang en", "--target-lang yo"],
}
# These only choose how a result is shown, which the tests of each command cover.
DISPLAYS = {"print_config", "show_origin", "as_json", "markdown", "by_sentence", "by_length"}


def two_values(option, folder):
    if isinstance(option.type, click.Choice):
        return option.type.choices[-2:]
    if "|" in (option.metavar or "") and option.metavar.islower():
        return option.metavar.split("|")[-2:]
    if option.name in ("related", "factors"):
        return "gsw=de", "wa=fr"
    if option.name == "encoding":
        return "cp1252", "cp1251"
    if option.type is click.FLOAT:
        return "0.25", "0.5"
    for name in "23":
        is_folder = isinstance(option.type, click.Path) and not option.type.file_okay
        (folder / name).mkdir(exist_ok=True) if is_folder else (folder / name).touch()
    return "2", "3"


@pytest.fixture
def calls(monkeypatch):
    """The arguments with which a command calls the library, which then stops it."""
    made = []

    def record(*arguments, **keywords):
        keywords.pop("reporter")
        made.append(repr((arguments, keywords)))
        raise library.NmtError("recorded")

    for name in FUNCTIONS:
        monkeypatch.setattr(library, name, record)
    monkeypatch.setattr("nmt.api.plan.plan_of", lambda _, *a, **k: record(*a, **k))
    return made


@pytest.mark.parametrize(("command", "option"), OPTIONS)
def test_each_option_reaches_the_library_or_is_refused_by_name(nmt, calls, command, option):
    flag = next(flag for flag in option.opts if flag.startswith("--"))
    required = " ".join(each for each in REQUIRED.get(command, []) if each.split()[0] != flag)
    if option.is_flag:
        ways = ["", flag]
    else:
        first, second = (f"{flag} {value}" for value in two_values(option, nmt.root))
        ways = [first, second, f"{first} {second}"]
    errors = [nmt.fails(f"{command} {required} {way}") for way in ways]
    for way, error in zip(ways, errors, strict=True):
        assert "recorded" in error or (way and flag in error)
    if not option.is_flag and not option.multiple:
        assert f"{flag} takes one value" in errors[2]
    assert len(set(calls)) == len(calls) or option.name in DISPLAYS


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_argument_of_a_function_is_used(name):
    function = inspect.unwrap(getattr(library, name))
    tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    assert set(inspect.signature(function).parameters) - used == set()


def test_the_same_value_twice_is_no_conflict_and_a_replaced_setting_is_named(nmt):
    assert "beam: 3" in nmt("generate --beam 3 --beam=3 --print-config").stdout
    assert "--output takes one value" in nmt.fails("generate -o a --output b")
    result = nmt("train seed=2 seed=3 --print-config")
    assert "seed: 3\n" in result.stdout and "3 is used, and 2 is not" in result.stderr


# For each key of the training sections: another value, and what else it needs to count.
OTHER_VALUES = {
    "seed": "2",
    **dict.fromkeys(["model.encoder_layers", "model.decoder_layers"], "2"),
    **dict.fromkeys(["model.d_model", "model.d_ff", "model.decoder_d_ff"], "24"),
    **dict.fromkeys(["model.heads", "model.d_k", "model.d_v", "model.position_offset"], "4"),
    **{f"model.{name}dropout": "0.5" for name in ("", "attention_", "activation_")},
    **{f"model.{name}": "true" for name in ("attention_bias", "output_bias", "embedding_norm")},
    **{f"model.{name}": "false" for name in ("pre_norm", "scale_embeddings", "feed_forward_bias")},
    "model.scale_output": "true",
    "optim.relative_lr": "0.1 optim.name=adam",
    "model.activation": "gelu",
    "model.feed_forward": "swiglu",
    "model.norm": "rms_norm",
    "model.norm_eps": "0.1",
    "model.tie_embeddings": "none",
    "model.positions": "learned",
    "model.max_positions": "24",
    "optim.name": "adam",
    "optim.schedule": "inverse_sqrt",
    **{f"optim.{name}": "0.5" for name in ("lr", "beta1", "beta2", "eps", "weight_decay")},
    **{f"optim.{name}": "0.7" for name in ("decay_from", "muon_lr", "muon_momentum")},
    "optim.warmup_steps": "1",
    "optim.clip_norm": "0.01",
    "train.max_steps": "4",
    "train.max_epochs": "1 train.max_steps=12",
    "train.max_hours": "0.0000001",
    "train.patience": "1 train.validate_every=1 optim.lr=9",
    "train.tokens_per_update": "200",
    "train.max_tokens": "60",
    "train.max_length": "24",
    "train.criterion": "rdrop",
    **{f"train.{name}": "0.5" for name in ("label_smoothing", "subword_sampling", "ema_decay")},
    "train.freeze": "[encoder]",
    "train.both_ways_epochs": "1",
    "train.both_ways_share": "0.5 train.max_steps=12",
    "train.mix": "{toy:2} train.max_steps=30 train.max_epochs=2",
    "train.stages": "[{share:0.5},{share:0.5,mix:{toy:2}}]",
    "train.transforms": "[word_dropout]",
    "train.precision": "fp16",
    **{f"train.{name}": "1" for name in ("log_every", "validate_every", "save_every")},
    "train.save_minutes": "0.0000001",
    "train.valid_beam": "3",
}
# These need plug-ins, several processes or languages, a GPU, faults or long runs,
# and have tests of their own.
ELSEWHERE = (
    "model.encoder_layer model.decoder_layer model.parts optim.parts train.parts train.init_from "
    "train.devices train.compile train.unpadded_attention train.timeout_seconds "
    "train.max_nonfinite train.best_metric train.valid_metrics train.keep_last train.keep_best "
    "train.min_save_minutes train.checkpoint_activations train.cuda_graph "
    "train.fp8 train.half_residuals "
    "train.best_set train.direction_temperature train.language_tokens "
    "train.lora_rank train.vocabulary_from train.add_characters train.add_subwords "
    "train.related_languages train.trim_vocabulary train.keep_characters "
    "train.pick_lenpen model.next_word train.teachers train.data_workers train.callbacks "
    "train.watch train.loss_terms train.weight_column model.source_factors"
)


def test_no_key_of_training_goes_untested():
    keys = {
        key for key in settings_of(Config) if key.startswith(("model", "optim", "train", "seed"))
    }
    assert keys == {*OTHER_VALUES, *ELSEWHERE.split()}


@pytest.fixture(scope="module")
def trainer(tmp_path_factory):
    cli = Cli(tmp_path_factory.mktemp("keys"))
    write_demo(cli.root / "raw", train=60, valid=6)
    cli("prepare toy -s en -t de --train raw/train --valid raw/valid subwords.vocab_size=400")

    def outcome(settings):
        cli(f"train --run a {MICRO} search.max_len_b=4 train.max_steps=6 {settings}")
        log = [(each["step"], each.get("valid_bleu")) for each in cli.log("a")]
        (events,) = (cli.run("a") / "tensorboard").iterdir()
        samples = events.read_bytes().partition(b"  source")[2][:400]
        found = cli.weights("a"), cli.checkpoints("a"), log, samples
        shutil.rmtree(cli.run("a"))
        return found

    plain = outcome("")
    assert outcome("") == plain
    return outcome, plain


@pytest.mark.parametrize("key", OTHER_VALUES)
def test_each_key_of_training_changes_the_run(trainer, key):
    outcome, plain = trainer
    value, _, needs = OTHER_VALUES[key].partition(" ")
    assert outcome(f"{key}={value} {needs}") != (outcome(needs) if needs else plain)


@pytest.mark.parametrize(
    ("command", "named"),
    [
        (f"train {MICRO} {SHORT} optim.name=adam optim.muon_lr=0.1", "optim.muon_lr has no effect"),
        (f"train {MICRO} {SHORT} recipe=paper optim.decay_from=0.5", "optim.decay_from has no"),
        (f"train {MICRO} {SHORT} --config-dir . recipe=idle", "optim.muon_lr has no effect"),
        ("prepare demo holdout.test=9", "holdout.test has no effect, since --test is given"),
        ("prepare demo --sheet Two", "--sheet has no effect"),
        ("prepare demo --source-column 2", "--source-column has no effect"),
        ("prepare demo --moses", "corpus.moses has no effect"),
        ("prepare demo --mirror raw", "--mirror has no effect"),
        ("bpe subwords.parts_of_speech=true", "parts_of_speech has no effect"),
        ("generate search.glossary_beam=3", "glossary_beam has no effect"),
        ("generate --sampling search.stop=first", "search.stop has no effect"),
        ("generate --config-dir .", "makes no use of --config-dir"),
        ("score --metric ter score.lowercase=true", "score.lowercase has no effect"),
        ("score --metric chrf score.tokenize=zh", "score.tokenize has no effect"),
        ("average --last 2 train.keep_last=3", "makes no use of train.keep_last"),
        ("attention dog --target Hund --kind cross search.beam=2", "makes no use of search.beam"),
    ],
)
def test_a_setting_that_the_others_leave_idle_is_named(trained, command, named):
    write_lines(trained.root / "recipe/idle.yaml", ["optim: {name: adam, muon_lr: 0.1}"])
    assert named in trained(command).stderr


def test_an_own_preset_and_a_named_recipe_beat_what_nmt_picks(nmt):
    prepare(nmt, DEMO[:50])
    own = "optim: {lr: 0.0007, name: adam}\nmodel: {dropout: 0.15}\ntrain: {tokens_per_update: 500}"
    write_lines(nmt.root / "own/recipe/mine.yaml", ["defaults: [fast, _self_]", own])
    found = yaml.safe_load(nmt("train --config-dir own recipe=mine --print-config").stdout)
    assert (found["optim"]["name"], found["optim"]["lr"]) == ("adam", 0.0007)
    assert (found["model"]["dropout"], found["train"]["tokens_per_update"]) == (0.15, 500)
    assert "  dropout: 0.25" in nmt("train recipe=quality --print-config").stdout


def test_what_a_fine_tuned_model_decides_is_refused(trained):
    for given in ("subwords.vocab_size=9000", "model=transformer_big"):
        errors = trained.fails(f"train --init-from runs/mine/best {given}")
        assert given.partition("=")[0] in errors and "cannot go with --init-from" in errors
    make_marian(trained.root / "opus")
    trained("import opus -o ours")
    errors = trained.fails("train --init-from ours train.subword_sampling=0.1")
    assert "train.subword_sampling needs subwords that nmt learned" in errors


def test_a_finished_run_names_what_it_did_not_apply(trained):
    errors = trained.fails("train --run mine optim.lr=0.5")
    assert "optim.lr: 0.01 -> 0.5" in errors and "--run NEW" in errors
    assert "not applied: train.max_steps" in trained("train --run mine train.max_steps=9").stderr
    assert "Warning" not in trained("train --run mine --devices 1").stderr
    assert "goes the other way" in trained.fails("train --run mine --reverse")


def test_a_source_tag_is_one_piece_that_each_part_of_a_line_has(nmt):
    prepare(nmt, DEMO[:80], "--source-tag <2fr>")
    nmt(f"train --run a {MICRO} {SHORT}")
    tokenizer = ModelFolder(nmt.run("a") / "last").vocabulary.source
    assert "<2fr>" in tokenizer.pieces(tokenizer.encode(["<2fr> Hi"])[0])

    def tokens(text, options=""):
        lines = nmt(f"generate -i - --format jsonl {options}", text).stdout.splitlines()
        return [score for line in lines for score in json.loads(line)["token_scores"]]

    first, second = demo_lines("train.en")[:2]
    apart = tokens(f"<2fr> {first}\n<2fr> {second}")
    longest = max(map(len, tokenizer.encode([f"<2fr> {first}", f"<2fr> {second}"])))
    for options in ("--split-sentences", f"search.max_input_tokens={longest}"):
        assert tokens(f"<2fr> {first} {second}", options) == pytest.approx(apart, abs=1e-4)


def test_a_tag_that_only_some_sources_have_is_not_asked_for(toy):
    toy("prepare more -s en -t de --train raw/train --source-tag <bt>")
    toy(f"train --corpus toy --run a {MICRO} {SHORT} train.mix={{more:1}}")
    assert ModelFolder(toy.run("a") / "last").vocabulary.source.tags == ["<bt>"]
    assert "tag" not in toy("generate -i -", "Hi").stderr


def test_a_named_test_set_alone_gets_a_notice_and_a_size_is_honoured(nmt):
    write_pairs(nmt.root / "general", DEMO[500:505])
    assert "none is held out" in prepare(nmt, DEMO[:100], "--test general=general")
    nmt("prepare x holdout.test=7")
    assert len(pairs_of(nmt, "test")) == 7 and len(pairs_of(nmt, "general")) == 5


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("three.tsv", "term\tpart of speech\ttranslation\ndog\tnoun\tKöter\nyak\tnoun\tYak\n"),
        ("swapped.tsv", "de\ten\nKöter\tdog\nYak\tyak\n"),
        ("excel.csv", "Our terms;\n;\nEnglish;German\ndog;Köter\nyak;Yak\n"),
        ("bare.txt", "source\tQuelle\ndog\tKöter\ta note\n"),
        ("terms.xlsx", workbook([("Deutsch", "Englisch"), ("Köter", "dog"), ("Yak", "yak")])),
    ],
    ids=lambda value: value if len(value) < 12 else "",
)
def test_a_glossary_is_read_as_a_corpus_is(trained, name, content):
    write_files(trained.root, {name: content})
    result = trained(f"generate -i - --glossary {name}", "The dog sees a ball.")
    assert "Köter" in result.stdout and "noun" not in result.stdout
    assert "has 1 of the glossary's 2 terms" in result.stderr
