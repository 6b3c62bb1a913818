"""The advice after `cowo map --sample`: what the whole file will cost, and how to label it."""

import itertools

from cowo import _events as events
from cowo._api.controls import spent
from cowo._runtime.scope import enclosing_scope
from cowo._views.words import amount, counted, dollars


class SampleCost:
    """A measure of what is spent after its creation. Pass the run's events to `notice`."""

    def __init__(self) -> None:
        self._tokens_before = spent.spent()
        self._usd_before = spent.usd()
        self._asked = 0

    def notice(self, event: events.Event) -> None:
        if isinstance(event, events.ItemsCounted):
            self._asked = event.done - event.reused  # A rejected request is not billed.

    def of_whole(self, rows: int, distinct: int, sampled: int) -> str:
        """Describe the cost of a file that has `distinct` different rows, `sampled` in the sample.

        Equal rows are sent only once, so only distinct rows cost anything.
        """
        tokens = spent.spent() - self._tokens_before
        # If most of the sample was reused, the few rows that were asked give a poor estimate: a row
        # costs far more in a small batch than in a full one.
        if not tokens or self._asked < sampled / 2:
            return "Too few rows were billed this time to estimate the cost of the whole file."
        usd = spent.usd()

        def cost(times: float) -> str:
            text = f"{amount(tokens * times)} tokens"
            if usd is None or self._usd_before is None:
                return text
            return f"{dollars((usd - self._usd_before) * times)} ({text})"

        different = f", of which {distinct:,} differ," if distinct < rows else ""
        return (
            f"Asking about {counted(self._asked, 'row')} cost {cost(1)}. The whole file of "
            f"{counted(rows, 'row')}{different} will cost about {cost(distinct / self._asked)}."
        )


def way_to_whole_file(*, is_complete: bool) -> str:
    """Return a sentence that tells the user how to label the whole file.

    If no row of the sample failed, also remove `--sample` from the run's recorded command, so that
    `cowo resume` labels every row.
    """
    scope = enclosing_scope()
    if not (scope and scope.run.command and scope.run.is_on_disk):
        return "With a cache, a run without --sample reuses these answers."
    command = scope.run.command
    start = "To label the whole file, reusing these answers:"
    if not is_complete:  # The command keeps --sample, so that a resume retries the failed rows.
        return f"{start} give --run-id {command['run_id']} in place of --sample"
    arguments = [
        word
        for before, word in itertools.pairwise(["", *command["arguments"]])
        if "--sample" not in (before, word.partition("=")[0])
    ]
    scope.run.note_command({**command, "arguments": arguments})
    return f"{start} cowo resume {command['run_id']}"
