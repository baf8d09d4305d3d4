"""The built package, used from an empty folder."""

import json
import os
import site
import subprocess
import sys
import zipfile

import pytest

from tests.helpers import MICRO, ROOT, demo_lines, write_lines

SCRIPT = """
import nmt

nmt.prepare("mine", source_lang="en", target_lang="de", train="pairs.tsv", workdir="w")
overrides = {"model": "transformer_tiny", "train.max_steps": 2}
run = nmt.train("mine", run="a", overrides=overrides, workdir="w")
output = nmt.Translator.load(run.best).translate(["A dog runs."], beam=4)
assert 0 <= nmt.score(output, ["Ein Hund rennt."])["bleu"].score <= 100
print(nmt.__file__, run.history[-1]["step"])
"""


def install(source, folder):
    """An environment with nmt alone in it. Its dependencies are borrowed, so no network is used."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "--quiet"]
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
    subprocess.run([*pip, *offline, source], check=True)
    return folder / "bin/nmt"


def run_the_workflow(program, folder, model):
    folder.mkdir()
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    commands = ["prepare demo-en-de", f"train {model} train.max_steps=2", "average"]
    outputs = [
        subprocess.check_output([program, *command.split()], cwd=folder, env=environment)
        for command in [*commands, "generate --beam 4", "score --json"]
    ]
    assert outputs[3].count(b"\n") == 200
    assert set(json.loads(outputs[4])) == {"bleu", "chrf"}


def test_the_wheel(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*-py3-none-any.whl")
    tops = {name.split("/")[0] for name in zipfile.ZipFile(wheel).namelist()}
    assert {top for top in tops if not top.endswith(".dist-info")} == {"nmt", "nmt_cli"}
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
