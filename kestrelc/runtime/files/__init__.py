"""Reading and writing bytes and arrays safely, whatever they mean."""
