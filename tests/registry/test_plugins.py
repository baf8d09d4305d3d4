"""Test plug-ins of every kind, through the real commands."""

import json
import math
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import yaml
from safetensors.torch import load_file

import nmt as library
from nmt import NmtError, Translator, registry
from nmt.formats import aligned
from nmt.model import packing
from nmt.runtime import processes
from tests.helpers import MICRO, ROOT, demo_lines, finish, forget_plugins, random_model, write_lines

USER_DIR = Path(__file__).with_name("user_dir")
WITH = f"--user-dir {USER_DIR}"
MODEL = (
    "model.activation=squared_relu model.norm=scale_norm model.feed_forward=experts "
    "model.parts.experts.experts=3 model.positions=ramp model.encoder_layer=twice "
    "model.decoder_layer=source_first"
)
TRAINING = (
    "train.criterion=focal train.parts.focal.gamma=1 optim.name=nadam optim.schedule=halving "
    "train.ema_decay=0.5 train.save_every=2 train.log_every=1 search.max_len_b=3"
)


def write_plugin(cli, code):
    write_lines(cli.root / "mine/part.py", ["import nmt, torch", "from nmt.parts import *", code])
    return "--user-dir mine"


@pytest.mark.parametrize("devices", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_model_of_plugins_trains_resumes_averages_and_decodes(toy, devices, monkeypatch):
    command = f"train {WITH} {MICRO} {MODEL} {TRAINING} --devices {devices}"
    toy(f"{command} --run whole train.max_steps=6")
    toy(f"{command} --run broken train.max_steps=3")
    toy(f"train {WITH} --run broken train.max_steps=6 --devices {devices}")
    assert toy.weights("broken") == toy.weights("whole")

    log = toy.log("whole")
    assert [entry["lr"] for entry in log] == [0.01] * 4 + [0.005] * 2
    assert log[-1]["loss"] < log[0]["loss"] < log[0]["nll"]
    assert 0 < log[-1]["accuracy"] < 1
    weights = load_file(toy.run("whole") / "last/model.safetensors")
    assert len(weights["encoder.layers.0.feed_forward.router.weight"]) == 3
    seen = weights["decoder.layers.0.feed_forward.tokens_seen"]
    assert seen == pytest.approx(log[-1]["target_tokens"] / devices, rel=0.1 * (devices - 1))

    toy(f"average {WITH} --run whole")
    assert len(toy(f"generate {WITH} --run whole").stdout.splitlines()) == 8
    monkeypatch.setattr(packing, "SMALLEST_FOR_PLUGINS", {"float32": 0, "int8": 0})
    pairs = demo_lines("test.en")[:5], demo_lines("test.de")[:5]
    exact, rough = (
        torch.tensor([score for own in translator.log_probs(*pairs) for score in own])
        for precision in ("float32", "int8")
        for translator in [Translator.load(toy.run("whole") / "average", precision=precision)]
    )
    assert 1e-5 < (exact - rough).abs().mean() < 0.05


def test_a_model_folder_names_its_plugins_and_is_refused_without_them(toy):
    toy(f"train {WITH} {MICRO} model.feed_forward=experts train.max_steps=1 --run a")
    folder = toy.run("a") / "last"
    assert {path.suffix for path in folder.iterdir()} == {".json", ".safetensors", ".model"}
    stored = json.loads((folder / "config.json").read_text())["model"]["architecture"]
    assert (stored["feed_forward"], stored["parts"]) == ("experts", {"experts": {"experts": 2}})
    forget_plugins()
    errors = toy.fails("generate --run a")
    assert "feed_forward named experts" in errors and "--user-dir" in errors
    code, errors = finish(toy.start("generate --run a --devices 2", env={"NMT_USER_DIR": USER_DIR}))
    assert code == 0, errors
    for format in ("ctranslate2", "transformers"):
        assert "model.feed_forward=experts" in toy.fails(f"export {WITH} --format {format} -o out")


@pytest.mark.slow
def test_an_installed_package_registers_by_its_entry_point(toy):
    packages = toy.root / "packages"
    write_lines(packages / "ideas-1.0.dist-info/METADATA", ["Name: ideas", "Version: 1.0"])
    write_lines(packages / "ideas-1.0.dist-info/entry_points.txt", ["[nmt.plugins]", "x = ideas"])
    shutil.copy(USER_DIR / "layers.py", packages / "ideas.py")
    command = f"train {MICRO} model.activation=squared_relu train.max_steps=1 --devices 2"
    code, errors = finish(toy.start(command, env={"PYTHONPATH": f"{ROOT}:{packages}"}))
    assert code == 0, errors


@pytest.mark.slow
def test_a_script_without_a_main_guard_trains_its_own_part_on_two_processes(toy):
    """Workers neither run the script again nor need to import it, so a notebook is alike."""
    script = f"""
import nmt
print("started")
nmt.register("activation", "cube")(lambda x: x**3)
from nmt.config.overrides import parse_overrides
overrides = parse_overrides("{MICRO} model.activation=cube train.max_steps=2".split())
print(nmt.train(devices=2, overrides=overrides).history[-1]["step"])
"""
    write_lines(toy.root / "script.py", [script])
    result = subprocess.run(
        [sys.executable, "script.py"], cwd=toy.root, capture_output=True, text=True, timeout=180
    )
    assert result.stdout == "started\n2\n", result.stderr


def test_a_metric(nmt):
    write_lines(nmt.root / "hyp", ["a b", "C d", "e"])
    write_lines(nmt.root / "ref", ["a b", "c d", "f"])
    command = f"score {WITH} --hyp hyp --ref ref --metric exact"
    assert json.loads(nmt(f"{command} --json").stdout)["exact"]["score"] == pytest.approx(100 / 3)
    folded = f"{command} score.parts.exact.ignore_case=true"
    assert "exact = 66.67  plug-in|nrefs:1|ignore_case:True" in nmt(folded).stdout
    rows = nmt(f"{folded} --by-sentence").stdout.splitlines()[1:]
    assert [row.split()[-1] for row in rows] == ["100.00", "100.00", "0.00"]


def test_a_filter_runs_in_workers_is_reported_and_a_change_prepares_again(toy, monkeypatch):
    monkeypatch.setattr(aligned, "BLOCK_PAIRS", 10)
    monkeypatch.setattr(processes, "usable_cores", lambda: 2)
    shutil.copytree(USER_DIR, toy.root / "mine")
    (toy.root / "mine/layers.py").unlink()
    before = (toy.root / "data/toy/train.en").read_text().splitlines()

    def kept():
        return (toy.root / "data/toy/train.en").read_text().splitlines()

    notes = toy("prepare toy --user-dir mine cleaning.filters=[without_word]").stderr
    assert kept() == [line for line in before if "dog" not in line] != before
    assert "filter:without_word" in notes
    assert "up to date" in toy("prepare toy --user-dir mine").stderr
    monkeypatch.setattr(processes, "usable_cores", lambda: 1)
    toy("prepare toy --user-dir mine cleaning.parts.without_word.word=cat")
    assert kept() == [line for line in before if "cat" not in line]

    plugin = toy.root / "mine/training.py"
    plugin.write_text(plugin.read_text().replace("word not in source", "word in source"))
    toy("prepare toy --user-dir mine")
    assert kept() == [line for line in before if "cat" in line]
    forget_plugins()
    assert "using it as prepared" in toy("binarize").stderr


@pytest.mark.parametrize("optimizer", ["adam", "muon", "nadam"])
def test_frozen_parameters_stay_and_the_others_move(trained, optimizer):
    settings = (
        f"optim.name={optimizer} optim.weight_decay=0.1 train.max_steps=3 train.ema_decay=0.5"
    )
    command = f"train {WITH} --run b --init-from runs/mine/last {settings}"
    notes = trained(f"{command} train.freeze=[encoder,embeddings.*,*.cross_attention.query]").stderr
    old, new = (load_file(trained.run(run) / "last/model.safetensors") for run in ("mine", "b"))
    frozen = {n for n in old if n.startswith(("enc", "emb")) or "cross_attention.query." in n}
    assert {name for name in old if old[name].equal(new[name])} == frozen
    sizes = {name: tensor.numel() for name, tensor in old.items()}
    moving = sum(size for name, size in sizes.items() if name not in frozen)
    assert f"Training {moving:,} of {sum(sizes.values()):,} parameters" in notes


def test_a_parts_settings_are_printed_stored_and_dropped_with_it(toy):
    command = f"train {MICRO} --run a train.criterion=rdrop"
    printed = yaml.safe_load(toy(f"{command} --print-config").stdout)
    assert printed["train"]["parts"] == {"rdrop": {"alpha": 5.0}}
    toy(f"{command} train.parts.rdrop.alpha=2 train.max_steps=1")
    assert "alpha: 2.0" in toy("train --run a --print-config").stdout
    toy("train --run a train.criterion=cross_entropy train.max_steps=2")
    assert ["kl" in entry for entry in toy.log("a")] == [True, False]
    assert "alpha" not in (toy.run("a") / "config.yaml").read_text()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("model.feed_forward=expert", "Did you mean experts?"),
        ("train.criterion=focal train.parts.focal.gama=1", "Did you mean focal.gamma?"),
        ("train.criterion=focal train.parts.focal.gamma=x", "focal.gamma should be a valid number"),
        ("train.criterion=simcut train.parts.simcut.rate=1", "simcut.rate should be less than 1"),
        ("train.parts.focal.gamma=1", "Choose that part too"),
        ("model.feed_forward=swiglu model.activation=gelu", "set model.feed_forward=gated"),
        ("model.positions=rotary model.d_k=5", "even width"),
        ("train.freeze=encodr", "encodr, which matches no parameter"),
        ("train.freeze=*", "leaves no parameter"),
    ],
)
def test_a_faulty_choice_gets_a_remedy(toy, settings, message):
    assert message in toy.fails(f"train {WITH} {MICRO} train.max_steps=1 {settings}")


