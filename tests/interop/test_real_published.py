"""These tests use real weights where they can be had, or else real tokenizers alone."""

import shutil

import huggingface_hub
import pytest
import sentencepiece
import torch
import transformers

import nmt as library
from nmt import Translator
from nmt.formats.segments import read_one_text
from nmt.model.folder import ModelFolder
from nmt.progress import Silent
from nmt.text.lines import read_lines
from tests.documents.samples import PUBLIC, check_structure
from tests.interop.common import shake
from tests.interop.published import MBART_CODES, write_json
from tests.interop.stand_ins import SHAPE

pytestmark = pytest.mark.slow

PROMPT = "translate English to German: "


@pytest.fixture(autouse=True)
def online(monkeypatch):
    """All other tests are kept from the Hub."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)


def from_hub(name, *files):
    try:
        return huggingface_hub.snapshot_download(name, allow_patterns=list(files))
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")


@torch.inference_mode()
def their_greedy_text(name, sentences):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model, found = transformers.AutoModelForSeq2SeqLM.from_pretrained(name), []
    for start in range(0, len(sentences), 50):
        batch = [PROMPT + each for each in sentences[start : start + 50]]
        inputs = tokenizer(batch, padding=True, return_tensors="pt")
        texts = tokenizer.batch_decode(model.generate(**inputs, max_length=299))
        found += [text.replace("<pad>", "").replace("</s>", "").strip() for text in texts]
    return found


@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small"])
def test_real_weights_give_transformers_greedy_text(nmt, public_data, name):
    from_hub(name, "config.json")
    nmt(f"import {name} -s en -t de --output ours")
    sentences = list(read_lines(public_data / "multi30k/val.en.gz"))[:200]
    ours = Translator.load(nmt.root / "ours").translate(sentences, beam=1)
    assert sum(map(str.__eq__, ours, their_greedy_text(name, sentences))) >= 198


def test_t5_small_scores_what_it_does_in_transformers(nmt, public_data):
    from_hub("google-t5/t5-small", "config.json")
    nmt("import google-t5/t5-small -t de --output ours")
    sources, references = (
        list(read_lines(public_data / f"multi30k/val.{lang}.gz")) for lang in ("en", "de")
    )
    output = Translator.load(nmt.root / "ours").translate(sources, beam=1)
    assert library.score(output, references)["bleu"].score == pytest.approx(30.70, abs=0.1)


def test_t5_small_scores_what_it_does_in_transformers_on_news(nmt, public_data):
    from_hub("google-t5/t5-small", "config.json")
    nmt("import google-t5/t5-small -t de --output ours")
    files = (
        public_data / f"wmt14/test-full/newstest2014-deen-{x}.sgm" for x in ("src.en", "ref.de")
    )
    sources, references = (
        [line for block in read_one_text(file, None, "source", Silent()) for line in block][::10]
        for file in files
    )
    output = Translator.load(nmt.root / "ours").translate(sources, beam=1)
    assert library.score(output, references)["bleu"].score == pytest.approx(23.10, abs=0.1)


@pytest.mark.parametrize("name", PUBLIC)
def test_t5_small_translates_real_documents(nmt, public_data, name):
    from_hub("google-t5/t5-small", "config.json")
    nmt("import google-t5/t5-small -t de --output ours")
    source = public_data / "documents" / name
    result = library.translate(source, output=nmt.root / name, model=nmt.root / "ours", beam=1)
    check_structure(name, source.read_bytes(), result.path.read_bytes())
    guessed = [each for each in result.sentences if "placeholders" in each.flags]
    assert len(guessed) <= 0.05 * len(result.sentences)


def test_t5_small_puts_tags_on_words_that_move(nmt):
    from_hub("google-t5/t5-small", "config.json")
    nmt("import google-t5/t5-small -t de --output ours")
    page = "<p>Yesterday, she <b>bought</b> an <i>old bicycle</i> for <code>x</code>.</p>"
    (nmt.root / "a.html").write_text(page)
    nmt("translate a.html --model ours -o b.html")
    result = (nmt.root / "b.html").read_text()
    assert "<b>kaufte</b>" in result and "<i>altes Fahrrad</i>" in result


def assert_same_ids_on_ntrex(nmt, public_data, encode):
    nmt("import hub --output ours")
    ours = ModelFolder(nmt.root / "ours").vocabulary.source
    files = sorted((public_data / "ntrex").glob("*.txt"))
    assert len(files) > 20
    for file in files:
        lines = [line.strip() for line in read_lines(file)]
        assert ours.encode(lines) == encode(lines, file.stem.rpartition(".")[2]), file.name
    return ours


def test_m2m100s_real_tokenizer(nmt, public_data):
    hub = nmt.root / "hub"
    shutil.copytree(
        public_data / "published-models/m2m100_418M", hub, copy_function=shutil.copyfile
    )
    hub.chmod(0o755)
    small = {key: value for key, value in SHAPE.items() if key != "vocab_size"}
    config = transformers.M2M100Config.from_pretrained(hub, **small)
    shake(transformers.M2M100ForConditionalGeneration(config)).save_pretrained(hub)
    theirs = transformers.M2M100Tokenizer.from_pretrained(hub)
    ours = assert_same_ids_on_ntrex(
        nmt, public_data, lambda lines, _: theirs(lines, add_special_tokens=False).input_ids
    )
    assert ours.language_ids == theirs.lang_code_to_id


def test_mbart_50s_real_subwords(nmt, public_data):
    """mBART's pieces are XLM-R's."""
    hub, name = nmt.root / "hub", "sentencepiece.bpe.model"
    config = transformers.MBartConfig(**SHAPE | {"vocab_size": 250_054})
    shake(transformers.MBartForConditionalGeneration(config)).save_pretrained(hub)
    shutil.copyfile(f"{from_hub('FacebookAI/xlm-roberta-base', name)}/{name}", hub / name)
    write_json(hub, special_tokens_map={"additional_special_tokens": MBART_CODES})
    theirs = transformers.MBart50Tokenizer.from_pretrained(hub)
    original = sentencepiece.SentencePieceProcessor(model_file=str(hub / name))

    def encode(lines, language):
        if language not in ("mya", "yor"):
            return theirs(lines, add_special_tokens=False).input_ids
        # On these two, transformers departs from SentencePiece, which cut the training text.
        # The model's ids are one higher than SentencePiece's, and its <unk> is 3.
        return [[i + 1 if i else 3 for i in ids] for ids in original.encode(lines)]

    ours = assert_same_ids_on_ntrex(nmt, public_data, encode)
    assert ours.language_ids == theirs.lang_code_to_id and ours.language_ids["en_XX"] == 250_004
