"""The register allocator, for any target whose instructions state their operands.

1. `liveness` numbers the code and finds where each virtual register is live, on its class's own graph.
2. `webs` gives every constrained operand and block parameter a stand-in, joined to its register by a copy.
   It then merges the two ends of each copy, unless they would hold different values at once.
3. `assignment` gives each merged web the lowest registers that are free wherever it is live.
4. `moves` puts the copies that remain into an order that is safe.
5. If a class runs out, `spilling` moves some of its values to another class, and the steps start again.

`checker` shares none of this: it follows values through the result.
"""

from .allocator import Limit, allocate
from .machine import Allocation, Block, Edge, Instruction, Move, Operand, Placed, RegisterClass, Tuple, VReg

__all__ = [
    "Allocation",
    "Block",
    "Edge",
    "Instruction",
    "Limit",
    "Move",
    "Operand",
    "Placed",
    "RegisterClass",
    "Tuple",
    "VReg",
    "allocate",
]
