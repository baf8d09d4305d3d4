"""`corpora` lists the public text that there is for a pair of languages."""

from typing import Unpack

from nmt.api.call import Call, Common
from nmt.api.plan import Plan, planned
from nmt.config.sections.corpus import CorpusConfig
from nmt.corpus.opus import OpusCorpus, list_corpora
from nmt.errors import NmtError


@planned
def corpora(source_lang: str, target_lang: str, **common: Unpack[Common]) -> Plan[list[OpusCorpus]]:
    """List the corpora that OPUS has for a pair of languages, from the largest to the smallest."""
    call = Call.of(**common)
    call.uses()
    directions = CorpusConfig(source_lang=source_lang, target_lang=target_lang).directions
    if len(directions) != 1:
        raise NmtError("Give one language each as `source_lang` and `target_lang`.")
    return Plan(call.new_settings, lambda: list_corpora(directions[0], call.reporter))
