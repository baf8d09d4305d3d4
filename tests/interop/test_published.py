"""NLLB, M2M100, mBART-50 and the T5 family behave as in transformers, given the same files."""

import json
import runpy
import shutil

import huggingface_hub
import pytest
import torch
import transformers
import yaml
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from nmt import Translator
from nmt.model.folder import ModelFolder
from nmt.progress import Silent
from nmt.search.decoder import Decoder
from tests.helpers import write_demo, write_lines
from tests.interop.common import SENTENCES, our_logits
from tests.interop.published import FAMILIES, MBART_CODES, make_published, write_json
from tests.interop.stand_ins import make_marian

SHORT = {"beam": 1, "max_len_a": 0, "max_len_b": 12}


def imported(nmt, family, options="-s en -t de"):
    theirs = make_published(nmt.root / "hub", family)
    nmt(f"import hub {options} --output ours")
    return theirs


def weights_of(folder):
    return load_file(folder / "model.safetensors")


def assert_same_model(first, second):
    assert_close(weights_of(first), weights_of(second), atol=0, rtol=0)
    ids = [ModelFolder(each).vocabulary.source.encode(SENTENCES) for each in (first, second)]
    assert ids[0] == ids[1]
    codes = [ModelFolder(each).vocabulary.source.language_ids for each in (first, second)]
    assert codes[0] == codes[1]


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_ids_logits_and_greedy_output_are_those_of_transformers(nmt, family):
    theirs = imported(nmt, family)
    ours = Translator.load(nmt.root / "ours")
    tokenizer, leading = ours.vocabulary.source, ours.languages.choose(None, None, Silent()).leading
    assert leading.target == theirs.forced
    sentences = [*SENTENCES, "Unknown: 犬 z"]
    found = ours.alternatives(sentences, beam=1, max_len_b=20)  # This passes T5's last bucket.
    for sentence, (best,) in zip(sentences, found, strict=True):
        source = theirs.encode(sentence)
        assert [*leading.source, *tokenizer.encode([sentence])[0], tokenizer.eos_id] == source
        output = theirs.greedy(sentence, 20, tokenizer.banned_ids)
        assert best.tokens[:-1] == theirs.tokenizer.convert_ids_to_tokens(output)
        target = [*theirs.forced, *output, tokenizer.eos_id]
        expected = theirs.model(torch.tensor([source]), labels=torch.tensor([target])).logits[0]
        assert_close(our_logits(nmt.root / "ours", source, target), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", ["nllb", "flan"])
def test_each_way_to_decode_agrees_with_the_plain_model(nmt, family):
    imported(nmt, family)
    models = Translator.load(nmt.root / "ours").models
    assert Decoder.plain(models).stepwise_error() < 1e-4
    assert Decoder.fastest(models, Silent()).stepwise_error() < 1e-4
    errors = nmt(
        "generate --model ours --input - --precision int8 search.max_len_b=4", "A dog"
    ).stderr
    assert "plain decoder" not in errors and "float32" not in errors
    nmt("attention --model ours 'The dog.' --target 'Der Hund.' --output page.html")


@pytest.mark.parametrize("kind", ["safetensors", "bin"])
def test_shards_give_the_same_model_and_a_missing_one_is_named(nmt, kind):
    theirs = imported(nmt, "nllb")
    weights, hub = theirs.model.state_dict(), nmt.root / "hub"
    (hub / "model.safetensors").unlink()
    whole = "model.safetensors" if kind == "safetensors" else "pytorch_model.bin"
    places = {name: f"part-{number % 3}.{kind}" for number, name in enumerate(weights)}
    for file in set(places.values()):
        shard = {name: weights[name].clone() for name in weights if places[name] == file}
        (save_file if kind == "safetensors" else torch.save)(shard, hub / file)
    write_json(hub, **{f"{whole}.index": {"weight_map": places}})
    nmt("import hub --output sharded")
    assert_same_model(nmt.root / "ours", nmt.root / "sharded")
    (hub / f"part-1.{kind}").unlink()
    assert f"part-1.{kind} is missing" in nmt.fails("import hub --output other")


@pytest.mark.parametrize("family", ["nllb", "m2m100", "mbart", "t5"])
def test_the_tokenizer_as_transformers_saves_it_is_enough(nmt, family):
    theirs, hub, saved = imported(nmt, family), nmt.root / "hub", nmt.root / "saved"
    if family == "t5":
        transformers.T5Tokenizer.from_pretrained(hub, extra_ids=3).save_pretrained(saved)
    else:
        theirs.tokenizer.save_pretrained(saved)
    theirs.model.save_pretrained(saved)
    assert family == "m2m100" or not list(saved.glob("*.model"))
    nmt("import saved --output again")
    assert_same_model(nmt.root / "ours", nmt.root / "again")


def test_madlad_may_store_its_embeddings_under_the_decoder_alone(nmt):
    imported(nmt, "madlad")
    weights = weights_of(nmt.root / "hub")
    weights["decoder.embed_tokens.weight"] = weights.pop("shared.weight")
    weights.pop("encoder.embed_tokens.weight", None)
    save_file(weights, nmt.root / "hub/model.safetensors")
    nmt("import hub --output again")
    assert_same_model(nmt.root / "ours", nmt.root / "again")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_weights_stay_so_unless_another_is_asked_for(nmt, dtype):
    make_published(nmt.root / "hub", "mbart").model.to(dtype).save_pretrained(nmt.root / "hub")
    nmt("import hub -s en -t de --output ours")
    assert {tensor.dtype for tensor in weights_of(nmt.root / "ours").values()} == {dtype}
    for precision, wanted in ((None, dtype), ("float32", torch.float32), ("int8", torch.float32)):
        ours = Translator.load(nmt.root / "ours", precision=precision, device="cpu")
        assert {parameter.dtype for parameter in ours.models[0].parameters()} == {wanted}
        assert ours.translate(["A dog."], **SHORT)[0]


def test_languages_are_chosen_in_any_spelling_and_the_imports_are_only_defaults(nmt):
    make_published(nmt.root / "hub", "nllb")
    errors = nmt("import hub --output open").stderr
    assert "licence of hub is mit" in errors and "-s and -t: ace_Arab, eng_Latn" in errors
    assert "--source-lang and --target-lang" in nmt.fails("generate --model open --input -", "Hi")
    assert "no language xx" in nmt.fails("import hub -t xx --output other")
    nmt("import hub -s English -t de --output ours")
    ours = Translator.load(nmt.root / "ours")
    assert ours.directions == [("eng_Latn", "deu_Latn")]
    ids = ours.vocabulary.source.language_ids
    for wanted, code in ((None, "deu_Latn"), ("fr", "fra_Latn"), ("zh-TW", "zho_Hant")):
        leading = ours.languages.choose(None, wanted, Silent()).leading
        assert leading == ((ids["eng_Latn"],), (ids[code],))
    write_demo(nmt.root, train=20, test=2)
    nmt("prepare mine -s de -t en --train train --test test holdout.valid=0")
    assert "de-en" in nmt("score --model open --split all search.max_len_b=2").stdout


def test_t5_is_told_its_languages_by_name(nmt):
    make_published(nmt.root / "hub", "t5")
    settings = json.loads((nmt.root / "hub/config.json").read_text())
    tasks = {f"translation_en_to_{code}": {"num_beams": 3} for code in ("de", "fr")}
    write_json(nmt.root / "hub", config=settings | {"task_specific_params": tasks})
    nmt("import hub --output ours")
    ours = Translator.load(nmt.root / "ours")
    assert ours.search.beam == 3 and ours.directions == [("en", "de"), ("en", "fr")]
    chosen = ours.languages.choose(None, "Deutsch", Silent())
    assert ours.vocabulary.source.decode(chosen.leading.source) == "translate English to German:"
    generate = "generate --model ours --input - search.max_len_b=2"
    assert "into de, fr" in nmt.fails(generate, "Hi")
    assert "not trained on en-cs" in nmt(f"{generate} -t Czech", "Hi").stderr
    assert "no language Klingonese" in nmt.fails(f"{generate} -t Klingonese", "Hi")


def test_nllb_normalises_as_its_training_did_and_has_its_licence_without_a_card(nmt):
    make_published(nmt.root / "hub", "nllb")
    (nmt.root / "hub/README.md").unlink()
    assert "cc-by-nc-4.0, which forbids" in nmt("import hub --output ours").stderr
    assert ModelFolder(nmt.root / "ours").config.provenance.licence == "cc-by-nc-4.0"
    tokenizer = ModelFolder(nmt.root / "ours").vocabulary.source
    assert tokenizer.tokenised("„Der\u200bHund“ ﬁndet – nichts…") == '"Der Hund" findet - nichts...'


def test_a_language_token_after_the_sentence_is_refused(nmt):
    make_published(nmt.root / "hub", "nllb")
    write_json(nmt.root / "hub", tokenizer_config={"legacy_behaviour": True})
    assert "after the sentence" in nmt.fails("import hub --output ours")
    make_published(hub := nmt.root / "mbart-25", "mbart")  # Its files do not name its tokenizer.
    (hub / "tokenizer_config.json").unlink()
    write_json(hub, special_tokens_map={"additional_special_tokens": MBART_CODES[:25]})
    assert "after the sentence" in nmt.fails("import mbart-25 --output ours")


def test_a_tokenizer_that_would_give_other_ids_is_refused(nmt):
    make_published(nmt.root / "m2m", "m2m100")
    (nmt.root / "m2m/vocab.json").unlink()
    assert "has no vocab.json" in nmt.fails("import m2m --output ours")
    model = make_published(nmt.root / "nllb", "nllb").model
    model.resize_token_embeddings(3000, mean_resizing=False)
    model.save_pretrained(nmt.root / "nllb")
    assert "the weights have 3,000" in nmt.fails("import nllb --output ours")


def test_a_slip_in_a_name_gets_advice(nmt):
    make_published(nmt.root / "m2m", "m2m100")
    assert "nearest are de (German)" in nmt.fails("import m2m -t Germen --output ours")
    make_published(nmt.root / "madlad", "madlad")
    assert "no language xx" in nmt.fails("import madlad -s xx --output ours")
    assert "with its owner" in nmt.fails("train --corpus demo-en-de --init-from t5-small")


def test_a_hub_name_costs_one_kind_of_weights_and_train_imports_it_once(nmt, monkeypatch):
    make_published(hub := nmt.root / "hub", "t5")
    asked = []

    def download(name, allow_patterns):
        asked.extend(allow_patterns)
        return hub

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    write_demo(nmt.root, train=20, valid=2)
    nmt("prepare mine -s en -t de --train train --valid valid")
    train = "train --init-from Someone/t5 search.max_len_b=2 search.beam=1"
    assert "not imported yet" in nmt.fails(f"{train} --print-config")
    assert "licence of Someone/t5 is mit" in nmt(f"{train} train.max_steps=1").stderr
    assert "model.safetensors" in asked and "pytorch_model.bin" not in asked
    asked.clear()
    assert "Continuing" in nmt(f"{train} train.max_steps=2").stderr
    assert not asked


def fine_tune_with_new_letters(nmt, family):
    """Fine-tune into a language that is new to the model, as are some of its letters."""
    imported(nmt, family)
    write_demo(nmt.root, train=40, valid=3, test=2)
    for split in ("train", "valid", "test"):
        lines = (nmt.root / f"{split}.de").read_text("utf-8").splitlines()
        write_lines(
            nmt.root / f"{split}.gsw", [x.replace("r", "ř").replace("D", "Đ") for x in lines]
        )
    nmt("prepare mine -s en -t gsw --train train --valid valid --test test")
    nmt("train --init-from ours --run a train.max_steps=3 train.add_subwords=5 search.max_len_b=4")
    return nmt.run("a") / "last"


@pytest.mark.parametrize("format", ["ctranslate2", "transformers"])
@pytest.mark.parametrize(
    "family",
    [
        "nllb",
        "flan",
        *(
            pytest.param(f, marks=pytest.mark.slow)
            for f in ("m2m100", "mbart", "t5", "mt5", "madlad")
        ),
    ],
)
def test_a_fine_tune_with_new_letters_gives_our_text_in_both_exports(nmt, family, format):
    model = fine_tune_with_new_letters(nmt, family)
    assert "6 of 6" in nmt(f"export --model {model} --format {format} --output out").stderr
    sentences, ours = [*SENTENCES, "Zugsweg", "Đeř Hund"], Translator.load(model)
    translate = runpy.run_path(str(nmt.root / "out/translate.py"))["translate"]
    assert translate(sentences, beam=1, max_length=12) == ours.translate(sentences, **SHORT)
    if format == "ctranslate2":
        return
    theirs, tokenizer = (
        transformers.AutoTokenizer.from_pretrained(nmt.root / "out"),
        ours.vocabulary[0],
    )
    found = theirs(sentences, add_special_tokens=False).input_ids
    assert found == tokenizer.encode(sentences) and tokenizer.unk_id not in found[-1]
    for index in tokenizer.language_ids.values():
        assert theirs.convert_tokens_to_ids(tokenizer.pieces([index])) == [index]
    if forced := ours.languages.choose(None, None, Silent()).leading.target:
        # Plain use of transformers, with no language named, takes the model's defaults.
        model = transformers.AutoModelForSeq2SeqLM.from_pretrained(nmt.root / "out")
        inputs = theirs(sentences[:1], return_tensors="pt")
        banned = [index for index in tokenizer.banned_ids if index not in forced]
        (ids,) = model.generate(
            **inputs, num_beams=1, max_length=15, suppress_tokens=banned
        ).tolist()
        assert inputs.input_ids[0, 0] == tokenizer.language_ids[ours.languages.find("en")]
        assert ids[1] == forced[0]
        assert tokenizer.decode(ids[2:-1]) == ours.translate(sentences[:1], **SHORT)[0]
        theirs.src_lang = tokenizer.pieces(forced)[0]
        assert theirs("Hund").input_ids[0] == forced[0]
    nmt("import out --output back")
    back = Translator.load(nmt.root / "back")
    assert back.translate(sentences, **SHORT) == ours.translate(sentences, **SHORT)
    assert back.models[0].config.provenance == ours.models[0].config.provenance


def test_our_own_exports_come_back(trained):
    make_marian(trained.root / "opus", separate=True)
    trained("import opus --output marian")
    for name, model in {"own": "runs/mine/best", "opus": "marian"}.items():
        trained(f"export --model {model} --format transformers --output {name}-out")
        trained(f"import {name}-out --output {name}-back")
        before, after = (Translator.load(trained.root / each) for each in (model, f"{name}-back"))
        assert after.vocabulary.hash == before.vocabulary.hash and after.search == before.search
        assert after.translate(SENTENCES, **SHORT) == before.translate(SENTENCES, **SHORT)
    # After further training, transformers would have saved only its own files.
    shutil.rmtree(trained.root / "own-out/nmt")
    trained("import own-out --output plain")
    plain, own = (Translator.load(trained.root / each) for each in ("plain", "runs/mine/best"))
    assert plain.translate(SENTENCES, **SHORT) == own.translate(SENTENCES, **SHORT)


def test_the_model_card_names_the_base_the_data_the_settings_and_the_scores(nmt):
    fine_tune_with_new_letters(nmt, "nllb")
    scored = json.loads(nmt("score --run a --json").stdout)
    nmt("export --run a --format ctranslate2 --output '<b>|out'")
    card = (nmt.root / "<b>|out/README.md").read_text("utf-8")
    head = next(yaml.safe_load_all(card))
    assert head["license"] == "mit" and head["language"] == ["en", "gsw"] and "fra" not in card
    assert "<b>" not in card and str(nmt.root) not in card
    plain = card.replace("\\", "")
    for fact in ("made from hub", "mine, with 40 pairs of en-gsw", "| train.add_subwords | 5 |"):
        assert fact in plain
    assert "| eng_Latn-gsw | eng_Latn | __gsw__ |" in plain
    assert "trained on en-gsw" in plain and "optim.lr" not in plain
    assert "mine, validation | beam 1 | chrF" in plain and "-s eng_Latn -t gsw" in plain
    assert f"| BLEU | {scored['bleu']['score']:.2f} | {scored['bleu']['signature']} |" in plain


def test_the_card_gives_the_prompt_of_the_directions_that_were_trained(nmt):
    imported(nmt, "t5")
    write_demo(nmt.root, train=20, valid=2)
    for split in ("train", "valid"):
        (nmt.root / f"{split}.de").rename(nmt.root / f"{split}.cs")
    nmt("prepare mine -s en -t cs --train train --valid valid")
    nmt("train --init-from ours train.max_steps=1 search.max_len_b=2")
    nmt("export --format transformers --output out")
    card = (nmt.root / "out/README.md").read_text("utf-8").replace("\\", "")
    assert next(yaml.safe_load_all(card))["language"] == ["en", "cs"] and "German" not in card
    assert "| en-cs | translate English to Czech: |" in card and "-s en -t cs" in card


def test_the_card_of_a_trimmed_model_claims_only_the_languages_of_its_text(nmt):
    imported(nmt, "nllb")
    write_demo(nmt.root, train=20, valid=2)
    nmt("prepare mine -s en -t de --train train --valid valid")
    nmt("train --init-from ours train.max_steps=1 train.trim_vocabulary=text search.max_len_b=2")
    nmt("export --format ctranslate2 --output out")
    card = (nmt.root / "out/README.md").read_text("utf-8")
    assert next(yaml.safe_load_all(card))["language"] == ["en", "de"] and "fra" not in card
