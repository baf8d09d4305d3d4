"""Schedule the search for many sentences: choose their batch size, their order and the threads."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence

import torch

from nmt.config.sections.search import SearchConfig
from nmt.runtime.out_of_memory import explaining_out_of_memory, with_shrinking
from nmt.runtime.threads import can_share_cores, on_shared_cores
from nmt.search.beams import Hypothesis, Request
from nmt.search.decoder import Decoder
from nmt.search.engine import BatchSize, Engine, Finished, beam_width
from nmt.search.logits_processors import Processor
from nmt.search.shortlist import ShortlistedOutput

# This many sentences, and this many beams, fill a device's step. More make it no faster.
_FULL_STEP = {"cpu": (128, 2048), "cuda": (4096, 4096)}
# A small model's beams times its decoder's layers. So many keep the KV cache in the CPU's cache.
_BEAM_LAYERS_OF_A_SMALL_MODEL = 288
_SOURCE_TOKENS = 4096  # A CPU's batch holds this many by default.
_FEWEST_BEAMS = 512  # This floor lets only the source tokens limit a batch in greedy search.
_WIDE_BEAM = 32  # A wider beam shrinks even a chosen batch size, as its scores could fill memory.
_LEAST_FOR_A_THREAD = 8  # Each thread gets at least this many sentences.


def batch_size_for(decoder: Decoder, config: SearchConfig, has_terms: bool) -> BatchSize:
    """Return the limits of a batch. Those that nobody chose depend on the device."""
    device, width = decoder.models[0].device, beam_width(config, has_terms)
    sentences, tokens = config.batch_size, config.max_tokens or _SOURCE_TOKENS
    most_sentences, most_beams = _FULL_STEP.get(device.type, _FULL_STEP["cpu"])
    if sentences is None:
        sentences = min(max(most_sentences, _FEWEST_BEAMS // width), most_beams // width)
        if decoder.is_small:
            layers = min(decoder.models[0].config.architecture.decoder_layers, 4)
            sentences = _BEAM_LAYERS_OF_A_SMALL_MODEL // layers // width
    elif width > _WIDE_BEAM:
        sentences = min(sentences, most_beams // width)
    if config.max_tokens is None and device.type == "cuda":
        tokens = max(1, _source_tokens_that_fit(decoder, width, decoder.memory_for_search))
    return BatchSize(max(1, sentences), tokens)


def _source_tokens_that_fit(decoder: Decoder, width: int, memory: int) -> int:
    """Estimate how many source tokens fit. If they do not, search retries with half the batch."""
    model = decoder.models[0]
    source = sum(each.width for shapes in decoder.shapes for each in shapes.source)
    target = sum(sum(shapes.target_widths) for shapes in decoder.shapes)
    # There are two batches. A cache may be twice as large as its contents, and an output twice as
    # long as its source.
    cache = 2 * 2 * (source + 2 * width * target) * model.source_weight.element_size()
    # A beam has three float32 copies of its scores, and a short sentence has eight tokens.
    scores = width * 3 * 4 * model.config.tokens.target_vocab_size * len(decoder.models) // 8
    return memory // (cache + scores)


def search(
    decoder: Decoder,
    requests: Sequence[Request],
    banned_ids: Sequence[int],
    config: SearchConfig,
    advance: Callable[[int], None] | None = None,
    shortlist: ShortlistedOutput | None = None,
    processors: Sequence[Processor] = (),
) -> list[list[Hypothesis]]:
    """Return each request's finished hypotheses, the best first, or its samples in their order."""
    found: dict[int, list[Hypothesis]] = {}

    def run_group(group: list[int], has_terms: bool) -> None:
        size = batch_size_for(decoder, config, has_terms)

        def attempt(sentences: int) -> None:
            left = [index for index in group if index not in found]
            with contextlib.ExitStack() as stack:
                count = engines_for(decoder, len(left), sentences)
                states = [stack.enter_context(decoder.state()) for _ in range(count)]
                each = size._replace(sentences=sentences)
                engines = [
                    Engine(state, config, banned_ids, each, has_terms, shortlist, processors)
                    for state in states
                ]
                for index, engine in zip(left, itertools.cycle(engines)):
                    engine.add(requests[index], ticket=index)
                steps = on_shared_cores(
                    list(map(_steps, engines)), functools.partial(_cancel, engines)
                )
                for finished in stack.enter_context(contextlib.closing(steps)):
                    found.update(finished)
                    if advance and finished:
                        advance(len(finished))

        advice = f"Out of memory on one sentence at beam {config.beam}. Use a smaller beam."
        with explaining_out_of_memory(advice):
            with_shrinking(attempt, min(size.sentences, len(group)))

    # Similar lengths share a batch. The longest go first, so that the job ends with quick ones.
    order = sorted(range(len(requests)), key=lambda index: -len(requests[index].source))
    for has_terms in (False, True):
        if group := [index for index in order if bool(requests[index].terms) == has_terms]:
            run_group(group, has_terms)
    return [found[index] for index in range(len(requests))]


def _cancel(engines: Sequence[Engine]) -> None:
    for engine in engines:
        engine.state.cancel()


def _steps(engine: Engine) -> Iterator[list[Finished]]:
    while not engine.is_idle:
        yield engine.step()


def engines_for(decoder: Decoder, sentences: int, batch: int) -> int:
    """Return how many engines search side by side. The CPU's kernels get up to one per core.

    The plain step gets two, so that one computes while the other is in Python. More would mostly
    wait for the interpreter's lock.
    """
    if sentences < 2 * _LEAST_FOR_A_THREAD or batch == 1:
        return 1
    if not (decoder.runs_side_by_side and can_share_cores()):
        return 1
    return min(torch.get_num_threads() if decoder.kernels else 2, sentences // _LEAST_FOR_A_THREAD)
