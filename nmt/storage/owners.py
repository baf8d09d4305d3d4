"""Find the model, corpus or run that a path is a part of, so that no output replaces it."""

import fnmatch
import glob
from collections.abc import Iterator
from pathlib import Path

from nmt.storage.records import read_disposable

_WEIGHTS = ("*.safetensors", "*.pt", "*.pth", "*.ckpt")
_SUBWORDS = ("*.model", "*.spm", "*.codes", "*pieces.json", "*vocab*.json", "*symbols.txt")
_EXPORTED = ("*.bin", "translate.py", "translate.json", "vmap.txt", "tokenizer.json")
_MODEL = ("*config.json", "checkpoint.json", *_WEIGHTS, *_SUBWORDS, *_EXPORTED)
_REPORTS = ("report.json", "report.txt", "dropped.jsonl")
_SET_ASIDE = ("*.edited", "*.edited-*", "*.unused", "*.unused-*")
_CORPUS = ("corpus.json", "settings.json", "vocabularies.json", *_REPORTS, *_SET_ASIDE)
_HASH = "[0-9a-f]" * 16
_IN_A_CORPUS = ("teacher/*", f"{_HASH}/*", ".incoming/*", ".partial/*")
_RUN = ("run.json", "config.yaml", "log.jsonl", "*.bin", "translations/index.json")
# Each key is the file that marks a kind of folder. Its value names the kind and its parts. Only a
# pattern with a slash reaches into subfolders, and there its * stands for any depth.
_STORED = {
    "model.safetensors": ("model", _MODEL),
    "pytorch_model.bin": ("model", _MODEL),
    "model.bin": ("model", _MODEL),
    "corpus.json": ("prepared corpus", (*_CORPUS, *_IN_A_CORPUS)),
    "vocabulary.json": ("vocabulary", _SUBWORDS),
    "tokens.json": ("token files", ("tokens.json", "*.bin", "*.idx", "valid.*.txt")),
    "run.json": ("run", (*_RUN, "checkpoints/*", "tensorboard/*")),
}


def owner_of(path: Path) -> str | None:
    """Describe what the absolute `path` is a part of. A part that is missing counts too."""
    for folder in path.parents:
        name = path.relative_to(folder).as_posix()
        for marker, (kind, usual) in _STORED.items():
            if (folder / marker).is_file():
                parts = (*usual, *_listed_parts(folder / marker))
                if any(("/" in p) == ("/" in name) and fnmatch.fnmatch(name, p) for p in parts):
                    return f"a part of the {kind} in {folder}"
    return "a model's weights" if path.is_file() and any(map(path.match, _WEIGHTS)) else None


def _listed_parts(marker: Path) -> Iterator[str]:
    """Yield patterns for the parts whose names depend on the splits and the languages."""
    if marker.name == "run.json":
        folder = marker.with_name("translations")
        splits = read_disposable(folder / "index.json").get("splits", ())
        kept = (each.name for each in folder.glob("*") if each.stem in splits)
        yield from (f"translations/{glob.escape(name)}" for name in kept)
    elif marker.name == "corpus.json" and (manifest := read_disposable(marker)):
        # A multilingual corpus has a checksum for each file. The oldest corpora have none.
        yield from map(glob.escape, manifest.get("checksums", ()))
        for split in manifest.get("splits", ()):
            for side in ("source_lang", "target_lang"):
                yield glob.escape(f"{split}.{manifest.get(side)}")
    elif marker.name == "corpus.json" and marker.with_name("report.json").exists():
        # The manifest is damaged, so any file that is there may be one of the splits.
        yield from (glob.escape(each.name) for each in marker.parent.iterdir() if each.is_file())
