"""The public functions, as a script or a notebook calls them."""

import ast
import csv
import io
import json
import os
import random
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sacrebleu
import torch
from hydra import compose, initialize_config_dir

import nmt
from nmt.config.overrides import parse_overrides
from tests.helpers import MICRO, ROOT, demo_lines, write_demo, write_lines

SMALL = parse_overrides(MICRO.split()) | {"search.max_len_b": 2}
QUIET = nmt.Reporter(quiet=True)
SOURCES, REFERENCES = demo_lines("test.en")[:30], demo_lines("test.de")[:30]


def prepare(folder):
    write_demo(folder / "raw", train=150, valid=8, test=8)
    files = {"train": folder / "raw/train", "valid": folder / "raw/valid"}
    files["test"] = {"news": folder / "raw/test"}
    return nmt.prepare("toy", source_lang="en", target_lang="de", **files, workdir=folder / "w")


def test_the_functions_do_what_the_commands_do(toy, tmp_path):
    toy(f"train --run a {MICRO} search.max_len_b=2 train.max_steps=4 train.save_every=2")
    toy("average")
    place = {"workdir": tmp_path / "python/w"}
    corpus = prepare(tmp_path / "python")
    assert corpus.splits["news"] == 8 and corpus.files("train")[0].exists()
    assert nmt.bpe(vocab_size=400, **place) == nmt.binarize(**place).parent
    overrides = SMALL | {"train": {"max_steps": 4, "save_every": 2}}
    run = nmt.train(run="a", overrides=overrides, **place)
    assert run.finished and [entry["loss"] for entry in run.history] == [
        entry["loss"] for entry in toy.log("a")
    ]
    assert (nmt.average(**place) / "model.safetensors").read_bytes() == toy.weights("a", "average")
    generated = nmt.generate(split="news", beam=2, **place)
    assert generated.translations == toy("generate --beam 2").stdout.splitlines()
    assert (
        nmt.score(**place)["chrf"].score == json.loads(toy("score --json").stdout)["chrf"]["score"]
    )


def test_the_library_leaves_the_process_as_it_found_it(tmp_path, capsys, monkeypatch):
    def state():
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        generators = torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[2]
        settings = torch.get_num_threads(), torch.is_grad_enabled(), csv.field_size_limit()
        return handlers, generators, settings, list(sys.path), os.getcwd()  # noqa: PTH109

    monkeypatch.setattr(sys, "stdin", None)
    pairs = zip(demo_lines("train.en")[:100], demo_lines("train.de"), strict=False)
    write_lines(tmp_path / "pairs.csv", ["en;de", *(f"{en};{de}" for en, de in pairs)])
    write_lines(tmp_path / "conf/theirs.yaml", ["answer: 42"])
    place = {"workdir": tmp_path, "config_dirs": tmp_path / "conf", "reporter": QUIET}
    with initialize_config_dir(str(tmp_path / "conf"), version_base="1.3"), torch.no_grad():
        before = state()
        nmt.prepare("x", source_lang="en", target_lang="de", train=tmp_path / "pairs.csv", **place)
        run = nmt.train(overrides=SMALL | {"train.max_steps": 2}, **place)
        nmt.Translator.load(run.best).translate(SOURCES, batch_size=4)
        nmt.score(**place)
        assert state() == before
        assert compose("theirs").answer == 42
    assert capsys.readouterr() == ("", "")


