"""Install a peer toolkit into an environment of its own, under .peers/ or $NMT_PEERS."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import torch

HOME = Path(os.environ.get("NMT_PEERS", Path(__file__).parents[1] / ".peers")).absolute()
_TORCH = f"torch=={torch.__version__.partition('+')[0]}"
_INSTALLS = {
    # fairseq pins an omegaconf whose metadata pip 24.1 no longer accepts.
    "fairseq": [
        ["pip<24.1", _TORCH],
        ["fairseq==0.12.2", "numpy<2", "sentencepiece", "sacremoses", "subword-nmt", _TORCH],
    ],
    "comet": [["unbabel-comet==2.2.7", "setuptools<80", _TORCH]],  # It needs pkg_resources.
    "marian": [["pymarian"]],
    "ctranslate2": [["ctranslate2", "sentencepiece", "regex", "sentencex"]],
}
_FAIRSEQ_START_UP = '''"""Let fairseq 0.12.2 run on Python 3.11 and a current PyTorch."""
import dataclasses, os

os.environ.setdefault("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
process_class = dataclasses._process_class


def process_as_hashable(*arguments):
    """Python 3.11 refuses a default that cannot be hashed, and fairseq nests its settings so."""
    made = process_class(*arguments)
    if made.__hash__ is None and made.__module__.startswith(("fairseq", "hydra")):
        made.__hash__ = object.__hash__
    return made


dataclasses._process_class = process_as_hashable
'''


def programs(peer: str) -> Path:
    """Return the peer's `bin` folder. A call installs the peer, unless it has these packages."""
    folder, wanted = HOME / peer, repr(_INSTALLS[peer])
    if not ((record := folder / "installed").exists() and record.read_text() == wanted):
        print(f"Installing {peer} into {folder}.", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        pip = [folder / "bin/python", "-m", "pip", "--quiet"]
        for packages in _INSTALLS[peer]:
            subprocess.run([*pip, "install", *packages], check=True, stdout=sys.stderr)
        if peer == "fairseq":
            subprocess.run([*pip, "uninstall", "--yes", "torchaudio"], check=True)
            _mend_fairseq(next(folder.glob("lib/*/site-packages")))
        record.write_text(wanted)
    return folder / "bin"


def _mend_fairseq(packages: Path) -> None:
    (packages / "fairseq_start_up.py").write_text(_FAIRSEQ_START_UP)
    (packages / "fairseq_start_up.pth").write_text("import fairseq_start_up\n")
    # The operator behind its fused encoder layer now takes other arguments.
    layer = packages / "fairseq/modules/transformer_layer.py"
    layer.write_text(layer.read_text().replace("load_to_BT = True", "load_to_BT = False"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=_INSTALLS)
    print(programs(parser.parse_args().peer))


if __name__ == "__main__":
    main()
