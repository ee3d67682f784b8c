"""Python functions to descriptors. The rule: Python's meaning, or an error at the user's line.

`statements` and `expressions` walk a function's syntax tree. What is known now is computed now, by Python; the rest
is recorded through a `KernelBuilder`. Where a condition is unknown, `flow` follows each path from a copy of the
`state`, and `joins` makes one state of those that meet. `loops` reads a body again until its state stops changing.
"""
