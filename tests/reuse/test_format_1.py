"""The first release told identical calls apart only by their order, whatever their tools carried.

The fixture is its journal of `orders_of("ann", "bob")`, less events and history.
Never write it again.
"""

import contextlib
import sqlite3
from pathlib import Path

import pytest

import cowo
from cowo._journal.database import journal_path
from cowo._runtime.runtime import current_runtime
from cowo.testing import Call

pytestmark = pytest.mark.only_on(model="scripted", transport="http")

FIXTURE = Path(__file__).parent / "fixtures/like-calls-1.sql"


async def orders_of(*customers):
    def tool_for(customer):
        def orders() -> str:
            return f"orders of {customer}"

        return orders

    # The folder is part of every key, so it has to be one that all machines have.
    with cowo.defaults(cwd="/", sandbox="read-only"):
        return [await cowo.agent("List the orders", tools=[tool_for(it)]) for it in customers]


@pytest.fixture
def model(scripted_model):
    scripted_model.reply = lambda request: "".join(request.tool_outputs) or Call("orders")
    path = journal_path(current_runtime().home, "v1")
    path.parent.mkdir(parents=True)
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.executescript(FIXTURE.read_text())
    return scripted_model


@pytest.mark.parametrize(
    ("choice", "customers", "requests"), [("redo", ["bob", "ann"], 4), ("keep", ["ann", "bob"], 0)]
)
def test_like_calls_with_other_values_stop_the_run(model, choice, customers, requests):
    for _ in range(2):
        with pytest.raises(cowo.OutdatedRun, match="tools carried other values"):
            cowo.run(orders_of(*customers), run_id="v1")
    assert not model.requests

    expected = [f"orders of {customer}" for customer in customers]
    assert cowo.run(orders_of(*customers), run_id="v1", outdated=choice) == expected
    assert cowo.run(orders_of(*reversed(customers)), run_id="v1") == expected[::-1]
    assert len(model.requests) == requests
