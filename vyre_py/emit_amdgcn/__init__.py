"""AMDGCN for CDNA and RDNA."""
