"""Turns one attention layer of a Hugging Face checkpoint into source, weights and samples."""

from kestrelc.frontend.importer.layer import ImportedLayer, import_layer

__all__ = ["ImportedLayer", "import_layer"]
