"""The graphs, their two op sets, layouts and the compiled form."""
