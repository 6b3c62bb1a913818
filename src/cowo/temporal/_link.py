"""The connection to Temporal, with Temporal's errors translated into cowo's.

Every message to a worker is a Temporal activity: a *turn* (one prompt to an agent and all the work
up to its answer), a question, or a short *note*. Each worker has a queue of its own, its *inbox*.
*Patience* is the number of seconds to wait for a worker or for Temporal before giving up.
"""

import contextlib
import uuid
from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Any

import anyio
from temporalio import exceptions
from temporalio.api.workflowservice.v1 import (
    DescribeActivityExecutionRequest,
    DescribeActivityExecutionResponse,
)
from temporalio.client import ActivityFailureError, ActivityHandle, Client
from temporalio.common import RawValue, RetryPolicy
from temporalio.envconfig import ClientConfig
from temporalio.service import PayloadLimitsConfig, RPCError, RPCStatusCode

from cowo._backend.address import Address
from cowo._text import headline
from cowo.temporal import _wire as wire
from cowo.temporal._errors import FleetUnavailable, PayloadTooLarge

_LONGEST_TURN = timedelta(days=30)
_POLL_SECONDS = 20
_TRANSIENT = {
    *(RPCStatusCode.CANCELLED, RPCStatusCode.DEADLINE_EXCEEDED, RPCStatusCode.UNKNOWN),
    *(RPCStatusCode.RESOURCE_EXHAUSTED, RPCStatusCode.UNAVAILABLE, RPCStatusCode.INTERNAL),
}


async def connect(address: Address, env: Mapping[str, str], identity: str | None = None) -> Client:
    """Connect, using the namespace, TLS and API key from TEMPORAL_* and temporal.toml."""
    try:
        config = ClientConfig.load_client_connect_config(override_env_vars=dict(env))
        config["target_host"] = address.server
        quiet = PayloadLimitsConfig(payloads_warn_size=wire.PAYLOAD_LIMIT)
        return await Client.connect(**config, identity=identity, payload_limits=quiet)
    except (OSError, RuntimeError, ValueError) as error:
        raise FleetUnavailable(
            f"cannot connect to Temporal at {address.server}; check the address and the "
            f"TEMPORAL_* settings ({headline(str(error), 400)})"
        ) from error


class Link:
    """The client through which a run sends turns, questions and notes to workers."""

    def __init__(self, client: Client, address: Address, patience: float) -> None:
        self.address = address
        self.patience = patience
        self._client = client

    async def start_turn(self, turn_id: str, request: RawValue, worker: str | None) -> None:
        await self._start(
            wire.TURN,
            request,
            id=turn_id,
            task_queue=self.address.inbox(worker) if worker else self.address.queue,
            # A live worker empties its inbox at once, so a delay there means that it has gone. On
            # the shared queue, a turn may wait any time for a free worker.
            schedule_to_start_timeout=timedelta(seconds=self.patience) if worker else None,
            start_to_close_timeout=_LONGEST_TURN,
            heartbeat_timeout=timedelta(seconds=self.patience),
        )

    async def cancel_turn(self, turn_id: str) -> None:
        # An error usually means that the turn has ended. If not, `describe` will find the cause.
        with contextlib.suppress(RPCError):
            await self._client.get_activity_handle(turn_id).cancel()

    async def describe(
        self, turn_id: str, last: DescribeActivityExecutionResponse | None
    ) -> DescribeActivityExecutionResponse | None:
        """Return the turn's state once it differs from `last`, or once a long poll times out.

        Return None if Temporal does not know the turn.
        """
        request = DescribeActivityExecutionRequest(
            namespace=self._client.namespace,
            activity_id=turn_id,
            run_id=last.run_id if last else "",
            long_poll_token=last.long_poll_token if last else b"",
            include_outcome=True,
            include_heartbeat_details=True,
        )
        # Temporal ends a long poll shortly before its deadline.
        wait = timedelta(seconds=min(self.patience, _POLL_SECONDS) + 2)
        deadline = anyio.current_time() + wait.total_seconds() + self.patience
        with self._translated():
            while True:
                try:
                    service = self._client.workflow_service
                    state = await service.describe_activity_execution(request, timeout=wait)
                    return state if state.HasField("info") else last
                except RPCError as error:
                    if error.status == RPCStatusCode.NOT_FOUND:
                        return None
                    if error.status not in _TRANSIENT or anyio.current_time() > deadline:
                        raise
                # Temporal limits the number of long polls, so the retry is an ordinary request.
                request.long_poll_token = b""
                await anyio.sleep(1)

    async def tell(self, worker: str, note: wire.Note) -> None:
        """Send a note without waiting for a reply, and ignore a failure to send it."""
        with contextlib.suppress(FleetUnavailable):
            await self._send(self.address.inbox(worker), wire.NOTE, note, self.patience)

    async def ask(self, queue: str, activity: str, message: object, wait: float) -> Any:
        """Send a question and return the reply's value.

        Return None if no worker takes the question within `wait` seconds, or if the reply times
        out.
        """
        handle = await self._send(queue, activity, message, wait)
        try:
            with self._translated(), anyio.fail_after(wait + 2 * self.patience):
                reply = wire.unpack(wire.WorkerReply, (await handle.result()).payload)
        except ActivityFailureError as error:
            if isinstance(error.cause, exceptions.TimeoutError):
                return None
            raise FleetUnavailable(f"a worker on {queue!r} failed: {error.cause}") from error
        if reply.failure:
            raise reply.failure.error()
        return reply.value

    async def _send(
        self, queue: str, activity: str, message: object, wait: float
    ) -> ActivityHandle[RawValue]:
        return await self._start(
            activity,
            wire.pack(message),
            id=f"{activity}-{uuid.uuid4().hex}",
            task_queue=queue,
            schedule_to_start_timeout=timedelta(seconds=wait),
            start_to_close_timeout=timedelta(seconds=self.patience),
        )

    async def _start(
        self, activity: str, argument: RawValue, **options: Any
    ) -> ActivityHandle[RawValue]:
        with self._translated(), anyio.fail_after(self.patience):
            return await self._client.start_activity(
                activity,
                argument,
                result_type=RawValue,
                # cowo decides by itself whether a turn is safe to repeat, so Temporal must not
                # retry.
                retry_policy=RetryPolicy(maximum_attempts=1),
                **options,
            )

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        temporal = f"Temporal at {self.address.server}"
        try:
            yield
        except TimeoutError:
            raise FleetUnavailable(f"{temporal} does not answer") from None
        except RPCError as error:
            if error.status == RPCStatusCode.INVALID_ARGUMENT and "exceeds" in error.message:
                raise PayloadTooLarge(f"{temporal} has a lower size limit: {error}") from error
            if error.status == RPCStatusCode.UNIMPLEMENTED:
                raise FleetUnavailable(f"{temporal} needs standalone activities: {error}") from None
            raise FleetUnavailable(f"{temporal} failed: {error}") from error
