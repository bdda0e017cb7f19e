"""Everything that the library takes from torch's private modules. If a new torch breaks something, look here first."""

import contextlib
import threading
import traceback
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from datetime import timedelta
from types import SimpleNamespace
from typing import Any

import torch
from torch._decomp import decomposition_table as DECOMPOSITIONS
from torch._ops import OpOverload as Operator
from torch.autograd.function import _SingleLevelFunction
from torch.nn.modules.batchnorm import _BatchNorm as AnyBatchNorm
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing

__all__ = [
    "DECOMPOSITIONS",
    "PACKING_FUNCTIONS",
    "AnyBatchNorm",
    "DispatchMode",
    "Operator",
    "before_data_is_set",
    "diverting_apply",
    "gloo_options",
    "in_backward",
    "in_recomputation",
    "is_composite",
    "is_hooked",
    "make_wrapper",
    "register_optimizer_step_pre_hook",
    "replaying_backward",
    "return_and_correct_aliasing",
    "schema",
    "times_written",
    "without_torch_function",
]

without_torch_function = torch._C.DisableTorchFunctionSubclass
replaying_backward = ContextVar("replaying_backward", default=False)  # set where a backward runs without the engine
PACKING_FUNCTIONS = SimpleNamespace(  # what the functions of torch.nn.utils.rnn call
    pack_padded=torch._pack_padded_sequence, pad_packed=torch._pad_packed_sequence, pad=torch._C._nn.pad_sequence
)
_DIVERTING = threading.Lock()
_KERNELS = torch.library.Library("aten", "IMPL")  # its registrations last as long as it does


class DispatchMode(TorchDispatchMode):
    """While it is open, every operator passes through its `__torch_dispatch__`."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or else torch imports its compiler, which takes seconds


def make_wrapper(cls: type, like: torch.Tensor | torch.Size, dtype: torch.dtype, device: torch.device) -> Any:
    """A tensor of class `cls` with a shape, a layout and a dtype, but no data."""
    if isinstance(like, torch.Size):
        return torch.Tensor._make_wrapper_subclass(cls, like, dtype=dtype, device=device)
    return torch.Tensor._make_wrapper_subclass(
        cls, like.shape, strides=like.stride(), storage_offset=like.storage_offset(), dtype=dtype, device=device
    )


def before_data_is_set(check: Callable[[torch.Tensor, torch.Tensor], None]) -> None:
    """Calls check(a, b) on `a.data = b` where either is a subclass. When only b is one, torch offers no other hook."""
    operator = torch.ops.aten._has_compatible_shallow_copy_type.default

    def checked(target: torch.Tensor, source: torch.Tensor) -> bool:
        check(target, source)
        return operator.decompose(target, source)

    _KERNELS.impl(operator, checked, "PythonTLSSnapshot")


def in_backward() -> bool:
    """Whether the operator that is running now belongs to a backward pass."""
    return torch._C._current_graph_task_id() != -1 or replaying_backward.get()


def in_recomputation() -> bool:
    """Whether torch.utils.checkpoint is running its function for the second time. torch keeps no flag for that."""
    modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    # A reentrant checkpoint goes on to start a backward of its own, which is no recomputation.
    callers = (name for name in modules if name in ("torch.utils.checkpoint", "torch.autograd.graph"))
    return in_backward() and next(callers, None) == "torch.utils.checkpoint"


@contextlib.contextmanager
def diverting_apply(divert: Callable[..., Any]) -> Iterator[None]:
    """Every Function's `apply` first asks divert(function, *args), and goes on only if that gives NotImplemented.

    The hook sits beneath Function.apply, so it also catches a name that was bound earlier: `conv = Conv.apply`.
    """

    def apply(function: Any, *args: Any, **kwargs: Any) -> Any:
        result = divert(function, *args, **kwargs)
        return super(_SingleLevelFunction, function).apply(*args, **kwargs) if result is NotImplemented else result

    with _DIVERTING:
        _SingleLevelFunction.apply = classmethod(apply)  # type: ignore[attr-defined]
        try:
            yield
        finally:
            del _SingleLevelFunction.apply  # type: ignore[attr-defined]


def gloo_options(address: str, timeout: timedelta) -> Any:
    gloo: Any = torch.distributed.ProcessGroupGloo
    options = gloo._Options()
    options._devices, options._timeout = [gloo.create_device(hostname=address)], timeout
    return options


def times_written(tensor: torch.Tensor) -> int:
    return tensor._version


def is_composite(operator: Operator) -> bool:
    """Whether torch defines the operator in terms of others."""
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    return torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), key)


def schema(operator: Operator) -> Any:
    return operator._schema


def is_hooked(module: torch.nn.Module) -> bool:
    """Whether a hook, its own or one on all modules, watches the module's calls."""
    kinds = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
    return any(getattr(module, kind) or getattr(torch.nn.modules.module, f"_global{kind}") for kind in kinds)
