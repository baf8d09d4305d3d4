"""Define the options that commands share, and options that are shorthand for a setting."""

import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, wraps
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

import click

from nmt import NmtError
from nmt.config.overrides import combine, is_override, parse_overrides, parse_sweep
from nmt.config.settings import Config
from nmt.config.validation import settings_of
from nmt_cli import completion
from nmt_cli.display import PlainDisplay, make_display

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
T = TypeVar("T")

PATH = click.Path(path_type=Path)
FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)
_GIVEN = "nmt.settings"  # A click context collects the shorthand options' values under this key.


class _Shorthand(click.Option):
    def __init__(self, *arguments: Any, key: str, **details: Any) -> None:
        super().__init__(*arguments, callback=self._collect, expose_value=False, **details)
        self.key = key

    def _collect(self, context: click.Context, _option: click.Parameter, value: Any) -> None:
        if value not in (None, ()):
            context.meta.setdefault(_GIVEN, {})[self.key] = value


def shorthand(*flags: str, key: str, **details: Any) -> Decorator:
    """Make an option that sets `key`, and takes its help and type. Values skip Hydra's grammar."""
    field = settings_of(Config)[key]
    text, kinds = details.pop("help", field.metadata["doc"]), {field.type, *get_args(field.type)}
    if get_origin(field.type) is list:
        details["multiple"], text = True, f"{text} May be repeated."
    elif get_origin(field.type) is Literal:
        details["metavar"] = "|".join(get_args(field.type))
    elif bool in kinds:
        details |= {"is_flag": True, "default": None}
    elif numbers := kinds & {int, float}:
        details["type"] = numbers.pop()
    help_text = f"{text.replace('`', '')} [{key}]"
    return click.option(*flags, cls=_Shorthand, key=key, help=help_text, **details)


def prose(value: str) -> str:
    """Decode an option's UTF-8 value, which Python gives as lone surrogates in an ASCII locale."""
    return value.encode(errors="surrogateescape").decode(errors="replace")


def or_stdin(path: Path | None) -> Any:
    return sys.stdin.buffer if path == Path("-") else path


def repeatable(*names: str, help: str, **details: Any) -> Decorator:
    return click.option(*names, multiple=True, help=f"{help} May be repeated.", **details)


def corpora_option(help_text: str) -> Decorator:
    return click.option(
        "--corpus", metavar="NAME", multiple=True, shell_complete=completion.corpora, help=help_text
    )


option_with_default = partial(click.option, show_default=True)
# A command calls one of these if the option needs its own help there.
make_run_option = partial(click.option, "--run", metavar="NAME", shell_complete=completion.runs)
make_models_option = partial(click.option, "--model", type=PATH, multiple=True)
make_source_option = partial(click.option, "-s", "--source-lang", type=prose, metavar="LANG")
make_target_option = partial(click.option, "-t", "--target-lang", type=prose, metavar="LANG")

corpus_option = shorthand(
    "--corpus", key="corpus.name", metavar="NAME", shell_complete=completion.corpora
)
run_option = make_run_option(help="The run; by default the last one trained.")
model_option = click.option("--model", type=PATH, help="A model folder to use in place of a run.")
models_option = make_models_option(
    help="A model folder to use in place of a run. Repeat it for an ensemble."
)
source_lang_option = make_source_option(
    help="The language to translate from, where a multilingual model or corpus leaves a choice."
)
target_lang_option = make_target_option(
    help="The language to translate into, for a multilingual model."
)
device_option = click.option(
    "--device", metavar="NAME", help="Run on cpu, cuda or cuda:N; by default CUDA if present."
)
encoding_option = click.option(
    "--encoding", metavar="NAME", help="The encoding of input that is not Unicode, such as cp1252."
)
reverse_option = click.option(
    "--reverse", is_flag=True, help="Swap the corpus's languages, as the corpus NAME-reversed."
)
mirror_option = click.option(
    "--mirror",
    envvar="NMT_MIRROR",
    show_envvar=True,
    metavar="DIR|URL",
    help="Take a named corpus's files from here in place of downloading them.",
)


