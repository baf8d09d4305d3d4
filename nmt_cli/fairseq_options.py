"""Translate the options of a pasted fairseq command into nmt's, or give advice where none match."""

import itertools
import json
import shlex
from collections.abc import Callable
from dataclasses import dataclass

import click

from nmt.config.overrides import is_override


@dataclass(frozen=True)
class Reading:
    """A reading says how nmt treats one of fairseq's options."""

    # This maps the option's value to nmt's arguments, or raises a `ValueError` with advice.
    words: Callable[[str], list[str]]
    takes_value: bool = True
    instead: str = ""  # This says what nmt does in place of an ignored option that users may miss.


def _setting(*keys: str) -> Reading:
    return Reading(lambda value: [f"{key}={value}" for key in keys])


def _limit(key: str, off: str | None = None) -> Reading:
    """Read a limit, which fairseq turns off with 0 or -1. `off` is nmt's value for that, if any."""

    def words(value: str) -> list[str]:
        ours = off if value in ("0", "0.0", "-1") else value
        return [] if ours is None else [f"{key}={ours}"]

    return Reading(words)


def _unused(instead: str, takes_value: bool = True) -> Reading:
    return Reading(lambda _: [], takes_value, instead)


def _option(flag: str) -> Reading:
    return Reading(lambda value: [f"{flag}={value}"])


def _switch(*words: str) -> Reading:
    return Reading(lambda _: list(words), takes_value=False)


def _choice(advice: str, **choices: str) -> Reading:
    def words(value: str) -> list[str]:
        if value not in choices:
            raise ValueError(advice)
        return choices[value].split()

    return Reading(words)


def _advice(text: str, takes_value: bool = True) -> Reading:
    return Reading(_choice(text).words, takes_value)


def _betas(value: str) -> list[str]:
    betas = value.strip("()[] ").replace(" ", "").split(",")
    if len(betas) != 2:
        raise ValueError("give optim.beta1 and optim.beta2")
    return [f"optim.beta1={betas[0]}", f"optim.beta2={betas[1]}"]


def _search_of_validation(value: str) -> list[str]:
    """Read --eval-bleu-args. The beam is for validation only; the rest sets the model's search."""
    try:
        given = {"beam": 5, **json.loads(value)}  # A beam of 5 is fairseq's default.
    except (ValueError, TypeError):
        raise ValueError("""give a JSON object, such as '{"beam": 5}'""") from None
    if unknown := sorted(given.keys() - _SEARCH_KEYS.keys()):
        raise ValueError(f"leave out {', '.join(unknown)}, and keep {', '.join(_SEARCH_KEYS)}")
    words = [f"{_SEARCH_KEYS[key]}={json.dumps(each)}" for key, each in given.items()]
    return [*words, "search.length_penalty=power"] if "lenpen" in given else words


def _run(folder: str) -> list[str]:
    return [f"--run={folder.rstrip('/').rpartition('/')[2]}"]


def _wandb(project: str) -> list[str]:
    quoted = "'" + project.replace("'", "\\'") + "'"  # Hydra's grammar refuses much bare text.
    return [_WANDB, f"train.parts.wandb.project={quoted}"]


def _also_with_wandb(word: str) -> str:
    """Add wandb to the callbacks if `word` sets them, so that neither choice replaces the other."""
    if _key(word) != "train.callbacks":
        return word
    names = word.partition("=")[2].strip("[] ").replace(",", " ").split()
    return f"train.callbacks=[{','.join(dict.fromkeys([*names, 'wandb']))}]"


def _models(paths: str) -> list[str]:
    if ".pt" in paths:
        raise ValueError("convert the checkpoint with nmt import, and give its folder as --model")
    return [f"--model={path}" for path in paths.split(":")]


def _each(flags: str, reading: Reading) -> dict[str, Reading]:
    return dict.fromkeys(flags.split(), reading)


