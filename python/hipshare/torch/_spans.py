"""Where tensors and storages lie."""

import sys
from bisect import bisect_left
from collections.abc import Iterable
from itertools import accumulate

import torch


class Spans:
    """Ranges of addresses."""

    def __init__(self, spans: Iterable[tuple[int, int]]) -> None:
        ordered = sorted(span for span in spans if span[0] < span[1])
        self._starts = [start for start, _ in ordered]
        self._reaches = list(accumulate((end for _, end in ordered), max))

    def overlap(self, span: tuple[int, int]) -> bool:
        before = bisect_left(self._starts, span[1])
        return span[0] < span[1] and before > 0 and self._reaches[before - 1] > span[0]

    def gap_around(self, span: tuple[int, int]) -> tuple[int, int]:
        """The most that a span which overlaps none can grow."""
        before = bisect_left(self._starts, span[1])
        start = self._reaches[before - 1] if before else 0
        return start, self._starts[before] if before < len(self._starts) else sys.maxsize


def span_of_storage(storage: torch.UntypedStorage) -> tuple[int, int]:
    return storage.data_ptr(), storage.data_ptr() + storage.nbytes()


def span_of(tensor: torch.Tensor) -> tuple[int, int]:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    return tensor.data_ptr(), tensor.data_ptr() + (
        (last + 1) * tensor.element_size() if tensor.numel() else 0
    )
