"""Time transformers on the same text, with Marian models of the same shapes.

It gets half precision, SDPA, fused AdamW, and batches of one length that are already on the card.
It is not compiled, and its time for subwords is left out.
"""

import importlib.util
import random
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from benchmarks.gpu_check import decoding, training
from benchmarks.gpu_check.bench import Bench, SkippedError
from benchmarks.gpu_check.inputs import MODEL, lines_of
from nmt.config.sections.model import Architecture
from nmt.model.config import TokenConfig
from nmt.model.folder import ModelFolder
from nmt.runtime.backend_flags import with_tf32, without_cudnn_attention
from nmt.runtime.precision import mixed_precision

_BIG = {"d_model": 1024, "d_ff": 4096, "heads": 16, "dropout": 0.3}
_TIMED_BATCHES = 12
_SENTENCES_A_BATCH = 256, 1024  # Search is timed with each, and the better one counts.

Sentences = Sequence[list[int]]


@with_tf32()
@without_cudnn_attention()  # It would plan anew for each shape.
def run(bench: Bench) -> None:
    if not importlib.util.find_spec("transformers"):
        raise SkippedError("It needs transformers: pip install transformers")
    bench.wait_until_together()
    tokens = ModelFolder(bench.work / MODEL).config.tokens
    tokenizer = ModelFolder(bench.work / MODEL).vocabulary.source
    sources, targets = (
        [[*ids, tokens.eos_id] for ids in tokenizer.encode(lines_of(bench, side))]
        for side in (0, 1)
    )
    base, big = (_model(Architecture(**own | bench.scale.shape), tokens) for own in ({}, _BIG))
    bench.wait_until_alone()
    _train(bench, training.BASE, base, sources, targets)
    base.to(bench.fastest_dtype).eval()
    _decode(bench, decoding.ONE, base, sources[: bench.scale.single_lines // 2], [1])
    _decode(bench, decoding.MANY, base, sources[: bench.scale.lines // 2], _SENTENCES_A_BATCH)
    base.cpu()
    _train(bench, training.BIG, big, sources, targets)


def _model(shape: Architecture, tokens: TokenConfig) -> Any:
    from transformers import MarianConfig, MarianMTModel

    sizes = {"layers": shape.encoder_layers, "ffn_dim": shape.d_ff, "attention_heads": shape.heads}
    config = MarianConfig(
        **{f"{side}_{key}": size for side in ("encoder", "decoder") for key, size in sizes.items()},
        vocab_size=-(-tokens.target_vocab_size // 64) * 64,  # Aligned products are faster.
        d_model=shape.d_model,
        dropout=shape.dropout,
        activation_function="relu",
        scale_embedding=True,
        pad_token_id=tokens.pad_id,
        eos_token_id=tokens.eos_id,
        decoder_start_token_id=tokens.pad_id,
        forced_eos_token_id=None,
        attn_implementation="sdpa",
    )
    return MarianMTModel(config)


def _padded(sentences: Sentences, model: Any) -> Tensor:
    rows = [torch.tensor(each) for each in sentences]
    return pad_sequence(rows, True, model.config.pad_token_id).to(model.device)


def _report(bench: Bench, work: str, rate: float, *remarks: str) -> None:
    ours = bench.rate_of(work)
    compared = f"nmt is {ours / rate:.1f} times as fast." if ours else ""
    bench.report_rate(f"{work}, transformers", rate, compared, *remarks)


def _train(bench: Bench, work: str, model: Any, sources: Sentences, targets: Sentences) -> None:
    model.to(bench.device).train()
    pad, groups, filled = model.config.pad_token_id, [[]], 0
    for pair in sorted(zip(sources, targets, strict=True), key=lambda pair: len(pair[1])):
        if filled >= bench.scale.tokens_per_update:
            groups, filled = [*groups, []], 0
        groups[-1].append(pair)
        filled += len(pair[1])
    chosen = random.Random(0).sample(groups[:-1], _TIMED_BATCHES)
    batches = [[_padded(side, model) for side in zip(*each, strict=True)] for each in chosen]
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, (0.9, 0.98), fused=True)
    scaler = torch.GradScaler(bench.device.type, enabled=bench.fastest_dtype == torch.float16)

    def train_on_all() -> None:
        for source, target in batches:
            with mixed_precision(bench.device, bench.fastest_dtype):
                logits = model(
                    source,
                    attention_mask=source != pad,
                    decoder_input_ids=F.pad(target[:, :-1], (1, 0), value=pad),
                    use_cache=False,
                ).logits
                loss = F.cross_entropy(
                    logits.flatten(0, 1), target.flatten(), ignore_index=pad, label_smoothing=0.1
                )
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()

    train_on_all()
    tokens = sum(len(target) for group in chosen for _, target in group)
    _report(bench, work, tokens / bench.timed(train_on_all)[1])


def _decode(bench: Bench, work: str, model: Any, sources: Sentences, sizes: Sequence[int]) -> None:
    """Time search. Each output is as long as its batch's longest source, and counts in full."""
    sources = sorted(sources, key=len)

    def tokens_from(batches: list[Tensor]) -> int:
        tokens = 0
        for batch in batches:
            mask, length = batch != model.config.pad_token_id, batch.size(1)
            found = model.generate(
                batch, attention_mask=mask, num_beams=4, do_sample=False, max_new_tokens=length
            )
            tokens += found[:, 1:].numel()
        return tokens

    rates = {}
    for size in sizes:
        batches = [_padded(sources[n : n + size], model) for n in range(0, len(sources), size)]
        tokens_from(batches[:1])
        tokens, seconds = bench.timed(lambda batches=batches: tokens_from(batches))
        rates[size] = tokens / seconds
    tried = ", and ".join(f"{rate:,.0f} with {size:,}" for size, rate in rates.items())
    remark = f"It gets {tried} sentences a batch." if sizes[1:] else ""
    _report(bench, work, max(rates.values()), remark)
