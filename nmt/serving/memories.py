"""Give each language pair of a server its own part of the translation memories."""

from collections.abc import Sequence
from pathlib import Path

from nmt.documents.memory import Memory
from nmt.documents.memory_files import MemoryFiles
from nmt.errors import NmtError
from nmt.progress import Reporter, Silent, counted
from nmt.serving.glossaries import MOST_PAIRS, NARROW
from nmt.text.directions import Direction, listed


def memories_for(
    places: Sequence[Path], pairs: Sequence[Direction], reporter: Reporter
) -> dict[Direction, list[Memory]]:
    """Read the memories. Among several pairs, each serves those whose languages it names."""
    if len(pairs) == 1:
        return {pairs[0]: MemoryFiles(places, pairs[0], None).opened(reporter)}
    if len(pairs) > MOST_PAIRS:
        raise NmtError(f"`memory` goes with at most {MOST_PAIRS} language pairs. {NARROW}.")
    found: dict[Direction, list[Memory]] = {}
    for place in places:
        own = {pair: memory for pair in pairs if (memory := _named_in(place, pair, pairs))}
        if not own:
            MemoryFiles([place], pairs[0], None).opened(Silent())  # This names any damage.
            raise NmtError(
                f"The server has {counted(len(pairs), 'language pair')}, and {place} names none of "
                f"them. {NARROW}, or give TMX or a table with languages in its header."
            )
        for pair, memory in own.items():
            reporter.note(f"{place} has {counted(memory.size, 'pair')} for {listed([pair])}.")
            found.setdefault(pair, []).append(memory)
    return found


def _named_in(place: Path, pair: Direction, served: Sequence[Direction]) -> Memory | None:
    """Return the pair's memory, unless the file would give the same one for other languages."""
    try:
        files = MemoryFiles([place], pair, None)
        first = files.first_pair()
    except NmtError:
        return None
    for other in {Direction(pair.target, pair.source), *served} - {pair}:
        try:
            if MemoryFiles([place], other, None).first_pair() == first:
                return None
        except NmtError:
            continue
    return files.opened(Silent())[0] if first else None
