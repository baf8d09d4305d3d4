"""These tests install the built package, and use it from an empty folder."""

import json
import os
import site
import subprocess
import sys
import zipfile

import pytest

from tests.helpers import MICRO, ROOT, demo_lines, write_lines

SCRIPT = """
import torch

import nmt

records, drawn = [], []


@nmt.register("transform", "shout")
def shout(source, target, random):
    drawn.append(source)
    return (source.upper(), target.upper()) if random.random() < 0.05 else (source, target)


@nmt.register("loss_term", "small_states")
def small_states(output, batch):
    return 1e-3 * output.encoder_states.square().mean(1).sum()


@nmt.register("callback", "mine")
def mine(record):
    records.append(record)


nmt.prepare("mine", source_lang="en", target_lang="de", train="pairs.tsv", workdir="w")
overrides = {"model": "transformer_tiny", "train.max_steps": 2}
overrides |= {"train.transforms": ["shout"], "train.loss_terms": ["small_states"]}
overrides |= {"train.callbacks": ["mine"]}
run = nmt.train("mine", run="a", overrides=overrides, workdir="w")
assert drawn and records[-1]["small_states"] == run.history[-1]["small_states"] > 0
translator = nmt.Translator.load(run.best)
assert isinstance(translator.model, torch.nn.Module)
(states,) = translator.hidden_states(["A dog runs."], ["Ein Hund rennt."])
assert states.encoder.shape == (4, len(states.source_tokens), 128)
assert states.decoder.shape == (4, len(states.target_tokens), 128)
output = translator.translate(["A dog runs."], beam=4)
assert 0 <= nmt.score(output, ["Ein Hund rennt."])["bleu"].score <= 100
print(nmt.__file__, run.history[-1]["step"])
"""


def install(source, folder):
    """Install nmt into a new environment, which borrows the dependencies and needs no network."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "--quiet"]
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
    subprocess.run([*pip, *offline, "--no-compile", source], check=True)
    return folder / "bin/nmt"


def outputs_of(program, folder, *commands):
    """Run the installed program in a new folder, where it cannot see the checkout."""
    folder.mkdir()
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    return [
        subprocess.check_output([program, *command.split()], cwd=folder, env=environment)
        for command in commands
    ]


def run_the_workflow(program, folder, model):
    commands = ["prepare demo-en-de", f"train {model} train.max_steps=2", "average"]
    outputs = outputs_of(program, folder, *commands, "generate --beam 4", "score --json")
    assert outputs[3].count(b"\n") == 200
    assert set(json.loads(outputs[4])) == {"bleu", "chrf"}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    (path,) = folder.glob("*-py3-none-any.whl")
    return path


def test_the_wheel_has_every_file_and_finds_its_presets_and_data(wheel, tmp_path):
    places = {"nmt": "", "nmt_cli": "", "conf": "nmt/bundled/", "data/demo": "nmt/bundled/"}
    expected = {
        prefix + path.relative_to(ROOT).as_posix()
        for folder, prefix in places.items()
        for path in (ROOT / folder).rglob("[!.]*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    names = zipfile.ZipFile(wheel).namelist()
    assert {name for name in names if ".dist-info/" not in name} == expected

    outputs_of(install(wheel, tmp_path / "env"), tmp_path / "empty", "prepare demo-en-de")
    assert (tmp_path / "empty/data/demo-en-de/test.de").read_bytes().count(b"\n") == 200


@pytest.mark.slow  # A new install compiles all kernels again.
def test_the_wheel_trains_translates_and_scores(wheel, tmp_path):
    program = install(wheel, tmp_path / "env")
    run_the_workflow(program, tmp_path / "empty", MICRO)

    pairs = zip(demo_lines("train.en")[:100], demo_lines("train.de"), strict=False)
    write_lines(tmp_path / "empty/pairs.tsv", map("\t".join, pairs))
    python = [program.with_name("python"), "-I", "-c", SCRIPT]
    file, step = subprocess.check_output(python, cwd=tmp_path / "empty", text=True).split()
    assert file.startswith(str(tmp_path / "env")) and step == "2"


@pytest.mark.slow
def test_a_git_url(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    program = install(f"git+{ROOT.as_uri()}", tmp_path / "env")
    run_the_workflow(program, tmp_path / "empty", "+model=transformer_tiny")
