"""Retake's targets, and how a set of runs measures up to them."""

from collections.abc import Sequence
from dataclasses import dataclass

from .runs import Line, medians

NAMES = {
    "retake": "Retake",
    "bee-queue": "Bee-Queue",
    "apalis": "apalis",
    "bullmq": "BullMQ Node",
    "bullmq-rs": "BullMQ Rust",
}
BEE, BULLMQ = ("bee-queue",), ("bullmq", "bullmq-rs")


@dataclass(frozen=True)
class Target:
    scenario: str
    figure: str
    title: str
    unit: str
    # Retake's figure over the best of the rivals': at least this for a rate, and at most this otherwise.
    ratio: float
    # With none, the figure must be zero in every run.
    rivals: tuple[str, ...]
    # What the peers run in its place.
    stand_in: str | None = None

    @property
    def is_rate(self) -> bool:
        return self.unit.endswith("/s")

    def run_for(self, peer: str) -> str:
        """The scenario whose runs give this figure. `drain` measures memory too."""
        if self.stand_in and peer != "retake":
            return self.stand_in
        return "drain" if self.scenario == "memory" else self.scenario


TARGETS = [
    Target("submit_bulk", "jobs_per_s", "Submit in bulk", "jobs/s", 2, BEE),
    Target("submit_single", "jobs_per_s", "Submit singly", "jobs/s", 1.5, BEE),
    Target("drain", "jobs_per_s", "Drain", "jobs/s", 2, ("apalis",)),
    Target("retry_storm", "attempts_per_s", "Retry storm", "attempts/s", 3, BEE),
    Target("latency", "p50_ms", "Latency p50", "ms", 1, BEE),
    Target("latency", "p99_ms", "Latency p99", "ms", 1, BEE),
    Target("timer", "p50_ms", "Timer lateness p50", "ms", 1, BEE),
    Target("timer", "p99_ms", "Timer lateness p99", "ms", 1, BEE),
    Target("timer", "early", "Timers early, worst run", "jobs", 0, ()),
    Target("cancel", "p99_ms", "Cancel p99, beside the peers' latency p99", "ms", 2, BEE, stand_in="latency"),
    Target("crash", "seconds", "Crash recovery", "s", 0.5, BEE),
    Target("memory", "bytes_per_queued_job", "Queued job", "bytes", 0.5, BULLMQ),
    Target("memory", "bytes_per_finished_job", "Finished job", "bytes", 0.5, BULLMQ),
]


def figures(target: Target, lines: Sequence[Line]) -> dict[str, float]:
    """Each contender's median, if it has one."""
    found = {}
    for peer in NAMES:
        runs = [line for line in lines if (line["peer"], line["scenario"]) == (peer, target.run_for(peer))]
        if values := [run[target.figure] for run in runs if run.get(target.figure) is not None]:
            found[peer] = medians(runs)[target.figure] if target.rivals else max(values)
    return found


def best(target: Target, found: dict[str, float], peers: Sequence[str]) -> str | None:
    return (max if target.is_rate else min)(filter(found.__contains__, peers), key=found.__getitem__, default=None)


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def verdict(target: Target, found: dict[str, float]) -> list[str]:
    """The ratio, the target and whether it is met."""
    if not target.rivals:
        return ["", "0", "yes" if found["retake"] == 0 else "**no**"]
    wanted = f"{'≥' if target.is_rate else '≤'} {target.ratio:g}×"
    rival = best(target, found, target.rivals)
    if rival is None or found[rival] <= 0:
        return ["", f"{wanted} {NAMES[target.rivals[0]]}", ""]
    ratio = found["retake"] / found[rival]
    met = ratio >= target.ratio if target.is_rate else ratio <= target.ratio
    return [f"{ratio:.2f}×", f"{wanted} {NAMES[rival]}", "yes" if met else "**no**"]


def table(lines: Sequence[Line]) -> str:
    peers = [peer for peer in NAMES if any(line["peer"] == peer for line in lines)]
    rows = [["Figure", *map(NAMES.__getitem__, peers), "Ratio", "Target", "Met"]]
    rows.append(["---", *["--:"] * (len(peers) + 1), "---", "---"])
    for target in TARGETS:
        if "retake" in (found := figures(target, lines)):
            cells = [number(found[peer]) if peer in found else "" for peer in peers]
            rows.append([f"{target.title} ({target.unit})", *cells, *verdict(target, found)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def notes(lines: Sequence[Line]) -> str:
    """How Retake was tuned, and each run that gave no figure."""
    tunings = [line["tuning"] for line in lines if line["peer"] == "retake" and "tuning" in line]
    shown = ("workers", "slots", "lanes", "threads", "server_threads", "log_level")
    said = [f"Retake's tuning: {', '.join(f'{knob} {it[knob]}' for knob in shown)}." for it in tunings]
    for line in lines:
        if "error" in line or line.get("recovered") is False:
            said.append(f"{NAMES[line['peer']]} failed `{line['scenario']}`: {line.get('error', 'no recovery')}.")
    return "\n\n".join(dict.fromkeys(said))
