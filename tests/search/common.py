"""A plain oracle for search."""

import torch

from tests.helpers import PAD, START, UNK, pack

BANNED = [PAD, UNK, START]


@torch.no_grad()
def full_log_probs(model, source, targets):
    """For each target, [its length, vocabulary], computed without a cache."""
    states = model(*pack([source] * len(targets)), *pack(targets))
    return model.logits(states).log_softmax(-1).split([len(target) for target in targets])
