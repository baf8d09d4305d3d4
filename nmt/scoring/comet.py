"""Run COMET's estimators (Rei et al., 2020 and 2022) on transformers' encoder.

A regression estimator embeds each segment by itself, and compares the vectors. A unified one, such
as CometKiwi, reads the segments as one sequence. Both end in a small feed-forward network.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from nmt.errors import NmtError, first_line, import_extra
from nmt.scoring.comet_files import UNIFIED, CometFiles
from nmt.storage.pickled_checkpoint import as_plain, read_checkpoint

# An older checkpoint lacks some settings. The unbabel-comet package then takes these values.
_DEFAULTS = {
    "encoder_model": "XLM-RoBERTa",
    "pretrained_model": "xlm-roberta-large",
    "pool": "avg",
    "layer": "mix",
    "layer_transformation": "softmax",
    "layer_norm": True,
    "hidden_sizes": [3072, 1024],
    "activations": "Tanh",
    "final_activation": None,
}
_UNIFIED_DEFAULTS = {
    "pretrained_model": "microsoft/infoxlm-large",
    "layer_transformation": "sparsemax",
}
_ENCODERS = {"XLM-RoBERTa": "XLMRobertaModel", "XLM-RoBERTa-XL": "XLMRobertaXLModel"}
_BATCH_TOKENS = {"cpu": 1024, "cuda": 8192}
_KEPT_EMBEDDINGS = 32_768  # Systems share their source and reference, so embeddings are kept.

Ids = tuple[int, ...]


def sparsemax(scores: Tensor) -> Tensor:
    """Return the distribution that is nearest to `scores` (Martins and Astudillo, 2016)."""
    sizes = torch.arange(1, len(scores) + 1, device=scores.device)
    threshold = ((scores.sort(descending=True).values.cumsum(0) - 1) / sizes).max()
    return (scores - threshold).clamp(min=0)


class Estimator:
    def __init__(self, files: CometFiles, device: torch.device) -> None:
        import_extra("transformers", "COMET")
        checkpoint = read_checkpoint(files.weights)
        self.is_unified, self.device = files.kind == UNIFIED, device
        settings = _DEFAULTS | (_UNIFIED_DEFAULTS if self.is_unified else {})
        settings |= as_plain(checkpoint.get("hyper_parameters") or {})
        if self.is_unified:
            settings |= {"layer": settings.get("sent_layer", "mix"), "pool": "avg"}
        for key, known in (("encoder_model", _ENCODERS), ("pool", ["avg"]), ("layer", ["mix"])):
            if settings[key] not in known:
                raise NmtError(
                    f"{files.name} has {key}={settings[key]}, which nmt cannot run. It takes "
                    f"{' or '.join(known)}."
                )
        self.layer_norm = settings["layer_norm"]
        is_sparse = settings["layer_transformation"] == "sparsemax" and not files.uses_softmax
        try:
            weights = {name: each.float() for name, each in checkpoint["state_dict"].items()}
            self.tokenizer, self.encoder = _encoder(settings, _under(weights, "encoder.model."))
            self.head = _head(settings, _under(weights, "estimator.ff.")).to(device)
            mix = _under(weights, "layerwise_attention.")
            layers = range(self.encoder.config.num_hidden_layers + 1)  # The embeddings count too.
            scores = torch.cat([mix[f"scalar_parameters.{layer}"] for layer in layers])
            shares = mix["gamma"] * (sparsemax(scores) if is_sparse else scores.softmax(0))
        except (KeyError, IndexError, AttributeError, RuntimeError) as error:
            raise NmtError(
                f"{files.weights} is no whole COMET checkpoint on {settings['pretrained_model']} "
                f"({type(error).__name__}: {first_line(error)}). Copy it again."
            ) from None
        self.layer_shares: list[float] = shares.tolist()
        self.encoder.to(device).eval()
        self.longest = self.encoder.config.max_position_embeddings - 2
        self._embeddings: dict[Ids, Tensor] = {}

    @torch.inference_mode()
    def scores(self, hypotheses: Sequence[str], *beside: Sequence[str]) -> list[float]:
        """Score each translation. `beside` has the sources, the references, or both in turn."""
        distinct = list({text: None for each in (hypotheses, *beside) for text in each})
        encoded = self.tokenizer(distinct, truncation=True, max_length=self.longest - 2)
        ids = dict(zip(distinct, map(tuple, encoded["input_ids"]), strict=True))
        own, *others = ([ids[text] for text in each] for each in (hypotheses, *beside))
        if len(self._embeddings) > _KEPT_EMBEDDINGS:
            self._embeddings.clear()
        if self.is_unified:
            # With both a source and a reference, the score is the mean of three readings.
            readings = [[each] for each in others] + ([others] if others[1:] else [])
            joined = (list(map(self._joined, own, *each)) for each in readings)
            found = torch.stack([self.head(self._embedded(each)) for each in joined]).mean(0)
        else:
            vector, *rest = map(self._embedded, (own, *others[::-1]))
            compared = [part for each in rest for part in (vector * each, (vector - each).abs())]
            found = self.head(torch.cat([vector, rest[0], *compared], dim=1))
        return found.flatten().tolist()

    def _joined(self, first: Ids, *others: Ids) -> Ids:
        """Join segments as XLM-R joins a pair: <s> a </s></s> b </s>."""
        end, pad = self.tokenizer.sep_token_id, self.tokenizer.pad_token_id
        whole = [*first, *(token for each in others for token in (end, *each[1:]))]
        return tuple(token for token in whole if token != pad)[: self.longest]

    def _embedded(self, sequences: Sequence[Ids]) -> Tensor:
        """Return a vector for each sequence. Each distinct one passes through the encoder once."""
        missing = [each for each in dict.fromkeys(sequences) if each not in self._embeddings]
        for batch in _batches(missing, _BATCH_TOKENS.get(self.device.type, _BATCH_TOKENS["cpu"])):
            self._embeddings.update(zip(batch, self._pooled(batch), strict=True))
        return torch.stack([self._embeddings[each] for each in sequences])

    def _pooled(self, batch: list[Ids]) -> Tensor:
        pad = self.tokenizer.pad_token_id
        ids = pad_sequence(list(map(torch.tensor, batch)), True, pad).to(self.device)
        lengths = torch.tensor(list(map(len, batch)), device=self.device)[:, None]
        mask = torch.arange(ids.shape[1], device=self.device) < lengths
        layers = self.encoder(ids, attention_mask=mask, output_hidden_states=True).hidden_states
        mixed = torch.zeros_like(layers[0])
        for share, states in zip(self.layer_shares, layers, strict=True):
            if share:
                mixed += share * (_normalised(states, mask) if self.layer_norm else states)
        if self.is_unified:
            return mixed[:, 0].clone()  # A view would keep all tokens' states in memory.
        return (mixed * (ids != pad)[..., None]).sum(1) / lengths


def _normalised(states: Tensor, mask: Tensor) -> Tensor:
    """Give each sentence's states, over all its tokens and features, mean 0 and variance 1."""
    shares = mask[..., None] / (mask.sum(1)[:, None, None] * states.shape[2])
    centred = states - (states * shares).sum((1, 2), keepdim=True)
    return centred / ((centred.square() * shares).sum((1, 2), keepdim=True) + 1e-12).sqrt()


