"""Declare every setting with its default and meaning, from which the manual lists them.

The defaults are the paper's base model and recipe. The presets in conf/ hold what differs.
"""

import re
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from annotated_types import Ge, Gt, Le

from nmt import limits
from nmt.config.validation import Effect, as_flat, setting, settings_of
from nmt.errors import NmtError
from nmt.text.directions import Direction, languages_of, split_codes, with_reverses
from nmt.text.lines import check_encoding

# These sections decide what the token files hold.
DATA_SECTIONS = ("corpus.", "cleaning.", "holdout.", "subwords.")

# These settings name the user's SentencePiece models.
SUBWORD_FILES = ("subwords.model", "subwords.source_model", "subwords.target_model")

VALID_PREFIX = "valid-"  # The validation set NAME is the split valid-NAME.

# A multilingual model is told its languages by tokens. `source_tag` starts the source with the
# target language's token. `both_sides` starts each side with its own language's token.
LanguageTokens = Literal["source_tag", "both_sides"]

Algorithm = Literal["bpe", "unigram", "char", "none"]

# A section holds the settings of its parts like this: {"rdrop": {"alpha": 5.0}}.
PartSettings = dict[str, dict[str, Any]]


_NAME = re.compile(r"\w[\w-]*")  # A language's or a split's name becomes part of a file's name.


