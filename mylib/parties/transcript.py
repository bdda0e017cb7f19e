"""A running hash of everything public that a party has done. Parties compare it in every round.

Shares look random whether they are right or wrong. If one party multiplied by 0.1 and another by 0.01, nothing else
would notice, and the result would be garbage.
"""

import hashlib
from collections import deque
from typing import Any

import torch
from torch import Tensor

_SHOWN_BY_REPR = (int, float, complex, str, bytes, slice, range, torch.dtype, torch.layout, torch.memory_format)


class Transcript:
    def __init__(self) -> None:
        self._hash = hashlib.sha256()
        self._operators: deque[str] = deque(maxlen=4)  # the latest, for error messages
        self._rounds = 0
        self.place = "the start"  # the latest round, in words

    def note(self, operator: str, public: Any) -> None:
        self._operators.append(operator)
        words = [operator]
        self._spell(public, words)
        self._hash.update(" ".join(words).encode(errors="backslashreplace") + b"\n")

    def next_round(self, step: str) -> bytes:
        """Moves `place` on, and returns the digest that every party must have reached there."""
        self._rounds += 1
        self.place = f"round {self._rounds}, {step!r}"
        if self._operators:
            self.place += f" (latest operators: {', '.join(self._operators)})"
        self._hash.update(step.encode() + b"\n")
        return self._hash.digest()[:16]

    def _spell(self, value: Any, words: list[str]) -> None:
        if isinstance(value, _SHOWN_BY_REPR):
            words.append(repr(value))
        elif isinstance(value, (tuple, list)):
            words.append(f"[{len(value)}")
            for item in value:
                self._spell(item, words)
        elif isinstance(value, dict):
            self._spell(sorted(value.items(), key=lambda item: str(item[0])), words)
        elif isinstance(value, Tensor):
            words.append(f"{value.dtype}{tuple(value.shape)}")
            self._hash.update(_contents(value))
        else:  # None, or something that may differ from host to host, like a device
            words.append(type(value).__name__)


def _contents(tensor: Tensor) -> memoryview:
    dense = tensor.detach().to_dense().cpu().resolve_conj().resolve_neg().contiguous()
    return dense.as_strided([dense.numel()], [1]).view(torch.uint8).numpy().data