def _batches(sequences: list[Ids], most_tokens: int) -> Iterator[list[Ids]]:
    """Yield batches of sequences of like length, the longest first."""
    ordered, start = sorted(sequences, key=len, reverse=True), 0
    while start < len(ordered):
        size = max(1, most_tokens // len(ordered[start]))
        yield ordered[start : start + size]
        start += size


def _under(weights: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): weights[key] for key in weights if key.startswith(prefix)}


def _encoder(settings: Mapping[str, Any], weights: dict[str, Tensor]) -> tuple[Any, Any]:
    """Return the tokeniser and the encoder. Only their settings and subwords are downloaded."""
    import transformers
    from transformers.initialization import no_init_weights

    kind = getattr(transformers, _ENCODERS[settings["encoder_model"]])
    name = settings["pretrained_model"]
    try:
        # Unlike `config_class.from_pretrained`, this never falls back on default sizes.
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        tokenizer = transformers.XLMRobertaTokenizer.from_pretrained(name)
    except (OSError, ValueError) as error:
        raise NmtError(
            f"The COMET model needs the settings and the tokeniser of {name}: {first_line(error)} "
            "Run the command once where the Hugging Face Hub can be reached."
        ) from None
    if len(tokenizer) < config.vocab_size // 2:  # Without its files, a tokeniser is made empty.
        raise NmtError(f"The COMET model needs the tokeniser of {name}, whose files are missing.")
    with no_init_weights():
        encoder = kind(config, add_pooling_layer=False)
    encoder.load_state_dict({key: weights[key] for key in encoder.state_dict()}, assign=True)
    return tokenizer, encoder


def _head(settings: Mapping[str, Any], weights: dict[str, Tensor]) -> torch.nn.Module:
    """Build the feed-forward network, whose stored layers are numbered 0, 3, 6 and so on."""
    numbers = range(0, 3 * len(settings["hidden_sizes"]) + 1, 3)
    layers: list[torch.nn.Module] = []
    for number in numbers:
        own = _under(weights, f"{number}.")
        outputs, inputs = own["weight"].shape
        layers.append(torch.nn.Linear(inputs, outputs, device="meta"))
        layers[-1].load_state_dict(own, assign=True)
        if name := settings["final_activation" if number == numbers[-1] else "activations"]:
            layers.append(getattr(torch.nn.modules.activation, name.title())())
    return torch.nn.Sequential(*layers)
