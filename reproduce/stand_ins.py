"""Write small synthetic versions of WMT14's archives and the Penn Treebank, for a smoke test.

The archives have the real names and member paths, so the real presets read them. Their "French"
is the demo corpus's German.
"""

import gzip
import hashlib
import io
import random
import tarfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from nmt.storage.files import bundled
from nmt.text.lines import encode_lines, read_lines

Members = dict[str, bytes]

_SHORT_RUN = {
    "optim": {"lr": 0.008, "warmup_steps": 40},
    "train": {"max_steps": 200, "tokens_per_update": 400, "save_every": 3, "log_every": 20},
    "search": {"max_len_b": 5},
}


def _demo(split: str, lang: str) -> list[str]:
    return list(read_lines(bundled("data/demo") / f"{split}.{'en' if lang == 'en' else 'de'}"))


def wmt14_members() -> dict[str, Members]:
    """Return each archive's files. A training file has 300 lines, with the real ones' faults."""
    training = {
        "training-parallel-europarl-v7.tgz": "training/europarl-v7.{other}-en.{lang}",
        "training-parallel-commoncrawl.tgz": "commoncrawl.{other}-en.{lang}",
        "training-parallel-nc-v9.tgz": "./training/news-commentary-v9.{other}-en.{lang}",
        "training-parallel-un.tgz": "un/undoc.2000.fr-en.{lang}",
        "training-giga-fren.tar": "giga-fren.release2.fixed.{lang}.gz",
    }
    archives: dict[str, Members] = {name: {} for name in [*training, "dev.tgz", "test-full.tgz"]}
    for other, lang in [("de", "de"), ("de", "en"), ("fr", "fr"), ("fr", "en")]:
        for number, (archive, pattern) in enumerate(training.items()):
            if other == "fr" or "{other}" in pattern:
                lines = _demo("train", lang)[300 * number : 300 * (number + 1)]
                lines[10 if lang == "en" else 20] = ""
                lines[30] = lines[30] if lang == "en" else lines[30].replace(" ", "\r", 1)
                lines[40] += "" if lang == "en" else "\0"
                data = encode_lines(lines).replace(b"\0", b"\xff")
                data = gzip.compress(data, mtime=0) if pattern.endswith(".gz") else data
                archives[archive][pattern.format(other=other, lang=lang)] = data
        archives["dev.tgz"][f"dev/newstest2013.{lang}"] = encode_lines(_demo("valid", lang)[:20])
        lines = ["AT&T <3 R&D", *_demo("test", lang)[:19]]
        segments = [f'<seg id="{number}">{line}</seg>' for number, line in enumerate(lines, 1)]
        sgml = encode_lines(["<refset>", '<doc docid="1">', *segments, "</doc>", "</refset>"])
        for role in ("src", "ref"):
            archives["test-full.tgz"][f"test-full/newstest2014-{other}en-{role}.{lang}.sgm"] = sgml
    return archives


def pack(name: str, members: Members) -> bytes:
    """Pack an archive without dates, so that its checksum stays the same."""
    data = io.BytesIO()
    if name.endswith(".zip"):
        with zipfile.ZipFile(data, "w") as zipped:
            for member, content in members.items():
                zipped.writestr(zipfile.ZipInfo(member), content, zipfile.ZIP_DEFLATED)
        return data.getvalue()
    with tarfile.open(fileobj=data, mode="w") as tar:
        for member, content in members.items():
            entry = tarfile.TarInfo(member)
            entry.size = len(content)
            tar.addfile(entry, io.BytesIO(content))
    return gzip.compress(data.getvalue(), mtime=0) if name.endswith(".tgz") else data.getvalue()


def wmt14_files() -> dict[str, bytes]:
    """Return each archive, and the zip that a mirror may have in its place."""
    files: dict[str, bytes] = {}
    for name, members in wmt14_members().items():
        zipped = [] if name == "test-full.tgz" else [f"{Path(name).stem}.zip"]
        files |= {form: pack(form, members) for form in [name, *zipped]}
    return files


def write_wmt14_preset(folder: Path, real: str, files: Mapping[str, bytes]) -> None:
    """Write `smoke-REAL`, a small version of the real preset with the stand-ins' checksums."""
    needed = [name for name in files if "fr" in real or not ("-un." in name or "giga" in name)]
    downloads = {
        name: {"checksum": hashlib.sha256(files[name]).hexdigest(), "bytes": len(files[name])}
        for name in needed
    }
    _write_preset(folder, real, {"downloads": downloads, "text_gb": 0})


def _write_preset(folder: Path, real: str, corpus: dict[str, Any]) -> None:
    def shrunk(width: int) -> dict[str, Any]:
        return {
            "model": {"encoder_layers": 1, "decoder_layers": 1, "d_model": width, "d_ff": width}
        }

    preset = {
        "defaults": [real, "_self_"],
        "corpus": corpus | {"description": f"A synthetic stand-in for {real}."},
        "subwords": {"vocab_size": 600},
        **_SHORT_RUN,
        "for_model": {
            "transformer_base": shrunk(32),
            "transformer_big": shrunk(64),
            "transformer_parser": shrunk(32) | {"search": {"max_len_b": 30}},
            "transformer_tiny": {"train": {"max_steps": 4}},
        },
    }
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    (folder / "corpus" / f"smoke-{real}.yaml").write_text(yaml.safe_dump(preset))


def _tree(chance: random.Random) -> str:
    """Make a tree like the Penn Treebank's: over several lines, with function tags and traces."""

    def pick(tag: str, words: str) -> str:
        return f"({tag} {chance.choice(words.split())})"

    def noun_phrase(label: str) -> str:
        adjective = f" {pick('JJ', 'old new small')}" if chance.random() < 0.4 else ""
        return f"({label} {pick('DT', 'the a')}{adjective} {pick('NN', 'bank firm plan share')})"

    verb_phrase = f"(VP {pick('VBD', 'bought sold')} {noun_phrase('NP')})"
    if chance.random() < 0.4:
        passive = f"(VP (VBN sold) (NP (-NONE- *-1)) (PP-LOC (IN in) {noun_phrase('NP')}))"
        verb_phrase = f"(VP (VBD was)\n      {passive})"
    return f"( (S\n    {noun_phrase('NP-SBJ-1')}\n    {verb_phrase}\n    (. .) ))"


def write_treebanks(folder: Path) -> tuple[Path, Path]:
    """Write a WSJ folder with ten trees a section, and a file that stands for parsed trees."""
    chance = random.Random(0)
    files = {f"wsj/{section:02d}/wsj_{section:02d}01.mrg": 10 for section in range(25)}
    for name, count in (files | {"parsed.mrg": 100}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(encode_lines(_tree(chance) for _ in range(count)))
    return folder / "wsj", folder / "parsed.mrg"


def write_all(folder: Path) -> tuple[Path, Path]:
    """Write the archives, presets and treebanks into `folder`. Return the treebanks' paths."""
    files = wmt14_files()
    for real in ("wmt14-en-de", "wmt14-en-fr"):
        write_wmt14_preset(folder, real, files)
    for real in ("wsj", "wsj-semi"):
        _write_preset(folder, real, {})
    for name, data in files.items():
        (folder / name).write_bytes(data)
    return write_treebanks(folder)
