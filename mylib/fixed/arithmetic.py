"""Sums and products of secret and public operands, with precision.py's fraction bits and the range check."""

import math
from collections.abc import Callable, Sequence
from operator import methodcaller
from typing import Any

import torch
from torch import Tensor

from mylib.fixed import infinity, precision, tails
from mylib.fixed.number import Fixed, broadcast_shape
from mylib.fixed.public import Operand, Public, constant, encode_public, finite, is_real, simplify
from mylib.fixed.range_check import largest, require_fit
from mylib.fixed.tails import Use, tail_of
from mylib.protocols import Shares
from mylib.ring.fixed_point import USABLE_BITS, encode
from mylib.ring.products import MATMUL, MUL, Bilinear

_PIECE = 1 << 18  # elements of a large matrix that the range check looks at in one go


def widen(x: Fixed, bits: int, spare: int = 0) -> Fixed:
    """`with_bits`, with the range check."""
    if x.record.beyond:
        return infinity.with_bits(x, bits, spare)
    if bits > x.bits:
        require_fit(lambda value: value, x, bits=bits, what="an operand")
    return x if (bits, spare) == (x.bits, x.record.spare) else x.with_bits(bits, spare)


def as_real(x: Fixed) -> Fixed:
    """Gives an integer or a bool the session's fraction bits."""
    return x if x.bits else widen(x, x.context.frac_bits)


def without_spare(x: Fixed) -> Fixed:
    return widen(x, x.kept_bits)


def align(operands: Sequence[Operand]) -> list[Fixed]:
    """The operands, of which at least one is secret, as secrets with the same fraction bits."""
    bits, spare = precision.of_sum(operands)
    context = next(x.context for x in operands if isinstance(x, Fixed))
    return [
        widen(x, bits, spare) if isinstance(x, Fixed) else constant(x, context, bits).relabel(bits, spare)
        for x in operands
    ]


def summing_map(linear: Callable[..., Tensor], *operands: Operand) -> Fixed:
    """A linear map that adds elements up, and so may overflow."""
    first, *others = align(operands)
    on_shares = methodcaller("sum_fits", linear, first, *others)
    require_fit(linear, first, *others, bits=first.bits, on_shares=on_shares)
    return first.map(linear, *others)


def add(x: Operand, y: Operand) -> Fixed:
    if isinstance(x, Fixed) and isinstance(y, Fixed):
        return summing_map(torch.add, x, y)
    x, y = _secret_first(x, y)
    if not isinstance(y, Tensor) and (tail := tail_of(x)) is not None:
        return _add_with_tail(x, tail, y)
    bits, spare = precision.of_sum([x, y]) if isinstance(y, Tensor) else precision.of_sum_with_number(x, y)
    total = widen(x, bits, spare)
    return _plus_public(total, y) if isinstance(y, Tensor) or y != 0 else total


def _plus_public(x: Fixed, y: Public) -> Fixed:
    total = x.plus_encoded(encode_public(y, x.context, x.bits))
    require_fit(lambda value: value, total, bits=x.bits)  # both terms were below 2^62, so it has not wrapped
    return total


def _add_with_tail(x: Fixed, tail: Fixed, number: float) -> Fixed:
    """The tail takes the digits of the number that the first word has no room for."""
    if number == 0:
        return x
    number = math.copysign(max(abs(number), 2.0**-tail.bits), number)
    rounded = int(encode_public(number, x.context, x.bits)) * 2.0**-x.bits
    return tails.with_tail(_plus_public(x, number), tail + (number - rounded), x.record.tail.use)


def subtract(x: Operand, y: Operand) -> Fixed:
    if isinstance(y, Fixed):
        return summing_map(torch.sub, x, y) if isinstance(x, Fixed) else add(x, -y)
    assert isinstance(x, Fixed)
    return add(x, -finite(y, x.context, x.bits))


def multiply(x: Operand, y: Operand, op: Bilinear = MUL) -> Fixed:
    """op(x, y), with the fraction bits of the finer factor."""
    if not (isinstance(x, Fixed) and isinstance(y, Fixed)):
        if op != MUL:
            return _public_product(op, x, y)
        x, y = _secret_first(x, y)
        if not isinstance(y, Tensor) or tail_of(x, Use.PRODUCTS) is None:
            return scale(x, y)
        y = constant(y, x.context, x.context.frac_bits)  # a public tensor meets a tail as a secret one would
    if op == MUL and torch.bool in (x.record.dtype, y.record.dtype):
        return x.select(y) if x.record.dtype == torch.bool else y.select(x)
    if op == MUL and (tailed := [factor for factor in (x, y) if tail_of(factor, Use.PRODUCTS) is not None]):
        other = without_spare(y if tailed[0] is x else x)
        return long_product(other, tailed[0], precision.of_product(x, y), keeps_tail=len(tailed) == 2)

    x_bits, y_bits = precision.of_factors(x, y, elementwise=op == MUL)
    left = widen(x, x_bits)
    right = left if y is x else widen(y, y_bits)
    require_product_fit(left, right, op)
    if op == MUL and y is x:
        return tails.square(left, precision.of_product(x, y))
    return left.times(right, precision.of_product(x, y), op)


def long_product(x: Fixed, y: Fixed, bits: int, keeps_tail: bool, what: str = "the product") -> Fixed:
    """x · y, for a y with a tail. The result is a statistic too, and gets one, unless y is spread over x."""
    is_spread = tails.unexpanded(y).shape.numel() < x.shape.numel() == broadcast_shape(x.shape, y.shape).numel()
    result = tails.product(x, y, bits, keeps_tail or not is_spread)

    def on_shares(check: Any) -> bool:
        """y's whole part is enough to tell that the result has not wrapped."""
        whole = tails.shifted(y, x.bits + y.bits - bits)
        return check.product_fits(MUL, x, whole) and check.is_below(result, 2.0 ** (USABLE_BITS - bits))

    require_fit(torch.mul, x, y, bits=bits, what=what, on_shares=on_shares)
    return result


