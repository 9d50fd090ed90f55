"""The client and the server, apart or in one process."""