@dataclass(frozen=True)
class Download:
    """A download is a file that is fetched from the internet."""

    checksum: str  # This is SHA-256, or else MD5 or Git's blob id, where only that was published.
    urls: list[str]  # These folders hold the file, and are tried in order.
    bytes: int = 0  # This is the file's exact size, or 0 if that is unknown.
    in_place_of: str | None = None  # The file is that archive, packed in another way.
    # A mirror may hold these places of the archive unpacked, under their own or the shorter names.
    unpacked: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class CorpusConfig:
    name: str | None = setting(None, "The corpus; by default the last one used.")
    source_lang: str | None = setting(
        None, "The language to translate from, such as en, or a list such as en,de."
    )
    target_lang: str | None = setting(
        None, "The language to translate into, such as de, or a list such as de,fr,cs."
    )
    both_ways: bool = setting(False, "Add the reverse of each direction.")
    join: list[str] = setting([], "Prepared corpora to join, in place of files.")
    train: list[str] = setting([], "Training pairs: a file, a folder, or X for X.en and X.de.")
    valid: str | None = setting(None, "The validation set: a file, a folder or a prefix.")
    valids: dict[str, str] = setting({}, "More validation sets, by name.")
    test: str | None = setting(None, "The test set: a file, a folder or a prefix.")
    tests: dict[str, str] = setting({}, "More test sets, by name.")
    train_source: list[str] = setting([], "Source sides of aligned training files.")
    train_target: list[str] = setting([], "Target sides of aligned training files.")
    valid_source: list[str] = setting([], "Source sides of aligned validation files.")
    valid_target: list[str] = setting([], "Target sides of aligned validation files.")
    test_source: list[str] = setting([], "Source sides of aligned test files.")
    test_target: list[str] = setting([], "Target sides of aligned test files.")
    encoding: str | None = setting(
        None, "The encoding of files that are not Unicode, such as cp1252."
    )
    separator: str | None = setting(None, "What separates a table's cells, such as ; or tab.")
    sheet: str | None = setting(None, "The sheet to read in a workbook.")
    source_column: str | None = setting(None, "The source's header, JSON key or column number.")
    target_column: str | None = setting(None, "The target's header, JSON key or column number.")
    source_tag: str | None = setting(None, "A tag to put before every source, such as `<bt>`.")
    treebank: bool = setting(False, "The files or folders hold Penn-bracket trees.")
    wsj: str | None = setting(None, "A Penn Treebank folder, to split by the standard sections.")
    fairseq: str | None = setting(None, "A fairseq data-bin, whose token files become text.")
    moses: bool = setting(False, "Undo the Moses tokenisation of a data-bin's text.")
    iwslt14: bool = setting(False, "`train` is IWSLT14's folder, to prepare as fairseq does.")
    downloads: dict[str, Download] = setting({}, "Files to fetch, each with `checksum` and `urls`.")
    text_gb: float = setting(0.0, "Size of the downloads' text, for the disk check.", ge=0)
    description: str = setting("", "What the corpus is and whom to credit.")

    def __post_init__(self) -> None:
        for codes in map(split_codes, (self.source_lang, self.target_lang)):
            for code in codes:
                if not _NAME.fullmatch(code):
                    raise NmtError(f"{code!r} is no language code. Use one like en or pt-BR.")
                if [each.lower() for each in codes].count(code.lower()) > 1:
                    raise NmtError(f"{code!r} is twice in {','.join(codes)}. Give it once.")
        if self.source_lang and self.target_lang and not self.directions:
            raise NmtError(
                f"Source and target are both {self.source_lang!r}. The codes name the files, so "
                "they must differ. For one language, use codes such as src and tgt."
            )
        if len(self.directions) == 1 and "," in f"{self.source_lang}{self.target_lang}":
            raise NmtError(
                f"These lists of languages leave only {self.directions[0]}. Give one code each as "
                "`source_lang` and `target_lang`."
            )
        for name in self.valids:
            if not _NAME.fullmatch(name):
                raise NmtError(f"{name!r} cannot name a validation set. Use a name like news-2024.")
        taken = {"train", "valid", "test", *(split.lower() for split in self.validation_sets)}
        for name in self.tests:
            if name.lower() in taken or not _NAME.fullmatch(name):
                raise NmtError(f"{name!r} cannot name a test set. Use a name like news-2024.")
        if self.is_multilingual:
            self._refuse_what_needs_one_pair()
        if self.source_tag and self.source_tag.split() != [self.source_tag]:
            raise NmtError(
                f"{self.source_tag!r} cannot be a tag. Use one like <bt>, without spaces."
            )
        if self.encoding:
            check_encoding(self.encoding)

    def _refuse_what_needs_one_pair(self) -> None:
        keys = ["source_tag", "treebank", "wsj", "fairseq", "iwslt14"]
        keys += [f"{s}_{side}" for s in ("train", "valid", "test") for side in ("source", "target")]
        if key := next((key for key in keys if getattr(self, key)), None):
            raise NmtError(
                f"`corpus.{key}` is for a corpus of one direction. Prepare each direction by "
                "itself, and then `join` them."
            )
        if self.join and any(self.places.values()):
            raise NmtError("`corpus.join` takes every split from its corpora. Give no other files.")
        for side, columns in zip(("source", "target"), self.columns, strict=True):
            languages = getattr(self, f"{side}_lang")
            if columns and len(split_codes(columns)) != len(split_codes(languages)):
                raise NmtError(
                    f"`corpus.{side}_column` needs one column for each of {languages}, with "
                    "commas between them."
                )

    @property
    def languages(self) -> tuple[str, str]:
        assert self.source_lang and self.target_lang
        return self.source_lang, self.target_lang

    @property
    def directions(self) -> list[Direction]:
        """Pair each source language with each other target language. A join finds its own."""
        sources = {code.lower(): code for code in split_codes(self.source_lang)}
        targets = [sources.get(code.lower(), code) for code in split_codes(self.target_lang)]
        forwards = [Direction(s, t) for s in sources.values() for t in targets if s != t]
        return with_reverses(forwards) if self.both_ways else forwards

    @property
    def is_multilingual(self) -> bool:
        return bool(self.join) or len(self.directions) > 1

    def of_pair(self, pair: Direction) -> "PairOfCorpus":
        columns: dict[str, str] = {}
        for codes, names in zip((self.source_lang, self.target_lang), self.columns, strict=True):
            columns |= zip(split_codes(codes), split_codes(names), strict=False)
        narrowed = replace(
            self,
            source_lang=pair.source,
            target_lang=pair.target,
            source_column=columns.get(pair.source),
            target_column=columns.get(pair.target),
            both_ways=False,
            join=[],
        )
        return PairOfCorpus(**vars(narrowed), of_whole=tuple(languages_of(self.directions)))

    @property
    def all_languages(self) -> tuple[str, ...]:
        """List the languages that a reader must keep apart, such as fr and fr-CA."""
        return self.languages

    @property
    def validation_sets(self) -> list[str]:
        """List the names that the validation sets' splits have, or would have."""
        return ["valid", *(VALID_PREFIX + name for name in self.valids)]

    @property
    def columns(self) -> tuple[str | None, str | None]:
        return self.source_column, self.target_column

    @property
    def names_files(self) -> bool:
        return bool(self.train or self.train_source or self.wsj or self.fairseq or self.join)

    @property
    def places(self) -> dict[str, list[str]]:
        """Return the files, folders and prefixes of each split."""
        valids = {VALID_PREFIX + name: place for name, place in self.valids.items()}
        single = {"valid": self.valid, **valids, "test": self.test, **self.tests}
        return {"train": self.train} | {name: [p] if p else [] for name, p in single.items()}

    def file_pairs(self, split: str) -> list[tuple[str, str]]:
        """Return the split's aligned files that were named one by one."""
        sources, targets = (getattr(self, f"{split}_{side}", []) for side in ("source", "target"))
        if len(sources) != len(targets):
            raise NmtError(f"Give one `corpus.{split}_target` for each `corpus.{split}_source`.")
        return list(zip(sources, targets, strict=True))


