import json
import shutil

import huggingface_hub
import pytest
import torch
import transformers
from torch.testing import assert_close

from nmt import Translator
from tests.helpers import demo_lines, write_demo
from tests.interop.common import SENTENCES, our_logits, shake
from tests.interop.stand_ins import make_marian


@pytest.mark.parametrize(
    ("options", "pickled"),
    [
        ({}, False),
        ({"tags": [">>de<<", ">>nl<<"]}, True),
        ({"separate": True, "activation_function": "gelu", "scale_embedding": False}, False),
        ({"tie_word_embeddings": False, "activation_function": "relu"}, False),
    ],
)
@torch.no_grad()
def test_logits_and_greedy_output_are_those_of_transformers(nmt, options, pickled):
    theirs, tokenizer = make_marian(nmt.root / "opus", **options)
    if pickled:
        torch.save(theirs.state_dict(), nmt.root / "opus/pytorch_model.bin")
        (nmt.root / "opus/model.safetensors").unlink()
    nmt("import opus --output ours")
    translator, pad = Translator.load(nmt.root / "ours"), tokenizer.pad_token_id
    for sentence in [*SENTENCES, "Unknown: 犬"]:
        sentence = ">>nl<< " * ("tags" in options) + sentence
        source = tokenizer(sentence, return_tensors="pt").input_ids
        output = theirs.generate(source, max_length=10, min_new_tokens=1, bad_words_ids=[[pad]])
        found = our_logits(nmt.root / "ours", source[0].tolist(), output[0, 1:].tolist())
        assert_close(
            found, theirs(source, decoder_input_ids=output[:, :-1]).logits[0], atol=1e-4, rtol=0
        )
        ((best,),) = translator.alternatives([sentence], beam=1, max_len_b=8)
        assert best.tokens == tokenizer.convert_ids_to_tokens(output[0, 1:].tolist())


def test_an_import_is_an_ordinary_model_folder(nmt):
    make_marian(nmt.root / "opus", tags=[">>de<<"])
    assert "with -t: de." in nmt("import opus --output ours").stderr
    command = "generate --model ours --input - --format jsonl search.max_len_b=3"
    assert nmt(command, "Hi").stdout == nmt(f"{command} -t de", "Hi").stdout
    write_demo(nmt.root, train=30, valid=3)
    nmt("prepare mine -s en -t de --train train --valid valid")
    nmt("train --init-from ours train.max_steps=2 search.max_len_b=3")
    nmt("average ours runs/mine-finetuned/last --output blend")
    nmt("attention --model blend '>>de<< The dog.' --target 'Der Hund.' --output page.html")
    for format in ("ctranslate2", "transformers"):
        assert "6 of 6" in nmt(f"export --model blend --format {format} -o {format}").stderr


def test_a_hub_name_is_fetched_and_other_models_are_refused(nmt, monkeypatch):
    folder, asked = nmt.root / "cached", []
    make_marian(folder)
    monkeypatch.setattr(
        huggingface_hub, "snapshot_download", lambda name, **_: asked.append(name) or folder
    )
    nmt("import Someone/opus-mt-en-de --output ours")
    assert set(asked) == {"Someone/opus-mt-en-de"}
    assert "exists already" in nmt.fails("import cached --output ours")
    (folder / "vocab.json").write_text('{"</s>": 0, "<unk>": 1, "<pad>": 2}')
    assert "vocab.json has 3 pieces" in nmt.fails("import cached --output other")
    (folder / "config.json").write_text('{"model_type": "gpt2"}')
    assert "of type gpt2" in nmt.fails("import Someone/gpt --output other")
    assert not (nmt.root / "other").exists()


def assert_same_search(nmt, theirs, tokenizer, sentences):
    nmt("import opus --output ours")
    translator, lengths = Translator.load(nmt.root / "ours"), set()
    # Unlike transformers, nmt never ends at the first step, so a last processor forbids that.
    processors = theirs._get_logits_processor
    no_empty = transformers.MinNewTokensLengthLogitsProcessor(1, 1, tokenizer.eos_token_id)
    theirs._get_logits_processor = lambda *arguments, **keywords: transformers.LogitsProcessorList(
        [*processors(*arguments, **keywords), no_empty]
    )
    for sentence in sentences:
        inputs = tokenizer(sentence, return_tensors="pt")
        wanted = {"output_scores": True, "return_dict_in_generate": True, "num_return_sequences": 4}
        output = theirs.generate(**inputs, **wanted)
        (found,) = translator.alternatives([sentence], nbest=4)
        best = output.sequences[0, 1:].tolist()
        tokens = tokenizer.convert_ids_to_tokens(best[: best.index(tokenizer.eos_token_id) + 1])
        assert found[0].tokens == tokens
        assert [each.score for each in found] == pytest.approx(
            output.sequences_scores.tolist(), abs=1e-4
        )
        lengths.add(len(tokens))
    return lengths


def with_search(theirs, folder, **settings):
    """Make padding likely, so that banning it matters, and the end too, so that beams end."""
    pad = theirs.config.pad_token_id
    settings |= {"num_beams": 4, "max_length": 12, "bad_words_ids": [[pad]]}
    theirs.generation_config.update(**settings)
    top = theirs.final_logits_bias.logsumexp(1).item()
    theirs.final_logits_bias[0, [pad, 0]] = torch.tensor([top + 1, top - 2.5])
    theirs.save_pretrained(folder)


@pytest.mark.parametrize(
    ("renormalise", "early_stopping"),
    [
        (False, False),
        (True, True),
        (False, "never"),
        pytest.param(True, False, marks=pytest.mark.slow),
        pytest.param(False, True, marks=pytest.mark.slow),
        pytest.param(True, "never", marks=pytest.mark.slow),
    ],
)
@torch.no_grad()
def test_beam_search_and_its_scores_are_those_of_transformers(nmt, renormalise, early_stopping):
    theirs, tokenizer = make_marian(nmt.root / "opus")
    settings = {"renormalize_logits": renormalise, "early_stopping": early_stopping}
    with_search(theirs, nmt.root / "opus", **settings)
    lengths = assert_same_search(nmt, theirs, tokenizer, demo_lines("test.en")[:12])
    assert len(lengths) > 1 or early_stopping == "never"  # Then all may reach the limit.
    nmt("export --model ours --format transformers -o back")
    written = json.loads((nmt.root / "back/generation_config.json").read_text())
    assert written["renormalize_logits"] is renormalise


@pytest.mark.slow
@torch.no_grad()
def test_with_a_published_tokenizer_too(nmt, public_data):
    folder = nmt.root / "opus"
    shutil.copytree(
        public_data / "published-models/opus-mt-en-mg", folder, copy_function=shutil.copyfile
    )
    folder.chmod(0o755)
    small = {
        f"{side}_{key}": 2
        for side in ("encoder", "decoder")
        for key in ("layers", "attention_heads")
    }
    config = transformers.MarianConfig.from_pretrained(folder, d_model=16, **small)
    theirs = shake(transformers.MarianMTModel(config))
    with_search(theirs, folder, renormalize_logits=True)
    sentences = (public_data / "ntrex/newstest2019-src.eng.txt").read_text("utf-8").splitlines()
    tokenizer = transformers.MarianTokenizer.from_pretrained(folder)
    assert_same_search(nmt, theirs, tokenizer, sentences)
