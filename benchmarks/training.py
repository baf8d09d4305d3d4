"""Train each toolkit on Multi30k, and measure its tokens a second."""

import json
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch

from benchmarks.common import Finished, Row, nmt, read_log, run, training_rate
from benchmarks.peers import programs
from nmt.data.bpe import open_vocabulary
from nmt.runtime.processes import usable_cores
from nmt.text.lines import encode_lines, read_lines
from nmt.training.mfu import measured_peak

CORPUS = "multi30k-en-de"
ON_GPU = torch.cuda.is_available()
# A shape lists the layers, d_model, d_ff and the heads.
SHAPES = {"tiny": (4, 128, 256, 4), "base": (6, 512, 2048, 8)}
# A trial lists the dropout, the updates that are not timed, and the updates in all.
TRIALS = {"tiny": (0.3, 3, 12), "base": (0.1, 1, 3)}
PADDED_TOKENS = 560_000  # An epoch has so many, as fairseq's --max-tokens counts them.


def vocabulary_folder(work: Path) -> Path:
    return next((work / "data" / CORPUS).glob("*/sentencepiece.model")).parent


def share_data(work: Path) -> None:
    """Write the corpus as pieces and as fairseq's data-bin, so all systems get the same pieces."""
    if (work / "data-bin/done").exists():
        return
    nmt(work, f"binarize --corpus {CORPUS}")
    tokenizer = open_vocabulary(vocabulary_folder(work)).source
    for name in (
        f"{split}.{lang}" for split in ("train", "valid", "test") for lang in ("en", "de")
    ):
        pieces = map(
            tokenizer.pieces, tokenizer.encode(list(read_lines(work / "data" / CORPUS / name)))
        )
        (work / name).write_bytes(encode_lines(map(" ".join, pieces)))
    shutil.rmtree(work / "data-bin", ignore_errors=True)
    options = "-s en -t de --trainpref train --validpref valid --testpref test --joined-dictionary"
    run(work, programs("fairseq") / "fairseq-preprocess", *options.split())
    (work / "data-bin/done").touch()


def _fairseq_train(work: Path, model: str, options: str) -> Finished:
    names = ("layers", "embed-dim", "ffn-embed-dim", "attention-heads")
    sizes = list(zip(names, SHAPES[model], strict=True))
    shape = " ".join(f"--{s}-{k} {v}" for s in ("encoder", "decoder") for k, v in sizes)
    common = (
        f"data-bin {'' if ON_GPU else '--cpu'} --distributed-world-size 1 --arch transformer "
        f"{shape} "
        "--share-all-embeddings --criterion label_smoothed_cross_entropy --label-smoothing 0.1 "
        "--optimizer adam --adam-betas (0.9,0.98) --log-format json --disable-validation "
        "--num-workers 0"
    )
    return run(work, programs("fairseq") / "fairseq-train", *f"{common} {options}".split())


def our_train(work: Path, options: str, devices: int = 1) -> Finished:
    shutil.rmtree(work / "runs/timed", ignore_errors=True)
    common = f"train --corpus {CORPUS} --run timed --devices {devices}"
    return nmt(work, f"{common} {options}")