_WANDB = "train.callbacks=[wandb]"
_NEEDLESS, _NEEDLESS_SWITCH = Reading(lambda _: []), _switch()
_SEARCH_KEYS = {
    "beam": "train.valid_beam",
    "lenpen": "search.lenpen",
    "max_len_a": "search.max_len_a",
    "max_len_b": "search.max_len_b",
    "min_len": "search.min_len",
    "no_repeat_ngram_size": "search.no_repeat_ngram",
}
_BIG = "model=transformer_big"
_ARCHITECTURES = {
    **dict.fromkeys(["transformer", "transformer_wmt_en_de"], "model=transformer_base"),
    "transformer_iwslt_de_en": "model=transformer_base model.d_ff=1024 model.heads=4",
    "transformer_vaswani_wmt_en_de_big": _BIG,
    "transformer_vaswani_wmt_en_fr_big": f"{_BIG} model.dropout=0.1",
    "transformer_wmt_en_de_big": f"{_BIG} model.attention_dropout=0.1",
    "transformer_wmt_en_de_big_t2t": f"{_BIG} model.pre_norm=true model.attention_dropout=0.1 "
    "model.activation_dropout=0.1",
}
_OF_ANY_COMMAND = {
    "--task": _choice("nmt translates; for several languages see --join", translation=""),
    **_each("--log-format --num-workers --workers --dataset-impl", _NEEDLESS),
    "--tensorboard-logdir": _unused("TensorBoard's files go into the run's folder"),
    "--no-progress-bar": _NEEDLESS_SWITCH,
    "--skip-invalid-size-inputs-valid-test": _NEEDLESS_SWITCH,
    **_each(
        "--bpe --tokenizer --sentencepiece-model --bpe-codes",
        _unused("nmt takes raw text, and each model has its own subwords"),
    ),
}
_OF_TRAIN = {
    **_each(
        "--arch -a",
        _choice("give model=transformer_tiny, _small, _base or _big", **_ARCHITECTURES),
    ),
    "--encoder-layers": _setting("model.encoder_layers"),
    "--decoder-layers": _setting("model.decoder_layers"),
    **_each("--encoder-embed-dim --decoder-embed-dim", _setting("model.d_model")),
    "--encoder-ffn-embed-dim": _setting("model.d_ff"),
    "--decoder-ffn-embed-dim": _setting("model.decoder_d_ff"),
    **_each("--encoder-attention-heads --decoder-attention-heads", _setting("model.heads")),
    **_each(
        "--encoder-normalize-before --decoder-normalize-before", _switch("model.pre_norm=true")
    ),
    **_each("--encoder-learned-pos --decoder-learned-pos", _switch("model.positions=learned")),
    **_each("--max-source-positions --max-target-positions", _setting("model.max_positions")),
    "--layernorm-embedding": _switch("model.embedding_norm=true"),
    "--no-scale-embedding": _switch("model.scale_embeddings=false"),
    "--share-all-embeddings": _switch("model.tie_embeddings=all"),
    "--share-decoder-input-output-embed": _switch("model.tie_embeddings=target"),
    "--activation-fn": _setting("model.activation"),
    "--dropout": _setting("model.dropout"),
    "--attention-dropout": _setting("model.attention_dropout"),
    **_each("--activation-dropout --relu-dropout", _setting("model.activation_dropout")),
    "--optimizer": _setting("optim.name"),
    **_each("--lr --learning-rate", _setting("optim.lr")),
    "--lr-scheduler": _choice(
        "give optim.schedule=inverse_sqrt, linear or cosine",
        inverse_sqrt="optim.schedule=inverse_sqrt",
        polynomial_decay="optim.schedule=linear",
        cosine="optim.schedule=cosine",
    ),
    "--warmup-updates": _setting("optim.warmup_steps"),
    "--adam-betas": Reading(_betas),
    "--adam-eps": _setting("optim.eps"),
    **_each("--weight-decay --wd", _setting("optim.weight_decay")),
    "--clip-norm": _limit("optim.clip_norm", off="null"),
    "--criterion": _choice(
        "give train.criterion, which may be a plug-in",
        label_smoothed_cross_entropy="train.criterion=cross_entropy",
        cross_entropy="train.criterion=cross_entropy train.label_smoothing=0",
        label_smoothed_cross_entropy_with_rdrop="train.criterion=rdrop",
    ),
    "--label-smoothing": _setting("train.label_smoothing"),
    "--max-update": _limit("train.max_steps"),
    "--max-epoch": _limit("train.max_epochs"),
    "--stop-time-hours": _limit("train.max_hours", off="null"),
    "--patience": _limit("train.patience", off="null"),
    "--seed": _setting("seed"),
    "--update-freq": _NEEDLESS,  # `tokens_per_device` reads this option with --max-tokens.
    **_each("--fp16 --memory-efficient-fp16", _switch("train.precision=fp16")),
    "--bf16": _switch("train.precision=bf16"),
    "--distributed-world-size": _option("--devices"),
    "--save-dir": Reading(_run),
    "--finetune-from-model": _option("--init-from"),
    "--wandb-project": Reading(_wandb),
    "--log-interval": _setting("train.log_every"),
    "--save-interval-updates": _limit("train.save_every"),
    "--validate-interval-updates": _limit("train.validate_every"),
    **_each("--keep-interval-updates --keep-last-epochs", _limit("train.keep_last")),
    "--keep-best-checkpoints": _limit("train.keep_best"),
    "--best-checkpoint-metric": _setting("train.best_metric"),
    "--warmup-init-lr": _unused("the rate rises from zero"),
    "--min-lr": _unused("only the cosine schedule has a floor, and that needs --lr"),
    "--stop-min-lr": _unused("the rate does not end a run"),
    "--ddp-backend": _NEEDLESS,
    "--eval-bleu": _unused(
        "BLEU is always measured, with the beam train.valid_beam", takes_value=False
    ),
    "--eval-bleu-args": Reading(_search_of_validation),
    **_each("--eval-bleu-detok --eval-bleu-detok-args", _NEEDLESS),
    **_each(
        "--eval-bleu-print-samples --maximize-best-checkpoint-metric --no-epoch-checkpoints",
        _NEEDLESS_SWITCH,
    ),
    **_each("-s --source-lang -t --target-lang", _advice("give the languages to nmt prepare")),
    **_each("--batch-size --max-sentences", _advice("give train.tokens_per_update")),
    "--save-interval": _advice("give train.save_every, in updates"),
    "--validate-interval": _advice("give train.validate_every, in updates"),
    "--restore-file": _advice("the same command continues a run, and --init-from starts a new one"),
    **_each(
        "--reset-optimizer --reset-dataloader --reset-meters --reset-lr-scheduler",
        _advice("--init-from takes a model's weights and nothing else", takes_value=False),
    ),
    "--cpu": _advice("set CUDA_VISIBLE_DEVICES to nothing", takes_value=False),
}
_OF_GENERATE = {
    "--path": Reading(_models),
    "--gen-subset": _option("--split"),
    "--max-sentences": _option("--batch-size"),
    "--max-len-a": _setting("search.max_len_a"),
    "--max-len-b": _setting("search.max_len_b"),
    "--diversity-rate": _advice("give --diverse-beam-groups, or write a logits processor"),
    "--unnormalized": _switch("--lenpen=0"),
    "--fp16": _switch("--precision=fp16"),
    "--bf16": _switch("--precision=bf16"),
    "--cpu": _switch("--device=cpu"),
    "--buffer-size": _NEEDLESS,
    "--results-path": _advice("give a file as --output"),
    "--prefix-size": _advice("give --prefix or --prefix-file"),
    "--scoring": _advice("run nmt score afterwards"),
    **_each("--sacrebleu --quiet", _advice("nmt score prints the score", takes_value=False)),
    "--score-reference": _advice("run nmt score --log-prob", takes_value=False),
    "--constraints": _advice("give a --glossary", takes_value=False),
}
_OF_PREPARE = {
    "--joined-dictionary": _NEEDLESS_SWITCH,
    **_each("--nwordssrc --nwordstgt", _limit("subwords.vocab_size")),
    "--destdir": _advice("give the corpus's name, as in nmt prepare NAME"),
    **_each("--srcdict --tgtdict", _advice("give nmt train a model as --vocabulary-from")),
    **_each("--thresholdsrc --thresholdtgt", _advice("subwords need no threshold")),
}
_OF_SCORE = {
    "--sys": _option("--hyp"),
    "-r": _option("--ref"),
    "--sacrebleu": _NEEDLESS_SWITCH,
    "--ignore-case": _switch("score.lowercase=true"),
    "--sentence-bleu": _switch("--by-sentence"),
}
READINGS = {
    "prepare": _OF_ANY_COMMAND | _OF_PREPARE,
    "train": _OF_ANY_COMMAND | _OF_TRAIN,
    "generate": _OF_ANY_COMMAND | _OF_GENERATE,
    "score": _OF_SCORE,
}
# These options are needless, since nmt's text is always raw. Each may have a value or none.
_REMOVING_SUBWORDS = ("--remove-bpe", "--post-process", "--eval-bleu-remove-bpe")


