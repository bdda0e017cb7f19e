"""Operators that reduce along dimensions."""

import functools
from typing import Any

import torch
from torch import Tensor

from mylib.fixed.arithmetic import add, summing_map
from mylib.fixed.number import Fixed
from mylib.fixed.reductions import Dims, Reduction, Softmax
from mylib.functions import operators
from mylib.secret.dispatch import aten, composition, rule
from mylib.secret.results import typed
from mylib.secret.rewritten import scan
from mylib.secret.tensor import on_tensors


def summable(x: Tensor, dtype: torch.dtype | None) -> Tensor:
    return x if dtype is None and x.is_floating_point() else x.to(dtype or torch.int64)


@composition(aten.sum)
def sum_(x: Tensor, dim: Dims = None, keepdim: bool = False, dtype: torch.dtype | None = None) -> Tensor:
    over = Reduction(x.shape, dim, keepdim)
    return on_tensors(lambda value: over.finish(over.sum(value)))(summable(x, dtype))


@composition(aten.cumsum)
def cumsum(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    return on_tensors(lambda value: summing_map(lambda part: part.cumsum(dim), value))(summable(x, dtype))


@composition(aten.cumprod)
def cumprod(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Tensor:
    return scan(lambda earlier, later: [earlier[0] * later[0]], dim, summable(x, dtype))[0]


def _running_extreme(wins: Any, x: Tensor, dim: int) -> tuple[Tensor, ...]:
    """The last of equals wins, as in torch."""

    def better(earlier: list[Tensor], later: list[Tensor]) -> list[Tensor]:
        later_wins = wins(later[0], earlier[0])
        return [torch.where(later_wins, new, old) for new, old in zip(later, earlier, strict=True)]

    return tuple(scan(better, dim, x, torch.ones(x.shape, dtype=torch.int64, device=x.device).cumsum(dim) - 1))


composition(aten.cummax)(functools.partial(_running_extreme, torch.ge))
composition(aten.cummin)(functools.partial(_running_extreme, torch.le))


@composition(aten.prod)
def prod(x: Tensor, dim: int | None = None, keepdim: bool = False, dtype: torch.dtype | None = None) -> Tensor:
    factors = x.flatten() if dim is None else torch.atleast_1d(x.movedim(dim, 0))
    factors = summable(factors if len(factors) else factors.new_ones(1, *factors.shape[1:]), dtype)
    while half := len(factors) // 2:
        factors = torch.cat([factors[:half] * factors[half : 2 * half], factors[2 * half :]])
    return factors.reshape(Reduction(x.shape, dim, keepdim).shape).clone()


@composition(aten.mean)
def mean(x: Tensor, dim: Dims = None, keepdim: bool = False, dtype: torch.dtype | None = None) -> Tensor:
    over = Reduction(x.shape, dim, keepdim)
    return on_tensors(lambda value: over.finish(over.mean(value)))(summable(x, dtype))


@composition(aten._linalg_svd)
def svd(*args: Any, **kwargs: Any) -> Tensor:
    raise NotImplementedError("singular values, which the matrix norms 'nuc' and ±2 need, have no rule. Use 'fro'.")


def _count(flags: Tensor, dim: Dims, keepdim: bool) -> Tensor:
    """To `sum`, an empty list means all the dimensions. To `any` and `all`, it means none."""
    return flags.long() if dim == [] else sum_(flags, dim, keepdim)


@composition(aten.any)
def any_(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return _count(x.bool(), dim, keepdim) > 0


@composition(aten.all)
def all_(x: Tensor, dim: Dims = None, keepdim: bool = False) -> Tensor:
    return _count(x.logical_not(), dim, keepdim) <= 0


def _register_extreme(name: str, sign: int) -> None:
    """The smallest of x is the largest of −x."""

    def extreme(x: Fixed, dim: Dims, keepdim: bool, with_index: bool) -> list[Fixed]:
        over = Reduction(x.shape, dim, keepdim)
        value, *index = map(over.finish, over.largest(x.times_integer(sign), with_index))
        return [value.times_integer(sign), *(typed(item, torch.int64) for item in index)]

    operator = getattr(aten, name)
    rule(operator.default, getattr(aten, f"a{name}"))(lambda x, dim=None, keep=False: extreme(x, dim, keep, False)[0])
    rule(operator.dim)(lambda x, dim, keep=False: extreme(x, dim, keep, True))
    rule(getattr(aten, f"arg{name}"))(lambda x, dim=None, keep=False: extreme(x, dim, keep, True)[1])


_register_extreme("max", 1)
_register_extreme("min", -1)


@rule(aten._softmax, aten._safe_softmax)  # they differ only in rows of −inf: see infinity.py
def softmax(x: Fixed, dim: int, half_to_float: Any = None, dtype: Any = None) -> Fixed:
    return x if 0 in x.shape else Softmax(x, Reduction(x.shape, dim, True)).probabilities()


@rule(aten._log_softmax)
def log_softmax(x: Fixed, dim: int, half_to_float: bool) -> Fixed:
    return x if 0 in x.shape else Softmax(x, Reduction(x.shape, dim, True)).log_probabilities()


@rule(operators.log_and_softmax)
def log_and_softmax(x: Fixed, dim: int) -> tuple[Fixed, Fixed]:
    if 0 in x.shape:
        return x, x
    parts = Softmax(x, Reduction(x.shape, dim, True))
    return parts.log_probabilities(), parts.probabilities()


@rule(aten.logsumexp)
def logsumexp(x: Fixed, dim: Dims, keepdim: bool = False) -> Fixed:
    over = Reduction(x.shape, dim, keepdim)
    parts = Softmax(x, over)
    return over.finish(add(parts.peak, parts.log_total()))
