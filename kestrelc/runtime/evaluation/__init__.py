"""Runs a program's instructions on an engine."""
