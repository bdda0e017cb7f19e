"""Programs to watch. Each runs on one of two very different secrets: 0 is all zeros or nearly, and 1 is not."""

import torch
import torch.nn.functional as F
from torch import nn

import mylib


def values(secret, *shape, start=0, size=1000.0):
    """Zeros, or large negative numbers that all differ."""
    count = torch.Size(shape).numel()
    return (-size * secret * (1.5 + (torch.arange(count) + start).sin())).view(shape) / 2.5


def two_products(inputs, secret):
    x, y, z, w = (inputs.tensor(values(secret, 128, start=start)) for start in range(4))
    return [x * y, z * w]


def every_primitive(inputs, secret):
    def fresh(*shape):
        return inputs.tensor(values(secret, *shape, size=100.0))

    positive = fresh(64) >= 0
    # Both secrets give −1, so revealing it must not tell them apart. (Two shares of −1 have a constant XOR too. That of
    # any other number's shares varies in its low bits, which `jointly` would report.)
    x, y, z = (inputs.tensor(torch.full((16,), term)) for term in [(0, 0, -1), (2**20, -(2**20), 2**40 - 1)][secret])
    (x * y + z).reveal()
    (x * y + z).reveal(to=0)
    a, b, c, d = (fresh(8)._value for _ in range(4))  # only batch norm of a large batch calls for a sum of products
    a.context.protocol.multiply_add([(a.shares, b.shares), (c.shares, a.shares)], d.shares, 20)
    return [
        fresh(32) * fresh(32),
        fresh(4, 2) @ fresh(2, 4),
        F.conv2d(fresh(1, 1, 4, 4), fresh(2, 1, 2, 2)),
        fresh(32) * 0.3,
        fresh(16).relu(),
        torch.where(positive, fresh(64), 0.0),
        positive.long(),
        fresh(2).exp(),  # several thresholds at once
        fresh(2).tanh(),  # a series and a comparison share one opening
        fresh(3).amax(),
    ]


def checked_steps(inputs, secret):
    """A product that is large enough for the rough comparison, and a sum that is not."""
    x, y = (inputs.tensor(values(secret, 64, start=start)) for start in range(2))
    return [x * y, x.view(2, 32).sum(1)]


def training(inputs, secret):
    """Two steps, so that the weights and the velocity are used both before and after an update."""
    model = nn.Sequential(nn.Conv2d(1, 1, 2), nn.BatchNorm2d(1), nn.MaxPool2d((1, 2)), nn.ReLU(), nn.Flatten())
    for start, parameter in enumerate(model.parameters()):
        parameter.data = 0.01 - values(secret, *parameter.shape, start=start, size=2.0)
    net = inputs.module(model)
    optimizer = mylib.optim.SGD(net.parameters(), lr=0.1, momentum=0.9, weight_decay=0.01)
    for step in range(2):
        x, y = values(secret, 1, 1, 3, 3, start=step, size=5.0), torch.eye(2)[secret, None]
        optimizer.zero_grad()
        F.cross_entropy(net(inputs.tensor(x)), inputs.tensor(y)).backward()
        optimizer.step()
    return list(net.parameters())


def tempting_shortcuts(inputs, secret):
    """Operators that, in the clear, branch on their values or index by them."""
    x = inputs.tensor(values(secret, 2, 3, size=9.0)).requires_grad_()
    labels = inputs.tensor(torch.tensor([0, 2]) * secret)
    optimizer = mylib.optim.Adam([x])
    (F.cross_entropy(x, labels) + x.max() + (x / (1 - x)).abs().sum() + F.dropout(x).clamp(-1, 1).sum()).backward()
    optimizer.step()
    return [x.argmax(1), x.sigmoid(), (x == 0).any()]
