"""Transforms. Each works in place, and leaves a valid program that means the same."""