class _Throughput:
    """Each toolkit uses Adam, post-norm and label smoothing. The first updates are not timed."""

    def __init__(self, work: Path, model: str) -> None:
        self.work, self.model = work, model
        self.dropout, self.warm_up, self.steps = TRIALS[model]
        self.steps *= 20 if ON_GPU else 1
        # An update has so many tokens. fairseq's 4,096 count padding and the longer side.
        self.tokens = 3500

    def ours(self) -> tuple[float, Finished]:
        finished = our_train(
            self.work,
            f"model=transformer_{self.model} recipe=paper model.dropout={self.dropout} "
            f"train.tokens_per_update={self.tokens} train.max_steps={self.steps} train.log_every=1 "
            "train.precision=float32 search.max_len_a=0 search.max_len_b=1",
        )
        return training_rate(self.work / "runs/timed", self.warm_up), finished

    def fairseq(self) -> tuple[float, Finished]:
        options = (
            f"--dropout {self.dropout} --lr 0.0005 --max-tokens 4096 --max-update {self.steps} "
            "--log-interval 1 --no-save"
        )
        finished = _fairseq_train(self.work, self.model, options)
        lines = re.findall(r"train_inner \| (\{.*\})", finished.output)[self.warm_up :]
        updates = [(float(u["wpb"]), float(u["wps"])) for u in map(json.loads, lines)]
        return sum(n for n, _ in updates) / sum(n / rate for n, rate in updates), finished

    def marian(self) -> tuple[float, Finished]:
        layers, width, inner, heads = SHAPES[self.model]
        shutil.rmtree(self.work / "marian", ignore_errors=True)
        (self.work / "marian").mkdir()
        options = (
            f"--type transformer --model marian/model.npz --train-sets train.en train.de "
            "--vocabs marian/vocab.yml marian/vocab.yml --tied-embeddings-all --enc-depth "
            f"{layers} "
            f"--dec-depth {layers} --dim-emb {width} --transformer-dim-ffn {inner} "
            f"--transformer-heads {heads} --transformer-ffn-activation relu "
            f"--transformer-dropout {self.dropout} --label-smoothing 0.1 --cost-type ce-sum "
            f"--cpu-threads {usable_cores()} --sync-sgd --mini-batch-words "
            f"{self.tokens} "
            f"--maxi-batch 1000 --after {self.steps}u --disp-freq 1 --workspace 512 --seed 1"
        )
        finished = run(self.work, programs("marian") / "pymarian", *options.split())
        lines = re.findall(r"Up\. \d+ .* @ ([\d,]+) after .* Time ([\d.]+)s", finished.output)
        updates = [(int(n.replace(",", "")), float(s)) for n, s in lines[self.warm_up :]]
        return sum(n for n, _ in updates) / sum(seconds for _, seconds in updates), finished


def throughput(work: Path, rounds: int) -> Iterator[Row]:
    share_data(work)
    for model in SHAPES:
        trial = _Throughput(work, model)
        systems = {"nmt": trial.ours, "fairseq": trial.fairseq}
        systems |= {} if ON_GPU else {"Marian": trial.marian}  # Its wheel is for the CPU only.
        row = Row(f"Training, {model}", "tokens/s").in_turns(systems, rounds)
        log = read_log(work / "runs/timed")[-1]
        ours, ceiling = (
            row.median("nmt") * log["flops"] / log["target_tokens"],
            measured_peak(torch.device("cuda" if ON_GPU else "cpu"), torch.float32),
        )
        row.notes.append(
            f"{ours / ceiling:.0%} of the rate of PyTorch's products, {ceiling / 1e9:,.0f} GFLOP/s"
        )
        yield row


def beside_a_busy_process(work: Path, rounds: int) -> Iterator[Row]:
    share_data(work)
    trial = _Throughput(work, "tiny")

    def beside_one() -> tuple[float, Finished]:
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
            try:
                return trial.ours()
            finally:
                other.kill()

    row = Row("Training, tiny, on a shared machine", "tokens/s")
    row.in_turns({"beside a busy process": beside_one, "alone": trial.ours}, rounds)
    row.notes.append(f"it keeps {row.advantage('alone'):.2f} of its rate")
    yield row


@dataclass(frozen=True)
class FairseqSettings:
    """fairseq gets the parts of our recipe that it has, and these settings are left to tune."""

    max_tokens: int = 2240  # This counts padding, and gives about 2,000 target tokens.
    lr: float = 0.005
    dropout: float = 0.1
    weight_decay: float = 0.0

    def __str__(self) -> str:
        return (
            f"--max-tokens {self.max_tokens} --lr {self.lr} --dropout {self.dropout} "
            f"--weight-decay {self.weight_decay}"
        )


def train_fairseq_model(work: Path, settings: FairseqSettings, epochs: float) -> Finished:
    """Train the tiny model with pre-norm, and a learning rate that falls linearly to zero."""
    shutil.rmtree(work / "fairseq", ignore_errors=True)
    updates = int(epochs * PADDED_TOKENS / settings.max_tokens)
    options = (
        f"--encoder-normalize-before --decoder-normalize-before {settings} "
        "--lr-scheduler polynomial_decay --warmup-updates 200 "
        f"--total-num-update {updates} --max-update {updates} --save-dir fairseq "
        "--no-epoch-checkpoints --no-save-optimizer-state"
    )
    return _fairseq_train(work, "tiny", options)


def import_fairseq_model(work: Path, checkpoint: Path, data_bin: Path, subwords: Path) -> None:
    shutil.rmtree(work / "imported", ignore_errors=True)
    nmt(work, "import -o imported", checkpoint, "--dict-dir", data_bin, "--spm", subwords)
