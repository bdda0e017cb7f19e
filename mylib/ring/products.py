"""Bilinear maps, exact modulo 2^64."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from mylib.ring import limbs
from mylib.ring.convolution import Convolution
from mylib.ring.twins import Kernel

_LIMBS_PAY_FROM = 50_000  # multiplications; below this, cutting the limbs costs more than it saves
_REUSE_NEEDED = 3  # multiplications for each element read or written, for the same reason


class Bilinear(NamedTuple):
    """A map that is linear in each of two tensors. It is a name and integers, so it can be sent to a dealer."""

    name: str  # "mul", "matmul" or "convolution"
    settings: tuple[Any, ...] = ()  # for a convolution: stride, padding, dilation, transposed, output padding, groups

    def __call__(self, x: Tensor, y: Tensor) -> Tensor:
        """The map on int64 tensors, modulo 2^64."""
        if self.name == "convolution":
            return convolve(x, y, self.settings)
        return matmul(x, y) if self.name == "matmul" else x * y  # int64 wraps round by itself

    def of_two(self, x: Tensor, y: Tensor, other_x: Tensor, other_y: Tensor) -> Tensor:
        """The map of one pair plus that of another with the same shapes, as in a party's share of a product."""
        if self.name == "mul":
            return two_products(x, y, other_x, other_y)
        return self(x, y).add_(self(other_x, other_y))

    def is_heavy(self, x: Tensor, y: Tensor) -> bool:
        """Whether there are enough multiplications to pay for cutting limbs. It depends on the shapes alone."""
        if self.name != "matmul":
            return self.name == "convolution"
        rows, columns = x.shape[-2] if x.dim() > 1 else 1, y.shape[-1] if y.dim() > 1 else 1
        work = max(x.numel() * columns, y.numel() * rows)
        outputs = work // max(1, x.shape[-1])
        return work >= max(_LIMBS_PAY_FROM, _REUSE_NEEDED * (x.numel() + y.numel() + outputs))

    def on_limbs(self, x_limbs: Tensor, y_limbs: Tensor) -> Tensor:
        """A matmul or a convolution as int64, from its operands' limbs."""
        if self.name == "matmul":
            return limbs.matmul(x_limbs, y_limbs)
        return Convolution(x_limbs.shape[1:], y_limbs.shape[1:], self.settings)(x_limbs, y_limbs)

    def shape(self, x: Tensor, y: Tensor) -> torch.Size:
        """The result's shape, without the work."""
        if self.name == "convolution":
            return Convolution(x.shape, y.shape, self.settings).shape
        if self.name == "mul":
            return torch.broadcast_tensors(x, y)[0].shape
        no_terms = (*y.shape[:-2], 0, y.shape[-1]) if y.dim() > 1 else (0,)
        return (torch.empty(*x.shape[:-1], 0) @ torch.empty(no_terms)).shape

    def on_floats(self, x: Tensor, y: Tensor) -> Tensor:
        """The map as torch computes it."""
        if self.name == "convolution":
            return torch.convolution(x, y, None, *self.settings)
        return x @ y if self.name == "matmul" else x * y


MUL, MATMUL = Bilinear("mul"), Bilinear("matmul")


@Kernel
def two_products(x: Tensor, y: Tensor, other_x: Tensor, other_y: Tensor) -> Tensor:
    return (x * y).addcmul_(other_x, other_y)


@Kernel
def matmul(x: Tensor, y: Tensor) -> Tensor:
    """x @ y modulo 2^64."""
    if min(x.dim(), y.dim()) > 1 and x.shape[-2] == y.shape[-1] == 1:
        return (x * y.mT).sum(-1, keepdim=True)  # torch is slow at a batch of dot products
    if MATMUL.is_heavy(x, y) or not x.is_cpu:
        return MATMUL.on_limbs(limbs.cut(x), limbs.cut(y))
    return x @ y


@Kernel
def convolve(x: Tensor, weight: Tensor, settings: tuple[Any, ...]) -> Tensor:
    """torch.convolution modulo 2^64, without a bias."""
    return Bilinear("convolution", settings).on_limbs(limbs.cut(x), limbs.cut(weight))
