"""Matrix products and convolutions modulo 2^64, as one loop that makes no columns.

Each of the three tensors is read as a batch of matrices through tables of offsets: entry (b, i, j) lies at
batches[b] + rows[i] + columns[j]. So a transposed matrix, or the windows of an image, are only other tables.
"""

import functools
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mylib.compiled import lanes
from mylib.compiled.loops import compiled, unsigned
from mylib.protocols.shares import extent
from mylib.ring.convolution import Convolution

_TERMS = 256  # of the sum, at a time: that many rows of lanes fit the first cache
_WORK_FOR_A_THREAD = 10**7  # multiplications
_ONE_PASS_FROM = 2**12  # elements. With fewer, torch's two passes take less time than the way into a loop.

Dims = tuple[tuple[int, int], ...]  # the size and stride of each of some dimensions


@compiled
def _multiply(x: Any, y: Any, out: Any) -> None:
    """out += x @ y, two rows and WIDTH columns at a time. The sums of more would not fit AVX2's registers."""
    (x_words, x_batches, x_rows, x_columns), (y_words, y_batches, y_rows, y_columns) = x, y
    out_words, out_batches, out_rows, out_columns = out
    panel, tile = np.zeros((_TERMS, lanes.WIDTH), np.uint64), np.empty((2, lanes.WIDTH), np.uint64)
    last = len(x_rows) - 1
    for b in range(len(x_batches)):
        for k0 in range(0, len(y_rows), _TERMS):
            terms = min(_TERMS, len(y_rows) - k0)
            steps = x_columns[k0 : k0 + terms]
            for j0 in range(0, len(y_columns), lanes.WIDTH):
                width = min(lanes.WIDTH, len(y_columns) - j0)
                sources, targets = y_columns[j0 : j0 + width], out_columns[j0 : j0 + width]
                for k in range(terms):
                    start = y_batches[b] + y_rows[k0 + k]
                    for j in range(width):
                        panel[k, j] = y_words[start + sources[j]]
                for i0 in range(0, last + 1, 2):
                    x0, x1 = x_batches[b] + x_rows[i0], x_batches[b] + x_rows[min(i0 + 1, last)]
                    sums0 = sums1 = lanes.zeros()
                    for k in range(terms):
                        sums0 = lanes.add_product(sums0, x_words[x0 + steps[k]], panel, k)
                        sums1 = lanes.add_product(sums1, x_words[x1 + steps[k]], panel, k)
                    lanes.store(tile, 0, sums0)
                    lanes.store(tile, 1, sums1)
                    for i in range(min(2, last + 1 - i0)):
                        start = out_batches[b] + out_rows[i0 + i]
                        for j in range(width):
                            out_words[start + targets[j]] += tile[i, j]


class _Matrices(NamedTuple):
    """A tensor, and which of its elements are the batches, rows and columns."""

    tensor: Tensor
    batches: Dims
    rows: Dims
    columns: Dims

    def transposed(self) -> "_Matrices":
        return self._replace(rows=self.columns, columns=self.rows)

    def tables(self) -> tuple[np.ndarray, ...]:
        words = unsigned(self.tensor.as_strided([extent(self.tensor.shape, self.tensor.stride())], [1]))
        return words, _offsets(self.batches), _offsets(self.rows), _offsets(self.columns)


@functools.lru_cache(maxsize=128)
def _offsets(dims: Dims) -> np.ndarray:
    """Unsigned, or numba would test each for a negative index."""
    steps = [np.arange(size, dtype=np.uint64) * np.uint64(stride) for size, stride in dims]
    return functools.reduce(np.add.outer, steps, np.zeros((), np.uint64)).ravel()


def _count(dims: Dims) -> int:
    return math.prod(size for size, _ in dims)


def _dims(x: Tensor) -> Dims:
    return tuple(zip(x.shape, x.stride(), strict=True))


