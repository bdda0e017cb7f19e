"""Operators whose operands may hold numbers beyond the range, such as a mask's −inf. fixed/infinity.py has the codes.

An operator that only moves or compares elements runs on the codes as they are. One that works element by element runs
on a harmless stand-in, and torch itself says what becomes of the infinite entries. Softmax has its own rule. Any other
operator goes its usual way, where a rule refuses the codes if there really are any.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from mylib.fixed import infinity, precision
from mylib.fixed.arithmetic import add, widen
from mylib.fixed.comparisons import less
from mylib.fixed.infinity import code_of, marked, unmarked
from mylib.fixed.number import Fixed, stack
from mylib.fixed.public import constant
from mylib.fixed.reductions import Reduction, Softmax
from mylib.ring.fixed_point import USABLE_BITS
from mylib.secret.dispatch import aten, leaves
from mylib.secret.results import typed
from mylib.secret.tensor import FIRST_WAYS, SecretTensor, unwrap, wrap
from mylib.secret.torch_internals import Operator, schema

_NAMES = {
    "moves": """
        where cat stack clone lift_fresh_copy _to_copy flip roll repeat tril triu diag_embed constant_pad_nd im2col
        reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d
        pixel_shuffle pixel_unshuffle index index_select gather take embedding masked_select index_put index_copy
        index_fill masked_scatter scatter slice_scatter select_scatter diagonal_scatter as_strided_scatter
    """,
    "chooses": """
        maximum minimum fmax fmin clamp clamp_min clamp_max hardtanh relu match max min amax amin argmax argmin
        cummax cummin sort topk median nanmedian kthvalue mode
    """,
    "compares": "lt le gt ge eq ne",
    "fills": "full_like new_full",
    "adds": "add sub rsub",
    "multiplies": "mul div",
    "softmax": "_softmax _safe_softmax _log_softmax log_and_softmax logsumexp",
    "its usual way": "isnan masked_fill",
}
_KINDS = {name: kind for kind, names in _NAMES.items() for name in names.split()}
_CODES = 1 << precision.CODES_FROM
_LOWEST = int(code_of(-math.inf))


def _with_infinity(operator: Operator, args: Sequence[Any], kwargs: dict[str, Any], secrets: list[SecretTensor]) -> Any:
    """NotImplemented, unless a number beyond the range takes part."""
    kind, operands = _KINDS.get(operator.overloadpacket.__name__), leaves([*args, *kwargs.values()])
    publics = [x for x in operands if isinstance(x, (Tensor, float)) and not isinstance(x, SecretTensor)]
    is_marked = any(x._value.record.beyond for x in secrets)
    if not (is_marked or (kind and publics)) or schema(operator).is_mutable:
        return NotImplemented
    bits = max(secrets[0].session.frac_bits, *(x.frac_bits for x in secrets))
    is_out_of_range = any(_brings_codes(operator, kind, x, bits) for x in publics)
    if kind == "fills" and is_out_of_range:
        return operator(*args[:-1], 0, **kwargs).fill_(args[-1])
    if not (is_marked or is_out_of_range):
        return NotImplemented
    if kind in ("chooses", "compares") or only_moves(operator, args, kwargs):
        return _on_codes(operator, args, kwargs, secrets)
    if kind == "softmax":
        return _softmax(operator.overloadpacket.__name__, *args, **kwargs)
    is_unary = kind is None and torch.Tag.pointwise in operator.tags and len(secrets) == 1 and args[0] is secrets[0]
    if is_unary or kind == "adds" or (kind == "multiplies" and not kwargs.get("rounding_mode")):
        return _case_by_case(operator, args, kwargs, bits)
    return NotImplemented


FIRST_WAYS.append(_with_infinity)


def _brings_codes(operator: Operator, kind: str | None, public: Tensor | float, bits: int) -> bool:
    """A number that only bounds a secret needs no code. Nor does a factor or a term that int64 holds: it is no mask."""
    if kind in ("moves", "fills") or (kind in ("adds", "chooses") and isinstance(public, Tensor) and public.dim()):
        return infinity.is_out_of_range(public, bits)
    may_be_mask = kind == "adds" or operator.overloadpacket is aten.mul or (kind, type(public)) == ("chooses", Tensor)
    return may_be_mask and infinity.is_out_of_range(public, 0)


def only_moves(operator: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    accumulates = operator is aten.index_put.default and len(args) > 3 and args[3]
    computes = accumulates or "reduce" in kwargs or not (kwargs.get("dtype") or torch.float32).is_floating_point
    return _KINDS.get(operator.overloadpacket.__name__) == "moves" and not computes


def call_with(change: Callable[[Any], Any], operator: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Calls the operator with each of its operands changed, those in lists too."""

    def changed(x: Any) -> Any:
        return [changed(item) for item in x] if isinstance(x, list | tuple) else change(x)

    return operator(*changed(args), **{name: changed(x) for name, x in kwargs.items()})


