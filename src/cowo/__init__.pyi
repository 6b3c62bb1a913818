from . import events as events, runs as runs
from ._actors.actor import Actor as Actor
from ._actors.critic_loop import refine as refine
from ._actors.errors import ActorError as ActorError
from ._actors.system import ActorSystem as ActorSystem, actors as actors
from ._agents.agent import agent as agent
from ._agents.arguments.defaults import defaults as defaults
from ._agents.arguments.options import AgentOptions as AgentOptions
from ._agents.session import Session as Session, session as session
from ._api.controls import Limits as Limits, limiter as limiter, spent as spent
from ._api.dag import Dag as Dag, dag as dag
from ._api.merging import merge_branches as merge_branches
from ._api.results import mark as mark, set_result as set_result
from ._api.running import arun as arun, run as run
from ._backend import Provider as Provider
from ._errors import (
    AgentError as AgentError,
    AgentTimeout as AgentTimeout,
    AuthError as AuthError,
    BrokenBase as BrokenBase,
    BudgetExceeded as BudgetExceeded,
    CheckFailed as CheckFailed,
    CodexUnavailable as CodexUnavailable,
    CommandFailed as CommandFailed,
    ContextTooLong as ContextTooLong,
    CowoError as CowoError,
    FatalError as FatalError,
    GateTimeout as GateTimeout,
    GitError as GitError,
    InvalidArgument as InvalidArgument,
    InvalidOutput as InvalidOutput,
    JournalError as JournalError,
    NoAnswer as NoAnswer,
    OutdatedRun as OutdatedRun,
    ProviderError as ProviderError,
    ProviderUnreachable as ProviderUnreachable,
    RateLimited as RateLimited,
    RequestRejected as RequestRejected,
    RunCancelled as RunCancelled,
    RunInUse as RunInUse,
    ServerDied as ServerDied,
    TaskCancelled as TaskCancelled,
    TokenCapExceeded as TokenCapExceeded,
    TransientError as TransientError,
    TurnStalled as TurnStalled,
    UnknownModel as UnknownModel,
    UsageLimitReached as UsageLimitReached,
    WorkFailed as WorkFailed,
)
from ._flows.builders import (
    each as each,
    gate as gate,
    merge_tree as merge_tree,
    step as step,
    task as task,
)
from ._flows.command_nodes import Command as Command, command as command
from ._flows.landing import Landing as Landing, land as land
from ._flows.mapping import Map as Map, map as map
from ._flows.parallel import parallel as parallel, pipeline as pipeline
from ._flows.tasks import SKIPPED as SKIPPED, Task as Task
from ._git import (
    Changes as Changes,
    CommandResult as CommandResult,
    Merge as Merge,
    Worktree as Worktree,
)
from ._planner.entry import plan as plan, solve as solve
from ._planner.errors import InvalidPlan as InvalidPlan, NodeGaveUp as NodeGaveUp
from ._planner.outline import Need as Need, PlanNode as PlanNode
from ._planner.plans import Plan as Plan, Solution as Solution
from ._procedures.answers import StepFailed as StepFailed
from ._procedures.models import Execution as Execution, ProcedureResult as ProcedureResult
from ._procedures.procedures import Procedure as Procedure, procedure as procedure
from ._procedures.toolbox import Toolbox as Toolbox, ToolResult as ToolResult
from ._runs.answers import approve as approve, reject as reject
from ._runtime.task_run import TaskRun as TaskRun
from ._usage import Usage as Usage
