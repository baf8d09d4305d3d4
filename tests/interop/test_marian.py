import huggingface_hub
import pytest
import torch
from torch.testing import assert_close

from nmt import Translator
from tests.helpers import write_demo
from tests.interop.common import SENTENCES, our_logits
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
    assert ">>de<<" in nmt("import opus --output ours").stderr
    assert "no known tag" in nmt("generate --model ours --input - search.max_len_b=3", "Hi").stderr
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
    (folder / "config.json").write_text('{"model_type": "m2m_100"}')
    assert "m2m_100" in nmt.fails("import Someone/m2m --output other")
    assert not (nmt.root / "other").exists()
