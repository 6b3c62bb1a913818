"""The functions and classes that users call to start work, limit it and listen to it."""
