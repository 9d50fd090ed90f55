"""Polynomial fits and inverse iterations, on numpy alone."""