def require_product_fit(x: Fixed, y: Fixed, op: Bilinear = MUL, what: str = "the product") -> None:
    """Before its truncation, a product has the fraction bits of both factors."""
    on_shares, pieces = methodcaller("product_fits", op, x, y), [y]
    if x.context.checks_range and op == MATMUL and len(y.shape) == 2 and y.shape.numel() > max(_PIECE, x.shape.numel()):
        width = max(64, _PIECE // y.shape[0])  # a whole table of weights as floats would fill the memory
        pieces = [y[:, start : start + width] for start in range(0, y.shape[1], width)]
    for piece in pieces:
        require_fit(op.on_floats, x, piece, bits=x.bits + y.bits, what=what, on_shares=on_shares)


def _public_product(op: Bilinear, x: Operand, y: Operand) -> Fixed:
    """A matmul or a convolution with a public factor is linear in the secret one. Only the truncation talks."""
    secret, public = _secret_first(x, y)
    secret, public = without_spare(secret), finite(public, secret.context, 0)
    bits = precision.of_public_matrix(secret, largest(public)) if public.is_floating_point() else 0
    encoded = encode(finite(public, secret.context, bits), bits)

    def ordered(value: Any, other: Tensor) -> tuple[Any, Any]:
        return (value, other) if isinstance(x, Fixed) else (other, value)

    def on_floats(value: Tensor) -> Tensor:
        return op.on_floats(*ordered(value, public.double()))

    on_shares = methodcaller("product_fits", op, *ordered(secret, encoded))
    require_fit(on_floats, secret, bits=secret.bits + bits, on_shares=on_shares)
    product = secret.map(lambda part: op(*ordered(part, encoded))).relabel(secret.bits + bits)
    return product.with_bits(precision.of_sum([secret, public]).total)


def scale(x: Fixed, factor: Public) -> Fixed:
    """x times a public factor, element by element, to the last bit, however large or small the factor is."""
    if x.record.dtype == torch.bool and is_real(factor):
        bits = x.context.frac_bits
        return x.times_integer(encode_public(factor, x.context, bits)).relabel(bits)
    real = finite(factor, x.context, 0)
    x = as_real(x) if real.is_floating_point() else x
    tail = tail_of(x) if real.dim() == 0 and abs(real) < 2**precision.TAIL_BITS else None
    if tail is None and real.dim() == 0 and (extra := precision.spare_for_scaling(x, float(real))):
        x, real = x.relabel(x.bits + extra, x.record.spare + extra), real * 2.0**extra
    on_shares = methodcaller("scaled_fits", x, real)
    require_fit(lambda value: value * real, x, bits=x.bits, what="the product", on_shares=on_shares)
    if tail is not None:
        return tails.times_number(x, tail, float(real))
    if not real.is_floating_point():
        return x.times_integer(real.long())
    return x.times_number(float(real)) if real.dim() == 0 else _times_tensor(x, real)


def _times_tensor(x: Fixed, real: Tensor) -> Fixed:
    """Two truncations. x is cut into a high and a low half, and each has room for some 30 bits of the factor."""
    half, guard = 28, 32
    require_fit(lambda value: value, x, bits=x.bits + USABLE_BITS - 2 * half, what="an operand")
    high = x.relabel(half).with_bits(0)
    low = x - high.times_integer(1 << half)
    fraction = real.frac()
    for_high = fraction * 2.0**half
    fine = high.times_integer(encode(for_high.frac(), guard)) + low.times_integer(encode(fraction, guard))
    return x.times_integer(real.long()) + high.times_integer(for_high.long()) + fine.relabel(guard).with_bits(0)


def overwrite(target: Fixed, source: Operand) -> None:
    """Writes into a secret, and so into all its views. The storage keeps its fraction bits, unless it is blank."""
    record, shares = target.record, target.shares
    if not isinstance(source, Fixed):
        encoder = infinity.coded if infinity.is_out_of_range(source, record.bits) else constant
        source = encoder(source, target.context, record.bits)
    elif record.blank and not record.beyond and 0 < record.bits < source.kept_bits:
        whole = target.like(Shares(shares.base))
        whole.shares.write(widen(whole, source.kept_bits).shares)
        record.bits = source.kept_bits
    source = widen(source, record.bits)
    if source.record.beyond or record.beyond:
        infinity.require_room_for_codes(source, record.bits)
        infinity.require_room_for_codes(Fixed(target.context, Shares(shares.base), record), record.bits)
        infinity.marked(target, source.record.beyond)
    old_tail, new_tail = tail_of(target), tail_of(source)
    if old_tail is not None and (new_tail is not None or target.shape.numel() < shares.base[0].numel()):
        old_tail.shares.write((old_tail.times_integer(0) if new_tail is None else new_tail.map(torch.clone)).shares)
    else:
        record.tail = None
    new = source.shares
    shares.write(new.map(torch.clone) if new.storage is shares.storage else new)
    record.blank = False
    record.writes += 1


def _secret_first(x: Operand, y: Operand) -> tuple[Fixed, Public]:
    """One secret and one public operand, in that order."""
    return (x, simplify(y)) if isinstance(x, Fixed) else (y, simplify(x))  # type: ignore[return-value]
