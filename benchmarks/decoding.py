"""Beam 4 against CTranslate2 and fairseq, start-up time, and growth with the input."""

import functools
import json
import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import sacrebleu
import torch

from benchmarks.common import NMT, ROOT, Finished, Row, nmt, run
from benchmarks.peers import programs
from benchmarks.training import (
    CORPUS,
    ON_GPU,
    import_fairseq_model,
    share_data,
    train_fairseq_model,
    vocabulary_folder,
)
from nmt.config.settings import Architecture, SearchConfig
from nmt.model.config import ModelConfig, TokenConfig
from nmt.model.folder import write_model
from nmt.model.transformer import Transformer
from nmt.parallel import usable_cores
from nmt.text.lines import encode_lines, read_lines
from nmt.tokenizers.base import SPECIAL_PIECES, Vocabulary
from nmt.tokenizers.imported import ImportedTokenizer, PieceTable

BASE_PIECES, BASE_OUTPUT = 32_768, 28
TEST = f"data/{CORPUS}/test"


def _decode(work: Path, toolkit: str, arguments: str, *flags: str) -> tuple[dict, Finished]:
    python = sys.executable if toolkit == "ours" else programs(toolkit) / "python"
    script = ROOT / "benchmarks/decoder.py"
    finished = run(work, python, script, toolkit, *arguments.split(), usable_cores(), *flags)
    return json.loads(finished.output.splitlines()[-1]), finished


def _rate(
    work: Path, toolkit: str, arguments: str, each: int, *flags: str
) -> tuple[float, Finished]:
    result, finished = _decode(work, toolkit, arguments, *flags)
    if each > 1 and any(len(line.split()) < each - 1 for line in result["output"]):
        sys.exit(f"{toolkit} ended a sentence early, so the work is not the same for all.")
    return each * len(result["output"]) / result["seconds"], finished


def _make_base(work: Path) -> None:
    """Random weights, which all but never end a sentence, so each output has the limit's length."""
    if (work / "base-int8").exists():
        return
    words = [f"w{n}" for n in range(BASE_PIECES - len(SPECIAL_PIECES))]
    tokenizer = ImportedTokenizer(PieceTable([*SPECIAL_PIECES, *words], "words", 0, 1, 2, 3), None)
    vocabulary = Vocabulary(tokenizer, tokenizer)
    config = ModelConfig(Architecture(), TokenConfig.of(vocabulary), SearchConfig())
    torch.manual_seed(0)
    (work / "base").mkdir(exist_ok=True)
    write_model(
        work / "base", config, vocabulary, Transformer(config).initialise().state_dict(), {}
    )
    random = np.random.default_rng(0)
    lengths = random.lognormal(3.2, 0.4, 32).astype(int)
    (work / "news").write_bytes(encode_lines(" ".join(random.choice(words, n)) for n in lengths))
    for precision in ("float32", "int8"):
        shutil.rmtree(work / f"base-{precision}", ignore_errors=True)
        nmt(
            work,
            f"export --model base --format ctranslate2 --quantization {precision} -o "
            f"base-{precision}",
        )


def base_shape(work: Path, rounds: int) -> Iterator[Row]:
    _make_base(work)
    for precision in ("float32",) if ON_GPU else ("float32", "int8"):
        for batch, lines in ((32, 32), (1, 6)):
            task = f"news {precision} {lines} {batch} {BASE_OUTPUT}"
            systems = {
                "nmt": functools.partial(_rate, work, "ours", f"base {task}", BASE_OUTPUT),
                "CTranslate2": functools.partial(
                    _rate, work, "ctranslate2", f"base-{precision} {task}", BASE_OUTPUT
                ),
            }
            yield Row(f"Beam 4, base, {precision}, batch {batch}", "tokens/s").in_turns(
                systems, rounds
            )


