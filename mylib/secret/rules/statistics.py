"""Variances, norms and likelihoods."""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import torch
from torch import Tensor

from mylib.fixed import approximations, reductions, tails
from mylib.fixed.arithmetic import multiply, require_product_fit, without_spare
from mylib.fixed.number import Fixed, cat, stack
from mylib.fixed.precision import PRODUCT_BITS
from mylib.fixed.range_check import require_domain, require_fit
from mylib.fixed.reductions import Dims, Reduction
from mylib.functions import operators
from mylib.secret.dispatch import aten, composition, leaves, rule
from mylib.secret.results import typed
from mylib.secret.rules.along_dims import summable
from mylib.secret.rules.infinity import call_with, only_moves
from mylib.secret.tensor import FIRST_WAYS, SecretTensor, on_tensors, unwrap, wrap
from mylib.secret.torch_internals import Operator

_MANY = 32  # examples in a batch, and pixels in each
_FEWEST_STEPS = 16  # of a probability. With fewer, its logarithm could be off by more than 0.06.


@rule(aten.var_mean.correction)
def var_mean(x: Fixed, dim: Dims = None, correction: float | None = None, keepdim: bool = False) -> tuple[Fixed, Fixed]:
    moments = reductions.Moments(x, Reduction(x.shape, dim, keepdim), correction)
    return moments.var, moments.mean


@rule(aten.std_mean.correction)
def std_mean(*args: Any, **kwargs: Any) -> tuple[Fixed, Fixed]:
    var, mean = var_mean(*args, **kwargs)
    return approximations.sqrt(var), mean


rule(aten.var.correction)(lambda *args, **kwargs: var_mean(*args, **kwargs)[0])
rule(aten.std.correction)(lambda *args, **kwargs: std_mean(*args, **kwargs)[0])
rule(operators.mean_square)(lambda x, dims: Reduction(x.shape, dims, True).mean_square(x))


@rule(operators.normalise)
def normalise(x: Fixed, var: Fixed) -> tuple[Fixed, Fixed]:
    """The quotient is small, however large x is. So there is room for a finer 1 / √var than is worth keeping."""
    if x.kept_bits + var.kept_bits >= PRODUCT_BITS:  # there is none
        inv_std = approximations.rsqrt(var)
        return multiply(x, inv_std), inv_std
    x = without_spare(x)
    inv_std, fine = approximations.rsqrt_twice(var, PRODUCT_BITS - x.bits)
    require_product_fit(x, fine)
    return x.times(fine, x.bits), inv_std


@composition(operators.batch_norm_gradient)
def batch_norm_gradient(*operands: Any) -> Tensor:
    grad, x_hat, _, scale = operands
    is_large = min(len(grad), grad.shape[2:].numel()) >= _MANY and all(isinstance(x, SecretTensor) for x in operands)
    has_usual_bits = is_large and x_hat.frac_bits == scale.frac_bits <= grad.frac_bits <= PRODUCT_BITS - scale.frac_bits
    if has_usual_bits and not (grad._value.record.spare or grad._value.context.secret_check):
        return on_tensors(_multiplied_out, (0, 1, 3))(*operands)
    return operators.batch_norm_gradient.definition(*operands)


def _multiplied_out(grad: Fixed, x_hat: Fixed, sums: Fixed, scale: Fixed) -> Fixed:
    """grad · scale + x̂ · slope + offset, truncated once. A term may wrap round, as long as the total does not.

    A rounding that a whole channel had in common would add up in the weights' gradients. So each example gets a slope
    that is rounded on its own, and the offset keeps all its bits. The slope's coarse part needs no truncation.
    """
    bits, more, N, minus_mean = grad.bits, scale.bits // 2, grad.shape[0], Fraction(-grad.shape[1], grad.shape.numel())
    require_fit(operators.batch_norm_gradient.definition, grad, x_hat, sums, scale, bits=bits + scale.bits)
    means = sums.relabel(sums.bits + more).times_number(minus_mean * 2**more)
    coarse = sums.times_number(minus_mean / 2 ** (sums.bits + scale.bits - bits))[1].relabel(bits - scale.bits)
    means = means.map(lambda part: part[:, None].expand(2, N, *part.shape[1:]))
    rounded = means.with_bits(bits)
    dropped = (means[0] - rounded[0].with_bits(means.bits)).with_bits(bits + scale.bits)
    small = stack([rounded[1] - coarse.with_bits(bits), dropped])
    require_product_fit(small[0], scale)
    products = cat([small, stack([coarse, rounded[0]])]).times(scale)  # each row has bits of its own
    cut = products[:2].with_bits(bits)
    slope, offset = cut[0] + products[2], cut[1] + products[3]
    pairs = [(grad.shares, scale.shares), (x_hat.shares, slope.shares)]
    return grad.like(grad.context.protocol.multiply_add(pairs, offset.shares, scale.bits))


