"""The options, settings and public names that the manual shows change only on purpose.

`fixtures/surface/` has one snapshot of them, with a fact on each line. A fact may differ from it if
the changelog's newest release names its subject. `python -m tests.test_surface` prints a new one.
"""

import dataclasses
import inspect
import json
import pydoc
import re
import typing

import pytest

import nmt
import nmt.parts
from nmt import registry
from nmt.config.presets import PresetLibrary
from nmt.config.sections.search import SearchConfig
from nmt.config.settings import Config
from nmt.config.validation import as_flat, settings_of
from nmt.documents.pipeline import Checked
from nmt.inference.options import SearchOptions
from nmt.inference.quality_flags import SEVERITY
from nmt.serving.routes import ROUTES
from nmt_cli.fairseq_options import READINGS
from nmt_cli.main import main
from tests.helpers import ROOT

(SNAPSHOT,) = (ROOT / "tests/fixtures/surface").glob("*.txt")
# The subject of a fact is its first word after one of these beginnings, or else its first word.
SUBJECT = re.compile(
    r"(?:nmt \w+ (?:reads fairseq's )?|nmt\.\S+ (?:takes|needs no|gives each sentence's) "
    r"|(?:preset|flags|plug-in|serves \w+) )?([^\s(\[]+)"
)
ATTRIBUTES = {
    "nmt.Corpus": "name folder source_lang target_lang splits files",
    "nmt.Distillation": "model run corpus split teacher student",
    "nmt.Run": "name folder best last average finished history state",
    "nmt.RunTable": "runs groups as_json",
    "nmt.Server": "wait close",
    "nmt.Interrupted": "run signal",
    "nmt.parts.Layout": "positions sentences lengths mask mean pad unpad",
    "nmt.parts.Output": "encoder_states decoder_states terms",
    "nmt.parts.Batch": "source source_layout target target_layout through",
    "nmt.parts.Forward": "logits teacher_log_probs step label_smoothing batch model",
    "nmt.parts.FeedForward": "inner output",
    "nmt.parts.EncoderLayer": "self_attention around_self_attention feed_forward "
    "around_feed_forward",
    "nmt.parts.DecoderLayer": "self_attention around_self_attention cross_attention "
    "around_cross_attention feed_forward around_feed_forward project_source",
    "nmt.parts.CrossAttention": "project_source",
}
MEMBERS = {
    "Translator": ["load", "translate", "alternatives", "log_probs", "hidden_states"],
    "Reporter": ["note", "warn", "task"],
}


def command_facts():
    for name, command in main.commands.items():
        for option in command.params:
            kind = "switch" if getattr(option, "is_flag", False) else option.type.name
            for flag in (
                flag for flag in [*option.opts, *option.secondary_opts] if flag.startswith("-")
            ):
                yield f"nmt {name} {flag} {kind}"
                if option.multiple:
                    yield f"nmt {name} {flag} repeats"
                if option.envvar:
                    yield f"nmt {name} {flag} reads ${option.envvar}"
                for choice in getattr(option.type, "choices", []):
                    yield f"nmt {name} {flag} takes {choice}"

    for name, readings in READINGS.items():
        yield from (f"nmt {name} reads fairseq's {flag}" for flag in readings)


def setting_facts():
    defaults = as_flat(Config())
    for key, field in settings_of(Config).items():
        yield f"{key} = {json.dumps(defaults.get(key, {}))}"
        if typing.get_origin(field.type) is typing.Literal:
            yield from (f"{key} takes {choice}" for choice in typing.get_args(field.type))
        if kind := field.metadata["part"]:
            for part in (registry.find(kind, name) for name in registry.names(kind)):
                yield f"{key} takes {part.name}"
                for own, default in part.settings({}).items():
                    yield f"{key.partition('.')[0]}.parts.{part.name}.{own} = {default}"
    for group in ("corpus", "model", "recipe"):
        yield from (f"preset {group}={name}" for name in PresetLibrary([]).names(group))


