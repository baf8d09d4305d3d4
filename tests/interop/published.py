"""Build small random models of the published families with transformers, in the Hub's layout."""

import json
from typing import NamedTuple

import torch
import transformers
from transformers.models.m2m_100.tokenization_m2m_100 import FAIRSEQ_LANGUAGE_CODES as M2M_CODES
from transformers.models.mbart50.tokenization_mbart50 import FAIRSEQ_LANGUAGE_CODES as MBART_CODES

from tests.interop.common import learn_pieces, pieces_of, shake
from tests.interop.stand_ins import SHAPE

T5_SHAPE = {"d_model": 16, "d_ff": 24, "num_layers": 3, "num_decoder_layers": 2, "num_heads": 2}
T5_SHAPE |= {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 12}
T5_IDS = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
NLLB_CODES = ["ace_Arab", "eng_Latn", "fra_Latn", "deu_Latn", "zho_Hans", "zho_Hant"]
FAMILIES = ["nllb", "m2m100", "mbart", "t5", "flan", "mt5", "madlad"]


class Published(NamedTuple):
    """This is a model as transformers has it, set to translate English into German."""

    model: object
    tokenizer: object
    prompt: str = ""
    forced: tuple = ()

    def encode(self, sentence):
        return self.tokenizer(self.prompt + sentence).input_ids

    @torch.no_grad()
    def greedy(self, sentence, length, banned):
        """Return up to `length` ids, without the start, the language and the end."""
        start = [self.model.config.decoder_start_token_id, *self.forced]
        (ids,) = self.model.generate(
            torch.tensor([self.encode(sentence)]),
            decoder_input_ids=torch.tensor([start]),
            num_beams=1,
            min_new_tokens=1,
            max_new_tokens=length,
            forced_eos_token_id=None,
            suppress_tokens=banned,
        ).tolist()
        return [index for index in ids[len(start) :] if index != self.model.config.eos_token_id]


def write_json(folder, **files):
    for name, value in files.items():
        (folder / f"{name}.json").write_text(json.dumps(value))


def make_published(folder, family):
    folder.mkdir()
    make = make_like_bart if family in ("nllb", "m2m100", "mbart") else make_t5
    published = make(folder, family)
    (folder / "README.md").write_text("---\nlicense: mit\n---\n# A stand-in\n")
    return published


def make_like_bart(folder, family):
    algorithm = "unigram" if family == "mbart" else "bpe"
    subwords = learn_pieces(folder / "sentencepiece.bpe.model", "en", "de", model_type=algorithm)
    pieces = ["<s>", "<pad>", "</s>", "<unk>", *pieces_of(subwords)]
    if family == "m2m100":  # It has an order of its own, and lacks some of SentencePiece's pieces.
        pieces = [*pieces[:4], *sorted(set(pieces[4:]) - {"z"})]
        write_json(folder, vocab={piece: index for index, piece in enumerate(pieces)})
    kind, languages, english, german = {
        "nllb": ("NllbTokenizer", NLLB_CODES, "eng_Latn", "deu_Latn"),
        "m2m100": ("M2M100Tokenizer", [f"__{c}__" for c in M2M_CODES["m2m100"]], "en", "__de__"),
        "mbart": ("MBart50Tokenizer", MBART_CODES, "en_XX", "de_DE"),
    }[family]
    write_json(
        folder,
        tokenizer_config={"tokenizer_class": kind},
        special_tokens_map={"additional_special_tokens": languages},
    )
    # Without a tokenizer.json, transformers would put <mask> before NLLB's languages.
    extra = {"extra_special_tokens": languages, "mask_token": None} if family == "nllb" else {}
    tokenizer = getattr(transformers, kind).from_pretrained(folder, src_lang=english, **extra)
    shape = SHAPE | {"vocab_size": len(pieces) + len(languages) + 3, "max_position_embeddings": 128}
    shape |= {"scale_embedding": True, "decoder_start_token_id": 2}
    name = "MBart" if family == "mbart" else "M2M100"
    config = getattr(transformers, f"{name}Config")(**shape)
    model = shake(getattr(transformers, f"{name}ForConditionalGeneration")(config))
    model.generation_config.forced_eos_token_id = None
    model.save_pretrained(folder)
    return Published(model, tokenizer, forced=(tokenizer.convert_tokens_to_ids(german),))


def make_t5(folder, family):
    options, prompt = T5_IDS, "translate English to German: "
    shape = T5_SHAPE | {"d_kv": 8, "decoder_start_token_id": 0}
    if family == "madlad":
        options, prompt = {"user_defined_symbols": ["<2de>", "<2fr>", "<2translate>"]}, "<2de> "
        shape |= {"pad_token_id": 1, "eos_token_id": 2}
    if family != "t5":
        shape |= {"d_kv": 12, "feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
    subwords = learn_pieces(
        folder / "spiece.model", "en", "de", required_chars="EGh:", character_coverage=1, **options
    )
    name = "MT5" if family == "mt5" else "T5"
    config = getattr(transformers, f"{name}Config")(**shape, vocab_size=len(subwords) + 5)
    torch.manual_seed(0)
    model = getattr(transformers, f"{name}ForConditionalGeneration")(config)
    if family != "t5":
        model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.shared.weight) / 4)
    for name, weight in shake(model).named_parameters():
        if name.endswith(".q.weight"):  # With sharper attention, rounding would move the logits.
            weight.data /= 4
    model.save_pretrained(folder)
    if family != "t5":  # The Hub's files are from before transformers 5, and look like this.
        settings = json.loads((folder / "config.json").read_text()) | {"tie_word_embeddings": False}
        settings.pop("scale_decoder_outputs", None)
        write_json(folder, config=settings)
    return Published(model, SentencePieceIds(subwords), prompt)


class SentencePieceIds:
    """T5's ids are SentencePiece's own."""

    def __init__(self, subwords):
        self.subwords = subwords

    def __call__(self, text):
        return transformers.BatchEncoding({"input_ids": self.subwords.encode(text, add_eos=True)})

    def convert_ids_to_tokens(self, ids):
        return self.subwords.id_to_piece(ids)
