"""Descriptor to KernelOps. Ids, pools, carriers, signedness and the profile's rules all stop here."""

from .translator import translate

__all__ = ["translate"]
