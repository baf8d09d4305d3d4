"""These plug-ins are for training, scoring and cleaning."""

import torch
from torch.nn import functional as F

import nmt


@nmt.register("criterion", "focal")
def focal(logits, target, forward, gamma: float = 2.0):
    nll = F.cross_entropy(logits, target, reduction="none")
    correct = (logits.argmax(1) == target).sum()
    return ((1 - (-nll).exp()) ** gamma * nll).sum(), {"accuracy": correct}


@nmt.register("optimizer", "nadam")
def nadam(model, config, momentum_decay: float = 0.004):
    return torch.optim.NAdam(model.parameters(), config.lr, momentum_decay=momentum_decay)


@nmt.register("schedule", "halving")
def halving(step, last_step, config, every: int = 4):
    return 0.5 ** ((step - 1) // every)


@nmt.register("metric", "exact")
def exact(hypotheses, references, config, ignore_case: bool = False):
    fold = str.lower if ignore_case else str
    pairs = zip(hypotheses, references[0], strict=True)
    return 100 * sum(fold(a) == fold(b) for a, b in pairs) / len(hypotheses)


@nmt.register("filter", "without_word")
def without_word(source, target, word: str = "dog"):
    return word not in source
