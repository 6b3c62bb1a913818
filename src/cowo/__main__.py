"""The entry point of `python -m cowo`."""

from cowo._cli import main

main()