def _trained_tiny(work: Path) -> tuple[Path, Path]:
    """A fairseq checkpoint and its data-bin, with `imported` and `exported` made from them."""
    share_data(work)
    given = Path(os.environ.get("NMT_TEST_DATA", "")).absolute() / "fairseq-multi30k"
    files = given / "checkpoint.pt", given / "data-bin", given / "sentencepiece.model"
    if not given.exists():
        subwords = vocabulary_folder(work) / "sentencepiece.model"
        files = work / "fairseq/checkpoint_last.pt", work / "data-bin", subwords
        if not files[0].exists():
            train_fairseq_model(work)
    import_fairseq_model(work, *files)
    shutil.rmtree(work / "exported", ignore_errors=True)
    nmt(work, "export --model imported --format ctranslate2 -o exported")
    return files[:2]


def trained_tiny(work: Path, rounds: int) -> Iterator[Row]:
    checkpoint, data_bin = _trained_tiny(work)

    def fairseq() -> tuple[float, Finished]:
        options = (
            "--beam 4 --lenpen 0.6 --batch-size 64 --quiet --num-workers 0 "
            f"{'--cpu' * (not ON_GPU)}"
        )
        command = programs("fairseq") / "fairseq-generate", data_bin, "--path", checkpoint
        finished = run(work, *command, *options.split())
        return float(re.findall(r"([\d.]+) sentences/s", finished.output)[0]), finished

    for batch, lines in ((64, 1000), (1, 100)):
        task = f"{TEST}.en float32 {lines} {batch} 201"
        theirs = functools.partial(_rate, work, "ctranslate2", f"exported {task}", 1)
        systems = {
            "nmt": functools.partial(_rate, work, "ours", f"imported {task}", 1),
            "CTranslate2": theirs,
        }
        if batch > 1:
            side_by_side = functools.partial(theirs, f"--side-by-side={usable_cores()}")
            systems |= {"CTranslate2, a batch a core": side_by_side, "fairseq": fairseq}
        row = Row(f"Beam 4, trained tiny, batch {batch}", "lines/s").in_turns(systems, rounds)
        if batch > 1 and not ON_GPU:
            row.notes.append(_cost_of_int8(work))
        yield row


def _cost_of_int8(work: Path) -> str:
    """The tiny model's layers are too small to be packed, and a large model's are not."""
    cases = {
        "float32": ["float32"],
        "int8": ["int8"],
        "int8 in every layer": ["int8", "--pack-everything"],
    }
    references, scores = [list(read_lines(work / f"{TEST}.de"))], []
    for name, (precision, *flags) in cases.items():
        result, _ = _decode(work, "ours", f"imported {TEST}.en {precision} 1000 64 201", *flags)
        scores.append(f"{name} {sacrebleu.corpus_bleu(result['output'], references).score:.2f}")
    return f"BLEU: {', '.join(scores)}"


def start_and_growth(work: Path, rounds: int) -> Iterator[Row]:
    _trained_tiny(work)
    lines = list(read_lines(work / f"{TEST}.en"))[:250]
    for name, text in {"one": lines[:1], "short": lines * 4, "long": lines * 40}.items():
        (work / name).write_bytes(encode_lines(text))

    def timed(*command: object) -> tuple[float, Finished]:
        return (finished := run(work, *command)).seconds, finished

    def generate(options: str) -> functools.partial:
        return functools.partial(timed, *NMT, *f"generate --model imported -i {options}".split())

    yield Row("nmt --help", "s").in_turns({"nmt": lambda: timed(*NMT, "--help")}, rounds)
    torch_alone = functools.partial(timed, sys.executable, "-c", "import torch")
    yield Row("First translation", "s").in_turns(
        {"nmt": generate("one"), "import torch": torch_alone}, rounds
    )
    sizes = {"10,000 lines": generate("long --beam 1"), "1,000 lines": generate("short --beam 1")}
    yield Row("Ten times the input", "s").in_turns(sizes | {"1 line": generate("one --beam 1")}, 1)
