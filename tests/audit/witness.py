"""The simulators' counters, as the audit should predict them."""

import contextlib
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pytest

import vyre_py as vy
from vyre_py.sim import counters
from vyre_py.sim.interpreter import buffers, launch


@dataclass
class Seen:
    sectors: int = 0
    conflicts: int = 0
    #: Of one subgroup's request, and of one phase.
    most_sectors: int = 0
    most_ways: int = 0


def by_place(descriptor, *arguments, **options):
    """Interprets, and gives what was counted for each (body path, op index). It only listens."""
    seen, current = defaultdict(Seen), []

    def prepare(kernel, handlers, real=launch.prepare):
        def noting(handler):
            def run(state, node, *operands):
                current[:] = [node.body_path, node.op_index]
                return handler(state, node, *operands)

            return run

        return real(kernel, {name: noting(handler) for name, handler in handlers.items()})

    def groups(threads, addresses, width):
        return [
            (threads[mine], addresses[mine]) for n in np.unique(threads // width) for mine in [threads // width == n]
        ]

    def sectors(threads, addresses, width):
        here, each = seen[tuple(current)], [counters.sectors(*g, width) for g in groups(threads, addresses, width)]
        here.sectors, here.most_sectors = here.sectors + sum(each), max(here.most_sectors, *each)
        return sum(each)

    def bank_conflicts(threads, offsets, size):
        phases = groups(threads, offsets, counters.WAVEFRONT_BYTES // max(size, counters.BANK_BYTES))
        here, each = seen[tuple(current)], [counters.bank_conflicts(*phase, size) for phase in phases]
        here.conflicts, here.most_ways = here.conflicts + sum(each), max(here.most_ways, max(each) + 1)
        return sum(each)

    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(vy.TrapError):
        patch.setattr(launch, "prepare", prepare)
        patch.setattr(buffers, "sectors", sectors)
        patch.setattr(buffers, "bank_conflicts", bank_conflicts)
        vy.interpret(descriptor, *arguments, **options)
    return seen


def key(site):
    return site.place.body_path, site.place.op_index


def predicted(report, workgroups=1):
    """The sectors and the bank conflicts of a launch."""
    sectors = sum(site.sectors for site in report.coalesce.sites)
    conflicts = sum(site.wavefronts - site.phases for site in report.bank_conflict.sites)
    return sectors * workgroups, conflicts * workgroups