@pytest.mark.parametrize(
    ("code", "setting", "message"),
    [
        ("def f(:", "", "part.py, line 3: SyntaxError"),
        ("import missing", "", "part.py, line 3: ModuleNotFoundError"),
        ("nmt.register('loss', 'x')", "", "no kind of part 'loss'"),
        ("nmt.register('activation', 'relu')(lambda x: x)", "", "activation relu is taken by nmt"),
        ("nmt.register('criterion', 'x')(lambda logits: 0)", "", "(logits, target, forward)"),
        (
            "nmt.register('criterion', 'x')(lambda logits, *_: logits.sum())",
            "train.criterion=x",
            "must return its summed loss and a dictionary",
        ),
        (
            "nmt.register('criterion', 'x')(lambda logits, *_: (logits.sum(), {'lr': 1}))",
            "train.criterion=x",
            "The log has its own lr",
        ),
        (
            "nmt.register('optimizer', 'x')(lambda m, c: torch.optim.SGD(m.encoder.parameters()))",
            "optim.name=x",
            "leaves out embeddings.shared",
        ),
        ("nmt.register('schedule', 'x')(lambda *_: -1)", "optim.schedule=x", "x gives -1.0"),
        ("nmt.register('schedule', 'x')(lambda *_: None)", "optim.schedule=x", "the schedule x"),
        ("nmt.register('norm', 'x')(torch.nn.LayerNorm)", "model.norm=x", "With the norm x"),
        ("nmt.register('activation', 'x')(lambda x: x[:, :3])", "model.activation=x", "tion x: R"),
        (
            "nmt.register('criterion', 'x')(lambda logits, *_: (logits.sum().detach(), {}))",
            "train.criterion=x",
            "With the criterion x",
        ),
        (
            "nmt.register('norm', 'x')(lambda config, a=1: torch.nn.Identity())\n"
            "nmt.register('activation', 'x')(lambda x, a=2: x)",
            "model.norm=x model.activation=x",
            "share the setting a",
        ),
        (
            "@nmt.register('activation', 'x')\nclass Late(torch.nn.Module):\n"
            "    def __init__(self):\n"
            "        super().__init__()\n"
            "        self.alpha = torch.nn.Parameter(torch.zeros(1))\n"
            "    def forward(self, x):\n"
            "        return x + self.alpha * x.roll(-1, 0)",
            "model.activation=x",
            "decoding token by token differs",
        ),
        ("nmt.register('optimizer', 'x')(lambda *_: 1)", "optim.name=x", "must return a torch"),
        ("nmt.register('schedule', 'x')(lambda a, b, c, k: 1)", "optim.schedule=x", "needs optim"),
        (
            "nmt.register('activation', 'x')(lambda x: x.cumsum(0))",
            "model.activation=x",
            "decoding token by token differs",
        ),
        (
            "@nmt.register('decoder_layer', 'x')\nclass Forgetful(DecoderLayer):\n"
            "    def forward(self, x, layout, source, cache):\n"
            "        return super().forward(x, layout, source, None)",
            "model.decoder_layer=x",
            "decoding token by token differs",
        ),
    ],
)
def test_a_faulty_plugin_is_named_before_any_training(toy, code, setting, message):
    assert message in toy.fails(f"train {write_plugin(toy, code)} {MICRO} --run a {setting}")
    assert not toy.checkpoints("a")


