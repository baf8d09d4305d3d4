"""Write the script that runs an export, with the subword files that it needs."""

import json
from pathlib import Path

from nmt.data.codec import Codec, Vocabulary
from nmt.data.imported import ImportedCodec, PieceTable
from nmt.data.subwords import SentencePieceCodec
from nmt.errors import NmtError
from nmt.languages import language_of

SCRIPT = "translate.py"
_MAIN = """
if __name__ == "__main__":
    for line in sys.stdin:
        print(translate([line.strip()])[0] if line.strip() else "", flush=True)
"""


def as_imported(codec: Codec) -> ImportedCodec:
    """Our own subwords are one case of what an imported codec can describe."""
    if isinstance(codec, ImportedCodec):
        return codec
    if not isinstance(codec, SentencePieceCodec):
        raise NmtError("A parser cannot be exported: only nmt turns its output back into trees.")
    ids = codec.pad_id, codec.unk_id, codec.start_id, codec.eos_id
    (model,) = codec.files().values()
    return ImportedCodec(PieceTable(codec.pieces(range(codec.size)), "sentencepiece", *ids), model)


def distinct_pieces(codec: Codec) -> list[str]:
    """fairseq lets a later symbol shadow an earlier one, and no other toolkit does."""
    pieces = codec.pieces(range(codec.size))
    last = {piece: index for index, piece in enumerate(pieces)}
    return [p if last[p] == i else f"<shadowed{i}>" for i, p in enumerate(pieces)]


def write_json(path: Path, value: object) -> None:
    path.write_bytes(json.dumps(value, ensure_ascii=False, indent=1).encode())


def write_subwords(folder: Path, vocabulary: Vocabulary) -> None:
    for side, codec in zip(("source", "target"), map(as_imported, vocabulary), strict=True):
        if codec.subwords:
            ending = "spm" if codec.table.style == "sentencepiece" else "codes"
            (folder / f"{side}.{ending}").write_bytes(codec.subwords)


def write_script(folder: Path, imports: list[str], body: str) -> None:
    head = ["import sys", "from pathlib import Path", "", *sorted(imports), ""]
    text = "\n".join([*head, "HERE = Path(__file__).parent", body.strip("\n"), "", _MAIN])
    (folder / SCRIPT).write_bytes(text.encode())


def text_functions(vocabulary: Vocabulary) -> tuple[list[str], str]:
    """The imports and code for `split(text) -> pieces` and `join(pieces) -> text`."""
    source, target = map(as_imported, vocabulary)
    table, imports, setup, split = source.table, [], [], []
    pieces, joined = "text.split()", '" ".join(pieces)'
    if table.style == "sentencepiece":
        imports.append("import sentencepiece")
        setup += [
            f'{side} = sentencepiece.SentencePieceProcessor(str(HERE / "{side}.spm"))'
            for side in ("source", "target")
        ]
        pieces = "source.encode(text, out_type=str)"
        joined = 'target.decode_pieces(pieces).replace("▁", " ").strip()'
    elif table.style == "bpe":
        imports.append("import subword_nmt.apply_bpe")
        setup += ['with open(HERE / "source.codes", encoding="utf-8") as codes:']
        setup += ["    source = subword_nmt.apply_bpe.BPE(codes)"]
        pieces = "source.segment_tokens(text.split())"
        joined = '(" ".join(pieces) + " ").replace("@@ ", "").rstrip()'
    if table.moses and target.table.moses:
        imports.append("import sacremoses")
        setup += [f'tokeniser = sacremoses.MosesTokenizer("{language_of(table.moses)}")']
        setup += [f'detokeniser = sacremoses.MosesDetokenizer("{language_of(target.table.moses)}")']
        options = (
            f"aggressive_dash_splits={table.moses_splits_hyphens}, escape={table.moses_escapes}"
        )
        lower = ".lower()" * table.lowercase
        split.append(f"    text = tokeniser.tokenize(text, {options}, return_str=True){lower}")
        joined = f"detokeniser.detokenize({joined}.split())"
    if source.tags:
        split.append('    if text.startswith(">>") and "<<" in text:')
        split.append('        tag, _, text = text.partition("<<")')
        split.append(f'        return [tag + "<<", *{pieces}]')
    functions = ["def split(text):", *split, f"    return {pieces}", "", ""]
    return imports, "\n".join(
        [*setup, "", "", *functions, "def join(pieces):", f"    return {joined}"]
    )
