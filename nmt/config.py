"""Every setting, with its default and meaning. docs/settings.md is generated from this file.

The defaults are the paper's base model and recipe. The presets in conf/ hold what differs.
"""

import re
from dataclasses import dataclass, field
from typing import Literal

from nmt.errors import NmtError
from nmt.schema import setting
from nmt.text import check_encoding

# These decide what the token files hold.
DATA_SECTIONS = ("corpus.", "cleaning.", "holdout.", "subwords.")


@dataclass(frozen=True)
class Download:
    """A file on the internet."""

    checksum: str  # SHA-256, or MD5 where nothing better was published.
    urls: list[str]  # Folders that hold it, tried in order.
    bytes: int = 0  # Its exact size, if that is known.
    in_place_of: str | None = None  # It holds the same as that archive, packed in another way.


@dataclass(frozen=True)
class CorpusConfig:
    name: str | None = setting(None, "The corpus's folder under `data/`.")
    source_lang: str | None = setting(None, "Language code of the input side.")
    target_lang: str | None = setting(None, "Language code of the output side.")
    train: list[str] = setting(
        [], "Training files, folders or prefixes (`PREFIX.en`, `PREFIX.de`)."
    )
    valid: str | None = setting(None, "The same for validation.")
    test: str | None = setting(None, "The same for testing.")
    tests: dict[str, str] = setting({}, "More test sets, by name.")
    train_source: list[str] = setting([], "Source sides of aligned training files.")
    train_target: list[str] = setting([], "Their target sides, in the same order.")
    valid_source: list[str] = setting([], "As `train_source`, for validation.")
    valid_target: list[str] = setting([], "As `train_target`, for validation.")
    test_source: list[str] = setting([], "As `train_source`, for testing.")
    test_target: list[str] = setting([], "As `train_target`, for testing.")
    encoding: str | None = setting(None, "Of the files that are neither UTF-8 nor UTF-16.")
    separator: str | None = setting(None, "Between a table's cells; null finds it.")
    sheet: str | None = setting(None, "A workbook's sheet; null finds it.")
    source_column: str | None = setting(None, "A header, a JSON key or a number from 1.")
    target_column: str | None = setting(None, "The same for the target.")
    source_tag: str | None = setting(None, "Put before every source, such as `<bt>`.")
    treebank: bool = setting(False, "The files or folders hold Penn-bracket trees.")
    wsj: str | None = setting(None, "A Penn Treebank folder, to split by the standard sections.")
    fairseq: str | None = setting(None, "A fairseq data-bin, to read back into text.")
    moses: bool = setting(False, "Undo the Moses tokenisation of that text.")
    downloads: dict[str, Download] = setting({}, "Files to fetch, each with `checksum` and `urls`.")
    text_gb: float = setting(0.0, "Size of the downloads' text, for the disk check.", at_least=0)
    description: str = setting("", "What the corpus is and whom to credit.")

    def __post_init__(self) -> None:
        for code in (self.source_lang, self.target_lang):
            if code is not None and not re.fullmatch(r"\w[\w-]*", code):
                raise NmtError(f"{code!r} is no language code. Use one like en or pt-BR.")
        if self.source_lang and self.source_lang.lower() == (self.target_lang or "").lower():
            raise NmtError(
                f"Source and target are both {self.source_lang!r}. The codes name the files, so "
                "they must differ. For one language, use codes such as src and tgt."
            )
        for name in self.tests:
            if name.lower() in ("train", "valid", "test") or not re.fullmatch(r"\w[\w-]*", name):
                raise NmtError(f"{name!r} cannot name a test set. Use a name like news-2024.")
        if self.source_tag and self.source_tag.split() != [self.source_tag]:
            raise NmtError(
                f"{self.source_tag!r} cannot be a tag. Use one like <bt>, without spaces."
            )
        if self.encoding:
            check_encoding(self.encoding)

    @property
    def languages(self) -> tuple[str, str]:
        assert self.source_lang and self.target_lang
        return self.source_lang, self.target_lang

    @property
    def columns(self) -> tuple[str | None, str | None]:
        return self.source_column, self.target_column

    @property
    def names_files(self) -> bool:
        return bool(self.train or self.train_source or self.wsj or self.fairseq)

    @property
    def places(self) -> dict[str, list[str]]:
        """By split, its files, folders and prefixes."""
        single = {"valid": self.valid, "test": self.test} | self.tests
        return {"train": self.train} | {name: [p] if p else [] for name, p in single.items()}

    def file_pairs(self, split: str) -> list[tuple[str, str]]:
        """The aligned files that were named one by one."""
        sources, targets = (getattr(self, f"{split}_{side}", []) for side in ("source", "target"))
        if len(sources) != len(targets):
            raise NmtError(f"Give one --{split}-target for each --{split}-source.")
        return list(zip(sources, targets, strict=True))


