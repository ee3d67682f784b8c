"""Simulators: independent witnesses to what a descriptor or its assembly computes."""
