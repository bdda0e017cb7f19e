"""Operators that only move, copy or add up elements. They act share by share, and send nothing."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mylib import sliding
from mylib.errors import SecrecyError
from mylib.fixed.arithmetic import align, summing_map
from mylib.fixed.number import Fixed
from mylib.fixed.public import Operand
from mylib.secret.dispatch import aten, composition, leaves, rule
from mylib.secret.operands import admitted


def share_by_share(
    operator: Any, *args: Any, linear_in: Sequence[int] = (0,), sums: bool = False, **kwargs: Any
) -> Fixed:
    """Runs an operator that is linear in the arguments at the positions `linear_in`. All the others must be public.

    `sums` says that it adds elements up and does not just move them, so that its result may overflow.
    """
    others = [argument for position, argument in enumerate(args) if position not in linear_in]
    if any(isinstance(argument, Fixed) for argument in leaves([*others, *kwargs.values()])):
        raise SecrecyError(
            "this index or mask must be public. A secret mask works in torch.where and masked_fill; a secret index in "
            "gather, index_select, index_add, scatter_add and embedding."
        )

    def on_parts(*parts: Tensor) -> Tensor:
        given = dict(zip(linear_in, parts, strict=True))
        return operator(*(given.get(position, argument) for position, argument in enumerate(args)), **kwargs)

    operands = [args[position] for position in linear_in]
    if sums:
        return summing_map(on_parts, *operands)
    first, *rest = align(operands)
    return first.map(on_parts, *rest)


def _register(names: str, linear_in: Sequence[int] = (0,), sums: bool = False) -> None:
    for operator in (getattr(aten, name) for name in names.split()):
        rule(operator)(functools.partial(share_by_share, operator, linear_in=linear_in, sums=sums))


_register("neg flip roll repeat tril triu diag_embed masked_select pixel_shuffle pixel_unshuffle")
_register("slice_backward select_backward diagonal_backward")
_register("reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d")
_register("slice_scatter select_scatter diagonal_scatter as_strided_scatter", linear_in=(0, 1))
_register("index_copy", linear_in=(0, 3))
_register("trace", sums=True)


@rule(aten.clone, aten.lift_fresh_copy)
def clone(x: Fixed, memory_format: Any = None) -> Fixed:
    return x.map(torch.clone)


composition(aten._unsafe_view)(lambda x, shape: x._view(aten.view.default, shape))


@composition(aten.view.dtype)
def reinterpret(x: Tensor, dtype: torch.dtype) -> Tensor:
    raise NotImplementedError("a secret's bits cannot be read as another dtype. Convert it with .to(dtype).")


composition(aten.view_as_complex)(lambda x: admitted(torch.complex64))
composition(aten._sparse_addmm)(torch.addmm)  # by now the sparse matrix is dense


@composition(aten.slice_inverse, aten.polygamma_)
def refuse(*args: Any, **kwargs: Any) -> Tensor:
    """The general ways to run a view, and an operator in place, do not fit these two."""
    raise NotImplementedError("there is no rule for this on secret shares. Write it with other operators.")


@composition(aten.convolution_backward.default)
def of_an_empty_batch(grad: Tensor, x: Tensor, weight: Tensor, bias_shape: Any, *settings: Any) -> Any:
    if grad.numel():
        return NotImplemented
    shapes = x.shape, weight.shape, grad.shape[1:2]
    return [grad.new_zeros(shape) if wanted else None for shape, wanted in zip(shapes, settings[-1], strict=True)]


@composition(aten.unsafe_split.Tensor)
def unsafe_split(x: Tensor, size: int, dim: int = 0) -> list[Tensor]:
    return [piece.clone() for piece in x.split(size, dim)]


def _joined(join: Any, tensors: list[Operand], dim: int = 0) -> Fixed:
    first, *rest = align(tensors)
    return first.map(lambda *parts: join(parts, dim), *rest)


rule(aten.cat)(functools.partial(_joined, torch.cat))
rule(aten.stack)(functools.partial(_joined, torch.stack))


@rule(aten.constant_pad_nd)
def pad(x: Fixed, sides: Sequence[int], value: float = 0) -> Fixed:
    x, filler = align([x, value if x.bits else int(value)])
    inside = F.pad(torch.ones(x.shape, dtype=torch.bool, device=x.context.device), sides)
    return x.map(lambda part, fill: torch.where(inside, F.pad(part, sides), fill), filler)


@rule(aten.unfold_backward)
def unfold_backward(grad: Fixed, shape: Sequence[int], dim: int, size: int, step: int) -> Fixed:
    return summing_map(lambda part: aten.unfold_backward(part, shape, dim, size, step), grad)


def _pad_backward(mode: str) -> Any:
    def backward(grad: Tensor, x: Tensor, sides: Sequence[int]) -> Tensor:
        index = F.pad(torch.arange(x.numel(), device=x.device).reshape(x.shape), sides, mode)
        return grad.new_zeros(x.numel()).index_add(0, index.flatten(), grad.flatten()).reshape(x.shape)

    return backward


for _name, _mode in (("reflection", "reflect"), ("replication", "replicate")):
    composition(*(getattr(aten, f"{_name}_pad{dims}d_backward") for dims in (1, 2, 3)))(_pad_backward(_mode))


# F.unfold and F.fold refuse int64, and sliding.py's do not.


@rule(aten.im2col)
def unfold(x: Fixed, *settings: list[int]) -> Fixed:
    if len(x.shape) not in (3, 4):
        raise RuntimeError(f"unfold needs an input (N, C, H, W) or (C, H, W); got shape {tuple(x.shape)}.")
    return x.map(lambda part: sliding.unfold(part, *settings).flatten(-2).flatten(-4, -2))


@rule(aten.col2im)
def fold(x: Fixed, size: list[int], *settings: list[int]) -> Fixed:
    window = sliding.unfold(torch.empty(size, device="meta"), *settings).shape  # (kH, kW, H', W')
    return summing_map(
        lambda part: sliding.fold(part.unflatten(-1, window[2:]).unflatten(-3, (-1, *window[:2])), size, *settings), x
    )
