"""How a network sees the columns of a table."""

import torch
from torch import Tensor, nn

from predlearn.data.features import Features
from predlearn.hypotheses.far_values import Bulk
from predlearn.hypotheses.recipe import Recipe

_CLIP = 3.0
#: Wide tables get fewer bins, so that all of them together stay under this number.
_ALL_BINS = 512
#: At full size, a column's many bins would drown out its z-score.
_BIN_SIZE = 0.35
_QUANTILE_ROWS, _BLOCK_ROWS = 50_000, 512
#: The fewest bins of a column with far values, whose z-score tells the others hardly apart.
_FAR_BINS = 16


class TableInputs(nn.Module):
    """Maps features (n, d) to z-scores, bins, one-hot levels and, last, rows of an embedding.

    Bins and levels are centred on the training rows, and an unseen level is that centre.
    """

    number: Tensor
    center: Tensor
    scale: Tensor
    binned: Tensor
    bin_low: Tensor
    bin_width: Tensor
    bin_center: Tensor
    coded: Tensor
    level: Tensor
    share: Tensor
    embedded: Tensor
    #: Each embedded column's first row in the embedding, which stands for an unseen level.
    first_row: Tensor
    row_share: Tensor

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.recipe = recipe
        for name in TableInputs.__annotations__:
            self.register_buffer(name, torch.zeros(0))

    @property
    def source(self) -> Tensor:
        """The feature behind each input that is not an embedding's row."""
        return torch.cat([self.number, self.binned, self.coded])

    @property
    def lookups(self) -> int:
        """How many of the inputs, the last ones, stand for rows of the embedding."""
        return len(self.embedded)

    @property
    def row_source(self) -> Tensor:
        """The feature behind each row of the embedding."""
        sizes = self.first_row.diff(append=torch.tensor([len(self.row_share)]))
        return self.embedded.repeat_interleave(sizes)

    def dense_part(self, features: Features) -> Features:
        """The features that ``learn`` is to see."""
        return features

    def learn(self, features: Features, bulk: Bulk) -> None:
        """Take scales, bin edges and shares of levels from the training rows."""
        x, weight = features.x.flatten(1), features.weight
        levels = torch.tensor([column.levels for column in features.columns], dtype=torch.long)
        self.number = (levels == 0).nonzero()[:, 0]
        self.center, self.scale = features.mean[self.number], features.scale[self.number]
        # What never varied in training has untrained weights, so it must not reach them.
        self.scale = self.scale.masked_fill(features.deviation[self.number] == 0, torch.inf)
        self._learn_bins(x, weight, bulk)

        many = levels > (self.recipe.embed_above or torch.inf)
        few = ((levels > 0) & ~many).nonzero()[:, 0]
        self.embedded = many.nonzero()[:, 0]

        def shares(columns: Tensor, unseen: int) -> Tensor:
            counts = [
                (x[:, j].long() + unseen).bincount(weight, int(levels[j]) + unseen) for j in columns
            ]
            return torch.cat([weight[:0], *counts])

        self.coded = few.repeat_interleave(levels[few])
        self.level = torch.cat([few[:0], *(torch.arange(count) for count in levels[few].tolist())])
        self.share, self.row_share = shares(few, 0), shares(self.embedded, 1)
        sizes = levels[self.embedded] + 1
        self.first_row = sizes.cumsum(0) - sizes

    def _learn_bins(self, x: Tensor, weight: Tensor, bulk: Bulk) -> None:
        bins = min(self.recipe.bins, _ALL_BINS // max(1, len(self.number)))
        if len(x) > _QUANTILE_ROWS:
            rows = torch.randperm(len(x), generator=torch.Generator().manual_seed(0))
            x, weight = x[rows[:_QUANTILE_ROWS]], weight[rows[:_QUANTILE_ROWS]]
        weight = weight / weight.sum()
        empty = weight[:0]
        parts = [(self.number[:0], empty, empty)]
        counts = torch.where(bulk.has_far, max(bins, _FAR_BINS), bins)
        for column in self.number[counts[self.number] > 1].tolist():
            edges = _bin_edges(x[:, column].double(), weight, int(counts[column]))
            # The outermost bin of ordinary values must not stretch to the far ones.
            ends = torch.stack([bulk.low[column], bulk.high[column]])
            edges = torch.cat([edges, ends]).unique() if bulk.has_far[column] else edges
            if len(edges) > 2:
                parts.append((torch.full((len(edges) - 1,), column), edges[:-1], edges.diff()))
        self.binned, self.bin_low, self.bin_width = map(torch.cat, zip(*parts, strict=True))
        blocks = zip(x.T.contiguous().split(_BLOCK_ROWS, 1), weight.split(_BLOCK_ROWS), strict=True)
        means = [self._filled(own.double()) @ part for own, part in blocks]
        self.bin_center = torch.stack(means).sum(0)

    def _filled(self, columns: Tensor) -> Tensor:
        """The share (bins, n) of each bin that lies below the values of ``columns`` (d, n)."""
        values = columns.index_select(0, self.binned)
        share = values.sub_(self.bin_low[:, None]).div_(self.bin_width[:, None])
        if not share.requires_grad:
            return share.clamp_(0, 1)
        # A value on an edge gets the slope of the bin above. clamp would give it both, or neither.
        return torch.where((share >= 0) & (share < 1), share, share.detach().clamp(0, 1))

    def forward(self, x: Tensor) -> Tensor:
        # Whole columns are copied far faster than single entries of rows.
        columns = x.flatten(1).double().T.contiguous()
        z = columns.index_select(0, self.number).sub_(self.center[:, None]) / self.scale[:, None]
        parts = [squeezed(z) if self.recipe.clip else z]
        if self.binned.numel():
            parts.append(self._filled(columns).sub_(self.bin_center[:, None]).mul_(_BIN_SIZE))
        if self.coded.numel():
            code = columns[self.coded]
            hot = (code == self.level[:, None]).double() - self.share[:, None]
            parts.append(hot * (code >= 0))
        if self.embedded.numel():
            parts.append(columns[self.embedded] + 1 + self.first_row[:, None])
        return torch.cat(parts).T


def squeezed(z: Tensor) -> Tensor:
    """z-scores, pressed smoothly into a bounded range."""
    z = z.clamp(-1e9, 1e9)
    return z * (1 + (z / _CLIP).square()).rsqrt()


def _bin_edges(values: Tensor, weight: Tensor, bins: int) -> Tensor:
    """Weighted quantiles; or every distinct value, if there are no more of them than edges."""
    distinct, place = values.unique(return_inverse=True)
    if len(distinct) <= bins + 1:
        return distinct
    mass = place.bincount(weight).cumsum(0)
    # The shift keeps rounding in the weights from deciding between two values.
    inner = torch.searchsorted(mass, torch.arange(1, bins, dtype=mass.dtype) / bins - 1e-9)
    return torch.cat([distinct[:1], distinct[inner], distinct[-1:]]).unique()
