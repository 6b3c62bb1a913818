from cowo._cli.flags import Flag
from cowo._cli.output import print_json
from cowo._flows import gates
from cowo._runs.journals import find
from cowo._text import printable


def approve(run: str, gate: str | None = None, *, json: Flag = False) -> None:
    """Approve a gate that a run is waiting at.

    Args:
        run: The run's id, or "last".
        gate: The gate's name, if more than one is waiting.
        json: Print the gate's name as JSON.
    """
    _show(gates.approve(find(run).stem, gate), json, approved=True)


def reject(run: str, gate: str | None = None, *, json: Flag = False) -> None:
    """Reject a gate, so that what follows it is skipped.

    Args:
        run: The run's id, or "last".
        gate: The gate's name, if more than one is waiting.
        json: Print the gate's name as JSON.
    """
    _show(gates.reject(find(run).stem, gate), json, approved=False)


def _show(gate: str, json: bool, *, approved: bool) -> None:
    if json:
        print_json({"gate": gate, "approved": approved})
    else:
        print(f"{'Approved' if approved else 'Rejected'}: {printable(gate)}")