@dataclass(frozen=True)
class PairOfCorpus(CorpusConfig):
    """This class describes a multilingual corpus, narrowed to two of its languages."""

    of_whole: tuple[str, ...] = ()

    @property
    def all_languages(self) -> tuple[str, ...]:
        return self.of_whole


@dataclass(frozen=True)
class CleaningConfig:
    max_words: int | None = setting(250, "Drop training pairs with a longer side.", ge=1)
    max_ratio: float | None = setting(
        5.0, "Drop training pairs where one side is over this many times the other.", ge=1
    )
    lengths: Literal["words_and_characters", "words"] = setting(
        "words_and_characters", "What must exceed `cleaning.max_ratio` for a pair to be dropped."
    )
    drop_empty: bool = setting(True, "Drop training pairs with a blank side.")
    drop_duplicates: bool = setting(True, "Keep only the first of equal training pairs.")
    drop_copies: bool | None = setting(
        None, "Drop pairs whose target is their source; null does so for two distinct languages."
    )
    drop_overlap: bool = setting(True, "Drop pairs with a sentence of a validation or test set.")
    drop_wrong_language: bool = setting(False, "Drop pairs that py3langid puts in other languages.")
    control_characters: Literal["remove", "drop", "keep"] = setting(
        "remove", "In training pairs: remove the characters, drop the pair, or leave both."
    )
    normalise_punctuation: bool = setting(False, "Apply Moses's rules to the training pairs.")
    compose_accents: bool = setting(True, "Bring every split into Unicode's composed form, NFC.")
    filters: list[str] = setting(
        [], "Plug-ins that each training pair must pass, in this order.", part="filter"
    )
    parts: PartSettings = setting({}, "A filter's own settings, as `cleaning.parts.NAME.KEY`.")


@dataclass(frozen=True)
class HoldoutConfig:
    valid: int | None = setting(
        None,
        "Pairs held out where no validation set is given; null is 5%, up to 2,000.",
        ge=0,
    )
    test: int | None = setting(
        None, "Pairs held out where no test set is given; null is 5%, up to 2,000.", ge=0
    )
    seed: int = setting(1, "The seed that chooses the held-out pairs.", ge=0)


