"""Matrix products that tensor cores could do."""

from ...lower.audits.products import matrix_products
from ...lower.audits.subject import analysis

__all__ = ["analyze"]

analyze = analysis(matrix_products)
