"""A compiler from softmax attention to CKKS homomorphic encryption."""
