"""Measurements of speed, refusals and the guard. docs/performance.md has the commands."""