@pytest.fixture
def ctrl_c():
    """A shell starts its background jobs with SIGINT ignored, and nmt would leave it so."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def test_a_signal_saves_the_run_and_then_interrupts_the_caller(tmp_path, ctrl_c):
    class Impatient(nmt.Reporter):
        def note(self, message):
            if message.startswith("Validation at step 2"):
                signal.raise_signal(signal.SIGINT)

    prepare(tmp_path)
    settings = {"run": "a", "workdir": tmp_path / "w"}
    overrides = SMALL | {"train.max_steps": 5, "train.validate_every": 2}
    with pytest.raises(KeyboardInterrupt) as caught:
        nmt.train(overrides=overrides, reporter=Impatient(), **settings)
    assert isinstance(caught.value, nmt.Interrupted) and caught.value.signal == signal.SIGINT
    assert [entry["step"] for entry in nmt.train(**settings).history] == [1, 2, 3, 4, 5]


def test_score_takes_sentences_files_and_several_references(tmp_path):
    output = [line.replace("Hund", "Pudel") for line in REFERENCES]
    other = [line.replace("Der", "Ein") for line in output]
    write_lines(tmp_path / "ref", REFERENCES)
    one = sacrebleu.corpus_bleu(output, [REFERENCES]).score
    two = sacrebleu.corpus_bleu(output, [REFERENCES, other]).score
    assert one < two
    for references in (REFERENCES, [REFERENCES], tmp_path / "ref", str(tmp_path / "ref")):
        assert nmt.score(output, references)["bleu"].score == pytest.approx(one)
    assert nmt.score(output, [tmp_path / "ref", other])["bleu"].score == pytest.approx(two)
    comparison = nmt.compare([output, REFERENCES], REFERENCES, source=SOURCES, metrics=["chrf"])
    assert (
        comparison.scores[1]["chrf"].score == 100
        and "p_value" in comparison.scores[1]["chrf"].figures
    )
    assert comparison.by_sentence()[1]["chrf"] == [100] * 30


def test_generate_takes_streams_and_log_probs_gives_each_pair(trained):
    model, stream = trained.run("mine") / "best", io.BytesIO()
    translator = nmt.Translator.load(model)
    nmt.generate(io.BytesIO("\n".join(SOURCES).encode()), output=stream, model=model)
    assert stream.getvalue().decode().splitlines() == translator.translate(SOURCES)
    found = [each.log_prob for each in nmt.log_probs(workdir=trained.root)]
    assert found == pytest.approx(list(map(sum, translator.log_probs(SOURCES, REFERENCES))))


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_threads_with_different_options_share_one_translator(trained_original, precision):
    translator = nmt.Translator.load(trained_original / "runs/mine/best", precision=precision)
    options = [
        {"beam": 1},
        {"nbest": 3, "alignments": True},
        {"sampling": True, "seed": 4, "alignments": True},
        {"glossary": {"dog": "Pudel"}},
        {"max_len_a": 0, "max_len_b": 3, "batch_size": 2},
    ] * 4
    expected = [translator.alternatives(SOURCES[:10], **each) for each in options[:5]] * 4
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(5) as pool:
            found = pool.map(lambda each: translator.alternatives(SOURCES[:10], **each), options)
            assert list(found) == expected
    finally:
        sys.setswitchinterval(interval)


def test_each_line_carries_its_own_warnings(trained):
    lines = ["The dog sleeps.", "The dog sleeps, " * 9, "", "The cat sleeps, " * 9]
    translator = nmt.Translator.load(trained.run("mine") / "best")
    with pytest.warns(UserWarning) as caught:
        found = translator.alternatives(lines, max_input_tokens=25)
    warnings = [best.warnings for best, *_ in found]
    assert [[text[:14] for text in own[:1]] for own in warnings] == [[], ["over 25 tokens"]] * 2
    assert [str(each.message)[:7] for each in caught] == ["Lines 2"]
    output = trained("generate -i - --format jsonl search.max_input_tokens=25", "\n".join(lines))
    assert [json.loads(line).get("warnings", []) for line in output.stdout.splitlines()] == warnings


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nmt.generate(top_p=0.9), "Add `search.sampling`"),
        (lambda: nmt.generate(format="xml"), "Choose from: fairseq, jsonl, text"),
        (lambda: nmt.generate(beam=2, overrides={"search.beam": 3}), "search.beam is given twice"),
        (lambda: nmt.train(overrides={"train.max_step": 1}), "Did you mean train.max_steps?"),
        (lambda: nmt.train(overrides=["seed=2"]), "maps keys to values"),
        (lambda: nmt.train(user_dir="nowhere"), "nowhere is not a folder"),
        (lambda: nmt.average(last=0), "should be greater than or equal to 1"),
        (lambda: nmt.score(["a"], ["a", "b"]), "has 1 line but reference 1 has 2"),
        (lambda: nmt.score(["a"]), "needs `references`"),
        (lambda: nmt.export_model(format="onnx", output="x"), "cannot be 'onnx'"),
    ],
)
def test_an_error_names_settings_and_arguments_and_no_option(trained, monkeypatch, call, message):
    monkeypatch.chdir(trained.root)
    with pytest.raises(nmt.NmtError, match=re.escape(message)):
        call()


def test_the_command_line_leaves_quoted_text_alone(trained):
    write_lines(trained.root / "terms", ["`run`\ta"])
    assert "It lacks '`run`'" in trained.invoke("generate --glossary terms").stderr


def library_nodes():
    for path in sorted((ROOT / "nmt").rglob("*.py")):
        yield from ((path.name, node) for node in ast.walk(ast.parse(path.read_text("utf-8"))))


def test_no_message_of_the_library_names_an_option():
    texts = [(name, n.value) for name, n in library_nodes() if isinstance(n, ast.Constant)]
    found = [(name, flag) for name, text in texts for flag in re.findall(r"--[a-z]+", str(text))]
    # A docstring quotes fairseq's command. Docker and an export's script have their own options.
    of_the_script = [("lines.py", flag) for flag in ("--split", "--source", "--target")]
    assert sorted(found) == [*sorted(of_the_script), ("nccl.py", "--shm"), ("output.py", "--post")]


def test_the_library_patches_no_objects_and_never_exits():
    def is_forbidden(node):
        written = isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)
        code = (
            ast.unparse(node) if isinstance(node, ast.Attribute | ast.Subscript | ast.Call) else ""
        )
        patches = written and re.search(r"__class__$|__dict__|^vars\(", code)
        return patches or code.startswith(("setattr(", "delattr(", "sys.exit("))

    assert [(name, node.lineno) for name, node in library_nodes() if is_forbidden(node)] == []


@pytest.mark.slow
def test_a_type_checker_knows_the_keywords(tmp_path):
    script = """import nmt
translator = nmt.Translator.load(nmt.train("a", overrides={"seed": 2}).best)
best: float = nmt.score(translator.translate(["a"], beam=4), ["b"])["bleu"].score
translator.translate(["a"], beam="4")
translator.translate(["a"], baem=4)
nmt.prepare("a", source_language="en")
nmt.register("loss", "x")
"""
    write_lines(tmp_path / "script.py", [script])
    command = [sys.executable, "-m", "mypy", tmp_path / "script.py"]
    errors = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert re.findall(r"script.py:(\d): error", errors) == ["4", "5", "6", "7"]


@pytest.mark.slow
def test_real_text_is_learned(tmp_path, public_data):
    """The default recipe on Multi30k, stopped early. Copying the source would score under 1."""
    overrides = {"train.max_steps": 200}
    mirror = public_data / "multi30k"
    nmt.train("multi30k-en-de", overrides=overrides, mirror=mirror, workdir=tmp_path)
    assert nmt.score(split="valid", workdir=tmp_path)["bleu"].score > 15
