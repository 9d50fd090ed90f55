"""All the code that numba compiles. It sees only what a server sees."""