@dataclass(frozen=True)
class SubwordConfig:
    vocab_size: int = setting(8000, "Pieces in each vocabulary.", ge=1, le=limits.PIECES)
    algorithm: Algorithm = setting(
        "bpe",
        "How the subwords are learned. `char` takes single characters, and `none` the pieces or "
        "words that the text has between its spaces.",
    )
    tags: list[str] = setting([], "Strings to keep as one piece, such as `<2de>`.")
    character_coverage: float = setting(
        0.9999, "Share of the text whose characters get pieces. The rest is spelt in bytes.",
        ge=0.98, le=1,
    )  # fmt: skip
    sample_lines: int = setting(2_000_000, "Learn from at most this many lines.", ge=2)
    language_temperature: float = setting(
        5.0,
        "A language's share of those lines is its share of the text to the power 1/T. "
        "1 leaves the shares as they are, and a higher T evens them out.",
        ge=1,
    )
    seed: int = setting(1, "The seed that chooses the lines to learn from.", ge=0)
    parts_of_speech: bool = setting(False, "A parser predicts each word's tag, in place of XX.")
    joint: bool = setting(True, "Learn one vocabulary for both sides, and not one for each.")
    model: str | None = setting(None, "Your SentencePiece model for both sides.", private=True)
    source_model: str | None = setting(None, "The same for the source alone.", private=True)
    target_model: str | None = setting(None, "The same for the target alone.", private=True)

    @property
    def models(self) -> tuple[str | None, str | None]:
        """Return the source's and the target's given model. None means that it is learned."""
        return self.source_model or self.model, self.target_model or self.model

    @property
    def is_joint(self) -> bool:
        source, target = self.models
        return source == target and (self.joint or source is not None)

    @property
    def keeps_cuts(self) -> bool:
        """Return whether a side's text is taken as cut into pieces already."""
        return self.algorithm == "none" and not all(self.models)


@dataclass(frozen=True)
class Architecture:
    encoder_layers: int = setting(
        6, "Layers of the encoder, the paper's N.", ge=1, le=limits.LAYERS
    )
    decoder_layers: int = setting(
        6, "Layers of the decoder, the paper's N.", ge=1, le=limits.LAYERS
    )
    d_model: int = setting(512, "Width of embeddings and layer outputs.", ge=4, le=limits.WIDTH)
    d_ff: int = setting(
        2048, "Inner width of the feed-forward networks.", ge=1, le=limits.FEED_FORWARD_WIDTH
    )
    decoder_d_ff: int | None = setting(
        None, "The decoder's feed-forward width; null is d_ff.", ge=1, le=limits.FEED_FORWARD_WIDTH
    )
    heads: int = setting(8, "Attention heads.", ge=1, le=limits.HEADS)
    d_k: int | None = setting(
        None, "A head's key width; null is d_model / heads.", ge=1, le=limits.WIDTH
    )
    d_v: int | None = setting(
        None, "A head's value width; null is d_model / heads.", ge=1, le=limits.WIDTH
    )
    dropout: float = setting(0.1, "Dropout on sub-layer outputs and embeddings.", ge=0, lt=1)
    attention_dropout: float = setting(0.0, "Dropout on attention weights.", ge=0, lt=1)
    activation_dropout: float = setting(
        0.0, "Dropout inside the feed-forward networks.", ge=0, lt=1
    )
    activation: str = setting("relu", "The feed-forward networks' activation.", part="activation")
    feed_forward: str = setting("standard", "The feed-forward block.", part="feed_forward")
    encoder_layer: str = setting("standard", "The kind of encoder layer.", part="encoder_layer")
    decoder_layer: str = setting("standard", "The kind of decoder layer.", part="decoder_layer")
    norm: str = setting("layer_norm", "The kind of normalisation.", part="norm")
    pre_norm: bool = setting(False, "Normalise before each sub-layer, and at the top of a stack.")
    norm_eps: float = setting(1e-5, "The epsilon of normalisation.", gt=0)
    attention_bias: bool = setting(False, "Give the attention projections biases.")
    feed_forward_bias: bool = setting(True, "Give the feed-forward networks biases.")
    output_bias: bool = setting(False, "Give the output layer a bias.")
    tie_embeddings: Literal["all", "target", "inputs", "none"] = setting(
        "all",
        "Which embeddings share the output layer's matrix. With `inputs`, the source's and the "
        "target's share one of their own.",
    )
    scale_embeddings: bool = setting(True, "Multiply embeddings by sqrt(d_model).")
    scale_output: bool = setting(False, "Divide the decoder's output by sqrt(d_model).")
    embedding_norm: bool = setting(False, "Normalise the sum of embedding and position.")
    positions: str = setting(
        "sinusoidal",
        "How positions are encoded. `sinusoidal` is the paper's table. "
        "`halves` puts all sines before the cosines; "
        "`halves_inclusive` also ends at frequency 1/10000, as fairseq does. "
        "`relative` is T5's bias on attention.",
        part="positions",
    )
    position_offset: int = setting(
        0, "The table row of a sentence's first token.", ge=0, le=limits.POSITIONS
    )
    max_positions: int = setting(
        1024, "Tokens that one sentence may have.", ge=8, le=limits.POSITIONS
    )
    next_word: bool = setting(False, "Show a parser's decoder the word that it has reached.")
    parts: PartSettings = setting({}, "A model part's own settings, as `model.parts.NAME.KEY`.")

    def __post_init__(self) -> None:
        if self.d_model % self.heads and not (self.d_k and self.d_v):
            raise NmtError(
                f"model.d_model ({self.d_model}) does not divide by model.heads ({self.heads}). "
                "Change one of them, or set model.d_k and model.d_v."
            )

    @property
    def key_width(self) -> int:
        return self.d_k or self.d_model // self.heads

    @property
    def value_width(self) -> int:
        return self.d_v or self.d_model // self.heads

    def structure(self) -> dict[str, object]:
        """Return the settings that give trained weights their meaning, which dropout does not."""
        widths = {"d_k": self.key_width, "d_v": self.value_width}
        values = as_flat(self) | widths
        return {f"model.{key}": value for key, value in values.items() if "dropout" not in key}


