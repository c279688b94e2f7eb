"""Upsampling and a mesh convolution as one dense and one sparse product.

A convolution is the sum over taps l of S_l U x W_l, where U upsamples and S_l picks neighbours. Written
plainly it copies every vertex's neighbours, then multiplies. Here x W_l comes first, on the coarse mesh
with half the vertices, and the fixed matrix [S_1 U ... S_L U] then sums rows without copying any.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from scipy import sparse
from torch import Tensor, nn
from torch.nn.functional import embedding_bag


class MeshConvolution(nn.Module):
    """`taps` are (vertices out, vertices in). With the batch last, neither product needs a transpose."""

    def __init__(self, taps: Sequence[sparse.csr_array], channels_in: int, channels_out: int) -> None:
        super().__init__()
        bound = math.sqrt(3 / (len(taps) * channels_in))
        self.weight = nn.Parameter(torch.empty(channels_out, len(taps), channels_in).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(channels_out, 1, 1))
        one_channel = sparse.hstack(taps, format="csr")
        all_channels = sparse.block_diag([one_channel] * channels_out, format="csr")
        self.one_channel = _RowSums(one_channel)
        self.all_channels, self.transposed = _RowSums(all_channels), _RowSums(all_channels.T.tocsr())

    def forward(
        self, features: Float[Tensor, "channels_in coarse batch"]
    ) -> Float[Tensor, "channels_out fine batch"]:
        channels, batch = len(self.weight), features.shape[-1]
        products = self.weight.flatten(0, 1) @ features.flatten(1)
        if torch.compiler.is_exporting():
            return self.one_channel.gathered(products.view(channels, -1, batch)) + self.bias
        sums = _SparseProduct.apply(products.view(-1, batch), self.all_channels, self.transposed)
        return sums.view(channels, -1, batch) + self.bias


class _RowSums(nn.Module):
    """A fixed sparse matrix. Its product is an embedding bag, which is quick on every device."""

    columns: Tensor
    starts: Tensor
    values: Tensor

    def __init__(self, matrix: sparse.csr_array) -> None:
        super().__init__()
        self.register_buffer("columns", torch.tensor(matrix.indices, dtype=torch.int32), persistent=False)
        self.register_buffer("starts", torch.tensor(matrix.indptr, dtype=torch.int32), persistent=False)
        self.register_buffer("values", torch.tensor(matrix.data, dtype=torch.float32), persistent=False)
        self.longest_row = int(np.diff(matrix.indptr).max())

    def forward(self, rows: Float[Tensor, "columns batch"]) -> Float[Tensor, "rows batch"]:
        return embedding_bag(
            self.columns,
            rows.contiguous(),
            self.starts,
            mode="sum",
            per_sample_weights=self.values,
            include_last_offset=True,
        )

    def gathered(self, rows: Float[Tensor, "channels columns batch"]) -> Float[Tensor, "channels rows batch"]:
        """The same product for ONNX, in which an embedding bag would be a loop over the rows."""
        entries = self.starts[:-1, None] + torch.arange(self.longest_row)
        is_used = entries < self.starts[1:, None]
        entries = entries * is_used
        return (rows[:, self.columns[entries].long()] * (self.values[entries] * is_used)[..., None]).sum(2)


class _SparseProduct(torch.autograd.Function):
    """The gradient is the product with the stored transpose, so nothing is scattered or sorted."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, matrix: _RowSums, transposed: _RowSums) -> Tensor:
        ctx.transposed = transposed
        return matrix(rows.detach())

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.transposed(gradient), None, None
