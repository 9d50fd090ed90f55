"""What each stored kind holds: programs, client files, keys, requests and replies."""
