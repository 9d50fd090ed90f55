"""Engines, the client, the server and their files."""