@dataclass(frozen=True)
class CleaningConfig:
    max_words: int | None = setting(250, "Drop training pairs with a longer side.", at_least=1)
    max_ratio: float | None = setting(
        5.0, "Drop training pairs where one side is over this many times the other.", at_least=1
    )
    drop_empty: bool = setting(True, "Drop training pairs with a blank side.")
    drop_duplicates: bool = setting(True, "Keep only the first of equal training pairs.")
    drop_copies: bool | None = setting(
        None, "Drop pairs whose target is their source; null does so for two distinct languages."
    )
    drop_overlap: bool = setting(True, "Drop pairs whose source is in a validation or test set.")
    drop_wrong_language: bool = setting(False, "Drop pairs that py3langid puts in other languages.")
    control_characters: Literal["remove", "drop", "keep"] = setting(
        "remove", "In training pairs: remove the characters, drop the pair, or leave both."
    )
    normalise_punctuation: bool = setting(False, "Apply Moses's rules to the training pairs.")
    compose_accents: bool = setting(True, "Bring every split into Unicode's composed form, NFC.")


@dataclass(frozen=True)
class HoldoutConfig:
    valid: int | None = setting(
        None,
        "Pairs held out where no validation set is given; null is 5%, up to 2,000.",
        at_least=0,
    )
    test: int | None = setting(None, "The same where no test set is given.", at_least=0)
    seed: int = setting(1, "Chooses those pairs.", at_least=0)


@dataclass(frozen=True)
class SubwordConfig:
    vocab_size: int = setting(8000, "Pieces in the joint vocabulary.", at_least=1, at_most=10**6)
    algorithm: Literal["bpe", "unigram"] = setting("bpe", "How the pieces are learned.")
    tags: list[str] = setting([], "Strings that stay one piece, such as `<2de>`.")
    character_coverage: float = setting(
        0.9999, "Share of the text whose characters get pieces. The rest is spelt in bytes.",
        at_least=0.98, at_most=1,
    )  # fmt: skip
    sample_lines: int = setting(2_000_000, "Learn from at most this many lines.", at_least=2)
    seed: int = setting(1, "Chooses those lines.", at_least=0)
    parts_of_speech: bool = setting(False, "A parser predicts each word's tag, in place of XX.")


@dataclass(frozen=True)
class Architecture:
    encoder_layers: int = setting(6, "N of the encoder.", at_least=1)
    decoder_layers: int = setting(6, "N of the decoder.", at_least=1)
    d_model: int = setting(512, "Width of embeddings and layer outputs.", at_least=4)
    d_ff: int = setting(2048, "Inner width of the feed-forward networks.", at_least=1)
    decoder_d_ff: int | None = setting(None, "The decoder's, if it differs.", at_least=1)
    heads: int = setting(8, "Attention heads.", at_least=1)
    d_k: int | None = setting(None, "A head's key width; null is d_model / heads.", at_least=1)
    d_v: int | None = setting(None, "A head's value width; null is d_model / heads.", at_least=1)
    dropout: float = setting(0.1, "On sub-layer outputs and embeddings.", at_least=0, below=1)
    attention_dropout: float = setting(0.0, "On attention weights.", at_least=0, below=1)
    activation_dropout: float = setting(0.0, "Inside the feed-forward.", at_least=0, below=1)
    activation: Literal["relu", "gelu", "swish"] = setting("relu", "Of the feed-forward.")
    pre_norm: bool = setting(False, "Normalise before each sub-layer, and at the top of a stack.")
    norm_eps: float = setting(1e-5, "Layer normalisation's epsilon.", above=0)
    attention_bias: bool = setting(False, "Give the attention projections biases.")
    output_bias: bool = setting(False, "Give the output layer a bias.")
    tie_embeddings: Literal["all", "target", "none"] = setting(
        "all", "Which embeddings share the output layer's matrix."
    )
    scale_embeddings: bool = setting(True, "Multiply embeddings by sqrt(d_model).")
    embedding_norm: bool = setting(False, "Normalise the sum of embedding and position.")
    positions: Literal["sinusoidal", "learned", "halves", "halves_inclusive"] = setting(
        "sinusoidal",
        "`sinusoidal` is the paper's table. `halves` puts all sines before the cosines; "
        "`halves_inclusive` also ends at frequency 1/10000, as fairseq does.",
    )
    position_offset: int = setting(0, "The table row of a sentence's first token.", at_least=0)
    max_positions: int = setting(1024, "Tokens that one sentence may have.", at_least=8)

    def __post_init__(self) -> None:
        if self.d_model % self.heads and not (self.d_k and self.d_v):
            raise NmtError(
                f"model.d_model ({self.d_model}) does not divide by model.heads ({self.heads}). "
                "Change one of them, or set model.d_k and model.d_v."
            )
        if self.d_model % 2 and self.positions != "learned":
            raise NmtError(f"model.d_model must be even for sinusoids, not {self.d_model}.")

    @property
    def key_width(self) -> int:
        return self.d_k or self.d_model // self.heads

    @property
    def value_width(self) -> int:
        return self.d_v or self.d_model // self.heads

    def structure(self) -> dict[str, object]:
        """The settings that give trained weights their meaning: all but the dropout rates."""
        widths = {"d_k": self.key_width, "d_v": self.value_width}
        return {key: value for key, value in (vars(self) | widths).items() if "dropout" not in key}


