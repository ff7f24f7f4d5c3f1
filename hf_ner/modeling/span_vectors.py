"""A vector for any range of words, from its two boundaries, its content and its width."""

from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn

from .encoders import range_means

# Each short width has its own embedding, and longer ones share.
_WIDTH_BUCKETS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 24, 32, 48, 64)


class SpanVectors(nn.Module):
    """Each word is projected once, as a start, an end and content. A span then costs only additions."""

    def __init__(self, hidden_size: int, size: int) -> None:
        super().__init__()
        self.feature_size = 3 * size
        self.projection = nn.Linear(hidden_size, self.feature_size)
        self.widths = nn.Embedding(len(_WIDTH_BUCKETS) + 1, size)

    def forward(self, words: Tensor) -> Tensor:
        return self.projection(words)

    def between(self, features: Tensor, rows: Tensor, starts: Tensor, ends: Tensor) -> Tensor:
        """Vectors (count, size) for some spans of `features` (batch, words, 3 × size)."""
        as_start, as_end, content = features.flatten(0, 1).chunk(3, dim=-1)
        firsts, stops = rows * features.shape[1] + starts, rows * features.shape[1] + ends
        total = as_start[firsts] + as_end[stops - 1] + range_means(content, firsts, stops)
        return total + self._width_vectors(ends - starts)

    def bands(self, features: Tensor, bands: Iterable[range]) -> Iterator[Tensor]:
        """For each band of offsets from a span's first word to its last, the vectors that `ahead` lays out."""
        as_start, as_end, content = features.chunk(3, dim=-1)
        through = content.cumsum(1)
        before = through - content
        for band in bands:
            widths = torch.arange(band.start + 1, band.stop + 1, device=features.device)
            starts = slice(features.shape[1] - band.start)
            edges = as_start[:, starts, None] + ahead(as_end, band) + self._width_vectors(widths)
            yield edges.addcmul(ahead(through, band) - before[:, starts, None], 1 / widths[:, None])

    def from_starts(self, features: Tensor, rows: Tensor, starts: Tensor, width: int) -> Tensor:
        """Vectors (count, width, size) for every width from some starts. Those that run past the end are junk."""
        widths = torch.arange(1, width + 1, device=features.device)
        lasts = (starts[:, None] + widths - 1).clamp(max=features.shape[1] - 1)
        as_start, as_end, content = features[rows[:, None], lasts].chunk(3, dim=-1)
        return as_start[:, :1] + as_end + content.cumsum(1) / widths[:, None] + self._width_vectors(widths)

    def _width_vectors(self, widths: Tensor) -> Tensor:
        return self.widths(torch.bucketize(widths, widths.new_tensor(_WIDTH_BUCKETS)))


def ahead(values: Tensor, band: range) -> Tensor:
    """A view (batch, words - band.start, len(band), ...) of `values[b, i + offset]`, which is zero past the end."""
    padding = values.new_zeros(len(values), len(band) - 1, *values.shape[2:])
    return torch.cat([values[:, band.start :], padding], dim=1).unfold(1, len(band), 1).movedim(-1, 2)
