from vyre_py.lower import passes
from vyre_py.lower.ir import Function
from vyre_py.lower.regalloc.checker import check
from vyre_py.lower.validate import validate


def check_every_pass():
    """From now on, whatever is compiled, the result of every pass and every allocation is checked."""
    passes.observers.append(lambda stage, result: validate(result) if isinstance(result, Function) else check(result))
