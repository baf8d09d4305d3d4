"""One call of a command: its workspace, what was typed, and the defaults that fill the gaps."""

import dataclasses
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from nmt.config import Config
from nmt.corpus.prepared import REVERSED, Corpus, is_prepared, prepared_names
from nmt.errors import NmtError, suggest
from nmt.model.config import read_model_config
from nmt.runs.run import Run, as_yaml
from nmt.runs.translations import corpus_of
from nmt.schema import check_types, section
from nmt.workspace import Workspace
from nmt_cli import settings
from nmt_cli.display import make_display
from nmt_cli.overrides import is_override, parse_overrides
from nmt_cli.presets import PresetLibrary


class Invocation:
    def __init__(
        self,
        workdir: Path,
        config_dirs: Sequence[Path],
        print_config: bool,
        arguments: Sequence[str],
        options: dict[str, Any],
    ) -> None:
        self.workspace = Workspace(workdir)
        self.config_dirs, self.print_config = config_dirs, print_config
        self.display = make_display()
        self.words = [argument for argument in arguments if not is_override(argument)]
        self.given = check_types(Config, options)
        self.also_given(parse_overrides(list(filter(is_override, arguments))))

    def also_given(self, values: dict[str, Any]) -> None:
        for key, value in check_types(Config, values).items():
            if self.given.setdefault(key, value) != value:
                raise NmtError(f"{key} is given twice, as an option and as a key. Keep one.")

    def uses(self, *prefixes: str, words: int | None = 0) -> None:
        """Say which settings the command reads, and how many plain arguments."""
        if words is not None and (extra := self.words[words:]):
            raise click.UsageError(f"Unexpected argument {extra[0]}. Settings are KEY=VALUE.")
        unused = [key for key in self.given if not key.startswith(prefixes)]
        if unused and not self.print_config:
            self.display.warn(f"This command makes no use of {', '.join(unused)}.")

    def section(self, name: str) -> dict[str, Any]:
        """What was typed for one section of the settings."""
        return section(self.given, name)

    def choose_corpus(self) -> None:
        """Settle `corpus.name`: the one given, or else the one last used."""
        name = self.given.get("corpus.name")
        if name is None and (name := self.workspace.last_used("corpus")):
            self.given["corpus.name"] = name
            self.display.note(f"Using the corpus {name}.")
        if name is None and self.print_config:
            return
        known = {*prepared_names(self.workspace), *PresetLibrary(self.config_dirs).names("corpus")}
        if name is None:
            raise NmtError(
                "No corpus was used here yet. Run `nmt prepare NAME` or pass --corpus NAME. "
                f"Known names: {', '.join(sorted(known))}."
            )
        described = settings.names_files(self.given)
        if not (name in known or described or is_prepared(self.workspace.corpus_folder(name))):
            raise NmtError(
                f"There is no corpus {name}. {suggest(name, known)} For your own files, run "
                f"`nmt prepare {name} -s LANG -t LANG --train PATH`."
            )

    def ensure_prepared(self, mirror: str | None) -> Corpus:
        from nmt.corpus.prepare import ensure_prepared  # Late: its readers load slowly.

        return ensure_prepared(self.workspace, self.fresh_config(), mirror, self.display)

    def turn_round(self, mirror: str | None) -> None:
        """Go on with the chosen corpus's reverse direction, which is a corpus of its own."""
        # The reverse is by now the last used corpus, and the same command must not turn it again.
        forward = self.given["corpus.name"].removesuffix(REVERSED)
        if forward and is_prepared(self.workspace.corpus_folder(forward)):
            self.given["corpus.name"] = forward
        corpus = self.ensure_prepared(mirror)
        self.remember_corpus()
        typed = {key: value for key, value in self.given.items() if not key.startswith("corpus.")}
        self.given = typed | settings.reversed_settings(self.workspace, corpus)
        self.display.note(f"Using the corpus {self.given['corpus.name']}.")
        self.ensure_prepared(mirror)
        self.remember_corpus()

    def choose_run(self, name: str | None) -> Run:
        if name is None:
            if not (name := self.workspace.last_used("run")):
                raise NmtError("No run was trained here yet. Run `nmt train`, or pass --run NAME.")
            self.display.note(f"Using the run {name}.")
        return Run.open(self.workspace, name)

    def choose_model(self, name: str | None, model: Path | None) -> tuple[Run | None, Path]:
        """The folder that --model names, or else a run's. This also answers --print-config."""
        if name and model:
            raise click.UsageError("Give --run or --model, not both.")
        if self.print_config and not (model or self.has_run(name)):
            self.stop_to_print(self.fresh_config())
        run = None if model else self.choose_run(name)
        model = run.model() if run else model
        assert model
        if self.print_config:
            self.stop_to_print(settings.with_search_of(model, self.config_of(run), self.given))
        return run, model

    def choose_corpus_for(self, run: Run | None, model: Path) -> tuple[Run | None, Corpus]:
        """The run comes back only if the corpus is its own."""
        own = run.read_config().corpus.name if run else None
        if run and self.given.get("corpus.name", own) == own:
            return run, corpus_of(run, self.workspace)
        self.choose_corpus()
        corpus, trained = (
            Corpus.open(self.workspace, self.given["corpus.name"]),
            read_model_config(model),
        )
        if mismatch := corpus.mismatch(model, trained.source_lang, trained.target_lang):
            self.display.warn(mismatch)
        return None, corpus

    def has_run(self, name: str | None) -> bool:
        return bool(name or self.workspace.last_used("run"))

    def fresh_config(self) -> Config:
        return settings.fresh_config(self.workspace, self.given, self.config_dirs)

    def config_of(self, run: Run | None) -> Config:
        """The run's settings, or without one the presets', under those that were typed."""
        return settings.continued_config(run, self.given, ()) if run else self.fresh_config()

    def stop_to_print(self, config: Config) -> None:
        if self.print_config:
            self.display.result(as_yaml(dataclasses.asdict(config)).encode())
            click.get_current_context().exit()

    def remember_corpus(self) -> None:
        """Make the corpus the default one, and let the settings typed for it hold."""
        name = self.given["corpus.name"]
        settings.CorpusMemory(self.workspace, name).store(self.given, self.config_dirs)
        self.workspace.mark_used("corpus", name)

    def next_command(self, *words: object) -> None:
        workdir = [] if self.workspace.root == Path() else ["--workdir", self.workspace.root]
        self.display.note(f"Next: {shlex.join(map(str, ['nmt', *words, *workdir]))}")
