from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from nmt_cli.options import command

if TYPE_CHECKING:
    from nmt_cli.invocation import Invocation

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command("import")
@click.argument("origin", metavar="CHECKPOINT|FOLDER|HUB_NAME")
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), required=True, help="A new folder."
)
@click.option(
    "--dict-dir",
    type=click.Path(path_type=Path),
    help="fairseq's data-bin, with dict.LANG.txt; by default the checkpoint's folder.",
)
@click.option("--spm", type=FILE, multiple=True, help="SentencePiece model; twice for two sides.")
@click.option("--bpe-codes", type=FILE, multiple=True, help="subword-nmt's or fastBPE's; likewise.")
@click.option("--moses", is_flag=True, help="The model's text was tokenised by Moses.")
@click.option("-s", "--source-lang", metavar="LANG", help="If the files do not say.")
@click.option("-t", "--target-lang", metavar="LANG", help="If the files do not say.")
@command
def import_(
    call: Invocation,
    origin: str,
    output: Path,
    dict_dir: Path | None,
    spm: tuple[Path, ...],
    bpe_codes: tuple[Path, ...],
    moses: bool,
    source_lang: str | None,
    target_lang: str | None,
) -> None:
    """Make a model folder of a fairseq checkpoint or an OPUS-MT model.

    \b
      nmt import checkpoint_best.pt --dict-dir data-bin --spm spm.model --output mine
      nmt import Helsinki-NLP/opus-mt-en-de --output opus
    """
    from nmt.errors import NmtError
    from nmt.interop.fairseq_model import import_fairseq
    from nmt.interop.fairseq_text import TextHandling
    from nmt.interop.imported import check_unused
    from nmt.interop.marian import fetch_from_hub, import_marian, looks_like_hub_name

    call.uses()
    call.stop_to_print(call.fresh_config())
    if (spm and bpe_codes) or len(spm + bpe_codes) > 2:
        raise click.UsageError("Give --spm or --bpe-codes, once, or once for each side.")
    check_unused(output)
    path, languages = Path(origin), (source_lang, target_lang)
    if path.is_file():
        text = TextHandling(
            "sentencepiece" if spm else "bpe" if bpe_codes else "words", spm + bpe_codes, moses
        )
        model = import_fairseq(path, dict_dir or path.parent, languages, text, call.display)
    elif not path.is_dir() and (not looks_like_hub_name(origin) or path.parent.is_dir()):
        raise NmtError(f"{origin} does not exist. Give a checkpoint, a folder or a Hub name.")
    elif dict_dir or spm or bpe_codes or moses:
        raise click.UsageError(
            f"--dict-dir, --spm, --bpe-codes and --moses go with a fairseq checkpoint, and "
            f"{origin} is not a file."
        )
    else:
        model = import_marian(
            path if path.is_dir() else fetch_from_hub(origin), languages, call.display
        )
    model.write(output, path.name)
    parameters = sum(tensor.numel() for tensor in model.weights.values())
    call.display.note(f"Wrote {output}: {parameters:,} parameters.")
    call.next_command("generate", "--model", output, "--input", "-")
