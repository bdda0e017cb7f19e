"""What happens to an operator's arguments before any rule sees them."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mylib.secret.outlines import Outline
from mylib.secret.results import NARROW, promoted
from mylib.secret.torch_internals import Operator, aten, schema

_HELD = {torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.int64, *NARROW}


def admitted(argument: Any) -> Any:
    """A sparse operand becomes dense. Complex numbers, and other types that shares cannot hold, are refused."""
    if type(argument) is int or hasattr(argument, "_session"):  # most are sizes or secrets
        return argument
    if isinstance(argument, (list, tuple)):
        return type(argument)(map(admitted, argument))
    if isinstance(argument, complex) or (isinstance(argument, Tensor) and argument.is_complex()):
        argument = torch.complex64
    if isinstance(argument, torch.dtype) and argument not in _HELD:
        way_out = "Keep the real and imaginary parts in two tensors" if argument.is_complex else "Use int64 or float32"
        raise NotImplementedError(
            f"shares cannot hold {'complex numbers' if argument.is_complex else argument}. {way_out}."
        )
    return argument.to_dense() if isinstance(argument, Tensor) and argument.layout != torch.strided else argument


def narrowed(operator: Operator, args: Sequence[Any], outline: Outline | None = None) -> Sequence[Any]:
    """Beside a tensor of a narrow type, torch converts a single number to that type: to a uint8, 300 is 44."""
    if outline is None and operator.overloadpacket in (aten.sub, aten.rsub, aten.neg) and promoted(args) == torch.bool:
        raise RuntimeError("As in torch, bools cannot be subtracted or negated. Use ^ or ~, or convert with .long().")
    if outline is None or outline.dtype not in NARROW:
        return args
    args, positions = list(args), [i for i in _operand_positions(operator) if i < len(args)]
    is_comparison = outline.dtype == torch.bool and torch.Tag.pointwise in operator.tags
    dtype = promoted(args[i] for i in positions) if is_comparison and "fill" not in operator.__name__ else outline.dtype
    for i in positions if dtype in NARROW and len(positions) > 1 else []:
        if isinstance(args[i], int | float):
            args[i] = torch.tensor(args[i]).to(dtype).item()
        elif isinstance(args[i], Tensor) and args[i].dim() == 0:
            args[i] = args[i].to(dtype)
    return args


@functools.cache
def _operand_positions(operator: Operator) -> list[int]:
    """Which arguments torch converts to a common dtype before it computes."""
    names = [argument.name for argument in schema(operator).arguments if not argument.kwarg_only]
    return [i for i, name in enumerate(names) if name in ("self", "other", "exponent", "min", "max", "value")]
