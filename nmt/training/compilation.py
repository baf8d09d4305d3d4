"""`torch.compile`, applied to a finished model."""

from nmt.model.transformer import Transformer


def compile_layers(model: Transformer, backend: object = "inductor") -> None:
    """Compile once for all shapes. The layers of a stack share one graph, so depth is free."""
    from torch.fx.experimental import _config

    # Otherwise sizes that happen to be equal in the first batch are assumed to stay equal.
    _config.use_duck_shape = False
    for layer in [*model.encoder.layers, *model.decoder.layers]:
        layer.compile(dynamic=True, backend=backend)