def test_files_may_import_each_other_and_share_a_name_with_any_module(tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "nmt_test_constants", raising=False)
    write_lines(tmp_path / "nmt_test_constants.py", ["A = 2"])
    imports = [
        "import nmt",
        "from nmt_test_constants import A",
        "from .nmt_test_constants import A",
    ]
    write_lines(tmp_path / "json.py", [*imports, "nmt.register('filter', 'x')(lambda s, t: A)"])
    path = list(sys.path)
    registry.load_user_dir(tmp_path)
    assert registry.bind("filter", "x", {})("", "") == 2
    assert sys.path == path and sys.modules["json"] is json
    with pytest.raises(NmtError, match=r"filter x is taken by .*json\.py"):
        library.register("filter", "x")(lambda source, target: True)


def test_a_plugins_own_first_weights_are_kept():
    @library.register("feed_forward", "quiet")
    class Quiet(library.parts.FeedForward):
        def __init__(self, config, d_ff):
            super().__init__(config, d_ff)
            self.extra = torch.nn.Linear(2, 2)
            torch.nn.init.constant_(self.extra.weight, 7)

        def initialise(self):
            super().initialise()
            torch.nn.init.zeros_(self.output.weight)

    block = random_model(feed_forward="quiet").initialise().encoder.layers[0].feed_forward
    assert not block.output.weight.any() and not block.inner.bias.any()
    glorots_bound = math.sqrt(6 / (16 + 24))
    assert block.inner.weight.abs().max().item() == pytest.approx(glorots_bound, rel=0.05)
    assert block.extra.weight.min() > 6


def test_a_mean_in_place_of_a_sum_is_noticed(toy):
    code = "nmt.register('criterion', 'x')(lambda x, y, _: (torch.nn.CrossEntropyLoss()(x, y), {}))"
    command = f"train {write_plugin(toy, code)} {MICRO} train.max_steps=1 search.max_len_b=1"
    assert "return the sum" in toy(f"{command} --run a train.criterion=x").stderr
    assert "return the sum" not in toy(f"{command} --run b train.criterion=simcut").stderr


def test_an_edited_file_is_loaded_again(tmp_path):
    for value in (1, 22):
        code = f"import nmt\nnmt.register('metric', 'x')(lambda *_: {value})"
        write_lines(tmp_path / "metric.py", [code])
        assert library.score(["a"], ["a"], metrics=["x"], user_dir=tmp_path)["x"].score == value


def test_a_renamed_file_is_loaded_again(tmp_path):
    code = "import nmt\nnmt.register('metric', __name__.rpartition('.')[2])(lambda *_: 7)"
    write_lines(path := tmp_path / "draft.py", [code])
    for name in ("first", "second"):
        path = path.rename(path.with_stem(name))
        assert library.score(["a"], ["a"], metrics=[name], user_dir=tmp_path)[name].score == 7
