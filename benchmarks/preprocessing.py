"""Turn a million raw pairs into token files, beside SentencePiece and fairseq-preprocess."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import Finished, Row, nmt, run
from benchmarks.peers import programs
from benchmarks.prepare_scale import write_text
from nmt.config.sections.subwords import SubwordConfig
from nmt.corpus.prepared import Corpus
from nmt.data.vocabulary_text import sample_lines
from nmt.runtime.processes import usable_cores
from nmt.storage.workspace import Workspace
from nmt.text.lines import encode_lines

PAIRS, WORDS, SAMPLE, PIECES = 1_000_000, 12, 200_000, 16_000
_SENTENCEPIECE = f"""
import gzip, itertools, sentencepiece
sentencepiece.SentencePieceTrainer.train(
    input="sample", model_prefix="spm", vocab_size={PIECES}, model_type="bpe", byte_fallback=True,
    character_coverage=0.9999, normalization_rule_name="identity")
model = sentencepiece.SentencePieceProcessor("spm.model")
for lang in ("en", "de"):
    with gzip.open(f"text.{{lang}}.gz", "rt", encoding="utf-8") as lines:
        with open(f"pieces.{{lang}}", "w", encoding="utf-8") as out:
            while block := [line.strip() for line in itertools.islice(lines, 10000)]:
                out.writelines(" ".join(p) + "\\n" for p in model.encode(block, out_type=str))
with open("dict.txt", "w", encoding="utf-8") as out:
    out.writelines(f"{{model.id_to_piece(n)}} 1\\n" for n in range(3, len(model)))
"""


def _together(row: Row, system: str, steps: dict[str, Finished]) -> None:
    seconds = sum(step.seconds for step in steps.values())
    row.add(system, seconds, Finished(seconds, max(step.gigabytes for step in steps.values()), ""))
    row.notes.append(", ".join(f"{name} {step.seconds:.0f} s" for name, step in steps.items()))


def preprocessing(work: Path, _rounds: int) -> Iterator[Row]:
    """Time one round. fairseq is given the dictionary, which saves it a pass over the text."""
    folder, row = work / "million", Row("Raw text to token files", "s")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    write_text(folder / "text", PAIRS, WORDS)
    commands = [
        "prepare big -s en -t de --train text",
        f"bpe --vocab-size {PIECES} subwords.sample_lines={SAMPLE}",
        "binarize",
    ]
    _together(row, "nmt", {command.split()[0]: nmt(folder, command) for command in commands})

    sample = sample_lines(
        [Corpus.open(Workspace(folder), "big")], SubwordConfig(sample_lines=SAMPLE)
    )
    (folder / "sample").write_bytes(encode_lines(sample))
    options = (
        "-s en -t de --trainpref pieces --srcdict dict.txt --joined-dictionary "
        f"--workers {usable_cores()}"
    )
    steps = {
        "SentencePiece": run(folder, programs("fairseq") / "python", "-c", _SENTENCEPIECE),
        "fairseq-preprocess": run(
            folder, programs("fairseq") / "fairseq-preprocess", *options.split()
        ),
    }
    _together(row, "SentencePiece and fairseq", steps)
    shutil.rmtree(folder)
    yield row
