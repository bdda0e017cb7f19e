"""SecretTensor: a torch.Tensor whose values nobody holds (lecture 09).

A call meets it twice. Above autograd, `__torch_function__` sends a layer to the library's Function. Below autograd,
`__torch_dispatch__` runs each operator of either pass on the shares. Autograd itself, in between, is torch's own.
"""

import contextlib
import copy
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from mylib.errors import SecrecyError
from mylib.fixed import infinity, tails
from mylib.fixed.arithmetic import overwrite, widen
from mylib.fixed.number import Condition, Fixed
from mylib.fixed.public import constant
from mylib.functions.routing import routed_name
from mylib.protocols import Shares
from mylib.secret.dispatch import Handler, Rule, leaves, makes_new_tensors, refusal, ways_to_run
from mylib.secret.layers import call_torch, running
from mylib.secret.operands import admitted, narrowed
from mylib.secret.outlines import Outline, as_torchs_layer, is_empty_throughout, outlines, strides_of_copy
from mylib.secret.results import NARROW, can_overflow, cast, finished, laid_out, promoted, typed
from mylib.secret.screening import screen, secrecy_error
from mylib.secret.torch_internals import (
    Operator,
    aten,
    make_wrapper,
    outside_transforms,
    swap_tensors,
    under_transform,
    without_torch_function,
)

FIRST_WAYS: list[Handler] = []  # tried before an operator's own ways, with (operator, args, kwargs, its secrets)

# These only ask for something public, and are a third of all calls.
_ONLY_ASK = {getattr(Tensor, name).__get__ for name in ("shape", "dtype", "device", "requires_grad", "ndim")}
_ONLY_ASK |= {Tensor.dim, Tensor.size, Tensor.numel, Tensor.stride, Tensor.is_floating_point}

# Autograd finds a subclass's views again by repeating the calls that made them. It does not note these calls, and would
# send gradients to the wrong elements. So x.t_() makes x.t(), and x then takes that view's place.
_RESHAPE_IN_PLACE = {
    getattr(Tensor, f"{name}_"): getattr(Tensor, name)
    for name in ("t", "transpose", "swapaxes", "swapdims", "squeeze", "unsqueeze", "as_strided")
}


