"""Compute each built-in criterion's gradient for a chunk of logits, with PyTorch's operators."""

from typing import NamedTuple

import torch
from torch import Tensor


class Weights(NamedTuple):
    """These weigh the terms that a second pass adds. The two passes predict p and q."""

    second_cross_entropy: float = 0.0
    kl: float = 0.0  # KL(p || q)
    reverse_kl: float = 0.0  # KL(q || p)


def of_cross_entropy(
    logits: Tensor, gold: Tensor, smoothing: float, scale: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Return the gold tokens' logits and probabilities as [2, rows], and P - (1 - e) one_hot.

    Here e is `smoothing`. The second result is the gradient without its uniform term. It overwrites
    `logits`, and is multiplied by `scale` if that is given.
    """
    exact, gold = torch.promote_types(logits.dtype, torch.float32), gold[:, None]
    gold_logits = logits.gather(1, gold).to(exact)
    probs = (
        torch.softmax(logits, 1, out=logits) if scale is None else logits.softmax(1, dtype=exact)
    )
    gold_probs = probs.gather(1, gold).to(exact)
    # On a CPU, `scatter_` would copy all of a bf16 chunk to float32 and back.
    row = torch.arange(len(logits), device=logits.device)[:, None]
    probs[row, gold] = (gold_probs - (1 - smoothing)).to(probs.dtype)
    figures = torch.cat([gold_logits, gold_probs], 1).T
    return figures, probs if scale is None else torch.mul(probs, scale, out=logits)


def of_two_passes(
    logits: Tensor, gold: Tensor, factors: Tensor, size: int, smoothing: float, weights: Weights
) -> tuple[Tensor, Tensor]:
    """Return each token's [loss, NLL, KL, reverse KL] as [4, rows], and the logits' gradient.

    `logits` has the first pass's rows and then the second's, and its first `size` columns are the
    vocabulary. Each token's gradient gets its factor. With r = log p - log q, the gradient of
    KL(p || q) is p (r - KL(p || q)) for the logits of p, and q - p for those of q.
    """
    logits = logits[:, :size].to(factors.dtype).contiguous().view(2, -1, size)
    log_probs = torch.log_softmax(logits, 2, out=logits)
    gold = gold.expand(2, -1)[..., None]
    nll = -log_probs.gather(2, gold)[..., 0]  # [2, rows]
    cross_entropy = (1 - smoothing) * nll - smoothing * log_probs.mean(2)
    ratio = log_probs[0] - log_probs[1]
    probs = log_probs.exp_()
    gradient = probs * ratio
    kl, reverse_kl = gradient[0].sum(1, keepdim=True), -gradient[1].sum(1, keepdim=True)

    # Each pass has weights for its cross-entropy, for the KL divergence in which it comes first,
    # and for the one in which it comes second. The second pass sees the ratio with the other sign.
    second, forwards, backwards = weights
    passes = (1.0, forwards, backwards, 1, kl), (second, backwards, forwards, -1, reverse_kl)
    for own, (of_gold, leading, following, sign, divergence) in enumerate(passes):
        result = gradient[own].mul_(sign * leading)
        result.addcmul_(probs[own], of_gold + following - leading * divergence)
        if following:
            result.sub_(probs[1 - own], alpha=following)
        if of_gold:
            result.sub_(of_gold * smoothing / size)
            result.scatter_add_(1, gold[own], torch.full_like(kl, -of_gold * (1 - smoothing)))

    kl, reverse_kl = kl[:, 0], reverse_kl[:, 0]
    loss = cross_entropy[0] + second * cross_entropy[1] + forwards * kl + backwards * reverse_kl
    terms = torch.stack([loss, nll[0], kl, reverse_kl])
    return terms, gradient.mul_(factors[:, None]).flatten(0, 1)
