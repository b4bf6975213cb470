"""Builds the benchmark and runs scenarios, each on Redis servers of its own."""

import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

Line = dict[str, Any]

BENCH = Path(__file__).resolve().parent.parent
TARGET = BENCH.parent / os.environ.get("CARGO_TARGET_DIR", "target")
PROFILE = os.environ.get("BENCH_PROFILE", "release")
PROGRAM = TARGET / ("debug" if PROFILE == "dev" else PROFILE) / "retake-bench"
HOST = "127.0.0.1"
CLUSTER_SLOTS = 16_384


def output_of(*command: object) -> str:
    done = subprocess.run([str(word) for word in command], stdout=subprocess.PIPE, text=True)
    return sys.exit(f"{command[0]} failed") if done.returncode else done.stdout.strip()


def build() -> None:
    print(f"Building Retake ({PROFILE})", file=sys.stderr)
    output_of(BENCH / "run", "--help")


def measure(arguments: Sequence[str], primaries: int = 1, fsync: str = "everysec") -> Line:
    """The run's JSON line, which has `error` if it failed."""
    with cluster(primaries, fsync) if primaries > 1 else redis(fsync) as port:
        run = subprocess.run([PROGRAM, f"redis://{HOST}:{port}", *arguments], stdout=subprocess.PIPE, text=True)
    return json.loads(run.stdout) if run.stdout else {"error": f"the benchmark ended with status {run.returncode}"}


def medians(lines: Sequence[Line]) -> Line:
    """The median of each figure over the runs that have it, at any depth."""
    result: Line = {}
    for name in {name for line in lines for name in line}:
        values = [line[name] for line in lines if line.get(name) is not None]
        if values and isinstance(values[0], dict):
            result[name] = medians(values)
        elif values and isinstance(values[0], int | float):
            result[name] = statistics.median(values)
    return result


def new_record(name: str) -> Path:
    (TARGET / "bench").mkdir(parents=True, exist_ok=True)
    return TARGET / "bench" / time.strftime(f"{name}-%Y%m%d-%H%M%S.jsonl")


def append(record: Path, line: Line) -> None:
    with record.open("a") as file:
        print(json.dumps(line), file=file)


@contextmanager
def redis(fsync: str, *more: str) -> Iterator[int]:
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        settings = ["--bind", HOST, "--port", str(port), "--dir", folder, "--loglevel", "warning", "--logfile", "log"]
        settings += ["--save", "", "--appendonly", "yes", "--appendfsync", fsync, *more]
        with subprocess.Popen(["redis-server", *settings]) as server:
            try:
                # Another server could have taken the port first.
                until("Redis to start", lambda: f"process_id:{server.pid}\n" in ask(port, "INFO", "server"))
                yield port
            finally:
                server.kill()


@contextmanager
def cluster(primaries: int, fsync: str) -> Iterator[int]:
    with ExitStack() as servers:
        buses: dict[int, int] = {}
        for place in range(primaries):
            bus = free_port()
            port = servers.enter_context(redis(fsync, "--cluster-enabled", "yes", "--cluster-port", str(bus)))
            first, end = (CLUSTER_SLOTS * edge // primaries for edge in (place, place + 1))
            ask(port, "CLUSTER", "ADDSLOTSRANGE", first, end - 1)
            ask(port, "CLUSTER", "SET-CONFIG-EPOCH", place + 1)
            for known, its_bus in buses.items():
                ask(port, "CLUSTER", "MEET", HOST, known, its_bus)
            buses[port] = bus
        until("the Cluster to form", lambda: all("cluster_state:ok" in ask(it, "CLUSTER", "INFO") for it in buses))
        yield port


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


def ask(port: int, *words: object) -> str:
    command = ["redis-cli", "-h", HOST, "-p", str(port), *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, timeout=30).stdout


def until(what: str, done: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 30
    while not done():
        if time.monotonic() > deadline:
            sys.exit(f"Gave up waiting for {what}")
        time.sleep(0.02)
