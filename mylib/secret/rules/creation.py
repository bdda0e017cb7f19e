"""Making, converting and overwriting tensors."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mylib.fixed import randomness
from mylib.fixed.public import constant
from mylib.fixed.range_check import require_domain
from mylib.protocols.shares import extent
from mylib.secret.dispatch import aten, composition, writable
from mylib.secret.outlines import strides_of_copy
from mylib.secret.results import cast, typed
from mylib.secret.tensor import SecretTensor, on_tensors, wrap
from mylib.secret.torch_internals import in_recomputation, prims


def _stand_in(x: SecretTensor) -> Tensor:
    """A plain tensor of x's shape and dtype, for operators that look at nothing else."""
    return torch.empty((), dtype=x.dtype, device=x.device).expand(x.shape)


def _filled(operator: Any, x: SecretTensor, *args: Any, **kwargs: Any) -> Tensor:
    """zeros_like and the like give a secret tensor, so that secrets can be written into it."""
    plain, value = operator(_stand_in(x), *args, **kwargs), x._value
    if plain.is_meta:
        return plain
    bits = max(value.kept_bits, value.context.frac_bits) if plain.is_floating_point() else 0
    corner = constant(plain[(slice(1),) * plain.dim()], value.context, bits)  # the others are the same
    result = typed(corner.map(lambda part: part.expand(plain.shape)), plain.dtype)
    result.record.blank = True
    return wrap(result, x.session)


for _operator in (aten.zeros_like, aten.ones_like, aten.full_like, aten.new_zeros, aten.new_ones, aten.new_full):
    composition(_operator)(functools.partial(_filled, _operator))
composition(aten.empty_like)(functools.partial(_filled, aten.zeros_like))
composition(aten.new_empty)(functools.partial(_filled, aten.new_zeros))


@composition(aten.new_empty_strided)
def new_empty_strided(x: SecretTensor, shape: Sequence[int], strides: Sequence[int], **kwargs: Any) -> Tensor:
    words: Any = x.new_zeros(extent(tuple(shape), tuple(strides)), **kwargs)
    return words._view(aten.as_strided.default, shape, strides)


def _require_fresh_draw(generator: Any, *parameters: Any) -> None:
    if generator is not None or any(isinstance(parameter, SecretTensor) for parameter in parameters):
        raise NotImplementedError("on shares, random numbers take neither a generator nor secret parameters.")
    if in_recomputation():
        raise NotImplementedError(
            "on shares, torch.utils.checkpoint cannot draw the same random numbers again, so the gradient would be "
            "wrong. Move dropout out of the checkpointed function."
        )


def _random(operator: Any, x: SecretTensor, *args: Any, generator: Any = None, **kwargs: Any) -> Tensor:
    """Randomness drawn for a secret, such as dropout's, is public. It comes from a stream that all parties share."""
    _require_fresh_draw(generator, *args)
    stream = torch.Generator().manual_seed(int(x._value.context.public_randomness.draw(())))
    plain = torch.empty_strided(x.shape, strides_of_copy(x), dtype=kwargs.get("dtype") or x.dtype, device="cpu")
    return operator(plain, *args, generator=stream).to(x.device)


def _random_in_place(operator: Any, x: SecretTensor, *args: Any, **kwargs: Any) -> Tensor:
    return writable(x)._overwrite(_random(operator, x, *args, **kwargs))


composition(aten.rand_like)(functools.partial(_random, aten.uniform_))
composition(aten.randn_like)(functools.partial(_random, aten.normal_))
composition(aten.randint_like)(functools.partial(_random, aten.random_))
for _operator in (aten.bernoulli_, aten.uniform_, aten.normal_, aten.random_, aten.exponential_, aten.geometric_):
    composition(_operator)(functools.partial(_random_in_place, _operator))


@composition(aten.multinomial)
def multinomial(weights: Tensor, count: int, replacement: bool = False, generator: Any = None) -> Tensor:
    """Unlike those above, this draw is secret: with a public one, the index would tell where the weights lie."""
    _require_fresh_draw(generator)
    even = torch.ones(weights.shape, dtype=weights.dtype)
    torch.multinomial(even, count, replacement, generator=torch.Generator())  # torch checks the arguments
    return on_tensors(lambda value: randomness.multinomial(value, count, replacement), torch.int64)(weights)


@composition(aten._to_copy, prims.convert_element_type)
def convert(x: Tensor, dtype: torch.dtype | None = None, device: torch.device | None = None, **layout: Any) -> Tensor:
    if device == torch.device("meta"):  # that is only a shape
        return torch.empty_strided(x.shape, strides_of_copy(x), dtype=dtype or x.dtype, device=device)
    if device is not None and torch.empty(0, device=device).device != x.device:
        raise NotImplementedError(f"a secret stays on its session's device. Use Session(device={str(device)!r}).")
    dtype = dtype or x.dtype
    return on_tensors(lambda value: value if dtype == x.dtype else cast(value, dtype, x.dtype), dtype)(x)


@composition(aten.copy_, aten.fill_)
def copy_(target: Tensor, source: Any, non_blocking: bool = False) -> Tensor:
    source = source if isinstance(source, Tensor) else torch.full((), source, dtype=target.dtype)
    return writable(target)._overwrite(source if source.dtype == target.dtype else source.to(target.dtype))


composition(aten.zero_)(lambda x: x._overwrite(0))
composition(aten.is_pinned)(lambda x, device=None: False)
composition(aten._pin_memory)(lambda x, device=None: x.clone())  # it only speeds up a move that a secret never makes
composition(aten.is_same_size)(lambda x, y: x.shape == y.shape)


@composition(aten.is_set_to)
def is_set_to(x: Tensor, y: Tensor) -> bool:
    if not (isinstance(x, SecretTensor) and isinstance(y, SecretTensor)):
        return False
    return x._value.record is y._value.record and x._value.shares.layout == y._value.shares.layout


def _words(x: Tensor) -> int:
    """The size of the storage."""
    return x._value.shares.base[0].numel() if isinstance(x, SecretTensor) else x.untyped_storage().size() // x.itemsize


composition(aten._has_same_storage_numel)(lambda x, y: _words(x) == _words(y))


@composition(aten._new_zeros_with_same_feature_meta)
def zero_tangent(tangent: Tensor, x: Tensor, self_num_batch_dims: int = 0) -> Tensor:
    """Forward-mode differentiation lays each tangent out as its tensor is, after any batch dimensions."""
    batch = tangent.shape[:self_num_batch_dims]
    words = (tangent if isinstance(tangent, SecretTensor) else x).new_zeros(*batch, _words(x), dtype=x.dtype)
    return words.as_strided(batch + x.shape, words.stride()[:-1] + x.stride(), x.storage_offset())


@composition(aten._is_all_true)
def validate(holds: SecretTensor) -> Tensor:
    """How torch.distributions checks arguments. An answer would give a secret away, so this is a range check."""
    problem = "torch's test of a distribution's arguments, such as scale > 0, must give 1"
    remedy = "Keep them in range, as F.softplus(scale) does, or pass validate_args=False."
    require_domain(lambda value: value > 0, holds._value, problem=problem, remedy=remedy)
    return torch.tensor(True)


# torch's decompositions end in a few operators of a lower level.

composition(prims.view_of)(aten.alias)
composition(prims.clone)(aten.clone)


@composition(prims.broadcast_in_dim)
def broadcast_in_dim(x: Tensor, shape: Sequence[int], dims: Sequence[int]) -> Tensor:
    return x.reshape([x.shape[dims.index(dim)] if dim in dims else 1 for dim in range(len(shape))]).expand(shape)
