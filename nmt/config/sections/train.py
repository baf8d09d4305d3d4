"""These settings say what a run trains on, for how long, and what it validates and saves."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from annotated_types import Ge, Gt, Le

from nmt import limits
from nmt.config.validation import PartSettings, setting
from nmt.errors import NmtError

# A multilingual model is told its languages by tokens. `source_tag` starts the source with the
# target language's token. `both_sides` starts each side with its own language's token.
LanguageTokens = Literal["source_tag", "both_sides"]

Mix = dict[str, Annotated[float, Ge(0), Le(limits.MIX_WEIGHT)]]


@dataclass(frozen=True)
class Stage:
    """A stage is a part of a run with a mix of its own."""

    share: Annotated[float, Gt(0), Le(1)]  # The stage gets this share of the updates.
    mix: Mix = field(default_factory=dict)  # These weights replace those of `train.mix`.


@dataclass(frozen=True)
class TrainConfig:
    max_steps: int | None = setting(
        100_000, "Stop after this many updates.", affects="duration", ge=1
    )
    max_epochs: int | None = setting(
        None, "Stop after this many passes over the data.", affects="duration", ge=1
    )
    max_hours: float | None = setting(
        None, "Save and exit before one invocation has run this long.", affects="operation", gt=0
    )
    patience: int | None = setting(
        None,
        "Stop after this many validations in a row without a new best.",
        affects="duration",
        ge=1,
    )
    tokens_per_update: int = setting(
        25_000, "Target tokens in an update, over all devices.", fixed=True, ge=1
    )
    max_tokens: int | None = setting(
        None,
        "Tokens in a micro-batch; by default as many as fit on a GPU, and up to 2,048 on a CPU.",
        affects="operation",
        ge=1,
    )
    max_length: int = setting(256, "Leave out pairs with more tokens on a side.", fixed=True, ge=2)
    criterion: str = setting("cross_entropy", "The loss to minimise.", part="criterion")
    loss_terms: list[str] = setting(
        [],
        "Plug-ins that add terms to the loss, from the encoder's and the decoder's states.",
        fixed=True,
        part="loss_term",
    )
    weight_column: str | None = setting(
        None, "An extra column of numbers, which multiply each pair's gradient.", fixed=True
    )
    callbacks: list[str] = setting(
        [],
        "What gets each record of the log, and may stop the run: wandb, mlflow or a plug-in.",
        affects="operation",
        part="callback",
    )
    parts: PartSettings = setting(
        {},
        "The own settings of a criterion, loss term, transform or callback, as "
        "`train.parts.NAME.KEY`.",
    )
    teachers: list[str] = setting(
        [],
        "Model folders whose predictions the `distillation` criterion learns from.",
        private=True,
    )
    label_smoothing: float = setting(
        0.1, "The share of a target's probability that is spread over the vocabulary.", ge=0, lt=1
    )
    freeze: list[str] = setting(
        [], "Patterns of parameters to leave untrained, such as `encoder.*`.", fixed=True
    )
    mix: Mix = setting(
        {}, "More corpora to train on, each with the times that an epoch sees its pairs."
    )
    stages: list[Stage] = setting(
        [],
        "The parts of the run, each with its `share` of the updates, and a `mix` of the weights "
        "that differ from `train.mix`.",
    )
    transforms: list[str] = setting(
        [],
        "Changes to make to the pairs as they are drawn, in order.",
        fixed=True,
        part="transform",
    )
    data_workers: int | None = setting(
        None,
        "Processes that prepare updates ahead for each device; by default none on a CPU, and up "
        "to 8 for a GPU.",
        affects="operation",
        ge=0,
        le=limits.PROCESSES,
    )
    direction_temperature: float = setting(
        2.0,
        "A direction's share of an epoch is its share of the pairs to the power 1/T. "
        "1 leaves the shares as they are, and a higher T evens them out.",
        fixed=True,
        ge=1,
    )
    language_tokens: LanguageTokens = setting(
        "source_tag",
        "How a multilingual model learns of its languages: the target's token starts the source, "
        "or each side starts with its own.",
        fixed=True,
    )
    subword_sampling: float | None = setting(
        None, "Segment anew each update: BPE's chance to skip a merge, or unigram's alpha.",
        fixed=True, gt=0, lt=1,
    )  # fmt: skip
    both_ways_epochs: int = setting(
        0, "In this many first epochs, half of the pairs are reversed.", fixed=True, ge=0
    )
    both_ways_share: float = setting(
        0.0, "The same as a share of the run, if its corpus allows it.", fixed=True, ge=0, lt=1
    )
    init_from: str | None = setting(
        None,
        "A model to fine-tune: a folder, or a name on the Hugging Face Hub.",
        private=True,
        fixed=True,
    )
    lora_rank: int | None = setting(
        None,
        "Fine-tune by LoRA adapters of this rank, which needs far less memory.",
        fixed=True,
        ge=1,
        le=limits.LORA_RANK,
    )
    vocabulary_from: str | None = setting(
        None,
        "A model whose subwords a new run takes, without its weights.",
        private=True,
        fixed=True,
    )
    add_characters: bool = setting(
        True, "Give a model's vocabulary the characters that it cannot spell.", fixed=True
    )
    keep_characters: bool = setting(
        True, "Keep the text's characters that a model's normalisation rewrites.", fixed=True
    )
    add_subwords: int = setting(
        0,
        "Pieces to learn from the corpus and add to a model's vocabulary.",
        fixed=True,
        ge=0,
        le=limits.ADDED_PIECES,
    )
    related_languages: dict[str, str] = setting(
        {}, "For a language that the model lacks, one of its own to start from.", fixed=True
    )
    trim_vocabulary: Literal["alphabet", "text"] | None = setting(
        None,
        "Keep only those of a model's pieces that the corpus's characters can spell, or that "
        "occur in its text.",
        fixed=True,
    )
    ema_decay: float | None = setting(
        None, "Validate and save a moving average of the weights.", fixed=True, gt=0, lt=1
    )
    devices: int | None = setting(
        None,
        "Processes to train in; by default one for each GPU, or one on a CPU.",
        affects="operation",
        ge=1,
        le=limits.PROCESSES,
    )
    precision: Literal["auto", "fastest", "float32", "bf16", "fp16"] = setting(
        "auto",
        "`auto` trains in bf16 on GPUs that have it, fp16 on older ones, float32 on a CPU. "
        "`fastest` is the same, but also takes bf16 on a CPU with AVX-512 BF16, if the model and "
        "the criterion allow.",
    )
    half_residuals: bool = setting(
        False, "In a bf16 run, keep the residual stream in bf16 too, and not in float32."
    )
    fp8: bool = setting(
        False,
        "In a bf16 run, compute the layers' products in fp8. It needs torchao and a recent GPU.",
    )
    compile: bool | None = setting(
        None,
        "Compile the pass with `torch.compile`; by default in a long run on a GPU, if it gains.",
        affects="speed",
    )
    cuda_graph: bool | None = setting(
        None,
        "Replay each pass as a CUDA graph; by default on any GPU with unpadded attention.",
        affects="speed",
    )
    checkpoint_activations: bool = setting(
        False, "Save memory by running each layer again in the backward pass.", affects="speed"
    )
    unpadded_attention: bool = setting(
        True, "Use a variable-length attention kernel that passes its check.", affects="speed"
    )
    timeout_seconds: float = setting(
        600.0, "How long a process waits for the others.", affects="operation", gt=0
    )
    max_nonfinite: int = setting(20, "Give up after this many non-finite gradients in a row.", ge=1)
    log_every: int = setting(
        100, "Updates between lines of `log.jsonl`.", affects="operation", ge=1
    )
    validate_every: int = setting(1500, "Updates between validations.", ge=1)
    valid_beam: int = setting(1, "Beam size for the validation score.", ge=1, le=limits.HYPOTHESES)
    valid_metrics: list[str] = setting(
        [], "More metrics for each validation to log, such as comet.", affects="operation"
    )
    best_metric: str = setting(
        "score",
        "What decides `best` and `patience`: `loss`, any metric, or `score`. The score is BLEU or "
        "a parser's F1, but chrF or the loss where that is near zero or rests on few lines.",
    )
    watch: list[str] = setting(
        [], "Other corpora whose validation sets are scored too, to show forgetting.", fixed=True
    )
    best_set: str | None = setting(
        None, "The validation set or the direction that decides; by default the mean of all."
    )
    pick_lenpen: bool = setting(
        False,
        "When the run ends, pick its models' `search.lenpen` on the validation text.",
        affects="operation",
    )
    save_every: int | None = setting(
        1500, "Updates between checkpoints.", affects="operation", ge=1
    )
    save_minutes: float | None = setting(
        None, "Minutes between checkpoints.", affects="operation", gt=0
    )
    min_save_minutes: float = setting(
        0.0,
        "Skip a checkpoint of `train.save_every` that comes this soon after the last one, unless "
        "it will be averaged.",
        affects="operation",
        ge=0,
    )
    keep_last: int = setting(
        5, "Newest checkpoints to keep, and to average.", affects="operation", ge=1
    )
    keep_best: int = setting(1, "Best checkpoints to keep as well.", affects="operation", ge=1)

    def __post_init__(self) -> None:
        if self.max_steps is None and self.max_epochs is None:
            raise NmtError("Training needs an end. Set train.max_steps or train.max_epochs.")
        if self.stages and abs((total := sum(each.share for each in self.stages)) - 1) > 0.011:
            raise NmtError(f"The shares of train.stages add up to {total:g}. Make that 1.")
        if twice := [name for name in self.loss_terms if self.loss_terms.count(name) > 1]:
            raise NmtError(f"train.loss_terms has {twice[0]} more than once. Name it once.")
        if self.init_from and self.vocabulary_from:
            raise NmtError(
                "A fine-tuned model brings its own subwords. Give `train.init_from` or "
                "`train.vocabulary_from`, not both."
            )
        if self.lora_rank and self.ema_decay:
            raise NmtError(
                "train.ema_decay would copy the whole model, which `train.lora_rank` is there to "
                "avoid. Leave one of the two out."
            )

    @property
    def more_metrics(self) -> list[str]:
        """List the metrics that the user asked validation for."""
        deciding = [] if self.best_metric in ("score", "loss") else [self.best_metric]
        return list(dict.fromkeys([*self.valid_metrics, *deciding]))

    @property
    def vocabulary_model(self) -> str | None:
        """Return the model whose subwords the run takes, if it learns none."""
        return self.init_from or self.vocabulary_from

    @property
    def keys_of_callbacks(self) -> tuple[str, ...]:
        """Return how the keys of the callbacks' own settings begin."""
        return tuple(f"train.parts.{name}." for name in self.callbacks)
