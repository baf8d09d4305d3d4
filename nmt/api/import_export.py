"""`import_model` and `export_model` convert models from and for other toolkits."""

import os
from pathlib import Path
from typing import Literal, Unpack

from nmt.api.call import Call, Common
from nmt.api.card_scores import scores_of
from nmt.api.plan import Plan, planned
from nmt.api.pretrained import is_hub_name
from nmt.config.validation import checked
from nmt.errors import NmtError
from nmt.interop.export import export
from nmt.interop.fairseq.importer import import_fairseq
from nmt.interop.fairseq.preprocessing import TextHandling
from nmt.interop.huggingface.hub_files import fetch_from_hub
from nmt.interop.huggingface.importer import import_transformers
from nmt.interop.weight_names import Imported
from nmt.model.languages import ModelLanguages
from nmt.model.weights import write_model
from nmt.progress import Reporter
from nmt.runs.run import run_around
from nmt.storage.files import Location, Paths, as_paths
from nmt.storage.outputs import check_output_folder, is_unused, output_folder
from nmt.text.directions import Languages, listed

ExportFormat = Literal["ctranslate2", "transformers"]
Quantization = Literal["float32", "float16", "int8"]


@planned
def import_model(
    origin: Location,
    *,
    output: Location,
    dict_dir: Location | None = None,
    spm: Paths = (),
    bpe_codes: Paths = (),
    moses: bool | None = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
    **common: Unpack[Common],
) -> Plan[Path]:
    """Make a model folder of a fairseq checkpoint, or of a transformers folder or Hub name.

    A multilingual model takes `source_lang` and `target_lang` as its defaults.
    For fairseq, `dict_dir` is the data-bin, and `spm` or `bpe_codes` the subword model: one file,
    or one for each side. `moses` says whether the text was tokenised by Moses before that. With
    `bpe_codes`, the dictionaries decide it by default.
    """
    call = Call.of(**common)
    call.uses()
    subwords = as_paths(spm) + as_paths(bpe_codes)
    if (spm and bpe_codes) or len(subwords) > 2:
        raise NmtError("Give `spm` or `bpe_codes`, once, or once for each side.")
    folder, path, languages = _unused(output), Path(origin), (source_lang, target_lang)

    def carry_out() -> Path:
        if path.is_file():
            text = TextHandling(
                "sentencepiece" if spm else "bpe" if bpe_codes else "words", subwords, moses
            )
            dictionaries = Path(dict_dir or path.parent)
            model = import_fairseq(path, dictionaries, languages, text, call.reporter)
        elif not path.is_dir() and not is_hub_name(origin):
            raise NmtError(
                f"{origin} does not exist. Give a checkpoint, a folder, or a Hub name with its "
                "owner, like google-t5/t5-small."
            )
        elif dict_dir or subwords or moses:
            raise NmtError(
                "`dict_dir`, `spm`, `bpe_codes` and `moses` go with a fairseq checkpoint, and "
                f"{origin} is not a file."
            )
        else:
            model = from_transformers(origin, languages, call.reporter)
        write_imported(folder, model, path.name, call.reporter)
        _say_how_to_choose(ModelLanguages(model.config, model.vocabulary), call.reporter)
        return folder

    return Plan(call.new_settings, carry_out)


def from_transformers(origin: Location, languages: Languages, reporter: Reporter) -> Imported:
    if (path := Path(origin)).is_dir():
        return import_transformers(path, path.resolve().name, languages, reporter)
    name = os.fspath(origin)
    return import_transformers(fetch_from_hub(name), name, languages, reporter)


def write_imported(folder: Path, model: Imported, name: str, reporter: Reporter) -> None:
    with output_folder(folder) as staging:
        write_model(staging, *model, {"imported": name})
    provenance = model.config.provenance
    if licence := provenance.licence:
        limit = ", which forbids commercial use" if "-nc" in licence.lower() else ""
        reporter.note(f"The licence of {provenance.base_model} is {licence}{limit}.")
    elif provenance.base_model:
        reporter.note(f"{provenance.base_model} names no licence. Look it up before you share it.")
    parameters = sum(tensor.numel() for tensor in model.weights.values())
    reporter.note(f"Wrote {folder}: {parameters:,} parameters.")


def _say_how_to_choose(model: ModelLanguages, reporter: Reporter) -> None:
    try:
        is_settled = model.choose(None, None, reporter).target or not model.is_multilingual
    except NmtError:
        is_settled = False
    if not is_settled:
        options = "-s and -t" if model.needs_source else "-t"
        shown = listed(model.directions) or listed(model.codes, 12) or "any that it has learned"
        reporter.note(f"When you translate, choose the languages with {options}: {shown}.")


@planned
def export_model(
    model: Location | None = None,
    *,
    format: ExportFormat,
    output: Location,
    run: str | None = None,
    quantization: Quantization = "float32",
    **common: Unpack[Common],
) -> Plan[Path]:
    """Convert a model folder, or else a run's model, and check the result against it.

    The new folder also gets translate.py, a script that runs it without nmt, and a model card.
    """
    call = Call.of(**common)
    call.uses()
    format = checked("`format`", format, ExportFormat)
    quantization = checked("`quantization`", quantization, Quantization)
    trained, (source,) = call.open_models(run, model or ())
    folder = _unused(output)

    def carry_out() -> Path:
        scores = scores_of(call, source)
        export(source, folder, format, quantization, scores, call.reporter)
        if not scores and run_around(source.path):
            call.reporter.note(
                "Its model card has no scores. Those of `nmt score` would go into it."
            )
        call.reporter.note(f"Wrote {folder}.")
        return folder

    return Plan(lambda: call.settings_with(trained, source), carry_out)


def _unused(output: Location) -> Path:
    if not is_unused(Path(output)):
        raise NmtError(f"{output} exists already. Delete it, or choose another `output`.")
    check_output_folder(Path(output))
    return Path(output)
