"""Measure the peak memory to import, run and fine-tune a random model of NLLB-600M's size."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.common import ROOT, nmt, run
from nmt.tokenizers.sentencepiece_model import NewPiece, SentencePieceModel

_SUBWORDS, _LANGUAGES = "sentencepiece.bpe.model", "special_tokens_map.json"
_NLLB_PIECES = 256_000

# NLLB-600M is the 1.3B model with half the layers, and half the width in its feed-forward networks.
_BUILD = """
import sys, torch, transformers
sizes = {"layers": 12, "ffn_dim": 4096}
shape = {f"{stack}_{key}": n for stack in ("encoder", "decoder") for key, n in sizes.items()}
config = transformers.M2M100Config.from_pretrained(sys.argv[1], **shape)
model = transformers.M2M100ForConditionalGeneration(config)
model.save_pretrained("float32", max_shard_size="1GB")
model.to(torch.bfloat16).save_pretrained("bf16")
"""


def write_models(folder: Path, published: Path) -> None:
    """Write the model in two precisions. M2M100's subwords, with fillers, stand in for NLLB's."""
    nllb = published / "nllb-200-1.3B"
    run(folder, sys.executable, "-c", _BUILD, nllb)
    subwords = SentencePieceModel((published / "m2m100_418M" / _SUBWORDS).read_bytes())
    fillers = [NewPiece(f"filler{n}") for n in range(_NLLB_PIECES - len(subwords.scores()))]
    subwords.add(fillers, language_kind=None)
    for model in ("float32", "bf16"):
        (folder / model / _SUBWORDS).write_bytes(subwords.serialised())
        shutil.copyfile(nllb / _LANGUAGES, folder / model / _LANGUAGES)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("published", type=Path, help="holds nllb-200-1.3B and m2m100_418M")
    published = parser.parse_args().published.resolve()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_models(folder, published)
        for code, own in {"en": "en", "de": "gsw"}.items():  # NLLB lacks gsw.
            lines = (ROOT / f"data/demo/train.{code}").read_bytes().splitlines(keepends=True)
            (folder / f"text.{own}").write_bytes(b"".join(lines[:200]))
            (folder / f"few.{own}").write_bytes(b"".join(lines[200:208]))
        nmt(folder, "prepare new -s en -t gsw --train text --valid few holdout.test=0")
        generate = "generate --input few.en search.max_len_b=10 --model"
        train = "train --init-from ours --related gsw=de train.max_steps=3 search.max_len_b=10"
        commands = {
            "import, float32": "import float32 -s en -t de --output ours",
            "import, bf16": "import bf16 -s en -t de --output half",
            "translate, float32": f"{generate} ours",
            "translate, bf16": f"{generate} half",
            "translate, int8 from bf16": f"{generate} half --precision int8",
            "fine-tune, LoRA of rank 16": f"{train} --lora 16",
            "the same, recomputing activations": f"{train} --lora 16 --checkpoint-activations",
            "fine-tune in full": train,
            "export to transformers": "export --model ours --format transformers --output out",
        }
        print(f"import torch: {run(folder, sys.executable, '-c', 'import torch').gigabytes:.2f} GB")
        for work, command in commands.items():
            print(f"{work}: {nmt(folder, command).gigabytes:.2f} GB", flush=True)
            shutil.rmtree(folder / "runs", ignore_errors=True)


if __name__ == "__main__":
    main()
