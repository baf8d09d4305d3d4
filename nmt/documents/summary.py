"""Write what `translate` tells the user about a file once it is translated."""

import collections
from collections.abc import Sequence

from nmt.documents.review_table import summary_of, worst_first
from nmt.documents.translation_job import Job
from nmt.inference.glossary import Glossary
from nmt.progress import counted
from nmt.text.directions import listed

_MOST_PLACES = 10  # One message lists at most this many places.


def report(job: Job, glossary: Glossary | None, names_flagged: bool) -> None:
    """Tell the user what was kept, translated, flagged and left untranslated.

    `names_flagged` adds the flagged sentences' places, for when no review or later run lists them.
    """
    reporter = job.reporter
    existing = job.existing.name if job.existing else job.name
    if job.kept:
        holder = f"{existing} or {job.name}" if job.existing and job.has_translations else existing
        reporter.note(f"Kept {counted(job.kept, 'translation')} that {holder} already had.")
    if job.obsolete:
        reporter.note(
            f"{job.name} no longer has {counted(job.obsolete, 'message')} of {existing}, which "
            "keeps such messages after the others."
        )
    if job.outdated:
        reporter.note(
            f"The source of {counted(job.outdated, 'translation')} has changed. Each is kept, and "
            "its entry is marked for review."
        )
    if job.conflicts:
        reporter.warn(
            f"{existing} keeps its own translation where {job.name} has another: "
            f"{_listed(job.conflicts)}."
        )
    if not (job.checked or job.kept or job.untranslated):
        reporter.warn(f"{job.name} has no text to translate.")
    if job.checked:
        reporter.note(summary_of(job.checked))
    if names_flagged and (flagged := [row.place for row in worst_first(job.checked) if row.flags]):
        reporter.note(f"The flagged ones are in {job.name}, {_listed(flagged)}.")
    if job.untranslated:
        places = collections.defaultdict(list)
        for each in job.untranslated:
            places[each.reason].append(each.place)
        reporter.warn(
            f"Left {counted(len(job.untranslated), 'passage')} of {job.name} untranslated:"
            + "".join(f"\n  {_listed(own)}: {reason}" for reason, own in places.items())
        )
    if glossary:
        used = {term for row in job.checked for term in glossary.matches(row.source)}
        reporter.note(glossary.describe_use(used))


def _listed(places: Sequence[str]) -> str:
    return listed(dict.fromkeys(places), _MOST_PLACES)
