"""What every command accepts, and options that are shorthand for a setting."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from nmt_cli import completion

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

_KEYS = "nmt.settings"  # Where a click context collects the options that stand for settings.


def shorthand(*flags: str, key: str, help: str, **details: Any) -> Decorator:
    """An option that sets `key`. It has no default of its own, and skips Hydra's grammar."""

    def collect(context: click.Context, _option: click.Parameter, value: Any) -> None:
        if value not in (None, ()):
            context.meta.setdefault(_KEYS, {})[key] = value

    return click.option(
        *flags, callback=collect, expose_value=False, help=f"{help} [{key}]", **details
    )


def prose(value: str) -> str:
    """An option's type. In an ASCII locale, Python passes UTF-8 on as lone surrogates."""
    return value.encode(errors="surrogateescape").decode(errors="replace")


corpus_option = shorthand(
    "--corpus",
    key="corpus.name",
    metavar="NAME",
    shell_complete=completion.corpora,
    help="The corpus; by default the last one used.",
)
run_option = click.option(
    "--run",
    metavar="NAME",
    shell_complete=completion.runs,
    help="The run; by default the last one trained.",
)
model_option = click.option(
    "--model", type=click.Path(path_type=Path), help="A model folder, in place of a run."
)
models_option = click.option(
    "--model",
    "models",
    type=click.Path(path_type=Path),
    multiple=True,
    help="A model folder, in place of a run. Repeat it for an ensemble.",
)
precision_option = click.option(
    "--precision",
    type=click.Choice(["float32", "int8", "bf16", "fp16"]),
    default="float32",
    help="int8 is faster on a CPU, and bf16 or fp16 on a GPU.",
)
device_option = click.option(
    "--device", metavar="NAME", help="cpu, cuda or cuda:N; by default CUDA if present."
)
encoding_option = click.option(
    "--encoding", metavar="NAME", help="Of input that is neither UTF-8 nor UTF-16, such as cp1252."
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


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Add the common options. `function` gets them as an `Invocation`, before its own."""

    @click.option(
        "--workdir",
        envvar="NMT_WORKDIR",
        show_envvar=True,
        default=".",
        type=click.Path(file_okay=False, path_type=Path),
        help="The folder that holds data/ and runs/; by default the current one.",
    )
    @click.option(
        "--config-dir",
        multiple=True,
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        help="A folder with your own presets in corpus/, model/ or recipe/.",
    )
    @click.option("--print-config", is_flag=True, help="Print every setting as YAML, and stop.")
    @click.argument(
        "arguments", nargs=-1, metavar="[KEY=VALUE]...", shell_complete=completion.arguments
    )
    @functools.wraps(function)
    def with_invocation(
        workdir: Path,
        config_dir: tuple[Path, ...],
        print_config: bool,
        arguments: tuple[str, ...],
        **own: Any,
    ) -> None:
        from nmt_cli.invocation import Invocation

        options = click.get_current_context().meta.get(_KEYS, {})
        function(Invocation(workdir, config_dir, print_config, arguments, options), **own)

    return with_invocation
