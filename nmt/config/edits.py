"""Find what a user has changed in their own presets since a run last read them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nmt.config.resolve import CorpusSize, read_presets
from nmt.config.settings import Config
from nmt.config.validation import Flat, as_flat
from nmt.storage.files import file_hash


@dataclass(frozen=True)
class PresetsAsRead:
    """A run stores what its presets held, to tell a later edit from a command's override."""

    folders: list[str]
    pairs: int  # The run began with this many pairs, which choose its rows of `for_size`.
    files: dict[str, str]  # Each of the user's files that gave the run values has its hash here.
    values: Flat

    @classmethod
    def read(cls, config: Config, folders: Sequence[Path], pairs: int) -> "PresetsAsRead":
        # The characters only decide the subwords, which a run never learns again.
        values, files = read_presets(config, folders, CorpusSize(pairs, characters=0))
        hashes = {str(path): file_hash(path) for path in files}
        return cls([str(folder.resolve()) for folder in folders], pairs, hashes, values)

    def edits_since(self, earlier: "PresetsAsRead") -> Flat:
        """Return the values that changed, or none if only the built-in presets did."""
        if list(self.files.values()) == list(earlier.files.values()):
            return {}
        defaults = as_flat(Config())
        # A value that was taken out goes back to its default.
        restored = {key: defaults[key] for key in defaults if key in earlier.values}
        now = restored | self.values
        return {
            key: value for key, value in now.items() if (key, value) not in earlier.values.items()
        }
