"""Holds the manual to the product: runs its sessions, and checks its commands, playbooks, Rust and links."""

import os
import re
import shlex
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from rig import RETAKE, ROOT, Rig, attempt, eventually, free_port, run

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md"), ROOT / "bench/README.md"]
PATH = f"{Path(RETAKE).parent}:{os.environ['PATH']}"


def blocks(*languages: str) -> Iterator[tuple[Path, str]]:
    for page in PAGES:
        for language, text in re.findall(r"^```(\w+)\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL):
            if language in languages:
                yield page, text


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


def commands_parse() -> None:
    for page, script in blocks("sh", "text"):
        for line in re.findall(r"^(?:\$ |\w+=\S+ )*retake ([^|>&\n]*)", script.replace("\\\n", ""), re.MULTILINE):
            parsed = attempt([RETAKE, *shlex.split(line, comments=True), "--help"])
            assert parsed.returncode == 0, f"{page}: retake {line}\n{parsed.stderr}"


def playbooks_pass_their_check() -> None:
    for _, text in blocks("yaml"):
        if re.search(r"^steps:", text, re.MULTILINE):
            run([RETAKE, "check", "-"], stdin=text)


def rust_is_from_examples_that_compile() -> None:
    examples = "".join(" ".join(path.read_text().split()) for path in ROOT.glob("*/examples/*.rs"))
    for page, code in blocks("rust"):
        assert " ".join(code.split()) in examples, f"{page}: no example has\n{code}"


def links_lead_somewhere() -> None:
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page}: {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", it).replace(" ", "-") for it in headings], f"{page}: #{anchor}"


def the_demo_fails_twice_and_succeeds(rig: Rig) -> None:
    variables = {"RETAKE_LISTEN": "127.0.0.1:0", "RETAKE_DATA_DIR": f"{rig.directory}/demo", "RETAKE_BINARY": RETAKE}
    demo = attempt([str(ROOT / "demo")], variables)
    assert demo.returncode == 0 and "Attempt 2 of 3 failed" in demo.stderr, demo.stdout + demo.stderr


if __name__ == "__main__":
    with Rig() as the_rig:
        sessions_print_what_they_show(the_rig)
        the_demo_fails_twice_and_succeeds(the_rig)
    commands_parse()
    playbooks_pass_their_check()
    rust_is_from_examples_that_compile()
    links_lead_somewhere()
