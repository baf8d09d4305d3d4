"""`import_model` and `export_model`: models from and for other toolkits."""

import os
from pathlib import Path
from typing import Literal

from nmt.api.call import Call, Overrides
from nmt.config.validation import checked
from nmt.errors import NmtError
from nmt.interop.export import export
from nmt.interop.fairseq.model import import_fairseq
from nmt.interop.fairseq.text import TextHandling
from nmt.interop.huggingface.marian import fetch_from_hub, import_marian, looks_like_hub_name
from nmt.model.folder import write_model
from nmt.progress import Reporter
from nmt.storage.files import Location, Paths, as_paths
from nmt.storage.outputs import is_unused, output_folder

ExportFormat = Literal["ctranslate2", "transformers"]
Quantization = Literal["float32", "float16", "int8"]


def import_model(
    origin: Location,
    *,
    output: Location,
    dict_dir: Location | None = None,
    spm: Paths = (),
    bpe_codes: Paths = (),
    moses: bool = False,
    source_lang: str | None = None,
    target_lang: str | None = None,
    overrides: Overrides | None = None,
    workdir: Location | None = None,
    config_dirs: Paths = (),
    user_dir: Paths = (),
    reporter: Reporter | None = None,
) -> Path:
    """Make a model folder of a fairseq checkpoint, or of an OPUS-MT folder or Hub name.

    For fairseq, `dict_dir` is the data-bin, and `spm` or `bpe_codes` the subword model: one file,
    or one for each side.
    """
    call = Call(overrides, workdir, config_dirs, user_dir, reporter)
    call.uses()
    call.preview(call.new_settings)
    subwords = as_paths(spm) + as_paths(bpe_codes)
    if (spm and bpe_codes) or len(subwords) > 2:
        raise NmtError("Give `spm` or `bpe_codes`, once, or once for each side.")
    folder, path, languages = _unused(output), Path(origin), (source_lang, target_lang)
    if path.is_file():
        text = TextHandling(
            "sentencepiece" if spm else "bpe" if bpe_codes else "words", subwords, moses
        )
        model = import_fairseq(path, Path(dict_dir or path.parent), languages, text, call.reporter)
    elif not path.is_dir() and (not looks_like_hub_name(os.fspath(origin)) or path.parent.is_dir()):
        raise NmtError(f"{origin} does not exist. Give a checkpoint, a folder or a Hub name.")
    elif dict_dir or subwords or moses:
        raise NmtError(
            "`dict_dir`, `spm`, `bpe_codes` and `moses` go with a fairseq checkpoint, and "
            f"{origin} is not a file."
        )
    else:
        local = path if path.is_dir() else fetch_from_hub(os.fspath(origin))
        model = import_marian(local, languages, call.reporter)
    with output_folder(folder) as staging:
        write_model(staging, *model, {"imported": path.name})
    parameters = sum(tensor.numel() for tensor in model.weights.values())
    call.reporter.note(f"Wrote {folder}: {parameters:,} parameters.")
    return folder


def export_model(
    model: Location | None = None,
    *,
    format: ExportFormat,
    output: Location,
    run: str | None = None,
    quantization: Quantization = "float32",
    overrides: Overrides | None = None,
    workdir: Location | None = None,
    config_dirs: Paths = (),
    user_dir: Paths = (),
    reporter: Reporter | None = None,
) -> Path:
    """Convert a model folder, or else a run's model, and check the result against it.

    The new folder also gets translate.py, a script that runs it without nmt.
    """
    call = Call(overrides, workdir, config_dirs, user_dir, reporter)
    call.uses()
    format = checked("`format`", format, ExportFormat)
    quantization = checked("`quantization`", quantization, Quantization)
    _, (source,) = call.choose_models(run, model or ())
    folder = _unused(output)
    export(source, folder, format, quantization, call.reporter)
    call.reporter.note(f"Wrote {folder}.")
    return folder


def _unused(output: Location) -> Path:
    if not is_unused(Path(output)):
        raise NmtError(f"{output} exists already. Delete it, or choose another `output`.")
    return Path(output)
