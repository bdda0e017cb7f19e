"""On a GPU, torch fuses each step of an LSTM or a GRU into one operator, which it cannot decompose.

Forward returns a workspace, which torch hands to backward unread.
"""

import torch
from torch import Tensor

from mylib.secret.dispatch import aten, composition


def _plus(x: Tensor, optional: Tensor | None) -> Tensor:
    return x if optional is None else x + optional


@composition(aten._thnn_fused_lstm_cell)
def lstm_cell(
    from_x: Tensor, from_h: Tensor, c: Tensor, x_bias: Tensor | None = None, h_bias: Tensor | None = None
) -> tuple[Tensor, ...]:
    write, keep, news, show = (_plus(from_x, x_bias) + _plus(from_h, h_bias)).chunk(4, 1)
    (write, keep, show), news = torch.stack([write, keep, show]).sigmoid(), news.tanh()
    c = keep * c + write * news
    squashed = c.tanh()
    return show * squashed, c, torch.stack([write, keep, news, show, squashed])


@composition(aten._thnn_fused_lstm_cell_backward_impl)
def lstm_cell_backward(
    grad_h: Tensor | None, grad_c: Tensor | None, old_c: Tensor, c: Tensor, workspace: Tensor, has_bias: bool
) -> tuple[Tensor | None, ...]:
    write, keep, news, show, squashed = workspace
    grad_h = torch.zeros_like(c) if grad_h is None else grad_h
    grad_c = _plus(aten.tanh_backward(grad_h * show, squashed), grad_c)
    grad_write, grad_keep, grad_show = aten.sigmoid_backward(
        torch.stack([grad_c * news, grad_c * old_c, grad_h * squashed]), torch.stack([write, keep, show])
    )
    grad = torch.cat([grad_write, grad_keep, aten.tanh_backward(grad_c * write, news), grad_show], 1)
    return grad, grad_c * keep, grad.sum(0) if has_bias else None


@composition(aten._thnn_fused_gru_cell)
def gru_cell(
    from_x: Tensor, from_h: Tensor, h: Tensor, x_bias: Tensor | None = None, h_bias: Tensor | None = None
) -> tuple[Tensor, ...]:
    sizes = [2 * h.shape[1], h.shape[1]]
    x_gates, x_news = _plus(from_x, x_bias).split(sizes, 1)
    h_gates, h_news = _plus(from_h, h_bias).split(sizes, 1)
    reset, keep = (x_gates + h_gates).sigmoid().chunk(2, 1)
    news = (x_news + reset * h_news).tanh()
    return news + keep * (h - news), torch.stack([reset, keep, news, h, h_news])


@composition(aten._thnn_fused_gru_cell_backward)
def gru_cell_backward(grad: Tensor, workspace: Tensor, has_bias: bool) -> tuple[Tensor | None, ...]:
    reset, keep, news, h, h_news = workspace
    grad_h = grad * keep
    grad_news = aten.tanh_backward(grad - grad_h, news)
    gates = aten.sigmoid_backward(torch.cat([grad_news * h_news, grad * (h - news)], 1), torch.cat([reset, keep], 1))
    grads = torch.cat([gates, grad_news], 1), torch.cat([gates, grad_news * reset], 1)
    return *grads, grad_h, *(each.sum(0) if has_bias else None for each in grads)
