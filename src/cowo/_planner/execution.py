"""Running a plan as an ordinary task graph.

Each node of the plan becomes an agent task that writes artifacts, which are named JSON values. An
artifact with several writers gets a synthesizer, a task that merges their versions. The last tasks
compile a report and assemble the solution.
"""

from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

from cowo._api.dag import dag
from cowo._errors import WorkFailed
from cowo._flows.builders import step, task
from cowo._flows.tasks import Join, Task, Ups
from cowo._journal.journal import Journal
from cowo._planner import briefs, wiring
from cowo._planner.grants import Grants
from cowo._planner.outline import Outline, PlanNode
from cowo._planner.solution import Artifact, Conflict, Metadata, NodeState, Section
from cowo._runtime.scope import current_scope
from cowo._usage import Usage

Solution = TypeVar("Solution")

_NO_REPORT: dict[str, Any] = {
    "title": "No report",
    "summary": "The report could not be compiled. The artifacts hold the work that was done.",
    "sections": (),
    "recommendations": (),
}


class PlanGraph(Generic[Solution]):
    """The task graph of one plan.

    Its prompt functions ignore their argument, the upstream results, because that leaves out failed
    tasks. They look results up in `self.graph` instead.
    """

    def __init__(
        self,
        plan: Outline,
        grants: Grants,
        solution_type: Callable[..., Solution],
        *,
        partial: bool,
        verify: bool = False,
    ) -> None:
        """Build the graph. With `verify`, it first checks that the plan's tools are available."""
        self._plan = plan
        self._grants = grants
        self._solution_type = solution_type
        self._join: Join = "succeeded" if partial else "all"
        self._writers = wiring.writers(plan.nodes)
        self._nodes = {node.name: self._node(node) for node in plan.nodes}
        self._sources = {artifact: self._source(artifact) for artifact in self._writers}
        """The task that yields each artifact in its final form."""

        for node in plan.nodes:
            self._nodes[node.name] << [self._sources[artifact] for artifact in node.reads]
        if verify and any(node.tools for node in plan.nodes):
            verified = step(self._verify, label="check tools")
            for first in (node for node in plan.nodes if not node.reads):
                self._nodes[first.name].after(verified)

        # With `partial`, a result may be missing, so the report may cite any artifact.
        self._citable = list(dict.fromkeys([*plan.results, *(self._writers if partial else ())]))
        report = task(
            lambda _: briefs.report_prompt(plan, self._reportable(), self._unfinished()),
            label="compile report",
            schema=briefs.report_schema(self._citable),
            check=briefs.citation_check(self._reportable),
            join=self._join,
            **grants.options_for([]),
        )
        report << [self._sources[artifact] for artifact in self._citable]
        self._report = report
        solution = report >> step(self._solution, label="assemble solution", join=self._join)
        if partial:  # The artifacts are worth having without a report.
            solution << list(dict.fromkeys(self._sources.values()))
        self.graph = dag(solution)

    async def run(self, *, run_id: str | None = None, concurrency: int | None = None) -> Solution:
        try:
            return await self.graph.arun(run_id=run_id, concurrency=concurrency)
        except WorkFailed as error:
            if self._join == "all" and error.results and not self._is_done(self._report):
                error.add_note(
                    "To get what did finish, run it again with its run id and partial=True "
                    "or --partial"
                )
            raise

    def _node(self, node: PlanNode) -> Task[Any]:
        node_task: Task[Any] = task(
            lambda _: briefs.node_prompt(self._plan, node, self._artifacts(node.reads)),
            label=node.name,
            schema=briefs.node_schema(node),
            check=briefs.completed,
            **self._grants.options_for(node.tools),
        )
        return node_task

    def _source(self, artifact: str) -> Task[Any]:
        """Return the artifact's only writer, or else a new task that merges its versions."""
        writers = self._writers[artifact]
        if len(writers) == 1:
            return self._nodes[writers[0]]

        def prompt(_: Ups) -> str:
            finished = self._finished_writers(artifact)
            versions = [self._version(artifact, writer) for writer in finished]
            missing = [writer for writer in writers if writer not in finished]
            return briefs.synthesis_prompt(self._plan, artifact, versions, missing)

        synthesizer: Task[Any] = task(
            prompt,
            label=f"synthesize {artifact}",
            schema=briefs.synthesis_schema(),
            join=self._join,
            **self._grants.options_for([]),
        )
        return [self._nodes[writer] for writer in writers] >> synthesizer

    async def _verify(self, _: Ups) -> None:
        await self._grants.verify(self._plan.nodes)

    def _is_done(self, work: Task[Any]) -> bool:
        return self.graph[work].state == "done"

    def _work(self) -> list[Task[Any]]:
        """Return the tasks of all nodes and synthesizers."""
        return list(dict.fromkeys([*self._nodes.values(), *self._sources.values()]))

    def _unfinished(self) -> list[str]:
        return [work.label for work in self._work() if not self._is_done(work)]

    def _finished_writers(self, artifact: str) -> list[str]:
        return [name for name in self._writers[artifact] if self._is_done(self._nodes[name])]

    def _version(self, artifact: str, writer: str) -> Artifact:
        answer = self.graph[self._nodes[writer]].result
        return Artifact(artifact, answer["artifacts"][artifact], [writer], answer["notes"])

    def _artifact(self, name: str) -> Artifact:
        writers = self._finished_writers(name)
        if len(self._writers[name]) == 1:
            return self._version(name, writers[0])
        merged = self.graph[self._sources[name]].result
        conflicts = [Conflict(**conflict) for conflict in merged["conflicts"]]
        versions = {writer: self._version(name, writer).body for writer in writers}
        return Artifact(name, merged["body"], writers, merged["notes"], conflicts, versions)

    def _artifacts(self, names: Iterable[str]) -> list[Artifact]:
        return [self._artifact(name) for name in names if self._is_done(self._sources[name])]

    def _reportable(self) -> list[Artifact]:
        """Return the artifacts for the report: the results or, after a failure, all that exist."""
        return self._artifacts(self._citable if self._unfinished() else self._plan.results)

    def _state(self, work: Task[Any]) -> NodeState:
        run = self.graph[work]
        return NodeState(run.state, str(run.error) if run.error else None, run.reused, run.usage)

    async def _solution(self, _: Ups) -> Solution:
        run = (await current_scope()).run
        reported = self._is_done(self._report)
        report = self.graph[self._report].result if reported else _NO_REPORT
        shown = self._work() if reported else [*self._work(), self._report]
        spend = await run.journal.call(Journal.spend)
        return self._solution_type(
            title=report["title"],
            summary=report["summary"],
            sections=[Section(**section) for section in report["sections"]],
            recommendations=list(report["recommendations"]),
            metadata=Metadata(
                goal=self._plan.goal,
                complete=reported and not self._unfinished(),
                unmet_needs=self._plan.unmet,
                run_id=run.id,
                models=sorted({model for model, *_ in spend}),
                usage=sum((usage for _, _, usage, _ in spend), Usage()),
            ),
            nodes={work.label: self._state(work) for work in shown},
            artifacts={artifact.name: artifact for artifact in self._artifacts(self._writers)},
            plan=self._plan,
        )
