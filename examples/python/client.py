"""A Retake client: client.py submit HANDLER JSON | watch ID | cancel ID

It reads RETAKE_SERVER, RETAKE_TOKEN and RETAKE_CA_FILE.
"""

import json
import os
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import grpc
from retake.v1.job_pb2 import JOB_STATE_CANCELLED, JOB_STATE_FAILED, JOB_STATE_SUCCEEDED, Job, JobSpec, JobState
from retake.v1.job_service_pb2 import CancelJobRequest, SubmitJobRequest, WatchJobRequest
from retake.v1.job_service_pb2_grpc import JobServiceStub

# Seconds: how long an outage is waited out, and how long one call may take.
PATIENCE, CALL_LIMIT = 30, 10
PASSING = {grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.CANCELLED}
ENDED = {JOB_STATE_SUCCEEDED, JOB_STATE_FAILED, JOB_STATE_CANCELLED}
T = TypeVar("T")


class Client:
    def __init__(self) -> None:
        scheme, _, address = os.environ.get("RETAKE_SERVER", "127.0.0.1:7711").rpartition("://")
        options = [("grpc.max_reconnect_backoff_ms", 2_000), ("grpc.keepalive_time_ms", 30_000)]
        if scheme == "https":
            authority = Path(path).read_bytes() if (path := os.environ.get("RETAKE_CA_FILE")) else None
            channel = grpc.secure_channel(address, grpc.ssl_channel_credentials(authority), options)
        else:
            channel = grpc.insecure_channel(address, options)
        self.jobs = JobServiceStub(channel)
        token = os.environ.get("RETAKE_TOKEN")
        self.metadata = (("authorization", f"Bearer {token}"),) if token else ()

    def submit(self, spec: JobSpec) -> Job:
        request = SubmitJobRequest(job=spec)
        # The key is what makes a submit safe to send again.
        request.job.key = spec.key or uuid.uuid4().hex
        return patiently(lambda: self.jobs.SubmitJob(request, timeout=CALL_LIMIT, metadata=self.metadata).job)

    def cancel(self, job_id: str) -> Job:
        request = CancelJobRequest(id=job_id)
        return patiently(lambda: self.jobs.CancelJob(request, timeout=CALL_LIMIT, metadata=self.metadata).job)

    def watch(self, job_id: str) -> Iterator[Job]:
        """The job as it changes, until it ends. After a reconnect a state may come twice."""
        heard = time.monotonic()
        while True:
            is_open = False
            try:
                for response in self.jobs.WatchJob(WatchJobRequest(id=job_id), metadata=self.metadata):
                    is_open = True
                    yield response.job
                    if response.job.state in ENDED:
                        return
            except grpc.RpcError as error:
                heard = time.monotonic() if is_open else heard
                pause_or_raise(error, heard)


def patiently(call: Callable[[], T]) -> T:
    since = time.monotonic()
    while True:
        try:
            return call()
        except grpc.RpcError as error:
            pause_or_raise(error, since)


def pause_or_raise(error: grpc.RpcError, since: float) -> None:
    if error.code() not in PASSING or time.monotonic() - since > PATIENCE:
        raise error
    time.sleep(0.25)


def main(arguments: list[str]) -> int:
    match arguments:
        case ["submit", handler, text]:
            print(Client().submit(JobSpec(handler=handler, input=text)).id)
        case ["cancel", job_id]:
            print(JobState.Name(Client().cancel(job_id).state))
        case ["watch", job_id]:
            for job in Client().watch(job_id):
                print(JobState.Name(job.state), json.dumps(job.message), file=sys.stderr)
            print(job.output)
            return int(job.state != JOB_STATE_SUCCEEDED)
        case _:
            sys.exit(__doc__)
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except grpc.RpcError as refusal:
        sys.exit(f"{refusal.code().name}: {refusal.details()}")