def parameter_facts(name, function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, parameter in enumerate(parameters, 1):
        if parameter.kind is parameter.VAR_KEYWORD:
            yield from (f"{name} takes {key}" for key in SearchOptions.__annotations__)
            continue
        yield f"{name} takes {parameter.name}"
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            yield f"{name} takes {parameter.name} in place {place}"
        if parameter.default is not parameter.empty:
            yield f"{name} needs no {parameter.name}"


def attribute_facts():
    shape = nmt.parts.Architecture(d_model=8, d_ff=8)
    made = {"Run": [ROOT], "Interrupted": [2, "a"], "FeedForward": [shape, 8]}
    made |= {name: [shape] for name in ("EncoderLayer", "DecoderLayer", "CrossAttention")}
    for name, attributes in ATTRIBUTES.items():
        kind = pydoc.locate(name)
        owner = kind(*made[kind.__name__]) if kind.__name__ in made else kind
        present = {*dir(owner), *kind.__annotations__}
        yield from (f"{name}.{each}" for each in attributes.split() if each in present)
    for name in ("Residual", "SelfAttention", "CrossAttention", "EncoderLayer", "DecoderLayer"):
        kind = getattr(nmt.parts, name)
        yield from parameter_facts(f"nmt.parts.{name}", kind)
        yield f"nmt.parts.{name}.forward{list(inspect.signature(kind.forward).parameters)[1:]}"


def python_facts():
    for module in (nmt, nmt.parts):
        for name in module.__all__:
            value, name = getattr(module, name), f"{module.__name__}.{name}"
            yield name
            if inspect.isfunction(value):
                yield from parameter_facts(name, value)
            for member in MEMBERS.get(name.removeprefix("nmt."), []):
                yield from parameter_facts(f"{name}.{member}", getattr(value, member))
    yield from attribute_facts()
    for record in (nmt.Translation, nmt.Score):
        yield from (f"nmt.{record.__name__}.{field.name}" for field in dataclasses.fields(record))
    for kind, contract in registry.KINDS.items():
        yield f"plug-in {kind}({', '.join(contract.arguments)})"


def server_facts():
    yield from (f"serves {method} {path}" for method, path in ROUTES)
    yield from (f"flags {flag}" for flag in SEVERITY)
    yield from (f"nmt.translate gives each sentence's {name}" for name in Checked._fields)


def facts():
    return {*server_facts(), *command_facts(), *setting_facts(), *python_facts()}


def unannounced(changed, changelog):
    """Return the facts whose subject is not written as code under the newest release."""
    code = " ".join(re.findall(r"`([^`]+)`", changelog.split("\n## ")[1]))

    def is_named(fact):
        return re.search(rf"(?<![\w.-]){re.escape(SUBJECT.match(fact)[1])}(?![\w.-])", code)

    return {fact for fact in changed if not is_named(fact)}


def test_the_surface_changes_only_as_the_changelog_says():
    changed = facts() ^ set(SNAPSHOT.read_text("utf-8").splitlines())
    assert unannounced(changed, (ROOT / "CHANGELOG.md").read_text("utf-8")) == set()


@pytest.mark.parametrize(
    ("fact", "code", "other"),
    [
        ("nmt generate --beam integer", "generate --beam 5", "generate --beam-size"),
        ("search.beam = 4", "search.beam=5", "search.beams"),
        ("nmt.translate takes force", "force=True", "nmt.translate"),
        ("nmt.Run.history", "nmt.Run.history", "nmt.Run"),
        ("preset recipe=fast", "recipe=fast", "recipe=faster"),
        ("serves POST /detect", "/detect", "POST"),
    ],
)
def test_only_the_newest_release_announces_a_change_and_only_by_name(fact, code, other):
    changelog = "# Changelog\n## 2\n- `{}` has changed.\n## 1\n- `{}` has changed.\n"
    assert unannounced({fact}, changelog.format(code, other)) == set()
    assert unannounced({fact}, changelog.format(other, code)) == {fact}


def test_the_search_keywords_are_the_search_settings():
    declared = {field.name: field.type for field in dataclasses.fields(SearchConfig)}
    assert SearchOptions.__annotations__ == declared


def test_the_manual_names_each_public_name():
    for module, page in ((nmt, "how-to/python.md"), (nmt.parts, "reference/parts.md")):
        text = (ROOT / "docs" / page).read_text("utf-8")
        assert [name for name in module.__all__ if not re.search(rf"`(nmt\.)?{name}\b", text)] == []


if __name__ == "__main__":
    print("\n".join(sorted(facts())))