def _product(x: _Matrices, y: _Matrices, out: _Matrices, may_overlap: bool = False) -> None:
    def effort(rows: int, columns: int) -> int:
        """Whole tiles are worked out. Copying a row into the panel costs about as much as using it eight times."""
        return (rows + rows % 2 + 8) * -(-columns // lanes.WIDTH)

    M, K, N = _count(x.rows), _count(y.rows), _count(y.columns)
    if effort(N, M) < effort(M, N):
        x, y, out, M, N = y.transposed(), x.transposed(), out.transposed(), N, M
    left, right, result = x.tables(), y.tables(), out.tables()
    threads = (
        1 if may_overlap else min(torch.get_num_threads(), M // 16, len(left[1]) * M * K * N // _WORK_FOR_A_THREAD)
    )
    if threads < 2:
        return _multiply(left, right, result)

    def by_rows(tables: tuple[np.ndarray, ...]) -> list[tuple[np.ndarray, ...]]:
        return [(*tables[:2], rows, tables[3]) for rows in np.array_split(tables[2], threads)]

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(_multiply, by_rows(left), [right] * threads, by_rows(result)))
    return None


@compiled
def _two_products(x: Any, y: Any, other_x: Any, other_y: Any, out: Any) -> None:
    """Of matrices. The y's may have a single column, which then serves for all."""
    for i in range(len(out)):
        a, b, c, d, row = x[i], y[i], other_x[i], other_y[i], out[i]
        if len(b) == 1:
            first, second = b[0], d[0]
            for j in range(len(row)):
                row[j] = a[j] * first + c[j] * second
        else:
            for j in range(len(row)):
                row[j] = a[j] * b[j] + c[j] * d[j]


def two_products(x: Tensor, y: Tensor, other_x: Tensor, other_y: Tensor) -> Tensor:
    """Where y is as large as x, or is constant along x's last dimensions, as a scale for each channel is."""
    if x.numel() < _ONE_PASS_FROM or y.dim() > x.dim() or not (x.is_contiguous() and other_x.is_contiguous()):
        return NotImplemented
    sizes, rows, columns = (1,) * (x.dim() - y.dim()) + y.shape, 1, x.numel()
    if sizes != x.shape:
        outer = max((dim + 1 for dim, size in enumerate(sizes) if size != 1), default=0)
        rows, columns = x.shape[:outer].numel(), 1
        if x.numel() < 16 * rows or any(size not in (1, full) for size, full in zip(sizes, x.shape, strict=True)):
            return NotImplemented
        y, other_y = (z.expand(*x.shape[:outer], *sizes[outer:]) for z in (y, other_y))
    out = x.new_empty(x.shape)
    _two_products(
        *(unsigned(z, rows, n) for z, n in [(x, -1), (y, columns), (other_x, -1), (other_y, columns), (out, -1)])
    )
    return out


@compiled
def _dot_products(x: Any, y: Any, out: Any) -> None:
    for i in range(len(out)):
        total = np.uint64(0)
        for k in range(x.shape[1]):
            total += x[i, k] * y[i, k]
        out[i] = total


def matmul(x: Tensor, y: Tensor) -> Tensor:
    rows, columns = x.shape[-2] if x.dim() > 1 else 1, y.shape[-1] if y.dim() > 1 else 1
    if rows == columns == 1 and x.dim() > 2 and x.shape == (*y.shape[:-2], *y.shape[:-3:-1]):
        out = x.new_empty(*x.shape[:-1], 1)
        _dot_products(*(unsigned(z, out.numel(), x.shape[-1]) for z in (x, y)), unsigned(out))
        return out
    if max(rows, columns) < 4 or x.shape[-1] != y.shape[-min(2, y.dim())]:  # most of each tile would be wasted
        return NotImplemented
    if x.dim() == y.dim() == 2 and rows == 1:  # one token's row uses each weight once, so a panel never pays
        return torch.mv(y.T, x[0])[None]
    if y.dim() == 1:
        return matmul(x, y[:, None]).squeeze(-1)
    if x.dim() == 1:
        return matmul(x[None], y).squeeze(-2)
    batch = x.shape[:-2] if x.shape[:-2] == y.shape[:-2] else np.broadcast_shapes(x.shape[:-2], y.shape[:-2])
    out = x.new_zeros(*batch, x.shape[-2], y.shape[-1])

    def matrices(z: Tensor) -> _Matrices:
        dims = _dims(z.expand(*batch, -1, -1))
        return _Matrices(z, dims[:-2], dims[-2:-1], dims[-1:])

    _product(matrices(x), matrices(y), matrices(out))
    return out


def convolve(x: Tensor, weight: Tensor, settings: Sequence[Any]) -> Tensor:
    """A transposed convolution reads the same windows, but of its result."""
    geometry = Convolution(x.shape, weight.shape, settings)
    (kernel, dilation, padding, stride), G = geometry.window, geometry.groups

    def grouped(channels: tuple[int, int]) -> tuple[Dims, Dims]:
        size, step = channels
        return ((G, size // G * step),), ((size // G, step),)

    def positions(z: Tensor) -> _Matrices:
        """(G, N·P, channels)."""
        examples, channels, *grid = _dims(z)
        groups, in_group = grouped(channels)
        return _Matrices(z, groups, (examples, *grid), in_group)

    def windows(z: Tensor) -> _Matrices:
        """(G, N·P, channels · K), of a padded tensor."""
        (examples, channels), steps = _dims(z)[:2], z.stride()[2:]
        groups, in_group = grouped(channels)
        grid = zip(geometry.grid, (step * jump for step, jump in zip(steps, stride, strict=True)), strict=True)
        taps = zip(kernel, (step * jump for step, jump in zip(steps, dilation, strict=True)), strict=True)
        return _Matrices(z, groups, (examples, *grid), (*in_group, *taps))

    kernels = _Matrices(weight, *grouped(_dims(weight)[0]), _dims(weight)[1:])
    sides = [side for size in padding[::-1] for side in (size, size)]
    if not geometry.transposed:
        out = x.new_zeros(geometry.shape)
        padded = F.pad(x, sides) if any(sides) else x
        _product(windows(padded), kernels.transposed(), positions(out))
        return out
    sizes = zip(geometry.shape[2:], padding, strict=True)
    padded = x.new_zeros(*geometry.shape[:2], *(size + 2 * side for size, side in sizes))
    _product(positions(x), kernels, windows(padded), may_overlap=True)
    return F.pad(padded, [-side for side in sides]) if any(sides) else padded
