"""Global buffers that would be better read from elsewhere, or laid out otherwise."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass

from ..analyses.forms import Spread, widen
from ..analyses.lanes import Visit
from ..analyses.traffic import requests, sectors_to_hold
from ..ir import Buffer
from ..translate.memory import step_of
from .coalesce import AccessPattern, AccessSite, Strided, coalescence, judge
from .sites import AccessKind, Place
from .subject import View

#: Staging costs a store, a load and a barrier, so less reuse than this gains nothing.
_LEAST_REUSE = 2
_CONSTANT_BYTES = 64 * 1024
#: A longer stride is a row of a matrix rather than a record.
_MOST_COMPONENTS = 16


@dataclass(frozen=True, slots=True)
class PromotionCandidate:
    """The counts are for a workgroup, over one trip of any loop that is not followed."""

    #: Of its first load.
    place: Place
    binding_slot: int
    binding_name: str
    #: The elements that its invocations read, and how many of those differ.
    access_count: int
    distinct_indices_per_workgroup: int
    bytes_per_element: int
    tile_bytes: int
    #: The sectors that its loads would touch if they all coalesced, over those of the tile.
    estimated_speedup_factor: float


@dataclass(frozen=True, slots=True)
class PromotionPlan:
    kernel_id: str
    candidates: tuple[PromotionCandidate, ...]
    total_tile_bytes: int
    #: The shared memory that the kernel leaves free.
    budget_bytes: int

    def fits_in_budget(self) -> bool:
        return self.total_tile_bytes <= self.budget_bytes


def shared_promotion(view: View) -> PromotionPlan:
    found, width = [], view.target.subgroup_size
    for buffer, loads in view.only_read.items():
        known = {site: [v for v in visits if not _is_obscure(v)] for site, visits in loads.items()}
        visits = [visit for each in known.values() for visit in each]
        step = min((step_of(visit.access) for visit in visits), default=1)  # of the finest view
        elements = {
            (base, offset + part)
            for visit in {(each.address, each.active, each.size): each for each in visits}.values()
            for _, base, offset in addresses(visit, width)
            for part in range(0, visit.size, step)
        }
        tile = len(elements) * step
        shapes = ((request, visit.size) for visit in visits for request in requests(visit, width) or ())
        traffic = sum(sectors_to_hold(size * sum(len(set(c.offsets)) for c in request)) for request, size in shapes)
        # One value for each subgroup is no tile.
        if len(elements) >= width and traffic >= _LEAST_REUSE * sectors_to_hold(tile):
            reads = sum(visit.active.bit_count() * -(-visit.size // step) for visit in visits)
            place = next(site.place for site, each in known.items() if each)
            counts = reads, len(elements), step, tile, traffic / sectors_to_hold(tile)
            found.append(PromotionCandidate(place, buffer.slot, buffer.name, *counts))
    budget = view.target.max_shared_bytes - view.function.shared_bytes
    return PromotionPlan(view.kernel_id, tuple(found), sum(each.tile_bytes for each in found), budget)


def _is_obscure(visit: Visit) -> bool:
    return any(symbol.spread >= Spread.LANE for symbol, _ in visit.address.terms)


def addresses(visit: Visit, width: int) -> Iterator[tuple[int, Hashable, int]]:
    """Each active invocation with the unknown and the known part of its address. Equal parts mean one address."""
    threads, spans = visit.active.bit_length(), (visit.active.bit_length(), width, 1, 1)
    terms = [(symbol, widen(factor, threads), spans[symbol.spread]) for symbol, factor in visit.address.terms]
    for thread, offset in zip(range(threads), widen(visit.address.known, threads), strict=False):
        if visit.active >> thread & 1:
            base = [(symbol, factor[thread], thread // span) for symbol, factor, span in terms if factor[thread]]
            yield thread, frozenset(base), offset


def _judged_loads(view: View) -> Iterable[tuple[Buffer, list[AccessSite]]]:
    for buffer, loads in view.only_read.items():
        yield buffer, [judge(site, visits, view.target.subgroup_size) for site, visits in loads.items()]


@dataclass(frozen=True, slots=True)
class ConstBufferCandidate:
    binding_slot: int
    binding_name: str
    bytes: int
    load_count: int


@dataclass(frozen=True, slots=True)
class ConstBufferPlan:
    kernel_id: str
    candidates: tuple[ConstBufferCandidate, ...]
    total_bytes: int
    budget_bytes: int

    def fits_in_budget(self) -> bool:
        return self.total_bytes <= self.budget_bytes


def constant_promotion(view: View) -> ConstBufferPlan:
    """Buffers of a declared length, read only by broadcasts. A constant cache serves one address at a time."""
    found = tuple(
        ConstBufferCandidate(buffer.slot, buffer.name, size, len(sites))
        for buffer, sites in _judged_loads(view)
        if 0 < (size := (buffer.length or 0) * buffer.element_size) <= _CONSTANT_BYTES
        and all(site.pattern is AccessPattern.Broadcast for site in sites)
    )
    return ConstBufferPlan(view.kernel_id, found, sum(each.bytes for each in found), _CONSTANT_BYTES)


@dataclass(frozen=True, slots=True)
class TextureCandidate:
    binding_slot: int
    binding_name: str
    load_count: int
    #: Whether the compiler already knows that nothing writes it. If not, declare it read-only and `noalias`.
    is_invariant: bool


@dataclass(frozen=True, slots=True)
class TexturePromotionPlan:
    kernel_id: str
    candidates: tuple[TextureCandidate, ...]


def texture_promotion(view: View) -> TexturePromotionPlan:
    """Buffers that the kernel only reads. On NVIDIA the invariant ones are read as textures are, by `ld.global.nc`."""
    found = (TextureCandidate(b.slot, b.name, len(loads), b.is_invariant) for b, loads in view.only_read.items())
    return TexturePromotionPlan(view.kernel_id, tuple(found))


@dataclass(frozen=True, slots=True)
class LayoutCandidate:
    binding_slot: int
    binding_name: str
    load_count: int
    component_count: int
    #: The sectors that its accesses touch, over those that they would with an array for each component.
    estimated_speedup_factor: float


@dataclass(frozen=True, slots=True)
class LayoutTransformPlan:
    kernel_id: str
    candidates: tuple[LayoutCandidate, ...]


def layout_transform(view: View) -> LayoutTransformPlan:
    """Buffers whose every access has the same short stride, as an array of records has."""
    by_slot: dict[int, list[AccessSite]] = defaultdict(list)
    for site in coalescence(view).sites:
        by_slot[site.binding_slot].append(site)
    found = []
    for slot, sites in by_slot.items():
        pattern = sites[0].pattern
        if (
            isinstance(pattern, Strided)
            and pattern.stride <= _MOST_COMPONENTS
            and all(s.pattern == pattern for s in sites)
        ):
            loads = sum(site.kind is AccessKind.Load for site in sites)
            gain = sum(site.sectors or 0 for site in sites) / sum(site.ideal_sectors or 0 for site in sites)
            found.append(LayoutCandidate(slot, sites[0].binding_name, loads, pattern.stride, gain))
    return LayoutTransformPlan(view.kernel_id, tuple(found))
