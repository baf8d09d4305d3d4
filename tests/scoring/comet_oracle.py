"""Build checkpoints with unbabel-comet, and score with them. This runs in that package's Python."""

import json
import sys
from pathlib import Path

import comet
import pytorch_lightning
import torch
import transformers
import yaml


def tiny_xl(base):
    """Save a small random encoder of XLM-R XL's kind, with the real tokeniser."""
    sizes = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2}
    config = transformers.XLMRobertaXLConfig(
        vocab_size=250_880, intermediate_size=64, initializer_range=0.2, **sizes
    )
    transformers.XLMRobertaXLModel(config).save_pretrained("xl")
    transformers.AutoTokenizer.from_pretrained(base).save_pretrained("xl")
    return str(Path("xl").absolute())


def build(folder, base, kind, settings, in_yaml):
    torch.manual_seed(0)
    encoder = tiny_xl(base) if settings.get("encoder_model") else base
    model = comet.models.str2model[kind](pretrained_model=encoder, **settings)
    with torch.no_grad():  # As built, all layers would weigh the same, and all scores lie close.
        for parameter in model.layerwise_attention.parameters():
            parameter += 0.3 * torch.randn(1)
        for parameter in model.estimator.parameters():
            parameter *= 4
    trainer = pytorch_lightning.Trainer(accelerator="cpu", logger=False)
    trainer.strategy.connect(model)
    trainer.save_checkpoint(folder / "checkpoints/model.ckpt")
    (folder / "hparams.yaml").write_text(yaml.safe_dump(dict(model.hparams) | in_yaml))


def main():
    task = json.load(sys.stdin)
    folder = Path("judge")
    build(folder, task["base"], *task["variant"])
    model = comet.load_from_checkpoint(folder / "checkpoints/model.ckpt")
    found = model.predict(task["rows"], batch_size=2, gpus=0, num_workers=0, progress_bar=False)
    Path("scores.json").write_text(json.dumps(found.scores))


if __name__ == "__main__":
    main()
