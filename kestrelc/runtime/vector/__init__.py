"""The vector engine: our own arithmetic on the server, and Microsoft SEAL on the client."""