def with_our_options(command: click.Command, arguments: list[str]) -> list[str]:
    """Replace fairseq's options with nmt's, say so on stderr, and refuse any without a match."""
    if str(command.name) not in READINGS:
        return arguments
    ours, theirs, words = _sorted_out(command, arguments)
    if not theirs:
        return arguments
    readings = READINGS[str(command.name)] | dict.fromkeys(_REMOVING_SUBWORDS, _NEEDLESS)
    translated, needless, refused = [], [], []
    if floor := _floor_of_cosine(theirs):
        readings |= {"--min-lr": _switch(f"optim.parts.cosine.floor={floor}")}
    for flag, value in theirs.items():
        try:
            found = readings[flag].words(value)
        except ValueError as advice:
            refused.append(f"{flag} {value}".strip() + f": {advice}.")
            continue
        translated += found
        if not found and flag != "--update-freq":
            needless.append(flag)
    if words and command.name in ("train", "generate"):
        refused.append(
            f"{words[0]}: run nmt prepare NAME --from-fairseq {words[0]}, and give --corpus NAME."
        )
    if refused:
        heading = "These fairseq options work differently here:"
        raise click.UsageError("\n  ".join([heading, *refused]))
    if command.name == "train":
        if "--wandb-project" in theirs and "train.callbacks" in map(_key, ours):
            translated.remove(_WANDB)
            ours = list(map(_also_with_wandb, ours))
        translated = _settled(translated, theirs, ours)
        if tokens := _tokens_per_device(theirs.get("--update-freq"), ours):
            ours = [f"--tokens-per-device={tokens}", *ours]
    if translated:
        click.echo(f"Reading fairseq's options as: {shlex.join(translated)}", err=True)
    if needless:
        click.echo(f"nmt has no use for {', '.join(needless)}.", err=True)
    for instead in filter(None, dict.fromkeys(readings[flag].instead for flag in needless)):
        flags = [flag for flag in needless if readings[flag].instead == instead]
        click.echo(f"  {', '.join(flags)}: {instead}.", err=True)
    if lone := _for_one_stack(theirs):
        click.echo(f"These apply to both the encoder and the decoder: {', '.join(lone)}.", err=True)
    return [*translated, *ours]


