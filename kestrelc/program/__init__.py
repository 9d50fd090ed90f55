"""The Python API. The `kestrelc` package exports its public names."""
