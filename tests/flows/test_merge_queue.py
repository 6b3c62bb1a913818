"""The queue's decisions, with sets of changes in place of commits."""

import asyncio

import pytest
from hypothesis import given, settings, strategies as st

from cowo._flows.merge_queue import Candidate, Failure, MergeQueue, Problem


class Work:
    """A commit is its changes, joined by spaces. `clashes` are sets that fail together.

    A failure's output names the changes `names`. The checks with the numbers `flukes` fail anyway.
    """

    def __init__(self, clashes=(), conflicts=(), mends=False, names=(), flukes=()):
        self.names = names
        self.flukes = flukes
        self.clashes, self.conflicts, self.mends = clashes, conflicts, mends
        self.checked, self.moves, self.sent_back = [], [], []

    def passes(self, commit):
        return not any(clash <= set(commit.split()) for clash in self.clashes)

    async def merge(self, tip, entry):
        if entry.change in self.conflicts and set(tip.split()) & set(self.conflicts):
            return Problem(conflicts=["same.py"])
        return f"{tip} {entry.change}"

    async def check(self, commit, batch, *, to_blame):
        self.checked.append(commit)
        is_fluke = len(self.checked) in self.flukes and not to_blame
        if self.passes(commit) and not is_fluke:
            return None
        return Failure("fails", [each for each in batch if each.change in self.names])

    async def advance(self, commit):
        self.moves.append(commit)

    async def repair(self, tip, entries):
        self.sent_back += [[entry.change for entry in entries]] * bool(entries)
        for entry in entries:
            entry.change += "'" * self.mends
        return entries

    def run(self, count, repairs=2):
        entries = [Candidate(str(number), repairs) for number in range(count)]
        asyncio.run(MergeQueue(self, "base").run(entries))
        return entries


def test_good_changes_are_checked_once():
    work = Work()
    assert all(entry.landed for entry in work.run(64)) and len(work.checked) == 1


@pytest.mark.parametrize("mends", [False, True])
def test_one_bad_change_among_64_is_found_in_few_checks(mends):
    for bad in range(64):
        work = Work([{str(bad)}], mends=mends)
        assert [n for n, entry in enumerate(work.run(64)) if not entry.landed] == [bad] * (
            not mends
        )
        assert len(work.checked) + 1 <= 14  # One more is spent on the base.


def test_many_bad_changes_cost_few_checks_each():
    work = Work([{str(number)} for number in range(0, 640, 10)])
    assert sum(entry.landed for entry in work.run(640, repairs=0)) == 576
    assert len(work.checked) < 64 * 8


def test_changes_that_the_output_names_are_not_looked_for():
    bad = [str(number) for number in range(0, 640, 10)]
    work = Work([{name} for name in bad], names=bad)
    assert sum(entry.landed for entry in work.run(640, repairs=0)) == 576
    assert len(work.checked) == 2 + 64 * 2


def test_changes_that_conflict_in_one_file_go_back_by_turns():
    work = Work(conflicts=list("0123"), mends=True)
    assert all(entry.landed for entry in work.run(4, repairs=1))
    assert work.sent_back == [["1"], ["2"], ["3"]]


NAMES = st.integers(0, 11).map(str)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(
    st.lists(st.sets(NAMES, min_size=1, max_size=3), max_size=5),
    st.sets(NAMES),
    st.booleans(),
    st.sets(NAMES),
    st.sets(st.integers(1, 20)),
)
def test_the_branch_only_moves_to_what_passed(clashes, conflicts, mends, names, flukes):
    work = Work(clashes, conflicts, mends, names, flukes)
    entries = work.run(12)
    assert all(commit in work.checked and work.passes(commit) for commit in work.moves)
    tip = work.moves[-1] if work.moves else "base"
    assert sorted(tip.split()[1:]) == sorted(entry.change for entry in entries if entry.landed)
    for entry in entries:
        if not entry.landed:
            assert entry.problem.conflicts or not work.passes(f"{tip} {entry.change}")
            assert not mends and entry.repairs_left == 0
