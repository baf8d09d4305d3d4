"""Write what `translate` tells the user once a file, or all of them, are translated."""

import collections
from collections.abc import Iterable, Sequence

from nmt.documents.pipeline import Checked
from nmt.documents.review_table import worst_first
from nmt.documents.translation_job import Job
from nmt.inference.glossary import Glossary
from nmt.inference.quality_flags import in_order
from nmt.progress import Reporter, counted
from nmt.text.directions import listed

_MOST_PLACES = 10  # One message lists at most this many places.


def report_sentences(
    rows: Sequence[Checked], glossaries: Iterable[Glossary], reporter: Reporter
) -> None:
    """Say where the translations came from, and how many of the new ones are flagged."""
    matches = [row for row in rows if row.origin == "memory"]
    new = [row for row in rows if row.is_new and row.origin == "model"]
    if unchanged := len(rows) - len(matches) - len(new):
        reporter.note(f"Kept the translations of {counted(unchanged, 'unchanged sentence')}.")
    if matches:
        reporter.note(
            f"Took {counted(len(matches), 'translation')} from the memory{_flagged(matches)}."
        )
    if rows:
        reporter.note(f"Translated {counted(len(new), 'sentence')}{_flagged(new)}.")
    for glossary in glossaries:
        used = {term for row in rows for term in glossary.matches(row.source)}
        reporter.note(glossary.describe_use(used))


def report_file(job: Job, names_flagged: bool) -> None:
    """Tell the user what was kept, and what was left untranslated.

    `names_flagged` adds the flagged sentences' places, for when no review or later run lists them.
    """
    reporter = job.reporter
    existing = job.existing.name if job.existing else job.name
    if job.kept:
        holder = f"{existing} or {job.name}" if job.existing and job.has_translations else existing
        reporter.note(f"Kept {counted(job.kept, 'translation')} that {holder} already had.")
    if job.kept and job.is_keyed and not job.earlier_notes:
        reporter.note(
            f"nmt has no history of {existing}, so it cannot tell whether the source of any of "
            "those has changed. To have one translated again, empty it."
        )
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
    if job.restored:
        reporter.warn(
            f"{existing} has again the translation of an earlier source: {_listed(job.restored)}. "
            "It stays. If it no longer holds, empty it."
        )
    if not (job.checked or job.kept or job.untranslated):
        reporter.warn(f"{job.name} has no text to translate.")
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


def _flagged(rows: Sequence[Checked]) -> str:
    new = [row for row in rows if row.is_new and row.flags]
    counts = collections.Counter(flag for row in new for flag in row.flags)
    details = ", ".join(f"{counts[flag]:,} {flag}" for flag in in_order(counts))
    return f", and flagged {len(new):,}: {details}" if new else ""


def _listed(places: Sequence[str]) -> str:
    return listed(dict.fromkeys(places), _MOST_PLACES)
