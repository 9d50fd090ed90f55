"""Seeded random programs, and a search for the worst input that each one accepts."""
