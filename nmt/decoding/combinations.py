"""Options of search that cannot go together are refused here, by name."""

from collections.abc import Mapping
from typing import Any

from nmt.config import SearchConfig
from nmt.errors import NmtError
from nmt.schema import updated

_SHAPING = ("temperature", "top_k", "top_p", "seed")


def changed_search(
    config: SearchConfig, changes: Mapping[str, Any], prefix: str = ""
) -> SearchConfig:
    config = updated(config, changes, prefix)
    for key in () if config.draws_samples else _SHAPING:
        if key in changes and getattr(config, key) != getattr(SearchConfig, key):
            raise NmtError(
                f"--{key.replace('_', '-')} shapes random draws. Add --sampling or --mbr N."
            )
    # As with fairseq, a command may give the beam as 1, or as the number of samples.
    if config.draws_samples and changes.get("beam", 1) not in (1, config.nbest):
        raise NmtError(
            "--beam cannot go with --sampling or --mbr. For several samples, give --nbest."
        )
    name, most = ("--mbr", config.mbr) if config.draws_samples else ("--beam", config.beam)
    if most and config.nbest > most:
        raise NmtError(f"--nbest {config.nbest} needs {name} {config.nbest} or more, not {most}.")
    return config


def check_inputs(config: SearchConfig, has_glossary: bool, has_prefixes: bool) -> None:
    if has_glossary and config.draws_samples:
        drawing = "--mbr" if config.mbr else "--sampling"
        raise NmtError(f"--glossary needs beam search, so it cannot go with {drawing}.")
    if has_prefixes and config.prefix:
        raise NmtError("Give --prefix or --prefix-file, not both.")
