"""The range check. In process, it is the only code apart from `reveal` that puts shares together.

A session that holds all the shares can look at every result. What it sees decides whether to raise, and tells a trace
how much room is left. It never reaches a result. Real parties cannot look: with `checked=True` they ask the same
questions of the shares, through secret_check.py.
"""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

from mylib.errors import RangeError
from mylib.fixed.context import Context
from mylib.fixed.number import Fixed
from mylib.fixed.overflow import overflow_error
from mylib.ring.fixed_point import USABLE_BITS, decode

# A trace listens here, for each size that is checked and its limit.
room_listener: ContextVar[Callable[[float, float], None] | None] = ContextVar("room_listener", default=None)


Test = Callable[[Any], bool]  # a question for the module secret_check, which only a checked session loads


def require_fit(
    result: Callable[..., Tensor], *operands: Fixed, bits: int, what: str = "the result", on_shares: Test | None = None
) -> None:
    """Requires that result(*operands), worked out in float64, can be held with `bits` fraction bits."""
    require_below(2.0 ** (USABLE_BITS - bits), result, *operands, what=what, on_shares=on_shares)


def require_below(
    limit: float,
    result: Callable[..., Tensor],
    *operands: Fixed,
    what: str = "the result",
    on_shares: Test | None = None,
) -> None:
    """`on_shares` asks the same of the shares. Without it, `result` itself is run on the secrets."""
    context = operands[0].context
    if context.checks_range:
        size = largest(result(*map(_peek, operands)))
        if listener := room_listener.get():
            listener(size, limit)
        if size < limit:
            return
        found = f"reaches {size:.3g}, but must"
    elif check := _secret_check(context):
        if on_shares(check) if on_shares else check.result_is_below(limit, result, *operands):
            return
        found = "is too large: it must"
    else:
        return
    raise overflow_error(what, f"{what} {found} stay below {limit:,.0f} in size.", limit, operands)


def require_domain(inside: Callable[..., Tensor], x: Fixed, *others: Fixed, problem: str, remedy: str) -> None:
    """Requires that inside(x, *others) is true of every element."""
    if (check := _secret_check(x.context)) and not check.holds(inside, x, *others):
        raise RangeError(f"{problem}, and a secret breaks that rule. {remedy}")
    if not x.context.checks_range:
        return
    values = torch.broadcast_tensors(*map(_peek, (x, *others)))
    outside = values[0][~inside(*values)]
    if outside.numel():
        raise RangeError(f"{problem}, but got {outside[0].item():.6g}. {remedy}")


def largest(values: Tensor) -> float:
    """The largest size among plain values. It is NaN if any of them is."""
    if values.numel() == 0:
        return 0.0
    low, high = torch.aminmax(values) if values.dim() else (values, values)
    return max(-float(low), float(high))


def _secret_check(context: Context) -> Any:
    """None, if the session is not checked or this is a step of a check."""
    check = context.secret_check
    return None if check is None or check.is_running.get() else check


def _peek(x: Fixed) -> Tensor:
    return decode(functools.reduce(torch.add, x.shares.parts), x.bits)
