import runpy
import subprocess
import sys
import warnings

import pytest
import transformers
from safetensors import SafetensorError

from nmt import Translator
from nmt.interop import ctranslate2
from nmt.model.folder import ModelFolder
from nmt.model.positions import sinusoids
from nmt.model.weights import load_model, write_model
from tests.helpers import demo_lines, random_model
from tests.interop.published import make_published
from tests.interop.stand_ins import make_marian

SENTENCES = [
    *demo_lines("test.en")[:30],
    "Bytes: 犬  ½",
    "The\xa0dog slee\xadps.",
    "",
    "gru\u0308n",
]


def write_random(cli, **architecture):
    vocabulary = ModelFolder(cli.run("mine") / "best").vocabulary
    model = random_model(vocabulary.source.size, **architecture)
    (cli.root / "random").mkdir()
    write_model(cli.root / "random", model.config, vocabulary, model.state_dict(), {})


@pytest.mark.parametrize("format", ["ctranslate2", "transformers"])
def test_the_printed_script_translates_as_we_do(trained, format):
    result = trained(f"export --run mine --format {format} --output out")
    assert result.stdout == (trained.root / "out/translate.py").read_text("utf-8")
    translate = runpy.run_path(str(trained.root / "out/translate.py"))["translate"]
    ours = Translator.load(trained.run("mine") / "best")
    expected = ours.translate(SENTENCES, beam=1, max_len_a=0, max_len_b=30)
    assert translate(SENTENCES, beam=1, max_length=30) == expected


@pytest.mark.parametrize("format", ["ctranslate2", "transformers"])
@pytest.mark.parametrize(
    "architecture",
    [
        {},
        {"tie_embeddings": "target", "positions": "learned", "activation": "gelu"},
        {"pre_norm": True, "tie_embeddings": "none", "output_bias": True, "attention_bias": True},
    ],
)
def test_other_architectures_pass_the_check(trained, format, architecture):
    write_random(trained, **architecture)
    assert "6 of 6" in trained(f"export --model random --format {format} --output out").stderr


@pytest.mark.parametrize(
    "architecture",
    [
        {"norm": "rms_norm", "feed_forward": "swiglu", "positions": "rotary", "pre_norm": True},
        {"feed_forward": "geglu", "positions": "rotary", "parts": {"rotary": {"base": 50}}},
        {"norm": "rms_norm", "feed_forward": "gated", "embedding_norm": True},
    ],
)
def test_ctranslate2_holds_the_other_built_in_parts_and_transformers_names_them(
    trained, architecture
):
    write_random(trained, **architecture)
    assert "6 of 6" in trained("export --model random --format ctranslate2 --output out").stderr
    refusal = trained.fails("export --model random --format transformers --output other")
    for key in {"norm", "feed_forward", "positions"} & set(architecture):
        assert f"model.{key}={architecture[key]}" in refusal


def test_the_script_runs_without_nmt(trained):
    trained("export --format ctranslate2 --output out")
    code = "import runpy, sys; sys.modules['nmt'] = sys.modules['babel'] = None\n"
    code += "runpy.run_path(sys.argv.pop(1), {}, '__main__')"
    command = [sys.executable, "-c", code, trained.root / "out/translate.py"]
    text = "\ufeffThe dog sleeps.\r\n\nThe dog sleeps. The dog sleeps.\n"
    output = subprocess.check_output(command, input=text.encode())
    one, blank, two = output.decode().splitlines()
    assert one and (blank, two) == ("", f"{one} {one}")


def test_the_papers_positions_become_marians_own_so_that_saving_again_loses_nothing(trained):
    write_random(trained)
    trained("export --model random --format transformers --output out")
    model = transformers.MarianMTModel.from_pretrained(trained.root / "out")
    assert model.model.encoder.embed_positions.weight.allclose(sinusoids(1024, 16, "halves"))


@pytest.mark.parametrize("quantization", ["int8", "float16"])
def test_smaller_weights(trained, quantization):
    result = trained(f"export --format ctranslate2 --quantization {quantization} --output out")
    assert f"Checked at {quantization}" in result.stderr and "a good deal" not in result.stderr
    parameters = load_model(ModelFolder(trained.run("mine") / "best")).count_parameters()
    positions = 2 * 1024 * 48 * 4
    assert (trained.root / "out/model.bin").stat().st_size < 2.2 * parameters + positions


@pytest.mark.parametrize(
    ("format", "architecture", "named"),
    [("ctranslate2", {"d_k": 4}, "d_k"), ("transformers", {"embedding_norm": True}, "a norm on")],
)
def test_what_the_target_cannot_represent_is_named(trained, format, architecture, named):
    write_random(trained, **architecture)
    assert named in trained.fails(f"export --model random --format {format} --output out")


def test_a_full_disk_is_explained_and_leaves_no_export(trained, monkeypatch):
    def fail(*_):
        raise SafetensorError("I/O error: No space left on device (os error 28)")

    monkeypatch.setattr("safetensors.torch.save_file", fail)
    assert "Free some space" in trained.fails("export --format transformers --output out")
    assert not (trained.root / "out").exists()


def test_a_wrong_export_fails_its_check_and_is_not_kept(trained, monkeypatch):
    monkeypatch.setattr(ctranslate2, "_array", lambda tensor: 0.9 * tensor.detach().numpy())
    assert "failed its check" in trained.fails("export --format ctranslate2 --output out")
    assert not list(trained.root.glob("*out*"))


@pytest.mark.parametrize("format", ["ctranslate2", "transformers"])
@pytest.mark.parametrize("family", ["own", "opus", "nllb"])
def test_the_script_divides_lines_as_generate_does(trained, family, format):
    model, tag = "runs/mine/best", ""
    if family == "opus":
        make_marian(trained.root / "hub", tags=[">>de<<", ">>nl<<"])
        model, tag = "ours", ">>nl<< "
        trained("import hub --output ours")
    elif family == "nllb":
        make_published(trained.root / "hub", family)
        trained("import hub -s de -t en --output ours")
        model = "ours"
    trained(f"export --model {model} --format {format} --output out")
    translate = runpy.run_path(str(trained.root / "out/translate.py"))["translate"]
    ours = Translator.load(trained.root / model)
    long = ", ".join(line[:-1] for line in demo_lines("test.en")[:160])
    assert len(ours.vocabulary.source.encode([long])[0]) > 1024
    lines = [tag + each for each in (long, "The dog sleeps. Dr. Lee sees it on 3. Mai. It runs.")]
    found = {}
    for split in (True, False):
        options = {"beam": 1, "split_sentences": split}
        with warnings.catch_warnings(action="ignore"):
            expected = ours.translate(lines, max_len_a=0, max_len_b=5, **options)
        found[split] = translate(lines, max_length=5, **options)
        assert found[split] == expected
    assert len(found[True][1]) > len(found[False][1])
