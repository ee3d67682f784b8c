"""What can be known about KernelOps without running them."""