@composition(aten.native_group_norm)
def group_norm(x: Tensor, weight: Any, bias: Any, N: int, C: int, pixels: int, groups: int, eps: float) -> Any:
    """As layer norm does it. torch would round weight / std before it meets x, and pay for a tail."""
    rows = x.reshape(N, groups, C // groups * pixels)
    mean = rows.mean(2, keepdim=True)
    centred = rows - mean
    x_hat, inv_std = operators.normalise(centred, operators.mean_square(centred, [2]) + eps)
    y = x_hat.reshape(N, C, pixels)
    y = y if weight is None else y * weight[:, None]
    return (y if bias is None else y + bias[:, None]).reshape(x.shape), mean[..., 0], inv_std[..., 0]


@composition(aten.linalg_vector_norm)
def norm(
    x: Tensor, ord: float = 2, dim: Dims = None, keepdim: bool = False, dtype: torch.dtype | None = None
) -> Tensor:
    x, over = summable(x, dtype), Reduction(x.shape, dim, keepdim)
    if ord == 2:
        return on_tensors(lambda value: over.finish(over.norm(value)))(x)
    if ord == 0:
        return (x != 0).sum(over.dims, keepdim, dtype=x.dtype)
    sizes = x.abs()
    if ord == 1:
        return _with_exact_tail(sizes.sum(over.dims, keepdim))
    if not over.count and 0 < ord < math.inf:
        return sizes.sum(over.dims, keepdim)
    peak = _with_exact_tail((torch.amax if ord > 0 else torch.amin)(sizes, over.dims, keepdim=True))
    if math.isinf(ord):
        return peak.reshape(over.shape)
    # Measured against the entry that counts most, the powers lie between 0 and 1.
    is_zero = peak == 0
    ratios = sizes / torch.where(is_zero, 1.0, peak)
    root = torch.where(is_zero, 1.0, ratios).pow(ord).sum(over.dims, keepdim=True).pow(1 / ord)
    return (root * peak).reshape(over.shape)


@on_tensors
def _with_exact_tail(x: Fixed) -> Fixed:
    """A tail of zeros, so that dividing by this norm is as precise as dividing by the Euclidean one."""
    return x if x.record.spare else tails.with_tail(x, x.times_integer(0), tails.Use.FUNCTIONS)


composition(aten.norm)(lambda x, p=None, *args, **kwargs: norm(x, 2 if p is None else p, *args, **kwargs))


def _move_both_words(operator: Operator, args: Any, kwargs: dict[str, Any], secrets: list[SecretTensor]) -> Any:
    """An operator that only moves elements, such as clone or stack, moves their tails too."""
    with_tails = [x._value for x in secrets if tails.tail_of(x._value) is not None]
    if not with_tails or not only_moves(operator, args, kwargs):
        return NotImplemented
    operands = leaves([*args, *kwargs.values()])
    reals = [x for x in operands if isinstance(x, float) or (isinstance(x, Tensor) and x.is_floating_point())]
    if not all(isinstance(x, SecretTensor) and x.frac_bits == with_tails[0].bits for x in reals):
        return NotImplemented

    def moved(word: Callable[[Fixed], Fixed]) -> Any:
        def operand(x: Any) -> Any:
            is_real = isinstance(x, SecretTensor) and x.is_floating_point()
            return wrap(typed(word(x._value).relabel(x.frac_bits), x.dtype), x.session) if is_real else x

        return call_with(operand, operator, args, kwargs)

    result, tail = moved(lambda x: x), moved(lambda x: tails.tail_of(x) or x.times_integer(0))
    tails.attach(result._value, tail._value, max(x.record.tail.use for x in with_tails))
    return result


FIRST_WAYS.append(_move_both_words)


@composition(aten._weight_norm_interface_backward)
def weight_norm_backward(grad: Tensor, direction: Tensor, length: Tensor, norms: Tensor, dim: int) -> Any:
    unit = direction / norms
    along = (grad * unit).sum_to_size(length.shape)
    return (grad - unit * along) * (length / norms), along


@composition(operators.log_probability)
def log_probability(p: Tensor, weight: Tensor) -> Tensor:
    """sigmoid(−20) is 0 on shares, and sigmoid(−14) is 0 or one step. Nothing can tell what they were."""
    if not isinstance(p, SecretTensor):
        return operators.log_probability(p, p)
    least = _FEWEST_STEPS * 2.0**-p.frac_bits
    counts = weight if isinstance(weight, SecretTensor) else p.new_zeros(()) + weight
    require_domain(
        lambda value, count: (value >= least) | (value < 0) | (count == 0),
        *unwrap([p, counts]),
        problem=f"the probability that is given to a target must be at least {least:.2g}, or its digits are lost",
        remedy="Leave the sigmoid out, and give the logits to F.binary_cross_entropy_with_logits.",
    )
    vanishing = p == 0
    return torch.where(vanishing, -100.0, torch.where(vanishing, 1.0, p).log())