def _tensor(value: Fixed, dtype: torch.dtype, session: Any) -> Any:
    return wrap(typed(value, dtype), session)


def _on_codes(operator: Operator, args: Sequence[Any], kwargs: dict[str, Any], secrets: list[SecretTensor]) -> Any:
    """All the operands get the same bits, so that the operator has none to change, and then pass for ordinary ones."""
    session, context = secrets[0].session, secrets[0]._value.context
    bits, spare = precision.of_sum([*unwrap(secrets), 0.0])
    beyond: set[float] = set()

    def as_ordinary(x: Any) -> Any:
        if isinstance(x, float) and infinity.needs_code(torch.tensor(x, dtype=torch.float64), bits):
            beyond.add(x)
            return int(code_of(x)) / 2**bits
        if isinstance(x, SecretTensor) and x.is_floating_point():
            infinity.require_room_for_codes(x._value, bits)
            value = widen(x._value, bits, spare)
        elif isinstance(x, Tensor) and x.is_floating_point() and infinity.needs_code(x, bits).any():
            value = widen(infinity.coded(x, context, bits), bits, spare)
        else:
            return x
        beyond.update(value.record.beyond)
        return _tensor(unmarked(value), x.dtype, session)

    results = call_with(as_ordinary, operator, args, kwargs)
    for result in leaves([results]):
        if isinstance(result, SecretTensor) and result.is_floating_point():
            assert result.frac_bits == bits
            marked(result._value, beyond)
    return results


def _case_by_case(operator: Operator, args: Sequence[Any], kwargs: dict[str, Any], bits: int) -> Tensor:
    """An elementwise operator, for one operand that may be beyond the range. The calls here see to any other."""
    marks = [isinstance(x, SecretTensor) and bool(x._value.record.beyond) for x in args[:2]]
    position = marks.index(True) if any(marks) else int(isinstance(args[0], SecretTensor))
    x: Any = args[position]
    other: Any = args[1 - position] if len(args) > 1 else None

    def run(x: Any, other: Any) -> Tensor:
        return operator(*([other, x] if position else [x, other])[: len(args)], *args[2:], **kwargs)

    if isinstance(x, SecretTensor):
        places = infinity.places(x._value)
        numbers = [torch.full(x.shape, v, dtype=torch.float64).to(x.device, x.dtype) for v in x._value.record.beyond]
        cases = [(_tensor(places[i].map(torch.clone), torch.bool, x.session), v) for i, v in enumerate(numbers)]
        anywhere = _tensor(places.map(lambda part: part.sum(0)), torch.bool, x.session)
        x = _tensor(unmarked(x._value), x.dtype, x.session)
    else:
        x = torch.as_tensor(x, dtype=torch.result_type(x, other), device=other.device)
        anywhere = infinity.needs_code(x, bits)
        cases = [(anywhere, x)]

    result = run(torch.where(anywhere, 1.0, x), other)
    for is_here, number in cases:
        special = _outcome(run, operator.overloadpacket.__name__, is_here, number, other, position)
        if not isinstance(special, SecretTensor) and special.isnan().any():
            flags = special.isnan() if isinstance(is_here, SecretTensor) else result.new_zeros(()) + special.isnan()
            _refuse(lambda is_nan: is_nan != 0, is_here, flags, number, "for which torch gives NaN")
            special = special.masked_fill(special.isnan(), 0)
        result = torch.where(is_here, special.to(result.dtype), result)
    return result


