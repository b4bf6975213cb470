"""A Retake worker. Put your handlers in HANDLERS.

It reads RETAKE_SERVER, RETAKE_TOKEN, RETAKE_CA_FILE, RETAKE_SLOTS and RETAKE_GRACE (in seconds).
"""

import asyncio
import contextlib
import json
import logging
import os
import random
import signal
import socket
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

import grpc
from retake.v1.job_pb2 import Error
from retake.v1.worker_service_pb2 import Assignment, Hello, Report, WorkRequest, WorkResponse
from retake.v1.worker_service_pb2_grpc import WorkerServiceStub

HEARTBEAT, SILENCE, LAST_WORDS = 2, 10, 2
OUTPUT_LIMIT, ERROR_LIMIT = 1 << 20, 8 << 10
FATAL = {grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED, grpc.StatusCode.INVALID_ARGUMENT}
log = logging.getLogger("retake")


class BusinessError(Exception):
    """Fails the job at once. Any other exception is transient, and the job's policy retries it."""


async def greet(order: Any, job: Assignment) -> str:
    """A stop arrives as asyncio.CancelledError. Blocking work belongs in asyncio.to_thread."""
    if not order.get("name"):
        raise BusinessError("nobody to greet")
    if job.attempt <= order.get("failures", 0):
        raise ConnectionError("the line is busy")
    log.info("Greeting for %s", job.job_id)
    await asyncio.sleep(order.get("seconds", 0))
    return f"Hello, {order['name']}"


HANDLERS: dict[str, Callable[[Any, Assignment], Awaitable[object]]] = {"greet": greet}


class Worker:
    def __init__(self, slots: int) -> None:
        name = f"{socket.gethostname()}-{os.getpid()}"
        self.hello = Hello(name=name, queues=HANDLERS, slots=slots, instance_id=uuid.uuid4().hex)
        self.running: dict[str, asyncio.Task[Report]] = {}
        # Kept until their receipts come, and sent again on each new stream.
        self.reports: dict[str, Report] = {}
        self.outbox = asyncio.Queue[WorkRequest]()
        self.idle = asyncio.Event()
        self.idle.set()
        self.draining = self.interrupted = False

    async def stay_connected(self) -> None:
        while True:
            try:
                await self.converse()
            except grpc.aio.AioRpcError as error:
                if error.code() in FATAL:
                    raise
                log.warning("No connection: %s", error.details())
            except TimeoutError:
                log.warning("The orchestrator is silent")
            except asyncio.CancelledError:
                # gRPC also raises this for a call that it has cancelled itself.
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
            await asyncio.sleep(random.uniform(0.2, 1))

    async def converse(self, only_hello: bool = False) -> None:
        self.hello.epoch += 1
        self.hello.held_tokens[:] = [*self.running, *self.reports]
        self.outbox = asyncio.Queue()
        self.outbox.put_nowait(WorkRequest(hello=self.hello, draining=self.draining))
        for report in self.reports.values():
            self.outbox.put_nowait(WorkRequest(reports=[report]))
        token = os.environ.get("RETAKE_TOKEN")
        metadata = (("authorization", f"Bearer {token}"),) if token else ()
        async with open_channel() as channel:
            stream = WorkerServiceStub(channel).Work(with_heartbeats(self.outbox), metadata=metadata)
            async with asyncio.timeout(SILENCE) as silence:
                async for response in stream:
                    if only_hello:
                        return
                    silence.reschedule(asyncio.get_running_loop().time() + SILENCE)
                    self.receive(response)

    def receive(self, response: WorkResponse) -> None:
        for job in response.assignments:
            self.begin(job)
        for stop in response.stops:
            if task := self.running.get(stop.token):
                task.cancel()
        for receipt in response.receipts:
            self.reports.pop(receipt.token, None)
        if self.running or self.reports:
            self.idle.clear()
        else:
            self.idle.set()

    def begin(self, job: Assignment) -> None:
        def end(task: asyncio.Task[Report]) -> None:
            del self.running[job.token]
            if not task.cancelled():
                self.report(job, task.result())
            elif self.interrupted:
                self.report(job, Report(interrupted=Report.Interrupted()))
            else:
                self.report(job, Report(cancelled=Report.Cancelled()))

        if self.draining:
            self.report(job, Report(release=Report.Release()))
        else:
            self.running[job.token] = asyncio.create_task(perform(job))
            self.running[job.token].add_done_callback(end)

    def report(self, job: Assignment, report: Report) -> None:
        report.token = job.token
        self.reports[job.token] = report
        self.outbox.put_nowait(WorkRequest(reports=[report]))

    async def drain(self, grace: float) -> None:
        log.info("Draining %d jobs", len(self.running))
        self.draining = True
        self.outbox.put_nowait(WorkRequest(draining=True))
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.idle.wait(), grace)
        self.interrupted = True
        for task in self.running.values():
            task.cancel()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.idle.wait(), LAST_WORDS)


async def perform(job: Assignment) -> Report:
    try:
        if job.handler not in HANDLERS:
            raise LookupError(f"this worker has no handler {job.handler!r}")
        output = json.dumps(await HANDLERS[job.handler](json.loads(job.input or "null"), job), allow_nan=False)
        if len(output) > OUTPUT_LIMIT:
            raise BusinessError("the output is over the limit of 1 MiB")
        return Report(success=Report.Success(output=output))
    except Exception as failure:
        error = Error(type=type(failure).__name__, message=str(failure)[:ERROR_LIMIT].encode(errors="replace").decode())
        if isinstance(failure, BusinessError):
            return Report(business=Report.Business(error=error))
        return Report(transient=Report.Transient(error=error))


async def with_heartbeats(outbox: asyncio.Queue[WorkRequest]) -> AsyncIterator[WorkRequest]:
    while True:
        request = WorkRequest()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(HEARTBEAT):
                request = await outbox.get()
        yield request


def open_channel() -> grpc.aio.Channel:
    scheme, _, address = os.environ.get("RETAKE_SERVER", "127.0.0.1:7711").rpartition("://")
    # A shared connection would bring gRPC's own backoff, which grows longer than a worker's lease.
    options = [("grpc.use_local_subchannel_pool", 1)]
    if scheme != "https":
        return grpc.aio.insecure_channel(address, options)
    authority = Path(path).read_bytes() if (path := os.environ.get("RETAKE_CA_FILE")) else None
    return grpc.aio.secure_channel(address, grpc.ssl_channel_credentials(authority), options)


async def main() -> None:
    grace = float(os.environ.get("RETAKE_GRACE", "25").removesuffix("s"))
    worker, shutdown = Worker(int(os.environ.get("RETAKE_SLOTS", "16"))), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, shutdown.set)
    async with asyncio.TaskGroup() as tasks:
        connection = tasks.create_task(worker.stay_connected())
        await shutdown.wait()
        await worker.drain(grace)
        connection.cancel()
    # An assignment may have been on its way. A hello that does not hold it gives it back at no cost.
    with contextlib.suppress(TimeoutError, grpc.aio.AioRpcError):
        await asyncio.wait_for(worker.converse(only_hello=True), LAST_WORDS)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    asyncio.run(main())
