"""The client of `submit_python`: one SubmitJob call for each job, with grpcio's asyncio API."""

import asyncio
import json
import sys
from pathlib import Path

import grpc

sys.path.append(str(Path(__file__).resolve().parent.parent / "proto"))
messages, services = grpc.protos_and_services("retake/v1/job_service.proto")


async def main(url: str) -> None:
    async with grpc.aio.insecure_channel(url.removeprefix("http://"), [("grpc.enable_http_proxy", 0)]) as channel:
        await channel.channel_ready()
        service = services.JobServiceStub(channel)
        print('"Ready"', flush=True)
        load = json.loads(await asyncio.to_thread(input))["load"]
        numbers, pad = iter(range(load["jobs"])), "x" * load["pad_bytes"]

        async def lane() -> None:
            for i in numbers:
                job = {"handler": "bench", "input": json.dumps({"i": i, "pad": pad})}
                await service.SubmitJob(messages.SubmitJobRequest(job=job))

        await asyncio.gather(*(lane() for _ in range(load["lanes"])))
        print("null", flush=True)


asyncio.run(main(sys.argv[1]))
