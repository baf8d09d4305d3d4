"""Make a COMET model in the published layout, on a tiny random encoder."""

import functools

import torch
import yaml
from transformers import XLMRobertaConfig, XLMRobertaModel, XLMRobertaTokenizer

from tests.helpers import demo_lines

WIDTH, LAYERS = 8, 2
KINDS = {"regression_metric": 6, "referenceless_regression_metric": 4, "unified_metric": 1}


@functools.cache
def tokenizer():
    letters = sorted(set("".join(demo_lines("train.en") + demo_lines("train.de"))) - {" "})
    pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁", *letters, "<mask>"]
    return XLMRobertaTokenizer(vocab=[(piece, -1.0) for piece in pieces])


def make_comet(folder, kind="regression_metric", seed=0, **settings):
    """Write the model, and return its encoder and its other weights."""
    torch.manual_seed(seed)
    config = XLMRobertaConfig(
        vocab_size=len(tokenizer()),
        hidden_size=WIDTH,
        num_hidden_layers=LAYERS,
        num_attention_heads=2,
        intermediate_size=16,
        max_position_embeddings=514,
        initializer_range=0.5,
    )
    config.save_pretrained(folder / "encoder")
    tokenizer().save_pretrained(folder / "encoder")
    encoder = XLMRobertaModel(config, add_pooling_layer=False).eval()
    shapes = {
        "estimator.ff.0.weight": (5, KINDS[kind] * WIDTH),
        "estimator.ff.0.bias": (5,),
        "estimator.ff.3.weight": (1, 5),
        "estimator.ff.3.bias": (1,),
    }
    weights = {name: 0.3 * torch.randn(shape) for name, shape in shapes.items()}
    weights["layerwise_attention.gamma"] = torch.tensor([1.5])
    for layer, score in enumerate([-1.0, 0.4, 0.8]):  # Sparsemax makes these 0, 0.3 and 0.7.
        weights[f"layerwise_attention.scalar_parameters.{layer}"] = torch.tensor([score])
    state = weights | {f"encoder.model.{name}": w for name, w in encoder.state_dict().items()}
    settings = {
        "class_identifier": kind,
        "pretrained_model": str(folder / "encoder"),
        "hidden_sizes": [5],
        "layer_transformation": "sparsemax",
        "layer_norm": False,
    } | settings
    (folder / "checkpoints").mkdir(exist_ok=True)
    torch.save(
        {"state_dict": state, "hyper_parameters": settings}, folder / "checkpoints/model.ckpt"
    )
    (folder / "hparams.yaml").write_text(yaml.safe_dump(settings))
    return encoder, weights
