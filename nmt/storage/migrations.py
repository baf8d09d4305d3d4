"""Upgrade records of older formats, so that the code that reads them sees the current one."""

from typing import Any

FORMAT_VERSION = 4

# These values give format 1's behaviour, in settings that it did not have. Its corpora keep them. A
# setting at such a value stays out of a fingerprint, so an upgrade never prepares a corpus again.
FORMAT_1_SETTINGS: dict[str, Any] = {
    "cleaning.lengths": "words",
    "cleaning.drop_empty": True,
    "cleaning.drop_duplicates": False,
    "cleaning.drop_copies": False,
    "cleaning.drop_overlap": False,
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


def upgrade(record: dict[str, Any], file_name: str, version: int) -> None:
    """Upgrade a record of format `version` in place. Settings that it lacks keep their defaults."""
    if file_name == "corpus.json" and version < 3:
        # Format 2 marked the corpora that it had prepared again for format 1.
        began_in_format_1 = record.pop("began_in_format_1", True)
        as_then = {key: value for key, value in FORMAT_1_SETTINGS.items() if value is not None}
        record["kept_settings"] = as_then | {"presets.by_size": False} if began_in_format_1 else {}
        record["kept_settings"]["cleaning.lengths"] = "words"
        record["checksums"] = {}
        record["reports"] = ["report.json"]
        if "characters" in record:
            record["reports"] += ["report.txt", "dropped.jsonl"]
        record.setdefault("characters", 0)
    if file_name == "config.yaml" and version < 3:
        record["cleaning"] = {"lengths": "words", **(record.get("cleaning") or {})}
    if file_name in ("config.json", "config.yaml") and version < 4:
        # Lines were kept whole by default, and that default was stored as if it had been chosen.
        owner = record.get("model") if file_name == "config.json" else record
        search = owner.get("search") if isinstance(owner, dict) else None
        if isinstance(search, dict) and search.get("split_sentences") is False:
            search["split_sentences"] = None
    if file_name == "config.yaml" and version < 4:
        # Not compiling was the default, which was also stored as if it had been chosen.
        train = record.get("train")
        if isinstance(train, dict) and train.get("compile") is False:
            train["compile"] = None
    if file_name == "run.json" and version < 4:
        # A run of an older format continues with all the pairs that it began with.
        record |= {"left_out": None, "models": []}
    if file_name == "teacher.json" and version < 4:
        record["checksums"] = {}