def _tokens_per_device(update_freq: str | None, ours: list[str]) -> int | None:
    """Return --max-tokens times --update-freq, or None if they do not set the size of an update.

    In fairseq --max-tokens affects what is learned, while in nmt it only limits memory.
    """
    joined = " ".join(ours).replace("--max-tokens=", "--max-tokens ").split()
    factors = [dict(itertools.pairwise(joined)).get("--max-tokens", ""), update_freq or "1"]
    is_given = any(word.lstrip("+").startswith("train.tokens_per_update=") for word in ours)
    if all(map(str.isdecimal, factors)) and not is_given:
        return int(factors[0]) * int(factors[1])
    if update_freq is not None:
        raise click.UsageError(
            "--update-freq must be one number, beside --max-tokens. Or give their product with "
            "the number of devices as train.tokens_per_update, in place of both."
        )
    return None


def _floor_of_cosine(theirs: dict[str, str]) -> float | None:
    """Return the cosine schedule's floor as a share of the peak. fairseq gives it as a rate."""
    peak = theirs.get("--lr") or theirs.get("--learning-rate") or ""
    try:
        floor = float(theirs.get("--min-lr", "")) / float(peak)
    except (ValueError, ZeroDivisionError):
        return None
    return floor if theirs.get("--lr-scheduler") == "cosine" and floor > 0 else None