@dataclass(frozen=True)
class OptimConfig:
    name: str = setting(
        "adam",
        "The optimizer. `muon` updates the layers' matrices and leaves the rest to Adam.",
        fixed=True,
        part="optimizer",
    )
    lr: float | None = setting(
        None,
        "The peak learning rate; null is the paper's (d_model * warmup_steps)^-0.5. With Muon it "
        "is for embeddings, norms and biases, and the layers' matrices get `optim.muon_lr`.",
        gt=0,
    )
    relative_lr: float | None = setting(
        None,
        "In place of `optim.lr`, Adam's peak rate as a share of each parameter's typical size.",
        gt=0,
    )
    schedule: str = setting(
        "inverse_sqrt", "How the learning rate changes during the run.", part="schedule"
    )
    warmup_steps: int = setting(4000, "Updates over which the rate rises.", ge=1)
    decay_from: float = setting(
        0.0, "Share of the run after which `linear` and `cosine` start to fall.", ge=0, lt=1
    )
    beta1: float = setting(0.9, "Adam's first-moment decay.", ge=0, lt=1)
    beta2: float = setting(0.98, "Adam's second-moment decay.", ge=0, lt=1)
    eps: float = setting(1e-9, "Adam's epsilon.", gt=0)
    weight_decay: float = setting(0.0, "Decoupled weight decay of the layers' matrices.", ge=0)
    muon_lr: float = setting(0.02, "Muon's peak rate.", gt=0)
    muon_momentum: float = setting(0.95, "Muon's Nesterov momentum.", ge=0, lt=1)
    clip_norm: float | None = setting(None, "Scale longer gradients down to this norm.", gt=0)
    parts: PartSettings = setting(
        {}, "An optimizer's or a schedule's own settings, as `optim.parts.NAME.KEY`."
    )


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
    callbacks: list[str] = setting(
        [],
        "What gets each record of the log, and may stop the run: wandb, mlflow or a plug-in.",
        affects="operation",
        part="callback",
    )
    parts: PartSettings = setting(
        {}, "The own settings of a criterion, transform or callback, as `train.parts.NAME.KEY`."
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


OF_SAMPLING = ("temperature", "top_k", "top_p", "epsilon", "seed")  # These keys steer sampling.


@dataclass(frozen=True)
class SearchConfig:
    beam: int = setting(
        4, "Hypotheses kept for each sentence. 1 is greedy search.", ge=1, le=limits.HYPOTHESES
    )
    lenpen: float = setting(
        0.6, "The length penalty. A larger one gives longer output.", ge=-10, le=10
    )
    length_penalty: Literal["gnmt", "power"] = setting(
        "gnmt", "Divide scores by ((5 + n) / 6)^lenpen, as the paper does, or by n^lenpen."
    )
    stop: Literal["bound", "first", "estimate"] = setting(
        "bound",
        "Stop when no live beam can win; or once `beam` hypotheses have finished, as fairseq does; "
        "or once they all beat the best live beam's present score, as transformers does.",
    )
    max_len_a: float = setting(1.0, "The a of the limit on output, a * input + b tokens.", ge=0)
    max_len_b: int = setting(50, "The b of the limit on output, a * input + b tokens.", ge=1)
    min_len: int = setting(
        1, "The fewest tokens of a sentence's translation.", ge=1, le=limits.POSITIONS
    )
    max_input_tokens: int = setting(250, "Translate longer lines in parts.", ge=6)
    batch_size: int | None = setting(
        None, "Sentences searched together; by default as suits the device and the model.", ge=1
    )
    max_tokens: int | None = setting(
        None,
        "Source tokens searched together, with padding; by default 4,096, or what fits on a GPU.",
        ge=1,
    )
    nbest: int = setting(
        1, "Translations, or samples, to give for each line.", ge=1, le=limits.HYPOTHESES
    )
    diverse_beam_groups: int = setting(
        1,
        "Divide the beam into this many groups, which avoid each other's tokens.",
        ge=1,
        le=limits.HYPOTHESES,
    )
    diverse_beam_strength: float = setting(
        0.5, "What a group pays for a token that an earlier group has, in nats.", ge=0, le=1000
    )
    sampling: bool = setting(False, "Draw translations at random, in place of beam search.")
    temperature: float = setting(
        1.0, "In sampling, a lower temperature favours likely tokens.", gt=0
    )
    top_k: int | None = setting(None, "Sample among this many of the likeliest tokens.", ge=1)
    top_p: float | None = setting(
        None, "Sample among the fewest tokens that have this much probability.", gt=0, le=1
    )
    epsilon: float | None = setting(
        None, "Sample among the tokens that have at least this probability.", ge=0, lt=1
    )
    seed: int = setting(1, "The seed for sampling.", ge=0)
    mbr: int | None = setting(
        None,
        "Of this many candidates, from the beam or sampled, give the one most like the others.",
        ge=2,
        le=limits.HYPOTHESES,
    )
    mbr_beta: float = setting(
        1.0, "The weight of recall in MBR's chrF. A larger one gives longer output.", gt=0, le=10
    )
    mbr_metric: str = setting("chrf", "The metric by which MBR compares its candidates.")
    rerank: list[str] = setting(
        [], "Order the beam's translations by these model folders and reference-free metrics."
    )
    rerank_weights: list[float] = setting([], "A weight for each of `search.rerank`; by default 1.")
    own_weight: float = setting(0.0, "The weight of the search's own score in reranking.", ge=0)
    metric_settings: dict[str, dict[str, Any]] = setting(
        {}, "The settings of MBR's or reranking's metrics, such as `{comet:{model:FOLDER}}`."
    )
    prefix: str | None = setting(None, "Text that every translation starts with.")
    no_repeat_ngram: int | None = setting(
        None, "Let no run of this many tokens come twice in a translation.", ge=1
    )
    banned_words: list[str] = setting([], "Whole words or phrases that no translation may have.")
    processors: list[str] = setting(
        [], "Plug-ins that change the scores of each step, in this order.", part="processor"
    )
    parts: PartSettings = setting({}, "A processor's own settings, as `search.parts.NAME.KEY`.")
    glossary_beam: int = setting(
        10, "The least beam for a line with a glossary term.", ge=1, le=limits.HYPOTHESES
    )
    split_sentences: bool | None = setting(
        None,
        "Translate each line sentence by sentence. By default only test sets, fairseq's format and "
        "models that learned from paragraphs keep lines whole.",
    )
    well_formed: bool = setting(
        False, "Let a parser write only well-formed trees over exactly the input's words."
    )
    shortlist: bool = setting(
        False, "Compute the logits of only those pieces that the source makes likely."
    )

    def __post_init__(self) -> None:
        for number, word in enumerate(self.banned_words, 1):
            if not any(c.isprintable() and c != " " for c in word):
                raise NmtError(f"Entry {number} of `search.banned_words` is blank. Leave it out.")
            if len(word) > limits.TERM_CHARACTERS:
                raise NmtError(
                    f"Entry {number} of `search.banned_words` has over "
                    f"{limits.TERM_CHARACTERS:,} characters. Shorten it."
                )

    @property
    def is_reranked(self) -> bool:
        """Tell whether a metric or a model orders the candidates. MBR by chrF has its own route."""
        return self.mbr_metric != "chrf" if self.mbr else bool(self.rerank) and self.beam > 1

    @property
    def draws_samples(self) -> bool:
        if self.sampling or self.mbr is None:
            return self.sampling
        return any(getattr(self, key) != getattr(SearchConfig, key) for key in OF_SAMPLING)


@dataclass(frozen=True)
class ScoreConfig:
    metrics: list[str] = setting(["bleu", "chrf"], "The metrics to report.", part="metric")
    parts: PartSettings = setting({}, "A metric's own settings, as `score.parts.NAME.KEY`.")
    tokenize: Literal["auto", "13a", "intl", "zh", "ja-mecab", "ko-mecab", "char", "none"] = (
        setting("auto", "sacreBLEU's tokeniser. `auto` picks it from the target's script.")
    )
    lowercase: bool = setting(False, "Ignore case in `bleu`, `spbleu` and `chrf`.")
    remove_bpe: bool = setting(False, "First join any pieces that are marked with @@ or ▁.")
    language: str | None = setting(
        None,
        "The translations' language; by default the run's, or the one in the reference's name.",
    )
    test: Literal["bootstrap", "randomisation"] = setting(
        "bootstrap", "Which of sacreBLEU's paired tests compares systems."
    )
    evalb_params: str | None = setting(None, "An EVALB .prm file; null is Collins's settings.")


@dataclass(frozen=True)
class Presets:
    """This section names the presets that the other values came from."""

    model: str | None = setting(None, "The model preset, chosen with `model=NAME`.", fixed=True)
    recipe: str | None = setting(None, "The recipe preset, chosen with `recipe=NAME`.", fixed=True)
    by_size: bool = setting(True, "Choose defaults by the size of the corpus.", fixed=True)


@dataclass(frozen=True)
class Config:
    presets: Presets = field(default_factory=Presets)
    seed: int = setting(
        1, "The seed for the first weights, the data order and dropout.", fixed=True, ge=0
    )
    corpus: CorpusConfig = field(default_factory=CorpusConfig)
    cleaning: CleaningConfig = field(default_factory=CleaningConfig)
    holdout: HoldoutConfig = field(default_factory=HoldoutConfig)
    subwords: SubwordConfig = field(default_factory=SubwordConfig)
    model: Architecture = field(default_factory=Architecture)
    optim: OptimConfig = field(default_factory=OptimConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    search: SearchConfig = field(default_factory=SearchConfig)
    score: ScoreConfig = field(default_factory=ScoreConfig)

    @property
    def tags(self) -> list[str]:
        """List the tags that may start a source of the corpus."""
        return list(filter(None, [*self.subwords.tags, self.corpus.source_tag]))


def _declared(key: str, name: str, default: Any) -> Any:
    """Look up an argument of the key's `setting()`. A part's own keys get `default`."""
    found = settings_of(Config).get(key)
    return found.metadata[name] if found else default


def effect_of(key: str, *configs: Config) -> Effect:
    """Tell what a setting affects. The `configs` tell which of the parts are callbacks."""
    if any(key.startswith(config.train.keys_of_callbacks) for config in configs):
        return "operation"
    return _declared(key, "affects", "learning")


def is_private(key: str) -> bool:
    return _declared(key, "private", False)


def is_fixed(key: str) -> bool:
    """Tell whether a setting must stay as it is when a run continues."""
    return key.startswith((*DATA_SECTIONS, "model.")) or _declared(key, "fixed", False)
