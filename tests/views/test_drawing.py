import asyncio
import itertools
import random
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from IPython.core.formatters import DisplayFormatter

import cowo
from cowo import dag, each, runs, step, task
from cowo._runs.board import TaskRecord
from cowo._views.layout import lay_out
from cowo._views.shape import critical_path, grouped
from tests.views.common import HOSTILE

SHOWN = HOSTILE.replace("\x1b", "\\x1b").replace("\x9b", "\\x9b").replace("\u202e", "\\u202e")


def texts(svg, tag):
    return [element.text for element in ElementTree.fromstring(svg).findall(f".//{{*}}{tag}")]


def records(*upstreams):
    return {
        id: TaskRecord(id, str(id), "agent", tuple(upstream), None, 0)
        for id, upstream in enumerate(upstreams, 1)
    }


def test_a_graph_draws_itself_in_jupyter_before_and_after_it_runs():
    items = step(lambda ups: list(range(20)), label=f"{HOSTILE}\uffff")
    graph = dag(items >> each(lambda n: step(lambda ups: 1 / n, label=f"n{n}"), label="fan"))

    def drawn():
        return DisplayFormatter().format(graph)[0]["image/svg+xml"]

    assert texts(drawn(), "title") == [f"{SHOWN}? (step, pending)", "fan (each, pending)"]
    graph.run(return_exceptions=True)
    assert "20 steps" in texts(drawn(), "text")
    assert {"n0 (step, failed)", "n19 (step, done)"} < set(texts(drawn(), "title"))


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_graphviz_reads_a_label_as_text():
    source = dag(task("q", label=HOSTILE) >> task("q", label="\\N\\")).dot()
    svg = subprocess.check_output(["dot", "-Tsvg"], input=source.encode())
    assert texts(svg, "text") == [SHOWN, "\\N\\"]


@pytest.mark.parametrize("seed", range(5))
def test_no_boxes_overlap_and_every_edge_points_right(seed):
    chance = random.Random(seed)
    upstreams = [
        chance.sample(range(1, id), min(id - 1, chance.randrange(3))) for id in range(1, 150)
    ]
    groups = grouped(records(*upstreams))
    layout = lay_out(groups)
    assert sorted(task.id for group in groups for task in group.tasks) == list(range(1, 150))
    for a, b in itertools.combinations(layout.boxes.values(), 2):
        assert (
            max(
                a.x - b.x - b.width, b.x - a.x - a.width, a.y - b.y - b.height, b.y - a.y - a.height
            )
            > 0
        )
    assert len(layout.routes) == sum(len(group.after) for group in groups)
    assert all(route[0].x + route[0].width < route[-1].x for route in layout.routes)


def test_a_long_chain_that_all_feeds_one_task_is_laid_out():
    comb = records([], *([id] for id in range(1, 1000)), range(1, 1001))
    assert len(lay_out(grouped(comb)).boxes) == 1001


def critical_names(run_id):
    tasks = {task.id: task for task in runs.load(run_id).tasks}
    return [tasks[id].name for id in critical_path(tasks)]


def test_the_critical_path_follows_the_slowest_input_through_a_fan_out():
    async def part(name):
        while name == "slow" and graph.states["quick"] != "done":
            await asyncio.sleep(0.001)
        return name

    names = step(lambda ups: ["slow", "quick"], label="list")
    fan = names >> each(lambda name: step(lambda ups: part(name), label=name), label="fan")
    graph = dag(fan >> step(lambda ups: 1, label="end"))
    graph.run(run_id="r")
    assert critical_names("r") == ["list", "slow", "fan", "end"]


def test_and_plain_code_that_declares_no_edges():
    async def main():
        for name in "abc":
            await dag(step(lambda ups: 1, label=name)).arun()

    cowo.run(main(), run_id="r")
    assert critical_names("r") == ["a", "b", "c"]