def _outcome(
    run: Callable[..., Tensor], name: str, is_here: Tensor, number: Tensor, other: Any, position: int
) -> Tensor:
    """The result where the number is. A finite secret operand gives way to a plain one that has the same effect."""
    if not isinstance(other, SecretTensor):
        return run(number, other)
    if other._value.record.beyond:
        return run(number, torch.where(is_here, other, 1.0))
    size = float((number if isinstance(is_here, SecretTensor) else number[is_here]).abs().min())
    zero = torch.zeros(other.shape, dtype=other.dtype, device=other.device)
    if name != "mul" and (name, position) != ("div", 0):
        limit = size * torch.finfo(number.dtype).eps / 4
        if limit < 2.0 ** (USABLE_BITS - other.frac_bits):
            _refuse(lambda y: y.abs() > limit, is_here, other, number, "and the other is too large to vanish in it")
        return run(number, zero)
    if math.isinf(size):
        _refuse(lambda y: y <= 0, is_here, other, number, "which only a positive secret can scale")
        return run(number, torch.ones_like(zero))
    lowest = int(name == "div")
    _refuse(lambda y: (y != lowest) & (y != 1), is_here, other, number, "which only a secret 0 or 1 can scale")
    return torch.where(other > 0, run(number, torch.ones_like(zero)), 0.0)


def _refuse(is_wrong: Callable[[Tensor], Tensor], is_here: Tensor, other: Tensor, number: Tensor, why: str) -> None:
    """Refuses the places where the number is here, and the other operand is wrong for it. One of them is secret."""
    operands = [is_here, other]
    context = next(x._value.context for x in operands if isinstance(x, SecretTensor))
    values = [x._value if isinstance(x, SecretTensor) else constant(x.long(), context, 0) for x in operands]
    shown = [float(number.flatten()[number.abs().argmax()])]
    infinity.refuse_where(shown, lambda here, y: (here != 0) & is_wrong(y), *values, why=why)


def _softmax(name: str, x: SecretTensor, dim: Any, keepdim: Any = False, **_: Any) -> Any:
    """After the maximum is subtracted, a code's exponential is 0. Only the logarithms must get their codes back."""
    value, beyond = unmarked(x._value), x._value.record.beyond
    over = Reduction(x.shape, dim, keepdim if name == "logsumexp" else True)
    parts = Softmax(value, over)
    if name == "logsumexp":
        below = parts.peak.below([1 - _CODES, _CODES])
        total = add(parts.peak, (below[1] - below[0]).select(parts.log_total()))
        return _tensor(marked(over.finish(total), beyond), x.dtype, x.session)

    lowest, highest = _LOWEST / 2**value.bits, _CODES / 2**value.bits
    infinity.refuse_where(beyond[-1:], lambda peak: peak >= highest, parts.peak)
    if name == "_safe_softmax":  # as in torch's attention, a row that is masked everywhere gives zeros
        return _tensor(less(lowest, parts.peak).select(parts.probabilities()), x.dtype, x.session)
    infinity.refuse_where(beyond[:1], lambda peak: peak <= lowest, parts.peak, why="all along a row, which gives NaN")
    results = [] if name == "_log_softmax" else [parts.probabilities()]
    if name != "_softmax":
        logs = parts.log_probabilities()
        # A code stays, unless it is its row's largest.
        below = stack([value + highest, parts.shifted + infinity.CODE_STEP / 2 ** (value.bits + 1)]).below([1])[0]
        results.insert(0, marked(logs + below[0].select(below[1]).select(value - logs), beyond))
    tensors = [_tensor(result, x.dtype, x.session) for result in results]
    return tensors[0] if len(tensors) == 1 else tuple(tensors)
