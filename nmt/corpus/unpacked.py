"""Let a mirror hold a benchmark's text files in place of the archive that they come from."""

from collections.abc import Mapping
from dataclasses import replace

from nmt.config.sections.corpus import CorpusConfig
from nmt.config.settings import Config
from nmt.corpus.download import is_folder, mirrored
from nmt.corpus.inputs import find_inputs
from nmt.errors import NmtError

Moves = dict[str, str]  # This maps a place within an archive to the place of its unpacked files.


def find_unpacked(config: CorpusConfig, mirror: str | None, earlier: Moves) -> Moves:
    """Return where the unpacked files lie, or nothing if the archives are to be used.

    The places of an `earlier` call hold until a mirror offers the archives or other files.
    """
    archives = config.downloads
    if not (archives and all(each.unpacked for each in archives.values())):
        return {}
    if not is_folder(mirror):
        return {} if mirror else earlier
    if any(mirrored(name, mirror).is_file() for name in archives):
        return {}
    for keeps_paths in (True, False):
        moves = {
            f"{name}/{place}": str(mirrored(place if keeps_paths else short, mirror).absolute())
            for name, download in archives.items()
            for place, short in download.unpacked.items()
        }
        try:
            find_inputs(_moved(config, moves), {})
        except NmtError:
            continue
        return moves
    return earlier


def with_unpacked(config: Config, moves: Mapping[str, str]) -> Config:
    """Describe the corpus by its unpacked files, which from then on count as the user's own."""
    return replace(config, corpus=_moved(config.corpus, moves)) if moves else config


def _moved(config: CorpusConfig, moves: Mapping[str, str]) -> CorpusConfig:
    valid, test = (place and moves.get(place, place) for place in (config.valid, config.test))
    train = [moves.get(place, place) for place in config.train]
    return replace(config, train=train, valid=valid, test=test, downloads={})
