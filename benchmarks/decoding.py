"""Time search beside CTranslate2 and fairseq, and measure start-up and growth with the input."""

import functools
import itertools
import json
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import sacrebleu
import torch

from benchmarks.common import NMT, ROOT, Finished, Row, nmt, run
from benchmarks.peers import programs
from benchmarks.training import (
    CORPUS,
    ON_GPU,
    FairseqSettings,
    import_fairseq_model,
    share_data,
    train_fairseq_model,
    vocabulary_folder,
)
from nmt.config.sections.model import Architecture
from nmt.config.sections.search import SearchConfig
from nmt.model.config import ModelConfig, TokenConfig
from nmt.model.transformer import Transformer
from nmt.model.weights import write_model
from nmt.runtime.processes import usable_cores
from nmt.text.lines import encode_lines, read_lines
from nmt.tokenizers.base import SPECIAL_PIECES, Vocabulary
from nmt.tokenizers.imported import ImportedTokenizer, PieceTable

BASE_PIECES, BASE_OUTPUT = 32_768, 28
TEST = f"data/{CORPUS}/test"


def _decode(work: Path, toolkit: str, arguments: str, *flags: str) -> tuple[dict, Finished]:
    python = sys.executable if toolkit == "ours" else programs(toolkit) / "python"
    script = ROOT / "benchmarks/decoder.py"
    finished = run(work, python, script, toolkit, *arguments.split(), *flags)
    return json.loads(finished.output.splitlines()[-1]), finished


def _rate(
    work: Path, toolkit: str, arguments: str, each: int, *flags: str
) -> tuple[float, Finished]:
    result, finished = _decode(work, toolkit, arguments, *flags)
    if each > 1 and any(len(line.split()) < each - 1 for line in result["output"]):
        sys.exit(f"{toolkit} ended a sentence early, so the work is not the same for all.")
    return each * len(result["output"]) / result["seconds"], finished


def _best_of_ctranslate2(
    work: Path, row: Row, task: str, batches: Sequence[int], each: int
) -> Callable[[], tuple[float, Finished]]:
    """Find CTranslate2's fastest threads and batch size. `task` has {} in that size's place."""
    cores = usable_cores()
    ways = {"one thread": [], f"{cores} threads": [f"--threads={cores}"]}
    if batches != [1] and not ON_GPU:
        del ways["one thread"]
        ways["a batch a core"] = [f"--threads={cores}", f"--side-by-side={cores}"]
    settings = {
        f"{name}, batch {batch}": functools.partial(
            _rate, work, "ctranslate2", task.format(batch), each, *flags
        )
        for name, flags in ways.items()
        for batch in batches
    }
    rates = {name: measure()[0] for name, measure in settings.items()}
    tried = "; ".join(f"{name}: {rate:,.0f}" for name, rate in rates.items())
    row.notes.append(f"CTranslate2's trials gave {tried}")
    return settings[max(rates, key=rates.__getitem__)]


def _ours(work: Path, task: str, each: int) -> dict[str, Callable[[], tuple[float, Finished]]]:
    return {"nmt": functools.partial(_rate, work, "ours", task, each)}


def _make_base(work: Path) -> None:
    """Write a base model with random weights, whose outputs almost always run to the limit."""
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
            row = Row(f"Beam 4, base, {precision}, batch {batch}", "tokens/s")
            task = f"news {precision} {lines} {{}} {BASE_OUTPUT}"
            systems = _ours(work, f"base {task.format(batch)}", BASE_OUTPUT)
            systems["CTranslate2"] = _best_of_ctranslate2(
                work, row, f"base-{precision} {task}", [32, 16] if batch > 1 else [1], BASE_OUTPUT
            )
            yield row.in_turns(systems, rounds)


def _trained_tiny(work: Path) -> tuple[Path, Path]:
    """Return a fairseq checkpoint and its data-bin, and make `imported` and `exported` of them."""
    nmt(work, f"prepare {CORPUS}")
    given = Path(os.environ.get("NMT_TEST_DATA", "")).absolute() / "fairseq-multi30k"
    files = given / "checkpoint.pt", given / "data-bin", given / "sentencepiece.model"
    if not given.exists():
        share_data(work)
        subwords = vocabulary_folder(work) / "sentencepiece.model"
        files = work / "fairseq/checkpoint_last.pt", work / "data-bin", subwords
        if not files[0].exists():
            train_fairseq_model(work, FairseqSettings(), epochs=6)
    import_fairseq_model(work, *files)
    shutil.rmtree(work / "exported", ignore_errors=True)
    nmt(work, "export --model imported --format ctranslate2 -o exported")
    return files[:2]


def trained_tiny(work: Path, rounds: int) -> Iterator[Row]:
    _trained_tiny(work)
    references = [list(read_lines(work / f"{TEST}.de"))]
    # nmt chooses its own batch size where it is given as 0.
    sizes = ("a test set", 1000, 0, [32, 64, 128]), ("one at a time", 200, 1, [1])
    precisions = ("float32",) if ON_GPU else ("float32", "int8")
    for precision, beam, (name, lines, ours, theirs) in itertools.product(
        precisions, (4, 1), sizes
    ):
        row = Row(f"Beam {beam}, tiny, {precision}, {name}", "lines/s")
        task = f"{TEST}.en {precision} {lines} {{}} 201 --beam={beam}"
        systems = _ours(work, f"imported {task.format(ours)}", 1)
        systems["CTranslate2"] = _best_of_ctranslate2(work, row, f"exported {task}", theirs, 1)
        if not ours:
            output = _decode(work, "ours", f"imported {task.format(ours)}")[0]["output"]
            row.notes.append(f"nmt's BLEU is {sacrebleu.corpus_bleu(output, references).score:.2f}")
        yield row.in_turns(systems, rounds)


def beside_fairseq(work: Path, rounds: int) -> Iterator[Row]:
    checkpoint, data_bin = _trained_tiny(work)

    def fairseq() -> tuple[float, Finished]:
        options = (
            "--beam 4 --lenpen 0.6 --batch-size 64 --quiet --num-workers 0 "
            f"{'--cpu' * (not ON_GPU)}"
        )
        command = programs("fairseq") / "fairseq-generate", data_bin, "--path", checkpoint
        finished = run(work, *command, *options.split())
        return float(re.findall(r"([\d.]+) sentences/s", finished.output)[0]), finished

    systems = _ours(work, f"imported {TEST}.en float32 1000 0 201", 1) | {"fairseq": fairseq}
    yield Row("Beam 4, tiny, beside fairseq", "lines/s").in_turns(systems, rounds)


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
    generate("one")()  # This call fills the cache of kernels.
    torch_alone = functools.partial(timed, sys.executable, "-c", "import torch")
    yield Row("First translation", "s").in_turns(
        {"nmt": generate("one"), "import torch": torch_alone},
        rounds,
    )
    sizes = {"10,000 lines": generate("long --beam 1"), "1,000 lines": generate("short --beam 1")}
    yield Row("Ten times the input", "s").in_turns(sizes | {"1 line": generate("one --beam 1")}, 1)
