"""A model's storages, on their way into a set and out of it."""

import ctypes
import gc
from dataclasses import dataclass, field
from typing import NamedTuple

import torch

from hipshare import _native
from hipshare._arrays import device_type
from hipshare._native import Tensor
from hipshare._sets import TensorSet
from hipshare.torch._spans import Spans, span_of_storage
from hipshare.torch._wrap import wrap

# Libraries choose their kernels, and so how sums are rounded, by an address's last bits. A copy keeps those.
_ALIGNMENT = 256


class Place(NamedTuple):
    """Where a storage's bytes are in a set."""

    tensor: str
    start: int
    end: int
    is_shared: bool
    # Whether the model had it on the host, beside a GPU.
    is_on_host: bool


@dataclass
class _Region:
    """Storages that overlap, and so go to one tensor."""

    device: torch.device
    start: int
    end: int
    numbers: list[int] = field(default_factory=list)


def move_in(
    storages: dict[int, torch.UntypedStorage], parameters: Spans, device: int
) -> tuple[list[tuple[str, Tensor]], list[Place]]:
    """Copies of numbered storages, and each one's place. It empties `storages`, so that the originals are freed."""
    regions, places = _regions_of(storages), {}
    for name, region in enumerate(regions):
        base = region.start - region.start % _ALIGNMENT
        is_on_host = region.device.type != device_type()
        is_shared = not is_on_host and parameters.overlap((region.start, region.end))
        for number in region.numbers:
            start, end = span_of_storage(storages[number])
            places[number] = Place(str(name), start - base, end - base, is_shared, is_on_host)

    _free_unused()
    try:
        tensors = _allocate(regions, device)
    except MemoryError:
        # The GPU has no room for the model twice.
        storages.update({number: storage.cpu() for number, storage in storages.items()})
        _free_unused()
        tensors = _allocate(regions, device)
    for region, tensor in zip(regions, tensors):
        for number in region.numbers:
            _part(tensor, places[number]).copy_(storages.pop(number))
    named = [(str(name), tensor) for name, tensor in enumerate(_native.protect(tensors, None))]
    _free_unused()
    return named, [places[number] for number in sorted(places)]


def take_out(version: TensorSet, places: list[Place]) -> list[torch.UntypedStorage]:
    """The storages again: the set's own memory for parameters, and copies for the rest."""
    storages = []
    for place in places:
        storage = _part(version[place.tensor], place)
        storages.append(
            storage if place.is_shared else storage.cpu() if place.is_on_host else storage.clone()
        )
    for device in {storage.device for storage in storages if storage.device.type == "cuda"}:
        # The model may run on any stream.
        torch.cuda.current_stream(device).synchronize()
    return storages


def _part(tensor: Tensor, place: Place) -> torch.UntypedStorage:
    return wrap(tensor).untyped_storage()[place.start : place.end]


def _regions_of(storages: dict[int, torch.UntypedStorage]) -> list[_Region]:
    regions: list[_Region] = []
    for number, storage in sorted(storages.items(), key=lambda pair: pair[1].data_ptr()):
        start, end = span_of_storage(storage)
        if not regions or start >= regions[-1].end:
            regions.append(_Region(storage.device, start, end))
        regions[-1].end = max(regions[-1].end, end)
        regions[-1].numbers.append(number)
    return regions


def _allocate(regions: list[_Region], device: int) -> list[Tensor]:
    homes = [region.device.index if region.device.type == "cuda" else device for region in regions]
    carved = {}
    for home in set(homes):
        sizes = [it.end - it.start + it.start % _ALIGNMENT for it, its in zip(regions, homes) if its == home]
        carved[home] = iter(_native.carve(home, [([size], "uint8") for size in sizes]))
    return [next(carved[home]) for home in homes]


def _free_unused() -> None:
    gc.collect()
    torch.cuda.empty_cache()
    # The C library keeps most of what a model's tensors took on the host.
    ctypes.CDLL(None).malloc_trim(0)
