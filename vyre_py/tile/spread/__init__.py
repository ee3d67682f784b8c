"""The last step: spreads each tile over the threads of a workgroup, and writes an ordinary descriptor."""
