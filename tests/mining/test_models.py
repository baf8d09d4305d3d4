import json

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from benchmarks.mining import align, area_under_curve, disturbed, strict_f1
from nmt.errors import NmtError
from nmt.mining.models import load_encoder, load_pair_scorer
from tests.helpers import demo_lines

TEXTS = ["a b c a b", "c", "a b c a b", "b a", "", "a " * 100]
LANGUAGES = ("en", "de")


def write_json(path, value):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value))


@pytest.fixture
def bert(tmp_path):
    return make_bert(tmp_path)


def make_bert(folder):
    """Write a small encoder, and return a function that gives its states for one text."""
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b", "c"]
    tokenizer = transformers.BertTokenizer({word: n for n, word in enumerate(words)})
    shape = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.BertConfig(
        vocab_size=8,
        intermediate_size=16,
        max_position_embeddings=32,
        initializer_range=0.3,
        **shape,
    )
    model = transformers.BertModel(config).eval().requires_grad_(False)
    for part in (tokenizer, model):
        part.save_pretrained(folder)
    return lambda text: model(
        **tokenizer(text, truncation=True, max_length=32, return_tensors="pt")
    )[0][0]


def write_modules(folder, pooling, *more):
    kinds = {"Transformer": "", "Pooling": "1_Pooling"} | {kind: f"2_{kind}" for kind in more}
    modules = [{"type": f"sentence_transformers.models.{k}", "path": p} for k, p in kinds.items()]
    write_json(folder / "modules.json", modules)
    write_json(folder / "1_Pooling/config.json", pooling)


def assert_encodes_as(folder, expected):
    wanted = torch.nn.functional.normalize(torch.stack(list(map(expected, TEXTS)))).numpy()
    assert load_encoder(folder, LANGUAGES)(TEXTS, 0) == pytest.approx(wanted, abs=0.03)


@pytest.mark.slow
def test_a_plain_model_gives_the_mean_of_its_states(bert, tmp_path):
    assert_encodes_as(tmp_path, lambda text: bert(text).mean(0))
    scores = load_pair_scorer(tmp_path, LANGUAGES)(["a b", "a b"], ["a b", "c"])
    assert scores[0] == pytest.approx(1, abs=0.01) and scores[1] < 0.98


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pooling", "pool", "save"),
    [
        (
            {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False},
            lambda x: x[0],
            save_file,
        ),
        ({"pooling_mode": "max", "include_prompt": True}, lambda x: x.amax(0), torch.save),
        ({"pooling_mode_lasttoken": True}, lambda x: x[-1], save_file),
    ],
)
def test_the_pooling_and_the_dense_layer_are_honoured(bert, tmp_path, pooling, pool, save):
    write_modules(tmp_path, pooling, "Dense", "Normalize")
    dense = {"in_features": 16, "out_features": 8, "activation_function": "torch.nn.Tanh"}
    write_json(tmp_path / "2_Dense/config.json", dense)
    weight, bias = torch.randn(8, 16) / 4, torch.randn(8)
    name = "model.safetensors" if save is save_file else "pytorch_model.bin"
    save({"linear.weight": weight, "linear.bias": bias}, tmp_path / "2_Dense" / name)
    assert_encodes_as(tmp_path, lambda text: torch.tanh(weight @ pool(bert(text)) + bias))


@pytest.mark.slow
def test_what_cannot_be_run_is_refused(bert, tmp_path):
    def refusal():
        with pytest.raises(NmtError) as error:
            load_encoder(tmp_path, LANGUAGES)
        return str(error.value)

    (tmp_path / "model.safetensors").write_bytes(b"cut")
    assert "cannot load" in refusal()
    write_modules(tmp_path, {"pooling_mode": "mean"}, "Dense")
    write_json(tmp_path / "2_Dense/config.json", {"in_features": 16, "out_features": 8})
    torch.save({"linear.weight": print}, tmp_path / "2_Dense/pytorch_model.bin")
    assert "Nothing was run" in refusal()
    write_modules(tmp_path, {"pooling_mode": "mean"}, "LSTM")
    assert "type LSTM" in refusal()
    write_modules(tmp_path, {"pooling_mode": "weightedmean"})
    assert "these poolings" in refusal()
    write_json(tmp_path / "modules.json", [3])
    assert "is damaged" in refusal()
    write_json(tmp_path / "config.json", {"is_encoder_decoder": True})
    assert "nmt import" in refusal()


def test_a_folder_without_a_model_is_refused(tmp_path):
    with pytest.raises(NmtError, match="is no model folder"):
        load_encoder(tmp_path, LANGUAGES)


@pytest.mark.parametrize("languages", [LANGUAGES, LANGUAGES[::-1]])
def test_a_translation_model_serves_in_both_directions(trained_original, languages):
    model = trained_original / "runs/mine/best"
    sources, targets = (demo_lines(f"test.{code}")[:60] for code in languages)
    encoder = load_encoder(model, languages)
    cosines = encoder(sources, 0) @ encoder(targets, 1).T
    assert (cosines.argmax(1) == np.arange(60)).mean() > 0.8
    cases = [disturbed(sources[n : n + 12], targets[n : n + 12], 0.15, n) for n in range(0, 60, 12)]
    with_model, without = ([align([case], each)[0] for case in cases] for each in (encoder, None))
    assert strict_f1(with_model, cases) > strict_f1(without, cases)
    score = load_pair_scorer(model, languages)
    assert area_under_curve(score(sources, targets), score(sources, targets[::-1])) > 0.95


def test_a_translation_model_of_other_languages_is_refused(trained_original):
    with pytest.raises(NmtError, match="between en and fr, only en-de"):
        load_pair_scorer(trained_original / "runs/mine/best", ("en", "fr"))
