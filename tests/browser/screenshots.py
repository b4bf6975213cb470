"""Saves every page, empty and busy, in light, in dark and on a phone, to the directory that is given."""

import sys

from playwright.sync_api import Page
from stack import ADMIN, PLAYBOOK, Stack, sign_in

PAGES = {
    "overview": "/",
    "queue": "/queues/mail",
    "jobs": "/jobs",
    "failures": "/failures",
    "bulk": "/bulk?action=retry&queue=mail&state=failed",
    "schedules": "/schedules",
    "playbook": "/jobs/playbook:loan-2041",
}
FORMS = {"submit": "/submit", "new-schedule": "/new-schedule", "sign-in": "/sign-in"}
JOBS = {"retrying": "/jobs/credit:check-88", "parent": "/jobs/playbook:batch-12"}
PARENT = """
steps:
  - log: Checking the customer
  - name: until the bureau answers
    retry: { attempts: 3, delay: 10m, body: [{ call: { handler: credit } }] }
"""


def save(views: dict[str, Page], pages: dict[str, str], stage: str) -> None:
    for name, path in pages.items():
        for view, page in views.items():
            page.goto(path)
            page.screenshot(path=f"{sys.argv[1]}/{stage}-{name}-{view}.png", full_page=True)


def fill(stack: Stack) -> None:
    stack.start_worker("--name=worker-eu-1", "--slots=16")
    stack.retake("queue", "set", "credit", "--group-concurrency=1", "--breaker=3", "--probe-interval=1h")
    stack.retake("schedule", "put", "nightly-report", "echo", "--cron=30 2 * * MON-FRI", "--time-zone=Europe/Berlin")
    stack.retake("schedule", "put", "heartbeat", "echo", "--cron=*/5 * * * * *")
    retry = {"delays": ["0.4s", "1s", "90s"]}
    stack.submit(
        {"playbook": PLAYBOOK, "key": "loan-2041", "input": {"customer": 42}, "labels": {"team": "loans"}},
        {"playbook": PARENT, "key": "batch-12"},
        {"handler": "credit", "key": "check-88", "group": "acme", "retry": retry, "input": {"customer": 88}},
        *[{"handler": "echo", "input": number} for number in range(200)],
        *[{"handler": "mail", "retry": {"attempts": 1}}] * 40,
        *[{"handler": "invalid"}] * 3,
        *[{"handler": "slow"}] * 5,
        *[{"handler": "thumbnails"}] * 1200,
    )
    stack.until_count("mail", "failed", 40)
    stack.until_count("playbook", "failed", 1)


with Stack() as running:
    running.start()
    opened = {"light": running.page(), "dark": running.page(scheme="dark"), "phone": running.page(390, 800)}
    signed_in = {view: sign_in(page, ADMIN) for view, page in opened.items()}
    save(signed_in, PAGES | FORMS, "empty")
    fill(running)
    save(signed_in, PAGES | JOBS, "busy")
