"""A Redis, an orchestrator with tokens, workers and a Chromium, all on loopback and ended together."""

import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Literal

from playwright.sync_api import Page, expect, sync_playwright

ADMIN = "admin-0123456789abcdef"
READER = "reader-0123456789abcdef"
# It only turns a hang into a failure.
LIMIT_SECONDS = 60
BINARY = os.path.abspath(os.environ["RETAKE_BINARY"])
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(("RETAKE_", "OTEL_"))}

# Each handler is a shell script. `mail` fails until the file `mail-is-back` exists.
HANDLERS = {
    "echo": "cat",
    "slow": "exec sleep 600",
    "mail": "test -e mail-is-back || { echo connection refused >&2; exit 1; }",
    "credit": "echo the credit bureau is down >&2; exit 1",
    "invalid": "echo no such customer >&2; exit 65",
}
PLAYBOOK = """
steps:
  - name: open the case
    call: { handler: echo, input: { case: 7 } }
  - name: check credit
    call: { handler: credit }
    output: credit
  - name: close the case
    return: ${{ credit.score }}
"""

expect.set_options(timeout=LIMIT_SECONDS * 1000)


def eventually(what: str, holds: Callable[[], bool]) -> None:
    deadline = time.monotonic() + LIMIT_SECONDS
    while not holds():
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.05)


class Stack(ExitStack):
    def start(self, *serve_flags: str) -> "Stack":
        self.directory = self.enter_context(tempfile.TemporaryDirectory())
        self.complaints: list[str] = []
        socket = f"{self.directory}/redis.sock"
        self.spawn(shutil.which("redis-server") or "valkey-server", "--port", "0", "--unixsocket", socket, "--save", "")
        eventually("Redis", lambda: os.path.exists(socket))
        tokens = f"--tokens=ada:admin:{ADMIN},grace:read:{READER}"
        self.server = self.spawn(
            BINARY, "serve", f"--redis=unix://{socket}", "--listen=127.0.0.1:0", tokens, *serve_flags
        )
        assert self.server.stdout
        self.url = self.server.stdout.readline().split()[-1]
        self.access = ["--server", self.url, "--token", ADMIN]

        chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
        playwright = self.enter_context(sync_playwright())
        self.browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])
        self.callback(self.browser.close)
        return self

    def spawn(self, *command: str) -> "subprocess.Popen[str]":
        log = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115, since the stack closes it
        process = subprocess.Popen(
            command, cwd=self.directory, env=ENVIRONMENT, stdout=subprocess.PIPE, stderr=log, text=True
        )
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def start_worker(self, *flags: str) -> None:
        handlers = [f"--exec={name}=sh -c '{script}'" for name, script in HANDLERS.items()]
        self.spawn(BINARY, "worker", *self.access, *handlers, *flags)

    def retake(self, *arguments: str, stdin: str = "") -> str:
        command = [BINARY, *arguments, *self.access]
        done = subprocess.run(
            command, env=ENVIRONMENT, input=stdin, capture_output=True, text=True, timeout=LIMIT_SECONDS
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def submit(self, *jobs: dict[str, Any]) -> None:
        self.retake("submit", "--file", "-", stdin="\n".join(map(json.dumps, jobs)))

    def until_count(self, queue: str, state: str, count: int) -> None:
        def counted() -> int:
            return int(json.loads(self.retake("queue", "get", queue, "--json"))["counts"][state])

        eventually(f"{count} {state} jobs in {queue}", lambda: counted() == count)

    def page(self, width: int = 1280, height: int = 800, scheme: Literal["light", "dark"] = "light") -> Page:
        """Script errors, and whatever the content security policy blocks, go to `complaints`."""
        page = self.browser.new_page(
            base_url=self.url, viewport={"width": width, "height": height}, color_scheme=scheme
        )
        page.set_default_timeout(LIMIT_SECONDS * 1000)
        page.on("pageerror", lambda error: self.complaints.append(error.message))
        page.on("console", lambda line: self.complaints.extend([line.text] if "Security Policy" in line.text else []))
        return page


def sign_in(page: Page, token: str, path: str = "/") -> Page:
    page.goto(path)
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    return page
