from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from nmt_cli.options import command, mirror_option, prose, reverse_option, shorthand

if TYPE_CHECKING:
    from nmt_cli.invocation import Invocation

_ONE_BY_ONE = [
    f"{split}_{side}" for split in ("train", "valid", "test") for side in ("source", "target")
]


def _one_by_one_options(function: Callable[..., Any]) -> Callable[..., Any]:
    for name in reversed(_ONE_BY_ONE):
        flag, text = f"--{name.replace('_', '-')}", "One side of two aligned files."
        option = shorthand(flag, key=f"corpus.{name}", metavar="FILE", multiple=True, help=text)
        function = option(function)
    return function


@click.command(options_metavar="[OPTIONS] NAME")
@shorthand("-s", "--source-lang", key="corpus.source_lang", metavar="LANG", help="Such as en.")
@shorthand("-t", "--target-lang", key="corpus.target_lang", metavar="LANG", help="Such as de.")
@shorthand(
    "--train",
    "--trainpref",
    key="corpus.train",
    metavar="PATH",
    multiple=True,
    help="A file or folder of pairs, or the PREFIX of PREFIX.en and PREFIX.de. May be repeated.",
)
@click.option(
    "--valid",
    "--validpref",
    metavar="PATH",
    multiple=True,
    help="The same for validation; by default held out. [corpus.valid]",
)
@click.option(
    "--test",
    "--testpref",
    "tests",
    metavar="[NAME=]PATH",
    multiple=True,
    help="The same for testing. Repeat it for several named sets. [corpus.test, corpus.tests]",
)
@_one_by_one_options
@shorthand(
    "--source-column", key="corpus.source_column", type=prose, metavar="NAME|N", help="In a table."
)
@shorthand(
    "--target-column", key="corpus.target_column", type=prose, metavar="NAME|N", help="In a table."
)
@shorthand("--separator", key="corpus.separator", help="Between a table's cells, such as ; or tab.")
@shorthand(
    "--source-tag",
    key="corpus.source_tag",
    type=prose,
    metavar="TAG",
    help="Put before every source.",
)
@shorthand("--sheet", key="corpus.sheet", type=prose, metavar="NAME", help="In a workbook.")
@shorthand("--encoding", key="corpus.encoding", metavar="NAME", help="If not UTF-8 or UTF-16.")
@shorthand(
    "--treebank",
    key="corpus.treebank",
    is_flag=True,
    default=None,
    help="The files or folders hold Penn-bracket trees.",
)
@shorthand(
    "--wsj", key="corpus.wsj", metavar="FOLDER", help="Your copy of the Penn Treebank's WSJ."
)
@shorthand(
    "--from-fairseq", key="corpus.fairseq", metavar="DATA_BIN", help="Read fairseq's token files."
)
@shorthand("--moses", key="corpus.moses", is_flag=True, default=None, help="And detokenise them.")
@reverse_option
@mirror_option
@command
def prepare(
    call: Invocation,
    valid: tuple[str, ...],
    tests: tuple[str, ...],
    reverse: bool,
    mirror: str | None,
) -> None:
    """Download or read a corpus, clean it, and store it in data/NAME with a report.

    Your files may be aligned text, TSV, CSV, xlsx, JSON Lines, TMX, XLIFF, PO, SGML or IWSLT XML,
    compressed or not. Only training pairs are cleaned.

    NAME is a name for them, or a built-in corpus: demo-en-de, multi30k-en-de, wmt14-en-de,
    wmt14-en-fr (the last three also reversed), wsj or wsj-semi.
    """
    from nmt.config import DATA_SECTIONS
    from nmt.corpus.formats.fairseq import find_languages
    from nmt.corpus.prepare import prepare as prepare_corpus
    from nmt.corpus.prepared import Corpus
    from nmt_cli.settings import names_files

    if len(call.words) > 1 and names_files(call.given):
        raise click.UsageError(
            f"Unexpected argument {call.words[-1]}. Each file needs an option before it, as in "
            "--train A --train B, or --train-source A --train-target B."
        )
    call.uses(*DATA_SECTIONS, words=1)
    if call.words:
        call.given["corpus.name"] = call.words[0]
    if call.given.get("corpus.wsj"):
        call.given["corpus.treebank"] = True
    if names_files(call.given) and "corpus.name" not in call.given:
        raise click.UsageError("Give the corpus a name: nmt prepare NAME --train PATH ...")
    if data_bin := call.given.get("corpus.fairseq"):
        keys = ("corpus.source_lang", "corpus.target_lang")
        languages = find_languages(Path(data_bin), *map(call.given.get, keys))
        call.given |= dict(zip(keys, languages, strict=True))
    call.choose_corpus()
    call.also_given(_held_out_settings(call, valid, tests))
    _make_paths_absolute(call.given)
    config = call.fresh_config()
    call.stop_to_print(config)
    if reverse:
        call.turn_round(mirror)
    else:
        prepare_corpus(call.workspace, config, mirror, call.display)
        call.remember_corpus()
    if "train" in Corpus.open(call.workspace, call.given["corpus.name"]).splits:
        call.next_command("bpe")
    else:
        call.next_command("generate", "--model", "MODEL")


def _held_out_settings(
    call: Invocation, valid: tuple[str, ...], tests: tuple[str, ...]
) -> dict[str, Any]:
    from nmt.corpus.formats.detect import join_aligned

    corpus = call.fresh_config().corpus
    languages = (corpus.source_lang or "", corpus.target_lang or "")
    settings: dict[str, Any] = {}
    if valid:
        *ignored, settings["corpus.valid"] = join_aligned(valid, languages)
        if ignored:
            call.display.warn(f"A corpus has one validation set, so {ignored[0]} is not used.")
    named: dict[str, str] = {}
    for text in join_aligned(tests, languages):
        name, path = _name_and_path(text)
        name = name or (re.sub(r"\W+", "-", Path(path).name.partition(".")[0]) if named else "test")
        if name in named:
            raise click.UsageError(f"Two test sets are named {name}. Give each as NAME=PATH.")
        named[name] = path
    if "test" in named:
        settings["corpus.test"] = named.pop("test")
    if named:  # Those of an earlier call stay.
        settings["corpus.tests"] = corpus.tests | named
    return settings


def _name_and_path(text: str) -> tuple[str | None, str]:
    """A path may hold `=` itself, so what is on disk decides."""
    named = re.fullmatch(r"(\w[\w-]*)=(.+)", text)
    start = Path(text).parts[0].partition("{lang}")[0] if named else ""
    if not named or any(entry.name.startswith(start) for entry in Path().iterdir()):
        return None, text
    return named[1], named[2]


def _make_paths_absolute(given: dict[str, Any]) -> None:
    """They are remembered, and later commands may run from another folder."""

    def absolute(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: absolute(path) for name, path in value.items()}
        return (
            list(map(absolute, value)) if isinstance(value, list) else str(Path(value).absolute())
        )

    for name in ("train", "valid", "test", "tests", "wsj", "fairseq", *_ONE_BY_ONE):
        if given.get(key := f"corpus.{name}"):
            given[key] = absolute(given[key])
