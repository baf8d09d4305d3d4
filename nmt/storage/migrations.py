"""Upgrade records of older formats, so that the code that reads them sees the current one."""

from collections.abc import Mapping
from typing import Any

FORMAT_VERSION = 4

# These values give format 1's behaviour, in settings that it did not have. Its corpora keep them. A
# setting at such a value stays out of a fingerprint, so an upgrade never prepares a corpus again.
_FORMAT_1_SETTINGS: dict[str, Any] = {
    "cleaning.lengths": "words",
    "cleaning.drop_empty": True,
    "cleaning.drop_duplicates": False,
    "cleaning.drop_copies": False,
    "cleaning.drop_overlap": False,
    "cleaning.drop_misaligned": False,
    "cleaning.filter_with": None,
    "cleaning.drop_wrong_language": False,
    "cleaning.control_characters": "keep",
    "cleaning.compose_accents": False,
    "cleaning.normalise_punctuation": False,
    "holdout.valid": 0,
    "holdout.test": 0,
    "holdout.seed": 1,
    "corpus.encoding": None,
    "corpus.separator": None,
    "corpus.moses": False,
    "corpus.source_tag": None,
    "corpus.sheet": None,
    "corpus.source_column": None,
    "corpus.target_column": None,
}
_EMPTY_LISTS: dict[str, Any] = {"cleaning.filters": [], "corpus.extra_columns": []}
# These settings are automatic by default. Formats 1 to 3 stored these defaults as if chosen.
_OLD_DEFAULTS = [
    ("search", "split_sentences", False),
    ("search", "batch_size", 64),
    ("search", "max_tokens", 4096),
    ("train", "compile", False),
]


def deciding_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Pick the settings that decide a corpus's text, in the form that its fingerprint hashes."""
    picked = {name: settings[f"cleaning.{name}"] for name in ("max_words", "max_ratio")}
    neutral: dict[str, Any] = _FORMAT_1_SETTINGS | _EMPTY_LISTS
    return picked | {key: settings[key] for key, value in neutral.items() if settings[key] != value}


def upgrade(record: dict[str, Any], file_name: str, version: int) -> None:
    """Upgrade a record of format `version` in place. Settings that it lacks keep their defaults."""
    match file_name:
        case "corpus.json":
            _upgrade_corpus(record, version)
        case "run.json":
            _upgrade_run(record, version)
        case "checkpoint.json":
            _upgrade_checkpoint(record)
        case "config.yaml":
            as_then: dict[str, Any] = {"lengths": "words"} if version < 3 else {}
            as_then["drop_misaligned"] = False
            record["cleaning"] = as_then | (record.get("cleaning") or {})
            if version < 4:
                _forget_old_defaults(record)
        case "config.json" if version < 4:
            _forget_old_defaults(record.get("model"))
        case "tokens.json" if version < 3:
            record["checksums"] = {}
        case "teacher.json" if version < 4:
            record["checksums"] = {}


def upgrade_log_entry(entry: Any) -> Any:
    """Give a line of log.jsonl the time of its updates as its wall time, if it has no other."""
    if isinstance(entry, dict) and "seconds" in entry:
        entry.setdefault("wall_seconds", entry["seconds"])
    return entry


def _upgrade_corpus(record: dict[str, Any], version: int) -> None:
    if version < 3:
        # Format 2 marked the corpora that it had prepared again for format 1.
        began_in_format_1 = record.pop("began_in_format_1", True)
        as_then = {key: value for key, value in _FORMAT_1_SETTINGS.items() if value is not None}
        record["kept_settings"] = as_then | {"presets.by_size": False} if began_in_format_1 else {}
        record["kept_settings"]["cleaning.lengths"] = "words"
        record["checksums"] = {}
        record["reports"] = ["report.json"]
        if "characters" in record:
            record["reports"] += ["report.txt", "dropped.jsonl"]
        record.setdefault("characters", 0)
    if version < 4:
        record.setdefault("validation_sets", ["valid"] if "valid" in record["splits"] else [])
    record.setdefault("columns", [])
    if "credits" not in record:  # They came within format 4, with the check for misaligned pairs.
        record["credits"] = []
        record["kept_settings"]["cleaning.drop_misaligned"] = False


def _upgrade_run(record: dict[str, Any], version: int) -> None:
    if version < 4:  # Such a run continues with all the pairs that it began with.
        record |= {"left_out": None, "models": []}
    # The version does not tell whether a run has these, since they came within a format.
    lacking: dict[str, Any] = {"directions": [], "new_rows": [0, 0], "both_ways_epochs": 0}
    # A run without segments began before 0.11, and keeps its order of data when it continues.
    lacking |= {"corpora": [], "segments": [], "growth": 1.0, "changes": []}
    lacking |= {"typed": {}, "presets": None, "watched": []}
    for key, value in lacking.items():
        record.setdefault(key, value)
    for start in record.get("starts", []):
        start.setdefault("plan", {})  # Before there were plans, each pass took the plain one.


def _upgrade_checkpoint(record: dict[str, Any]) -> None:
    """Give a validation from before there were several sets its figures as those of one set."""
    # A run that continued has such validations in checkpoints of later formats too.
    for validation in record["progress"].get("validations", []):
        if not validation.get("sets"):
            validation["sets"] = {"valid": {key: validation.get(key) for key in ("loss", "score")}}


def _forget_old_defaults(settings: Any) -> None:
    for section, key, default in _OLD_DEFAULTS:
        values = settings.get(section) if isinstance(settings, dict) else None
        if isinstance(values, dict) and values.get(key) == default:
            values[key] = None
