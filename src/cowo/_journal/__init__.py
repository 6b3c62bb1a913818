"""This package holds the *journal*: the SQLite file from which a run is shown and resumed."""