@dataclass(frozen=True)
class OptimConfig:
    name: Literal["adam", "muon"] = setting(
        "adam", "`muon` updates the layers' matrices and leaves the rest to Adam.", fixed=True
    )
    lr: float | None = setting(
        None, "Adam's peak rate; null is the paper's (d_model * warmup_steps)^-0.5.", above=0
    )
    schedule: Literal["inverse_sqrt", "linear"] = setting(
        "inverse_sqrt", "After warm-up: the paper's decay, or a straight line to zero."
    )
    warmup_steps: int = setting(4000, "Updates over which the rate rises.", at_least=1)
    decay_from: float = setting(
        0.0, "Share of the run after which `linear` starts to fall.", at_least=0, below=1
    )
    beta1: float = setting(0.9, "Adam's first-moment decay.", at_least=0, below=1)
    beta2: float = setting(0.98, "Adam's second-moment decay.", at_least=0, below=1)
    eps: float = setting(1e-9, "Adam's epsilon.", above=0)
    weight_decay: float = setting(0.0, "Decoupled, on the layers' matrices only.", at_least=0)
    muon_lr: float = setting(0.02, "Muon's peak rate.", above=0)
    muon_momentum: float = setting(0.95, "Muon's Nesterov momentum.", at_least=0, below=1)
    clip_norm: float | None = setting(None, "Scale longer gradients down to this norm.", above=0)


@dataclass(frozen=True)
class TrainConfig:
    max_steps: int | None = setting(100_000, "Stop after this many updates.", at_least=1)
    max_epochs: int | None = setting(None, "Stop after this many passes.", at_least=1)
    max_hours: float | None = setting(
        None, "Save and exit before one invocation has run this long.", above=0
    )
    patience: int | None = setting(
        None, "Stop after this many validations in a row without a new best.", at_least=1
    )
    tokens_per_update: int = setting(
        25_000, "Target tokens in an update, over all devices.", fixed=True, at_least=1
    )
    max_tokens: int | None = setting(
        None,
        "Size of a micro-batch, padding included; null is 4,096 on a GPU and 1,024 on a CPU.",
        at_least=1,
    )
    max_length: int = setting(
        256, "Leave out pairs with more tokens on a side.", fixed=True, at_least=2
    )
    label_smoothing: float = setting(0.1, "Mass spread over the vocabulary.", at_least=0, below=1)
    mix: dict[str, float] = setting(
        {}, "More corpora to train on, each with the times that an epoch sees its pairs.",
        fixed=True, above=0,
    )  # fmt: skip
    subword_sampling: float | None = setting(
        None, "Segment anew each epoch: BPE's chance to skip a merge, or unigram's alpha.",
        fixed=True, above=0, below=1,
    )  # fmt: skip
    init_from: str | None = setting(None, "A model folder to start from.", fixed=True)
    ema_decay: float | None = setting(
        None, "Validate and save a moving average of the weights.", fixed=True, above=0, below=1
    )
    devices: int | None = setting(
        None, "Processes to start; null is every visible GPU, or one on CPU.", at_least=1
    )
    precision: Literal["auto", "float32", "bf16", "fp16"] = setting(
        "auto", "`auto` is bf16 on GPUs that have it, fp16 on older ones, float32 on CPU."
    )
    compile: bool = setting(False, "Compile the layers with `torch.compile`.")
    unpadded_attention: bool = setting(
        True, "On a GPU in half precision, use the variable-length kernel if it passes a check."
    )
    timeout_seconds: float = setting(600.0, "How long a process waits for the others.", above=0)
    max_nonfinite: int = setting(
        20, "Give up after this many non-finite gradients in a row.", at_least=1
    )
    log_every: int = setting(100, "Updates between lines of `log.jsonl`.", at_least=1)
    validate_every: int = setting(1500, "Updates between validations.", at_least=1)
    valid_beam: int = setting(1, "Beam size for the validation score.", at_least=1)
    best_metric: Literal["score", "loss"] = setting(
        "score", "What decides `best` and `patience`. The score is BLEU, or a parser's F1."
    )
    save_every: int | None = setting(1500, "Updates between checkpoints.", at_least=1)
    save_minutes: float | None = setting(None, "Minutes between checkpoints.", above=0)
    keep_last: int = setting(5, "Newest checkpoints to keep, and to average.", at_least=1)
    keep_best: int = setting(1, "Best checkpoints to keep as well.", at_least=1)

    def __post_init__(self) -> None:
        if self.max_steps is None and self.max_epochs is None:
            raise NmtError("Training needs an end. Set train.max_steps or train.max_epochs.")


