"""The import tests share these helpers."""

import sentencepiece
import torch

from nmt.model.folder import ModelFolder
from nmt.model.weights import load_model
from tests.helpers import DEMO, demo_lines, pack

SENTENCES = demo_lines("test.en")[:4]


def learn_pieces(path, *languages, size=150, **options):
    """Train a SentencePiece model as others do: unigram, normalising, with ids of its own."""
    with path.open("wb") as model:
        sentencepiece.SentencePieceTrainer.train(
            input=[DEMO / f"test.{lang}" for lang in languages],
            model_writer=model,
            vocab_size=size,
            hard_vocab_limit=False,
            minloglevel=2,
            **options,
        )
    return sentencepiece.SentencePieceProcessor(str(path))


def pieces_of(processor):
    return processor.id_to_piece(list(range(3, len(processor))))


@torch.no_grad()
def shake(model):
    """Make every weight count, so that a misplaced bias or gain shows."""
    torch.manual_seed(0)
    for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
        if tensor.requires_grad or name == "final_logits_bias":
            tensor += 0.3 * torch.randn_like(tensor)
    return model.eval()


@torch.no_grad()
def our_logits(folder, source, target):
    model = load_model(ModelFolder(folder))
    return model.logits(model(*pack([source]), *pack([target])))
