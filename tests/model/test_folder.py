import json
import shutil
import subprocess

import pytest

from nmt import NmtError, Translator
from nmt.config.sections.subwords import SubwordConfig
from nmt.tokenizers.subwords import learn_subwords
from tests.helpers import demo_lines


@pytest.fixture
def folder(trained):
    return trained.run("mine") / "last"


@pytest.mark.parametrize("name", ["best", "last", "average"])
def test_a_folder_copied_alone_translates(trained, tmp_path, name):
    trained("average")
    sentences = demo_lines("test.en")[:3]
    expected = Translator.load(trained.run("mine") / name).translate(sentences)
    subprocess.run(["cp", "-r", trained.run("mine") / name, tmp_path / "copy"], check=True)
    shutil.rmtree(trained.root)
    files = sorted((tmp_path / "copy").iterdir())
    assert [f.name for f in files] == ["config.json", "model.safetensors", "sentencepiece.model"]
    assert len({f.stat().st_mode for f in files}) == 1
    assert Translator.load(tmp_path / "copy").translate(sentences) == expected


def test_another_vocabulary_of_the_same_size_is_refused(folder):
    other = learn_subwords(demo_lines("train.de"), SubwordConfig(vocab_size=700))
    assert other.size == 700
    (folder / "sentencepiece.model").write_bytes(other.files()["sentencepiece.model"])
    with pytest.raises(NmtError, match="ids stand for other words"):
        Translator.load(folder)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "sentencepiece.model"])
def test_a_cut_empty_or_missing_file_is_named(folder, name):
    data = (folder / name).read_bytes()
    for length in (len(data) // 2, 0, None):
        (folder / name).unlink()
        if length is not None:
            (folder / name).write_bytes(data[:length])
        with pytest.raises(NmtError, match=rf"{name}|subword files"):
            Translator.load(folder)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda config: config.update(format_version=99), "format_version 99"),
        (lambda config: config["model"]["architecture"].update(d_ff=8), "does not fit"),
        (lambda config: config["model"].pop("tokens"), "is missing"),
        (lambda config: config["vocabulary"]["source"].update(kind="new"), "Upgrade nmt"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(folder, edit, message):
    config = json.loads((folder / "config.json").read_text())
    edit(config)
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(NmtError, match=message):
        Translator.load(folder)


def test_a_run_is_not_a_model_folder(folder):
    with pytest.raises(NmtError, match=r"Did you mean .*best"):
        Translator.load(folder.parent)
