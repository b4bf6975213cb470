"""Processes on loopback that end with the check that started them."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self

ROOT = Path(__file__).resolve().parents[2]
RETAKE = os.environ["RETAKE_BINARY"]
# Only turns a hang into a failure.
LIMIT = 90
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(("RETAKE_", "OTEL_"))}

Variables = Mapping[str, str]


class Rig:
    def __enter__(self) -> Self:
        self._directory = tempfile.TemporaryDirectory()
        self.directory = Path(self._directory.name)
        self._processes: list[tuple[subprocess.Popen[bytes], Path]] = []
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        for process, log in self._processes:
            process.kill()
            process.wait()
            if failure:
                print(f"--- {process.args!r}\n{log.read_text()[-2000:]}", file=sys.stderr)
        self._directory.cleanup()

    def start(self, command: Sequence[str], variables: Variables | None = None) -> subprocess.Popen[bytes]:
        log = self.directory / f"{len(self._processes)}.log"
        with log.open("w") as output:
            environment = {**ENVIRONMENT, **(variables or {})}
            process = subprocess.Popen(command, env=environment, cwd=self.directory, stdout=output, stderr=output)
        self._processes.append((process, log))
        return process

    def output(self, process: subprocess.Popen[bytes]) -> str:
        return dict(self._processes)[process].read_text()

    def wait_for_output(self, process: subprocess.Popen[bytes], text: str) -> None:
        eventually(repr(text), lambda: text in self.output(process) or process.poll() is not None)
        assert text in self.output(process), f"{process.args!r} ended without writing {text!r}"


def attempt(
    command: Sequence[str], variables: Variables | None = None, stdin: str = ""
) -> subprocess.CompletedProcess[str]:
    environment = {**ENVIRONMENT, **(variables or {})}
    return subprocess.run(
        command, env=environment, input=stdin, capture_output=True, text=True, timeout=LIMIT, check=False
    )


def run(command: Sequence[str], variables: Variables | None = None, stdin: str = "") -> str:
    done = attempt(command, variables, stdin)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}{done.stderr}"
    return done.stdout.strip()


def eventually(what: str, happened: Callable[[], bool]) -> None:
    deadline = time.monotonic() + LIMIT
    while not happened():
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.05)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def certify(directory: Path) -> None:
    """Writes an authority, ca.crt, and what it signed for loopback: tls.crt and tls.key."""
    new = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "1"]
    ca, tls = directory / "ca", directory / "tls"
    run([*new, "-subj", "/CN=authority", "-keyout", f"{ca}.key", "-out", f"{ca}.crt"])
    signed = ["-CA", f"{ca}.crt", "-CAkey", f"{ca}.key", "-addext", "basicConstraints=CA:FALSE"]
    names = ["-subj", "/CN=localhost", "-addext", "subjectAltName=IP:127.0.0.1,DNS:localhost"]
    run([*new, *signed, *names, "-keyout", f"{tls}.key", "-out", f"{tls}.crt"])