@dataclass(frozen=True)
class Invocation:
    words: list[str]  # These are the arguments that are not KEY=VALUE.
    display: PlainDisplay
    common: dict[str, Any]  # Each function of `nmt` takes these keywords.
    grid: dict[str, list[Any]]  # With --multirun, this holds the settings that have several values.
    prints: Literal["settings", "origins"] | None

    def __call__(self, function: Callable[..., T], /, *arguments: Any, **options: Any) -> T:
        """Call a function of `nmt`. With --print-config, show its plan's settings and exit."""
        if not self.prints:
            return function(*arguments, **options, **self.common)

        from nmt.api.plan import plan_of  # A late import keeps --help quick.

        settings = plan_of(function, *arguments, **options, **self.common).settings()
        self.display.write(settings.as_yaml(with_origins=self.prints == "origins").encode())
        raise click.exceptions.Exit

    def next_command(self, *words: object) -> None:
        if (workdir := self.common["workdir"]) != Path():
            words += ("--workdir", workdir)
        for folder in self.common["user_dir"]:
            words += ("--user-dir", folder)
        self.display.note(f"Next: {shlex.join(map(str, ['nmt', *words]))}")


def command(most_words: int | None = 0) -> Decorator:
    """Add the common options. The function gets them as an `Invocation`, before its own."""

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        @click.option(
            "--workdir",
            envvar="NMT_WORKDIR",
            show_envvar=True,
            default=".",
            type=FOLDER,
            help="The folder that holds data/ and runs/; by default the current one.",
        )
        @click.option(
            "--config-dir",
            "config_dirs",
            multiple=True,
            type=click.Path(exists=True, file_okay=False, path_type=Path),
            help="A folder with your own presets in corpus/, model/ or recipe/.",
        )
        @repeatable(
            "--user-dir",
            envvar="NMT_USER_DIR",
            show_envvar=True,
            type=click.Path(exists=True, file_okay=False, path_type=Path),
            help="A folder of Python files that register plug-ins.",
        )
        @click.option("--print-config", is_flag=True, help="Print every setting as YAML, and stop.")
        @click.option(
            "--show-origin", is_flag=True, help="Print every setting with its origin, and stop."
        )
        @click.argument(
            "arguments", nargs=-1, metavar="[KEY=VALUE]...", shell_complete=completion.arguments
        )
        @wraps(function)
        def run(
            print_config: bool, show_origin: bool, arguments: tuple[str, ...], **options: Any
        ) -> None:
            context = click.get_current_context()
            display = make_display(_option_names(context))
            words = [argument for argument in arguments if not is_override(argument)]
            if most_words is not None and (extra := words[most_words:]):
                raise click.UsageError(
                    f"Unexpected argument {extra[0]}. Settings are KEY=VALUE, and a path or a name "
                    "needs its option before it."
                )
            common = {key: options.pop(key) for key in ("workdir", "config_dirs", "user_dir")}
            try:
                settings = list(filter(is_override, arguments))
                if options.get("multirun"):
                    typed, grid = parse_sweep(settings, display.warn)
                else:
                    typed, grid = parse_overrides(settings, display.warn), {}
                overrides = combine(context.meta.get(_GIVEN, {}), typed)
                common |= {"overrides": overrides, "reporter": display}
                prints: Any = "origins" if show_origin else "settings" if print_config else None
                function(Invocation(words, display, common, grid, prints), **options)
            except NmtError as error:
                raise click.ClickException(display.with_options(str(error))) from None

        return run

    return decorate


def _option_names(context: click.Context) -> dict[str, str]:
    """Map names to flags: arguments to those of any command, and settings to this command's.

    Advice may name another command's argument, but a setting's key works in any command.
    """
    others = getattr(context.find_root().command, "commands", {}).values()
    flags = {"train.related_languages": "--related"}  # --related is not defined as a shorthand.
    for each in [*others, context.command]:
        for option in each.params:
            if flag := next((flag for flag in option.opts if flag.startswith("--")), None):
                flags |= dict.fromkeys([str(option.name), flag[2:].replace("-", "_")], flag)
                if isinstance(option, _Shorthand) and each is context.command:
                    flags[option.key] = flag
    return flags