@dataclass(frozen=True)
class SearchConfig:
    beam: int = setting(4, "Hypotheses kept for each sentence. 1 is greedy search.", at_least=1)
    lenpen: float = setting(
        0.6, "The length penalty's alpha. Larger gives longer output.", at_least=-10, at_most=10
    )
    length_penalty: Literal["gnmt", "power"] = setting(
        "gnmt", "Divide scores by ((5 + n) / 6)^alpha, as the paper does, or by n^alpha."
    )
    stop: Literal["bound", "first"] = setting(
        "bound", "Stop when no live beam can win, or once `beam` hypotheses have finished."
    )
    max_len_a: float = setting(1.0, "Output has at most a * input + b tokens.", at_least=0)
    max_len_b: int = setting(50, "See `max_len_a`.", at_least=1)
    max_input_tokens: int = setting(250, "Translate longer lines in parts.", at_least=6)
    batch_size: int = setting(64, "Sentences searched together.", at_least=1)
    max_tokens: int = setting(4096, "Source tokens searched together, with padding.", at_least=1)
    nbest: int = setting(1, "Translations, or samples, to give for each line.", at_least=1)
    sampling: bool = setting(False, "Draw translations at random, in place of beam search.")
    temperature: float = setting(1.0, "Divides the log-probabilities before a draw.", above=0)
    top_k: int | None = setting(None, "Draw among this many of the likeliest tokens.", at_least=1)
    top_p: float | None = setting(
        None, "Draw among the fewest tokens that have this much probability.", above=0, at_most=1
    )
    seed: int = setting(1, "For the draws.", at_least=0)
    mbr: int | None = setting(
        None, "Draw this many samples, and give the one most like the others by chrF.", at_least=2
    )
    prefix: str | None = setting(None, "Every translation starts with this.")
    no_repeat_ngram: int | None = setting(
        None, "No run of this many tokens comes twice.", at_least=1
    )
    glossary_beam: int = setting(10, "The least beam for a line with a glossary term.", at_least=1)
    split_sentences: bool = setting(False, "Translate each line sentence by sentence.")

    @property
    def draws_samples(self) -> bool:
        return self.sampling or self.mbr is not None


@dataclass(frozen=True)
class ScoreConfig:
    metrics: list[
        Literal["bleu", "chrf", "chrf++", "ter", "paper-bleu", "lc-tok-bleu", "brackets"]
    ] = setting(["bleu", "chrf"], "What `score` reports.")
    tokenize: Literal["auto", "13a", "intl", "zh", "ja-mecab", "ko-mecab", "char", "none"] = (
        setting("auto", "sacreBLEU's tokeniser. `auto` picks it from the target language.")
    )
    lowercase: bool = setting(False, "Ignore case in `bleu` and `chrf`.")
    language: str | None = setting(
        None, "The target language; null is the run's target, or the reference's file ending."
    )
    test: Literal["bootstrap", "randomisation"] = setting(
        "bootstrap", "Which of sacreBLEU's paired tests gives the p-values."
    )
    evalb_params: str | None = setting(None, "An EVALB .prm file; null is Collins's settings.")


@dataclass(frozen=True)
class Presets:
    """Which presets the other values came from."""

    model: str | None = setting(None, "Chosen with `model=NAME`.", fixed=True)
    recipe: str | None = setting(None, "Chosen with `recipe=NAME`.", fixed=True)
    by_size: bool = setting(True, "Apply what the corpus preset has `for_size`.", fixed=True)


@dataclass(frozen=True)
class Config:
    presets: Presets = field(default_factory=Presets)
    seed: int = setting(1, "For the first weights, data order and dropout.", fixed=True, at_least=0)
    corpus: CorpusConfig = field(default_factory=CorpusConfig)
    cleaning: CleaningConfig = field(default_factory=CleaningConfig)
    holdout: HoldoutConfig = field(default_factory=HoldoutConfig)
    subwords: SubwordConfig = field(default_factory=SubwordConfig)
    model: Architecture = field(default_factory=Architecture)
    optim: OptimConfig = field(default_factory=OptimConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    search: SearchConfig = field(default_factory=SearchConfig)
    score: ScoreConfig = field(default_factory=ScoreConfig)
