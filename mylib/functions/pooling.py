"""Max and average pooling (lectures 06 and 10)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mylib.functions.arguments import Size
from mylib.functions.operators import match
from mylib.functions.registry import Context, Gradients, register_function
from mylib.functions.windows import Windows, adaptive_windows, sliding_windows


@register_function("max_pool2d")
class MaxPool2d(torch.autograd.Function):
    """The largest value of each window of x (N, C, H, W), by a knockout tournament.

    Backward sends each gradient down the winner's path, so it compares nothing. As in torch, the first of equals wins.
    """

    dims = 2

    @classmethod
    def forward(
        cls,
        ctx: Context,
        x: Tensor,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        dilation: Size = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        windows, _ = sliding_windows(x, cls.dims, kernel_size, stride, padding, dilation, ceil_mode)
        return _tournament(ctx, x, windows, return_indices)

    @staticmethod
    def backward(ctx: Context, grad: Tensor, grad_indices: Tensor | None = None) -> Gradients:
        grad = grad.flatten(-len(ctx.windows.out_size)).unsqueeze(-2)  # (..., 1, P)
        for right_won in reversed(ctx.saved_tensors):
            played, bye = _without_bye(grad, right_won.shape[-2])
            to_right = torch.where(right_won, played, 0.0)
            grad = _joined(torch.stack([played - to_right, to_right], -2).flatten(-3, -2), bye)
        return ctx.windows.scatter(grad), *[None] * 6


def _tournament(ctx: Context, x: Tensor, windows: Windows, return_indices: bool) -> Any:
    players = windows.gather(x)  # (..., K, P)
    indices = windows.index.to(x.device).expand(players.shape)
    results = []
    while players.shape[-2] > 1:
        left, right, bye = _pair_up(players)
        winners, right_won = match(left, right)
        results.append(right_won)
        players = _joined(winners, bye)
        if return_indices:
            left, right, bye = _pair_up(indices)
            indices = _joined(torch.where(right_won, right, left), bye)
    ctx.save_for_backward(*results)
    ctx.windows = windows
    y = windows.to_output(players.squeeze(-2))
    return (y, windows.to_output(indices.squeeze(-2))) if return_indices else y


def _pair_up(players: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
    """Neighbours along dimension −2 play each other. An odd one out has a bye."""
    paired, bye = _without_bye(players, players.shape[-2] // 2 * 2)
    return paired[..., 0::2, :], paired[..., 1::2, :], bye


def _without_bye(rows: Tensor, count: int) -> tuple[Tensor, Tensor | None]:
    return (rows, None) if count == rows.shape[-2] else (rows[..., :count, :], rows[..., count:, :])


def _joined(played: Tensor, bye: Tensor | None) -> Tensor:
    return played if bye is None else torch.cat([played, bye], -2)


@register_function("avg_pool2d")
class AvgPool2d(torch.autograd.Function):
    """The mean of each window of x (N, C, H, W)."""

    dims = 2

    @classmethod
    def forward(
        cls,
        ctx: Context,
        x: Tensor,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Size = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        windows, counts = sliding_windows(x, cls.dims, kernel_size, stride, padding, 1, ceil_mode)
        if divisor_override == 0:
            raise ValueError("divisor_override must not be zero.")
        if divisor_override is not None:
            counts = torch.tensor([divisor_override])
        elif not count_include_pad:
            counts = windows.inside.sum(0)
        return _average(ctx, x, windows, counts)

    @staticmethod
    def backward(ctx: Context, grad: Tensor) -> Gradients:
        portion = grad.flatten(-len(ctx.windows.out_size)) / ctx.divisor
        return ctx.windows.scatter(torch.where(ctx.inside, portion.unsqueeze(-2), 0.0)), *[None] * 6


def _average(ctx: Context, x: Tensor, windows: Windows, counts: Tensor) -> Tensor:
    ctx.windows, ctx.inside = windows, windows.inside.to(x.device)
    ctx.divisor = int(counts[0]) if (counts == counts[0]).all() else counts.to(x.device)
    sums = torch.where(ctx.inside, windows.gather(x), 0).sum(-2)
    return windows.to_output(sums.div(ctx.divisor, rounding_mode=None if x.is_floating_point() else "trunc"))


@register_function("adaptive_max_pool2d")
class AdaptiveMaxPool2d(MaxPool2d):
    """Max pooling down to a given size."""

    @classmethod
    def forward(  # type: ignore[override]
        cls, ctx: Context, x: Tensor, output_size: int | Sequence[int | None], return_indices: bool = False
    ) -> Any:
        return _tournament(ctx, x, adaptive_windows(x, cls.dims, output_size), return_indices)


@register_function("adaptive_avg_pool2d")
class AdaptiveAvgPool2d(AvgPool2d):
    """Average pooling down to a given size."""

    @classmethod
    def forward(cls, ctx: Context, x: Tensor, output_size: int | Sequence[int | None]) -> Tensor:  # type: ignore[override]
        windows = adaptive_windows(x, cls.dims, output_size)
        return _average(ctx, x, windows, windows.inside.sum(0))


# The 1-d and 3-d pools differ only in `dims`.
for _pool in (MaxPool2d, AvgPool2d, AdaptiveMaxPool2d, AdaptiveAvgPool2d):
    for _dims in (1, 3):
        _twin = type(_pool.__name__.replace("2", str(_dims)), (_pool,), {"dims": _dims, "__module__": __name__})
        register_function(vars(_pool)["name"].replace("2", str(_dims)))(_twin)