def _for_one_stack(theirs: dict[str, str]) -> list[str]:
    """Return the options that fairseq would apply to one stack, where nmt has one setting."""
    shared = ["embed-dim", "attention-heads", "normalize-before", "learned-pos"]
    twins = [{f"--encoder-{name}", f"--decoder-{name}"} & theirs.keys() for name in shared]
    return [flag for given in twins if len(given) == 1 for flag in given]


def _sorted_out(
    command: click.Command, arguments: list[str]
) -> tuple[list[str], dict[str, str], list[str]]:
    """Return nmt's arguments, fairseq's options with their values, and the positional words."""
    readings = READINGS[str(command.name)]
    options = [each for each in command.params if isinstance(each, click.Option)]
    take_values = {flag for each in options if not each.is_flag for flag in each.opts}
    ours, theirs, words, rest = [], dict[str, str](), [], list(arguments)
    while rest and rest[0] != "--":
        flag, has_value, value = (argument := rest.pop(0)).partition("=")
        if flag in _REMOVING_SUBWORDS:
            if not has_value and rest and rest[0].strip() in ("@@", "sentencepiece", "subword_nmt"):
                rest.pop(0)
            theirs[flag] = ""
        elif flag in readings:
            if readings[flag].takes_value and not has_value:
                if not rest:
                    raise click.UsageError(f"{flag} needs a value.")
                value = rest.pop(0)
            if theirs.setdefault(flag, value) != value:
                raise click.UsageError(f"{flag} is given twice, with different values. Keep one.")
        elif argument in take_values and rest:
            ours += [argument, rest.pop(0)]
        else:
            ours.append(argument)
            if not argument.startswith("-") and not is_override(argument):
                words.append(argument)
    # A word after an unknown option may be its value, so click is left to report that option.
    known = {flag for each in options for flag in each.opts}
    has_unknown = any(x.startswith("--") and x.partition("=")[0] not in known for x in ours)
    return ours + rest, theirs, [] if has_unknown else words


def _settled(translated: list[str], theirs: dict[str, str], ours: list[str]) -> list[str]:
    """Reconcile the settings from fairseq's training options, and add the defaults of --arch."""
    architecture = _ARCHITECTURES.get(theirs.get("--arch") or theirs.get("-a") or "", "").split()
    words = list(translated)
    for word in architecture:
        words.remove(word)
    if "--share-all-embeddings" in theirs:
        words = [word for word in words if word != "model.tie_embeddings=target"]
    words = list(dict.fromkeys(words))
    keys = [_key(word) for word in words]
    if twice := next((key for key in keys if keys.count(key) > 1), None):
        raise click.UsageError(
            f"fairseq's options give {twice} two values, and nmt has one for both stacks. Keep one."
        )
    # An architecture only gives defaults. fairseq's are post-norm, as the paper's recipe is.
    defaults = [*architecture, "recipe=paper"] if architecture else []
    given = {*keys, *map(_key, ours)}
    return [word for word in defaults if _key(word) not in given] + words


def _key(word: str) -> str:
    return word.lstrip("+").partition("=")[0]
