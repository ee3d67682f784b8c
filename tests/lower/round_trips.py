"""What must hold of every descriptor that the optimiser gives back."""

import vyre_py as vy
from vyre_py.descriptor import KernelOpKind as Kind
from vyre_py.descriptor.kernel import bodies_of
from vyre_py.descriptor.op_table import op_name
from vyre_py.descriptor.signature import signature_of
from vyre_py.descriptor.verifier import resolve
from vyre_py.lower.rewrites import run_all


def is_rusts(descriptor):
    return not descriptor.to_json().startswith('{"format_version"')


def names_in(descriptor):
    """Such as `Add`, `Cast` and `StructuredIfThen`, once for each op."""
    return [op_name(op.kind).split("(")[-1].rstrip(")") for op in descriptor.ops_iter()]


def checked(descriptor, optimizer=run_all):
    optimized = optimizer(descriptor)
    assert vy.verify(optimized) == []
    assert signature_of(resolve(optimized)) == signature_of(resolve(descriptor))
    assert is_rusts(optimized) or not is_rusts(descriptor)
    if optimized is not descriptor:
        # Rust's later releases refuse an id that two bodies define, and its emitter gives a name one type.
        ids = [id for op in optimized.ops_iter() for id in op.result_ids()]
        assert len(ids) == len(set(ids))
        variables = resolve(optimized).variables
        assert len(variables) == len({variable.name for variable in variables})
        for body in bodies_of(optimized):
            assert sum(op.kind is Kind.Literal for op in body.ops) == len(body.literals)
    return optimized


def through(optimizer=run_all, launch=vy.interpret):
    """A `launch(descriptor, ...)` that runs the optimised descriptor instead."""
    return lambda descriptor, *arguments, **keywords: launch(checked(descriptor, optimizer), *arguments, **keywords)
