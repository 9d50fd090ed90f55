"""From exact tensor operations to guarded polynomials."""
