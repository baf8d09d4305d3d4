"""Embed the source factors (Sennrich and Haddow, 2016), which are summed with the token's own."""

from torch import Tensor, nn

from nmt.data.factors import strides_of
from nmt.model.config import ModelConfig


class FactorEmbeddings(nn.Module):
    """Each factor has a table. Its row 0 is for a token without a label."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        labels, width = config.tokens.factors, config.architecture.d_model
        self.strides = strides_of(labels, config.tokens.source_vocab_size)
        self.tables = nn.ModuleList(nn.Embedding(len(own) + 1, width) for own in labels.values())

    def pieces(self, ids: Tensor) -> Tensor:
        """Take the factors out of the source's ids."""
        return ids % self.strides[0]

    def forward(self, ids: Tensor, embedded: Tensor) -> Tensor:
        for table, low, high in zip(self.tables, self.strides, self.strides[1:], strict=False):
            embedded = embedded + table(ids % high // low)
        return embedded

    def initialise(self) -> None:
        for table in self.parameters():
            nn.init.normal_(table, std=table.size(1) ** -0.5)
