"""Checks for lecture 19: the milestones of a project in which hospitals hold different rows."""

from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F
from torch import Tensor

import mylib
from mylib.course.checks.on_shares import explaining, is_secret, new_session, revealed
from mylib.course.toolkit import Rng, budget, compare, compare_function, exercise, expect, forbid, given, require


@exercise("19.prepare", points=1, minutes=10, difficulty="warm-up")
def prepare(answer: Any, rng: Rng) -> None:
    def stretched(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
        return (x - (low + high) / 2) / ((high - low) / 2)

    def scaled(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
        return torch.where(x.isnan(), 0.0, stretched(x, low, high).clamp(-1, 1))

    cases = []
    for rows, columns, spill, gaps in [(2, 1, 0, 0), (3, 2, 1, 0), (4, 3, 1, 1)]:
        low, width = rng.rand(columns, low=5, high=9), rng.rand(columns, low=1, high=50)
        x = low + width * rng.rand(rows, columns)
        if spill:
            x[0, 0], x[1, 1] = low[0] - 3, low[1] + 2 * width[1]
        if gaps:
            x[2, 1] = torch.nan
        cases.append({"x": x, "low": low, "high": low + width})
    mistakes: dict[str, Any] = {
        "You use this hospital's own extremes. Use the public range.": lambda x, *_: scaled(x, x.amin(0), x.amax(0)),
        "That maps the range onto [0, 1].": lambda *case: (scaled(*case) + 1) / 2,
        "A value outside its range must go to the nearer end.": lambda *case: stretched(*case).nan_to_num(),
        "You fill a gap with 0 in the raw units. Fill it after scaling.": lambda x, *ends: scaled(
            x.nan_to_num(), *ends
        ),
    }
    compare(answer, scaled, cases, mistakes=mistakes, hint="`low` becomes -1, `high` 1, and a missing value 0.")


@exercise("19.rehearse", points=2, minutes=15, difficulty="easy")
def rehearse(answer: Any, rng: Rng) -> None:
    s = new_session(rng)
    for units in ([5000.0, 1.0], [5000.0, 0.005]):
        size = torch.tensor(units, dtype=torch.float64)
        train, held_out = rng.rand(6, 2, low=-0.9, high=0.9) * size, rng.rand(2, 2, low=0.5, high=0.9) * size
        train[0], train[1] = 0.9 * size, -0.9 * size
        secrets = s.share(train, owner=0), s.share(held_out, owner=1)
        train, held_out = (secret.reveal() for secret in secrets)
        given(train=train, held_out=held_out, size=size)
        overflow = "The rehearsal leaves the range. Bring every column near 1 before anything is squared."
        with forbid(reveal=True), explaining(mylib.RangeError, overflow):
            result = answer(*secrets, size.clone())
        require(isinstance(result, tuple | list) and len(result) == 2, "Return the pair (train, held_out).")
        everyone = torch.cat([train, held_out])
        for name, secret, plain in zip(("train", "held_out"), result, (train, held_out), strict=True):
            mistakes = {
                "The held-out rows have a hand in the statistics. Use the training rows alone.": _by(plain, everyone),
                "The held-out rows are scaled by their own statistics, and not the training rows'.": _by(plain, plain),
                "That is the biased standard deviation. Divide by N - 1.": _by(plain, train) * (6 / 5) ** 0.5,
            }
            hint = "The square of a small column is lost in rounding. Give each column its own unit."
            what = f"the standardised `{name}`"
            expect(revealed(secret, what), _by(plain, train), what, mistakes=mistakes, hint=hint, atol=5e-3)


def _by(x: Tensor, rows: Tensor) -> Tensor:
    """x, standardised by the statistics of `rows`."""
    return (x - rows.mean(0)) / rows.std(0)


@exercise("19.layer", points=3, minutes=20, difficulty="medium")
def layer(answer: Any, rng: Rng) -> None:
    _distances_in_the_clear(answer, rng)
    _distances_on_shares(answer, rng, 4, 2, 3)


@exercise("19.saving", points=4, minutes=30, difficulty="hard")
def saving(answer: Any, rng: Rng) -> None:
    _distances_in_the_clear(answer, rng)
    N, O, C = 40, 20, 30
    _distances_on_shares(answer, rng, N, O, C, most_bytes=200 * (N * C + O * C + N * O))


def _distances(x: Tensor, prototypes: Tensor) -> Tensor:
    return (x[:, None] - prototypes).square().sum(2)


def _distances_in_the_clear(answer: Any, rng: Rng) -> None:
    def with_gradients(of_x: float, of_prototypes: float) -> Any:
        return lambda x, w: _distances(x.detach().lerp(x, of_x), w.detach().lerp(w, of_prototypes))

    mistakes = {
        "Return the squared distance, with no root.": lambda x, w: _distances(x, w).sqrt(),
        "The derivative of a square has a factor 2.": with_gradients(0.5, 0.5),
        "The prototypes enter the difference with a minus sign, and so does their gradient.": with_gradients(1, -1),
        "Return the distances themselves, and not the logits.": lambda x, w: -_distances(x, w),
    }
    cases = [
        {"x": rng.randn(N, C, requires_grad=True), "prototypes": rng.randn(O, C, requires_grad=True)}
        for N, O, C in [(1, 1, 2), (2, 2, 2), (4, 2, 3)]
    ]
    compare_function(answer, _distances, cases, rng, mistakes=mistakes, guard=forbid(autograd=True))


def _distances_on_shares(answer: Any, rng: Rng, N: int, O: int, C: int, most_bytes: int | None = None) -> None:
    # With two parties, the library's shortcut for large tensors would let a product of shape (N, O, C) slip through.
    s, upstream = new_session(rng, parties=3), rng.randn(N, O)
    x, prototypes = rng.randn(N, C, requires_grad=True), rng.randn(O, C, requires_grad=True)
    given(x=x, prototypes=prototypes)
    secrets = [s.share(plain, owner=0).requires_grad_() for plain in (x, prototypes)]
    secret_upstream = s.share(upstream, owner=1)
    hint = "No product, forward or backward, may have the shape (N, O, C). Let matrix products do the sums."
    unliftable = "Your Function is right in the clear, but does not run on shares."
    with (
        explaining(mylib.SecrecyError, unliftable),
        explaining(NotImplementedError, unliftable),
        forbid(reveal=True),
        budget(s, bytes_sent=most_bytes, hint=hint),
    ):
        y = answer.apply(*secrets)
        y.backward(secret_upstream)
    right = _distances(x, prototypes)
    expect(revealed(y), right.detach(), "the output on shares", atol=1e-3)
    grads = torch.autograd.grad(right, (x, prototypes), upstream)
    for name, secret, grad in zip(("x", "prototypes"), secrets, grads, strict=True):
        expect(revealed(secret.grad), grad, f"the gradient of {name} on shares", atol=1e-3)


@exercise("19.bill", points=2, minutes=15, difficulty="easy")
def bill(answer: Any, rng: Rng) -> None:
    set_up, first, later = ((8 * rng.randrange(9, 99), 8 * rng.randrange(n, 2 * n)) for n in (10, 80, 30))
    calls = []

    def cost(rows: int, steps: int) -> int:
        parts = [(set_up, 1), (first, 1), (later, steps - 1)]
        return sum(times * (fixed + rows * for_each) for (fixed, for_each), times in parts)

    def rehearsal(rows: int, steps: int) -> int:
        calls.append((rows, steps))
        require(rows in range(1, 9) and steps in range(1, 4), "A rehearsal has 1 to 8 rows, and 1 to 3 steps.")
        require(len(calls) <= 4, "That is a fifth rehearsal. Four are enough, if you keep their results.")
        return cost(rows, steps)

    for rows, steps in [(100, 1), (1, 50), (rng.randrange(10**4, 10**5), rng.randrange(100, 999))]:
        given(rows=rows, steps=steps)
        calls.clear()
        result = answer(rehearsal, rows, steps)
        mistakes = {
            "You pay for the set-up and the first step again and again.": steps * cost(rows, 1),
            "Some bytes are sent however few the rows are. Do not multiply those.": rows * cost(1, steps),
            "You count one step too many: the first is paid for already.": cost(rows, steps + 1),
        }
        hint = "A later step's cost grows with the rows too, so measure it for two numbers of rows."
        expect(result, cost(rows, steps), "the number of bytes", mistakes=mistakes, hint=hint, rtol=0)


class _Waiting(BaseException):
    """A party has reached an input that its owner has not shared yet. No `except Exception` may catch this."""


class _Party:
    """One rank's view of an in-process session. What the others share comes from their own runs of the script."""

    def __init__(self, session: Any, rank: int, inputs: list[tuple[int, Any]]) -> None:
        self.rank, self._session, self._inputs = rank, session, inputs
        self.owners: list[int] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._session, name)

    def share(self, value: Any, owner: int = 0) -> Any:
        position = len(self.owners)
        self.owners.append(owner)
        if position == len(self._inputs):
            if owner != self.rank:
                raise _Waiting
            self._inputs.append((owner, self._session.share(value, owner)))
        agreed, secret = self._inputs[position]
        require(
            owner == agreed,
            f"In call {position + 1} of `share`, party {self.rank} names owner {owner}, and another names {agreed}. "
            "Every party must make the same calls in the same order.",
        )
        return secret.clone()


@exercise("19.script", points=4, minutes=25, difficulty="medium")
def script(answer: Any, rng: Rng) -> None:
    for labels in ([[0, 1, 1], [0, 0, 0, 1]], [[0, 2], [1, 1, 1, 0, 2], [2, 2, 0]]):
        classes = len(labels)
        records = [(rng.randn(len(own), 4), F.one_hot(torch.tensor(own), classes).double()) for own in labels]
        given(inputs=dict(enumerate(records)))
        results = _play_every_rank(answer, records, rng)
        require(results[0] is not None, "Party 0 returns None. Is a `return` missing?")
        require(not is_secret(results[0]), "The means are still secret. Reveal them to party 0.")
        require(all(other is None for other in results[1:]), "Every party but party 0 must return None.")
        each = torch.stack([one_hot.T @ x / one_hot.sum(0)[:, None] for x, one_hot in records])
        x, one_hot = map(torch.cat, zip(*records, strict=True))
        mistakes = {
            "Those are party 0's own means. Every hospital must share its part.": each[0],
            "A mean of the hospitals' means counts a small hospital like a large one.": each.mean(0),
            "Divide each class's sum by the size of that class.": one_hot.T @ x / len(x),
        }
        means = torch.stack([x[members == 1].mean(0) for members in one_hot.T])
        expect(results[0], means, "party 0's result", mistakes=mistakes, atol=1e-3)


def _play_every_rank(answer: Any, records: list[tuple[Tensor, Tensor]], rng: Rng) -> list[Any]:
    """Runs the script as each party. One that needs an input too early starts again when the others have had a turn."""
    s, reveal = new_session(rng, parties=len(records)), mylib.SecretTensor.reveal
    inputs: list[tuple[int, Any]] = []
    results: dict[int, Any] = {}
    calls: set[tuple[int, int]] = set()  # for each party, how often it shared and how often it revealed
    opened: list[Tensor] = []

    def reveal_to_party(secret: Any, to: int | None = None) -> Any:
        require(to == 0, "You reveal a value to another party than party 0. Give `reveal` its `to`.")
        opened.append(reveal(secret))
        return opened[-1].clone() if party.rank == to else None

    while len(results) < len(records):
        progress = len(inputs), len(results)
        for rank in sorted(set(range(len(records))) - set(results)):
            party = _Party(s, rank, inputs)
            opened.clear()
            try:
                with mock.patch.object(mylib.SecretTensor, "reveal", reveal_to_party):
                    results[rank] = answer(party, tuple(tensor.clone() for tensor in records[rank]))
            except _Waiting:
                continue
            calls.add((len(party.owners), len(opened)))
            if rank == 0 and isinstance(results[0], Tensor) and not is_secret(results[0]):
                returned = all(torch.isin(value.float(), results[0].float()).all() for value in opened)
                require(returned, "You reveal more than the means. Finish computing on shares.")
        require(progress != (len(inputs), len(results)), "A party waits for an input that its owner never shares.")
    require(len(calls) == 1, "Some party skips a `share` or a `reveal`. Every party must make every call.")
    return [results[rank] for rank in range(len(records))]


@exercise("19.leak", points=3, minutes=20, difficulty="medium")
def leak(answer: Any, rng: Rng) -> None:
    for classes, columns, flag in [(2, 2, 1), (2, 3, 0), (3, 6, 0), (4, 6, 1)]:
        sizes = [rng.randrange(5, 61) for _ in range(classes)]
        label = classes - 1 if classes == 2 else rng.randrange(classes)
        before, record = rng.rand(classes, columns, low=0.5, high=1), rng.rand(columns, low=-1, high=0)
        for row, size in enumerate(sizes):
            before[row, 0] = rng.randint(size // 4 + 1, 3 * size // 4) / size
        record[0] = flag
        after = before.clone()
        after[label] = (sizes[label] * before[label] + record) / (sizes[label] + 1)
        before, after = (means + rng.rand(classes, columns, low=-1e-6, high=1e-6) for means in (before, after))
        given(before=before, after=after)
        result = answer(before.clone(), after.clone())
        require(isinstance(result, tuple | list) and len(result) == 2, "Return the pair (record, label).")
        hint = "Rounding moves every row a little. Take the one that moved furthest, in either direction."
        expect(result[1], label, "the label", hint=hint)
        short = before[label] + sizes[label] * (after[label] - before[label])
        mistakes = {"The new mean is over n + 1 patients, and not n.": short}
        hint = "Find the class's size from column 0. That column can be a no as well as a yes: which way did it move?"
        expect(result[0], record, "the record", mistakes=mistakes, hint=hint, atol=0.01)
