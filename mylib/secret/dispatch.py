"""Finds out how to run one of torch's operators on shares (lecture 09).

In order of preference: a rule or a composition of ours; torch's own definition in terms of other operators; the same
view of each share; for an in-place operator, its ordinary twin and then a write; one of torch's decompositions.

The ways that need a tensor's help call its `_view`, `_become` and `_overwrite`. A program's symbols have the last two
as well, and so share the code for writing.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from mylib.errors import SecrecyError
from mylib.secret.screening import secrecy_error
from mylib.secret.torch_internals import (
    DECOMPOSITIONS,
    Operator,
    aten,
    is_composite,
    one_by_one,
    return_and_correct_aliasing,
    schema,
)

Handler = Callable[..., Any]
F = TypeVar("F", bound=Handler)


class Rule(NamedTuple):
    """A function that takes an operator's arguments, with a Fixed in place of each secret tensor."""

    function: Handler
    dtype: torch.dtype | Sequence[int]  # the result's, or the positions of the arguments to promote it from


_REGISTERED: dict[Any, Rule | Handler] = {}


def rule(*operators: Any, dtype: torch.dtype | Sequence[int] = (0,)) -> Callable[[F], F]:
    """Registers a `Rule`. It may return `typed` values, or NotImplemented to leave a case to the next way."""

    def register(function: F) -> F:
        _register(operators, Rule(function, dtype))
        return function

    return register


def composition(*operators: Any) -> Callable[[F], F]:
    """Registers a function that does an operator's work with other operators, on the tensors themselves."""

    def register(function: F) -> F:
        _register(operators, function)
        return function

    return register


def _register(operators: Sequence[Any], way: Rule | Handler) -> None:
    _REGISTERED.update(dict.fromkeys(operators, way))
    ways_to_run.cache_clear()


@functools.cache
def ways_to_run(operator: Operator) -> list[Rule | Handler]:
    """What to try, in order, until one gives something other than NotImplemented."""
    if _outs(operator):
        return [functools.partial(write_result, operator)]
    ways = [_REGISTERED[key] for key in (operator, operator.overloadpacket) if key in _REGISTERED]
    if is_composite(operator):  # these arrive whole only where autograd is off, as under inference_mode
        ways.append(operator.decompose)
    elif operator.__name__.startswith("_foreach_"):
        ways.append(functools.partial(one_by_one, operator))
    elif torch.Tag.inplace_view in operator.tags:
        ways.append(functools.partial(view_in_place, operator))
    elif operator.is_view:
        ways.append(lambda x, *args, **kwargs: x._view(operator, *args, **kwargs))
    elif writes_result(operator):
        ways.append(functools.partial(write_result, operator))
    elif operator in DECOMPOSITIONS and not (schema(operator).is_mutable and _twin_of(operator)):
        ways.append(DECOMPOSITIONS[operator])
    return ways


@functools.cache
def makes_new_tensors(operator: Operator) -> bool:
    """Whether the results never alias an operand, and torch's kernel may be run to see what they are like."""
    may_alias = operator.is_view or is_composite(operator) or operator is aten._unsafe_view.default
    return not (may_alias or schema(operator).is_mutable or torch.Tag.nondeterministic_seeded in operator.tags)


def refusal(operator: Operator) -> Exception:
    if operator.__name__.startswith("_fused_sgd"):
        return NotImplementedError("fused kernels cannot run on shares. Leave out fused=True.")
    if {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output} & set(operator.tags):
        return SecrecyError(
            "the result, or its shape, would give away secret values. Keep the shape and use torch.where, or call "
            ".reveal() first if the parties may learn them."
        )
    return NotImplementedError(
        f"there is no rule for {operator} on secret shares. Write it with other operators, or add a rule: see "
        "docs/extending.md."
    )


def leaves(arguments: Sequence[Any]) -> list[Any]:
    return [x for item in arguments for x in (item if isinstance(item, (list, tuple)) else (item,))]


# Operators that write.


def writes_result(operator: Operator) -> bool:
    """Whether the operator is an ordinary one and then a write: `a.add_(b)`, or `torch.add(a, b, out=c)`."""
    is_in_place = schema(operator).is_mutable and operator.overloadpacket.__name__.endswith("_")
    is_in_place = is_in_place and str(schema(operator).arguments[0].type) == "Tensor"  # a fused optimiser takes lists
    return bool(_outs(operator) or (is_in_place and _twin_of(operator)))


def write_result(operator: Operator, *args: Any, **kwargs: Any) -> Any:
    outs = [kwargs.pop(name) for name in _outs(operator)]
    targets = [writable(target) for target in outs or args[:1]]
    results = (operator.overloadpacket if outs else _twin_of(operator))(*args, **kwargs)
    for target, result in zip(targets, [results] if len(targets) == 1 else results, strict=True):
        if not torch.can_cast(result.dtype, target.dtype) or result.shape != target.shape:
            raise RuntimeError(
                f"A result of type {result.dtype} and shape {tuple(result.shape)} cannot be stored in a tensor of type "
                f"{target.dtype} and shape {tuple(target.shape)}."
            )
        target._overwrite(result)
    return targets[0] if len(targets) == 1 else tuple(targets)


def view_in_place(operator: Operator, x: Any, *args: Any, **kwargs: Any) -> Any:
    """squeeze_ and the like change the shape that the tensor itself shows."""
    if operator.overloadpacket in (aten.resize_, aten.resize_as_, aten.set_):
        raise refusal(operator)
    view = _twin_of(operator)(x, *args, **kwargs)
    x._become(view)
    return return_and_correct_aliasing(operator, (x, *args), kwargs, view)


def writable(target: Tensor) -> Any:
    if not hasattr(target, "_overwrite"):
        raise secrecy_error(
            "a secret cannot be written into a plain tensor. Write `a = a + secret` for `a += secret`, and make "
            "buffers with secret.new_zeros(shape). To train a model, or to update its running statistics, share it "
            "first: session.share_module(model)."
        )
    return target


def _twin_of(operator: Operator) -> Any:
    """add for add_, or None."""
    return getattr(aten, operator.overloadpacket.__name__.removesuffix("_"), None)


@functools.cache
def _outs(operator: Operator) -> list[str]:
    return [argument.name for argument in schema(operator).arguments if argument.is_out]