class SecretTensor(Tensor):
    """A tensor that is split into shares. Make one with `Session.share`, and open one with `reveal`.

    Autograd, `torch.nn` and custom Functions work on it as on any tensor. They call torch's operators, and each of
    those arrives in `__torch_dispatch__`, which runs it on the shares.
    """

    _value: Fixed
    _session: Any
    _has_views = False

    @property
    def session(self) -> Any:
        """The `Session` that this secret belongs to."""
        return self._session

    @property
    def shares(self) -> list[Tensor]:
        """A copy of the int64 shares that this process holds: all of them in a notebook, its own on a real party."""
        return [part.clone() for part in self._value.shares.parts]

    @property
    def frac_bits(self) -> int:
        """The shares add up to the value times 2^frac_bits."""
        return self._value.bits

    def reveal(self, to: int | None = None) -> Any:
        """The plain value, detached, for party `to` or for all. Every party must call it; the others get None."""
        value, context = self._value, self._value.context
        if to is not None:
            context.network.check_party("to", to)
        agree_on("reveal", self, to)
        encoded = context.protocol.reveal(tails.words(value).shares, to)
        if encoded is None:
            return None
        return infinity.decoded(encoded, value).to(self.dtype)

    # The two ways in.

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Above autograd: layers go to the registry's Functions."""
        kwargs = kwargs or {}
        if func in _ONLY_ASK:
            with without_torch_function():
                return func(*args, **kwargs)
        screen(func, args)
        if func in _RESHAPE_IN_PLACE and _must_change_places(args[0]):
            return args[0]._change_places(_RESHAPE_IN_PLACE[func](*args, **kwargs))
        layer = routed_name(func)
        # torch.func needs torch's own derivatives and batching rules, and torch knows what to do with an empty batch.
        if layer and (under_transform() or any(0 in x._value.shape for x in _secrets_in(args, kwargs))):
            with without_torch_function():
                return func(*args, **kwargs)
        result = call_torch(func, args, kwargs)
        if layer not in (None, "dropout", "attention"):  # made-up dropout would use up the seed
            with without_torch_function():
                return as_torchs_layer(result, outlines(func, args, kwargs))
        return result

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        """Below autograd: every operator ends up here, in forward and in backward."""
        kwargs = kwargs or {}
        name = func.overloadpacket.__name__
        with without_torch_function(), running(name):
            secrets = _secrets_in(args, kwargs)
            session, *others = {x._session for x in secrets}
            if others:
                raise ValueError(f"{name}: these secrets belong to different sessions. Share them all in one.")
            args, kwargs = admitted(args), {key: admitted(argument) for key, argument in kwargs.items()}
            if session.rank is not None:
                session._context.network.agree_on(name, _describe([*args, *sorted(kwargs.items())]))
            return (_new_tensors if makes_new_tensors(func) else _run)(func, args, kwargs, secrets)

    # Views and writes. All the views of a secret have the same shares beneath them.

    def _view(self, operator: Operator, *args: Any, **kwargs: Any) -> Any:
        """The same view of each share."""
        value = self._value
        # A view must be an inference tensor exactly if its base is, whatever the mode is now.
        differs = self.is_inference() != torch.is_inference_mode_enabled()
        with torch.inference_mode(self.is_inference()) if differs else contextlib.nullcontext():
            if operator in (aten.detach.default, aten.alias.default):
                return wrap(value, self._session)
            self._has_views = True
            parts = [operator(part, *args, **kwargs) for part in value.shares.parts]
            pieces = [parts] if isinstance(parts[0], Tensor) else zip(*parts, strict=True)  # split makes several
            values = (Fixed(value.context, value.shares.viewed_as(list(piece)), value.record) for piece in pieces)
            views = [wrap(view, self._session) for view in values]
        return views[0] if isinstance(parts[0], Tensor) else views

    def _become(self, other: "SecretTensor") -> None:
        self._value, self._session = other._value, other._session

    def _change_places(self, view: "SecretTensor") -> "SecretTensor":
        """This object now stands for the view, in autograd's eyes too, and the view's object for its base."""
        swap_tensors(self, view)
        self._value, view._value = view._value, self._value
        return self

    def _forbid_writes(self, reason: str) -> None:
        """For a copy that stands where torch gives a view: a write to it would be lost."""
        self._value.shares.storage.read_only = reason

    def _overwrite(self, source: Tensor | float) -> "SecretTensor":
        if reason := self._value.shares.storage.read_only:
            raise SecrecyError(reason)
        if isinstance(source, Tensor) and not self.is_floating_point():
            source = source.to(self.dtype)
        overwrite(self._value, unwrap(source))
        return self

    @property
    def data(self) -> Tensor:
        with without_torch_function():
            return super().data

    @data.setter
    def data(self, new: Tensor) -> None:
        """torch's setter would change the shape and keep the old shares. As in a write, the fraction bits stay."""
        context, new = self._value.context, admitted(new)
        agree_on("assign to .data", self, new)
        bits = (self.frac_bits or context.frac_bits) if new.is_floating_point() else 0
        if not isinstance(new, SecretTensor):
            value = typed(constant(new.detach(), context, bits), new.dtype)
            new = wrap(laid_out(value, strides_of_copy(new), False), self._session)
        new = with_frac_bits(new, bits)
        with without_torch_function():
            Tensor.data.__set__(self, new)  # type: ignore[attr-defined]
        self._become(new)  # type: ignore[arg-type]

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        """The copy has shares of its own, in the same session. Views of one storage become views of one copy."""
        if not self.is_leaf:
            raise RuntimeError("Only tensors that you made yourself (graph leaves) can be deep-copied. Detach it.")
        value, storage = self._value, self._value.shares.storage
        if id(storage) not in memo:  # it holds on to the storage, so that nothing else gets its id
            memo[id(storage)] = storage, Shares(part.clone() for part in storage.parts), copy.copy(value.record)
        _, whole, record = memo[id(storage)]
        shares = whole.view(lambda part: part.as_strided(*value.shares.layout))
        twin = wrap(Fixed(value.context, shares, record), self._session).requires_grad_(self.requires_grad)
        twin.grad = copy.deepcopy(self.grad, memo)
        vars(twin).update({name: copy.deepcopy(item, memo) for name, item in vars(self).items() if name != "_value"})
        return twin

    def __copy__(self) -> Tensor:
        return self.detach().requires_grad_(self.requires_grad)

    # What torch does without an operator, and so would do wrongly or not at all.

    def new(self, *args: Any, **kwargs: Any) -> Tensor:  # type: ignore[override]
        """From sizes, a secret that is there to be written into, as from `new_zeros`."""
        if args and (isinstance(args[0], torch.Size) or all(isinstance(size, int) for size in args)):
            return self.new_zeros(*args, **kwargs)
        return super().new(*args, **kwargs)

    def new_tensor(self, *args: Any, **kwargs: Any) -> Tensor:
        """Public numbers stay plain, which is cheaper and exact. But zeros are where a sum of secrets starts."""
        made = super().new_tensor(*args, **kwargs)
        if isinstance(made, SecretTensor) or not made.is_floating_point() or made.any():
            return made
        return self.new_zeros(made.shape, dtype=made.dtype, requires_grad=made.requires_grad)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        """`secret * array` and `array * secret` both arrive here, by way of numpy."""
        name = {"power": "pow", "equal": "eq"}.get(ufunc.__name__, ufunc.__name__)
        if method != "__call__" or options or len(operands) != 2 or not hasattr(torch, name):
            self._refuse_to_open()

        def as_tensor(x: Any) -> Tensor:
            dtype = None if np.ndim(x) else torch.result_type(self, np.asarray(x).item())  # as a Python number would
            return torch.tensor(np.array(x), dtype=dtype, device=self.device)

        return getattr(torch, name)(*(x if isinstance(x, Tensor) else as_tensor(x) for x in operands))

    # Whatever would need the plain value is refused.

    def __repr__(self) -> str:  # type: ignore[override]
        grad = ", requires_grad=True" if self.requires_grad else ""
        public = f"shape={tuple(self.shape)}, dtype={self.dtype}, frac_bits={self.frac_bits}"
        return f"SecretTensor({public}, protocol={self.session.protocol!r}{grad})"

    def __format__(self, format_spec: str) -> str:
        return self._refuse_to_open() if format_spec else repr(self)

    def _refuse_to_open(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise secrecy_error(
            "This needs the plain value of a secret, and no party has it. If the parties may learn it, call .reveal() "
            "first. To choose between values without learning which, use torch.where; to join them, torch.stack."
        )

    item = tolist = numpy = __bool__ = __int__ = __float__ = __index__ = __array__ = __dlpack__ = _refuse_to_open

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        raise SecrecyError(
            "A secret cannot be pickled or given to torch.save: in one process, the file would hold all the shares. "
            "Save a checkpoint, which keeps each party's shares apart, or call .reveal() first."
        )


def _must_change_places(x: Any) -> bool:
    """Only where views are involved. But a parameter must stay a leaf, and one that retains its gradient itself."""
    is_special = isinstance(x, torch.nn.Parameter) or (x.is_leaf and x.requires_grad) or x.retains_grad
    return torch.is_grad_enabled() and not (is_special or under_transform()) and (x._has_views or x._is_view())


# An operator, from its arguments to its results. Rules see to the values, and these steps to all else that shows.


def _run(operator: Operator, args: Sequence[Any], kwargs: dict[str, Any], secrets: list[SecretTensor]) -> Any:
    for first in () if operator.is_view else FIRST_WAYS:
        if (result := first(operator, args, kwargs, secrets)) is not NotImplemented:
            return result
    for way in ways_to_run(operator):
        result = (on_tensors(*way) if isinstance(way, Rule) else way)(*args, **kwargs)
        if result is not NotImplemented:
            return result
    raise refusal(operator)


def _new_tensors(operator: Operator, args: Sequence[Any], kwargs: dict[str, Any], secrets: list[SecretTensor]) -> Any:
    """Runs an operator that is neither a view nor a write, and makes its results look as torch's would."""
    if not ways_to_run(operator) and any(isinstance(x, Tensor) and not x.is_floating_point() for x in leaves(args)):
        raise refusal(operator)  # before torch sees made-up pivots, which its older solvers trust with their memory
    wanted = outlines(operator, args, kwargs)
    admitted([outline.dtype for outline in wanted if outline])
    if is_empty_throughout(operator, secrets, wanted):  # many a rule would ask for the size of a row of nothing
        empties = [outline and _empty(outline, secrets[0]._session) for outline in wanted]
        return empties if len(empties) > 1 else empties[0]
    results = _run(operator, narrowed(operator, args, *wanted[:1]), kwargs, secrets)

    def settle(result: Any, outline: Outline | None = None) -> Any:
        if not isinstance(result, SecretTensor):
            return result
        return _settled(
            result, outline, secrets, can_overflow(operator.overloadpacket.__name__, result.dtype, args, kwargs)
        )

    if not isinstance(results, list | tuple):
        return settle(results, *wanted[:1])
    return [settle(result, *wanted[i : i + 1]) for i, result in enumerate(results)]


def _empty(outline: Outline, session: Any) -> Tensor:
    value = typed(constant(torch.zeros(outline.shape, dtype=torch.int64), session._context, 0), outline.dtype)
    return wrap(laid_out(value, outline.strides, False), session)


def _settled(result: SecretTensor, outline: Outline | None, operands: list[SecretTensor], overflows: bool) -> Tensor:
    """The result with torch's dtype and strides, within the dtype's range, and in a storage of its own."""
    value, dtype = result._value, outline.dtype if outline else result.dtype
    is_taken = any(value.record is x._value.record for x in operands)
    fits = None if value.record.is_raw and overflows and result.dtype in NARROW else result.dtype
    if fits != dtype:
        value = cast(value, dtype, fits)
    value.record.is_raw = False
    strides = outline.strides_for(result.shape) if outline else None
    value = laid_out(value, strides_of_copy(result) if strides is None else strides, is_taken)
    return result if value is result._value else wrap(value, result._session)


# Between tensors and the Fixed values inside them.


def wrap(value: Fixed, session: Any) -> Any:
    """A tensor around a value whose dtype is settled."""
    assert value.record.dtype is not None
    if isinstance(value, Condition):
        layout = torch.empty_strided(value.shape, value.strides, device="meta")
    else:
        layout = value.shares.parts[0]
    tensor = make_wrapper(SecretTensor, layout, value.record.dtype, value.context.device)
    tensor._value, tensor._session = value, session
    value.serial = value.serial or next(value.context.serials)
    return tensor


def unwrap(argument: Any) -> Any:
    if type(argument) in (list, tuple):
        return [unwrap(item) for item in argument]
    return argument._value if isinstance(argument, SecretTensor) else argument


def on_tensors(function: Handler, dtype: torch.dtype | Sequence[int] = (0,)) -> Handler:
    """Turns a function of Fixed values into one of tensors. `dtype` is as for a `Rule`."""

    def handler(*args: Any, **kwargs: Any) -> Any:
        secrets = _secrets_in(args, kwargs)
        inputs = [x._value for x in secrets]
        infinity.require_finite(inputs)
        results = function(*unwrap(args), **{name: unwrap(argument) for name, argument in kwargs.items()})
        wanted = (
            dtype if isinstance(dtype, torch.dtype) else promoted(leaves([args[i] for i in dtype if i < len(args)]))
        )

        def as_tensor(result: Any) -> Any:
            if not isinstance(result, Fixed):
                return result
            return wrap(finished(result, wanted, inputs), secrets[0]._session)

        return tuple(map(as_tensor, results)) if isinstance(results, list | tuple) else as_tensor(results)

    return handler


def with_frac_bits(x: Tensor, bits: int) -> Tensor:
    """A secret, detached, with these fraction bits. A plain tensor is returned as it is."""
    if not isinstance(x, SecretTensor):
        return x
    if x.frac_bits == bits:
        return x.detach()
    agree_on("change the fraction bits", x, bits)
    return wrap(laid_out(typed(widen(x._value, bits), x.dtype), strides_of_copy(x), False), x._session)


def _secrets_in(args: Sequence[Any], kwargs: dict[str, Any]) -> list[SecretTensor]:
    return [x for x in leaves([*args, *kwargs.values()]) if isinstance(x, SecretTensor)]


def agree_on(step: str, secret: SecretTensor, *others: Any) -> None:
    """For a step that is no operator: real parties must all take it with the same secrets and public values."""
    secret._value.context.network.agree_on(step, _describe([secret, *others]))


def _describe(argument: Any) -> Any:
    """What is public about an argument."""
    if isinstance(argument, (list, tuple)):
        return [item if type(item) is int else _describe(item) for item in argument]
    if not isinstance(argument, SecretTensor):
        return argument
    value = argument._value
    strides = [stride for stride, size in zip(argument.stride(), value.shape, strict=True) if size > 1]
    return f"secret {value.serial} {tuple(value.shape)} {strides} {value.bits}"


def gradient_constant(session: Any, value: float, dtype: torch.dtype) -> Tensor:
    with outside_transforms():  # or torch.func would wrap the shares themselves
        return wrap(typed(constant(value, session._context, session.grad_bits), dtype), session)
