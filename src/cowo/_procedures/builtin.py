"""The built-in "analyse" procedure, which weighs data against an objective."""

from cowo._procedures.models import ProcedureResult
from cowo._procedures.procedures import Procedure, procedure


def analysis() -> Procedure[ProcedureResult]:
    return procedure(
        "analyse",
        [
            "Say what the data holds, and what is missing from it or doubtful in it.",
            "Find what in the data bears on the objective, for and against, and quote the "
            "evidence. With no objective, find what its owner most needs to know.",
            "Weigh that evidence, and decide. If it is not enough, say what else is needed.",
        ],
        description="Analyse data against an objective, and reach a decision.",
        sandbox="read-only",
    )
