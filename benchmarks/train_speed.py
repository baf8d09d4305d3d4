"""Training speed of the tiny model on Multi30k, nmt against fairseq, in turns.

Both get the same subwords, model shape, dropout, label smoothing, Adam and tokens an update.
Start-up and the first updates are left out for both.
"""

import argparse
import json
import re
import statistics
import subprocess
import tempfile
from pathlib import Path

import sentencepiece

from benchmarks.common import nmt, training_rate
from nmt.text import encode_lines, read_lines

CORPUS = "multi30k-en-de"
WARM_UP, STEPS = 5, 25
FAIRSEQ_TRAIN = f"""
    --cpu --arch transformer --share-all-embeddings --encoder-layers 4 --decoder-layers 4
    --encoder-embed-dim 128 --decoder-embed-dim 128 --encoder-attention-heads 4
    --decoder-attention-heads 4 --encoder-ffn-embed-dim 256 --decoder-ffn-embed-dim 256
    --dropout 0.3 --criterion label_smoothed_cross_entropy --label-smoothing 0.1
    --optimizer adam --adam-betas (0.9,0.98) --lr 0.002 --lr-scheduler inverse_sqrt
    --warmup-updates 1000 --max-tokens 4096 --max-update {STEPS} --log-interval {WARM_UP}
    --log-format json --disable-validation --no-save --num-workers 0
"""


def binarize_for_fairseq(programs: Path, workdir: Path) -> None:
    corpus = workdir / "data" / CORPUS
    (model,) = corpus.glob("*/sentencepiece.model")
    processor = sentencepiece.SentencePieceProcessor(str(model))
    for name in ("train.en", "train.de", "valid.en", "valid.de"):
        pieces = map(processor.id_to_piece, processor.encode(list(read_lines(corpus / name))))
        (workdir / name).write_bytes(encode_lines(map(" ".join, pieces)))
    arguments = (
        "-s en -t de --trainpref train --validpref valid --joined-dictionary --destdir data-bin"
    )
    command = [programs / "fairseq-preprocess", *arguments.split()]
    subprocess.run(command, cwd=workdir, check=True, capture_output=True)


def time_fairseq(programs: Path, workdir: Path) -> tuple[float, int]:
    """Target tokens a second, and in an update."""
    command = [programs / "fairseq-train", "data-bin", *FAIRSEQ_TRAIN.split()]
    output = subprocess.run(command, cwd=workdir, check=True, capture_output=True, text=True).stdout
    intervals = [json.loads(line) for line in re.findall(r"train_inner \| (\{.*\})", output)][1:]
    tokens = [float(interval["wpb"]) for interval in intervals]
    seconds = [float(interval["wpb"]) / float(interval["wps"]) for interval in intervals]
    return sum(tokens) / sum(seconds), round(statistics.mean(tokens))


def time_nmt(workdir: Path, run: str, recipe: str, tokens: int) -> float:
    settings = [f"recipe={recipe}", "model.dropout=0.3", f"train.tokens_per_update={tokens}"]
    limits = [f"train.max_steps={STEPS}", f"train.log_every={WARM_UP}", "search.max_len_b=1"]
    nmt(workdir, "train", "--run", run, "train.devices=1", *settings, *limits)
    return training_rate(workdir / "runs" / run, WARM_UP)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fairseq", type=Path, help="a virtual environment in which fairseq runs")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    programs = options.fairseq.resolve() / "bin"
    rates: dict[str, list[float]] = {"fairseq, Adam": [], "nmt, Adam": [], "nmt, Muon": []}
    with tempfile.TemporaryDirectory() as folder:
        workdir = Path(folder)
        nmt(workdir, "binarize", "--corpus", CORPUS)
        binarize_for_fairseq(programs, workdir)
        for turn in range(options.rounds):
            rate, tokens = time_fairseq(programs, workdir)
            rates["fairseq, Adam"].append(rate)
            rates["nmt, Adam"].append(time_nmt(workdir, f"adam-{turn}", "paper", tokens))
            rates["nmt, Muon"].append(time_nmt(workdir, f"muon-{turn}", "fast", tokens))
    print(f"{tokens:,} target tokens an update")
    for name, values in rates.items():
        median, spread = statistics.median(values), f"{min(values):,.0f} to {max(values):,.0f}"
        ratio = median / statistics.median(rates["fairseq, Adam"])
        print(f"{name:14} {median:7,.0f} tokens/s ({spread}), {ratio:.2f} x fairseq")


if __name__ == "__main__":
    main()
