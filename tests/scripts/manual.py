"""Runs the demo and the manual's sessions, and checks that its Rust is what the examples compile."""

import os
import re
from functools import partial
from pathlib import Path

from rig import RETAKE, ROOT, Rig, attempt, eventually, free_port, run

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md"), ROOT / "bench/README.md"]
PATH = f"{Path(RETAKE).parent}:{os.environ['PATH']}"


def blocks(wanted: str) -> list[tuple[Path, str]]:
    found = [
        (page, text)
        for page in PAGES
        for language, text in re.findall(r"^```(\w+)\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)
        if language == wanted
    ]
    assert found, f"the manual has no {wanted} block to check"
    return found


def sessions_print_what_they_show(rig: Rig) -> None:
    """A command follows `$ ` and goes on in indented lines. In its output, `...` stands for anything."""
    address = f"127.0.0.1:{free_port()}"
    rig.wait_for_output(rig.start([RETAKE, "dev", "--listen", address, "--data-dir", "data"]), "Retake is listening")
    variables = {"PATH": PATH, "RETAKE_SERVER": address}
    for page, session in blocks("console"):
        for command, shown in re.findall(r"^\$ (.*\n(?: .*\n)*)((?:(?!\$ ).*\n)*)", session, re.MULTILINE):
            printed = run(["sh", "-c", command.replace("127.0.0.1:7711", address)], variables)
            pattern = ".*".join(map(re.escape, "".join(shown.split()).split("...")))
            assert re.fullmatch(pattern, "".join(printed.split())), f"{page}: {command}{printed}"
            if command.startswith("retake submit"):
                eventually("the job's start", partial(has_settled, printed, variables))


def has_settled(job: str, variables: dict[str, str]) -> bool:
    """As by the time that a person has typed the next command."""
    record = run([RETAKE, "get", job, "--json"], variables)
    return "JOB_STATE_READY" not in record and ("JOB_STATE_RUNNING" not in record or job.startswith("sleep:"))


def rust_is_from_examples_that_compile() -> None:
    examples = "".join(" ".join(path.read_text().split()) for path in ROOT.glob("*/examples/*.rs"))
    for page, code in blocks("rust"):
        assert " ".join(code.split()) in examples, f"{page}: no example has\n{code}"


def the_demo_fails_twice_and_succeeds(rig: Rig) -> None:
    variables = {"RETAKE_LISTEN": "127.0.0.1:0", "RETAKE_DATA_DIR": f"{rig.directory}/demo", "RETAKE_BINARY": RETAKE}
    demo = attempt([str(ROOT / "demo")], variables)
    assert demo.returncode == 0 and "Attempt 2 of 3 failed" in demo.stderr, demo.stdout + demo.stderr


if __name__ == "__main__":
    with Rig() as the_rig:
        sessions_print_what_they_show(the_rig)
        the_demo_fails_twice_and_succeeds(the_rig)
    rust_is_from_examples_that_compile()
