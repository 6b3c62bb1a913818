"""Reading and steering recorded runs, from this process or another."""
