"""The console as an operator uses it. `.ci/checks/browser` runs this."""

import unittest

from playwright.sync_api import Locator, expect
from stack import ADMIN, PLAYBOOK, READER, Stack, sign_in


class Console(unittest.TestCase):
    """The tests share one stack, and each has queues of its own."""

    stack: Stack

    @classmethod
    def setUpClass(cls) -> None:
        cls.stack = Stack()
        cls.addClassCleanup(cls.stack.close)
        cls.stack.start().start_worker()

    def setUp(self) -> None:
        self.page = sign_in(self.stack.page(), ADMIN)
        self.addCleanup(self.page.close)
        self.state = self.page.locator("#state")

    def tearDown(self) -> None:
        self.assertEqual(self.stack.complaints, [])

    def press(self, name: str) -> None:
        self.page.get_by_role("button", name=name, exact=True).click()

    def follow(self, name: str) -> None:
        self.page.get_by_role("link", name=name, exact=True).click()

    def tab_to(self, target: Locator) -> None:
        for _ in range(30):
            self.page.keyboard.press("Tab")
            if target.and_(self.page.locator(":focus")).count():
                return
        self.fail(f"the keyboard does not reach {target}")

    def test_a_failed_playbook_is_found_and_succeeds_once_its_step_is_skipped(self) -> None:
        self.stack.submit({"playbook": PLAYBOOK, "key": "loan"})
        self.stack.until_count("playbook", "failed", 1)
        self.follow("Jobs")
        self.page.get_by_label("State").select_option("failed")
        self.press("Filter")
        self.follow("playbook:loan")
        expect(self.page.locator("#steps .failed[aria-current]")).to_contain_text("check credit")
        offered = ["Retry", "Retry from the start", "Skip the step…", "Delete…"]
        expect(self.page.locator("#actions :is(button, summary):visible")).to_have_text(offered)

        self.page.get_by_text("Skip the step…").click()
        self.page.get_by_label("Its output").fill('{"score": 600}')
        self.press("Skip and go on")
        expect(self.state).to_have_text("succeeded")
        expect(self.page.locator("#output pre")).to_have_text("600")
        expect(self.page.locator("#log")).to_contain_text("Step check credit skipped by ada")

    def test_a_running_job_is_cancelled_by_keyboard_while_the_page_updates(self) -> None:
        self.stack.submit({"handler": "slow", "key": "a"})
        self.follow("Jobs")
        self.page.get_by_label("A job's id").fill("slow:a")
        self.press("Open")
        expect(self.state).to_have_text("running")
        self.tab_to(self.page.get_by_text("Cancel…"))
        self.page.keyboard.press("Enter")
        self.tab_to(self.page.get_by_label("Reason"))
        self.page.keyboard.type("wrong ")
        timeline = self.page.locator("#timeline")
        expect(timeline).not_to_have_text(timeline.text_content() or "")
        self.page.keyboard.type("file\n")
        expect(self.state).to_have_text("cancelled")
        expect(self.page.locator("#log")).to_contain_text("Cancelled by ada: wrong file")

    def test_a_group_of_failures_is_retried_and_the_others_are_left(self) -> None:
        self.stack.submit(*[{"handler": "mail", "retry": {"attempts": 1}}] * 25, *[{"handler": "invalid"}] * 3)
        self.stack.until_count("mail", "failed", 25)
        self.stack.until_count("invalid", "failed", 3)
        (self.stack.rig.directory / "mail-is-back").touch()
        self.follow("Failures")
        self.page.get_by_role("row").filter(has_text="connection refused").get_by_text("Retry…").click()
        self.press("Retry 25 jobs")
        expect(self.page.get_by_text("Retried 25 jobs.")).to_be_visible()
        self.page.get_by_role("main").get_by_role("link", name="Overview").click()
        expect(self.page.locator("#queue-mail .count")).to_have_text(["25"])
        expect(self.page.locator("#queue-mail .succeeded")).to_have_text("25")
        expect(self.page.locator("#queue-invalid .failed")).to_have_text("3")

    def test_a_bulk_operation_shows_its_progress_before_its_page_is_whole(self) -> None:
        self.stack.submit(*[{"handler": "unwanted"}] * 1500)
        form = {"action": "cancel", "queue": "unwanted"}
        whole = self.page.request.post("/bulk", form=form, headers={"origin": self.stack.url}).text()
        self.page.goto("/failures")
        self.page.evaluate("start => document.write(start)", whole[: whole.rindex("<div>")])
        expect(self.page.locator(".reports p:visible")).to_have_text(
            "1,000 of 1,500. Leaving this page stops the rest."
        )

    def test_a_submitted_job_counts_down_runs_at_once_on_request_and_shows_its_data_as_text(self) -> None:
        markup = '"<img src=x onerror=alert(1)>"'
        self.follow("Submit")
        for label, text in [("Named", "echo"), ("Input", markup[:-1]), ("Start after", "1h")]:
            self.page.get_by_label(label).fill(text)
        self.press("Submit the job")
        expect(self.page.get_by_role("alert")).to_contain_text("input: invalid JSON")
        self.page.get_by_label("Input").fill(markup)
        self.press("Submit the job")
        expect(self.page.locator("#countdown")).to_contain_text("Attempt 1 starts in 59 min")
        self.press("Run now")
        expect(self.page.locator("#output pre")).to_have_text(markup)
        self.page.get_by_text("Delete…").click()
        self.press("Delete the job")
        expect(self.page.get_by_text("No jobs match.")).to_be_visible()

    def test_a_queue_without_a_worker_is_flagged_live_and_can_be_paused_and_limited(self) -> None:
        self.stack.submit({"handler": "orphan"})
        self.page.locator("#warnings").get_by_role("link", name="orphan").click()
        self.press("Pause")
        expect(self.page.locator("#holds")).to_have_text("The queue is paused.")
        limits = self.page.get_by_role("group", name="The whole queue")
        limits.get_by_label("Starts").fill("5")
        self.press("Save settings")
        expect(self.page.get_by_role("alert")).to_contain_text("rate.per")
        limits.get_by_label("in any span of").fill("1m")
        self.press("Save settings")
        self.press("Resume")
        expect(self.page.locator("#holds")).to_have_text("No worker serves the queue.")
        self.assertRegex(self.stack.retake("queue", "get", "orphan"), r"Rate +5/1m")

    def test_a_schedule_is_created_paused_and_deleted(self) -> None:
        self.follow("Schedules")
        self.follow("New schedule")
        self.page.get_by_label("Name", exact=True).fill("yearly")
        self.page.get_by_label("Cron").fill("@yearly")
        self.page.get_by_label("Named").fill("report")
        self.press("Create the schedule")
        self.press("Pause")
        expect(self.page.locator("#schedule-yearly .badge")).to_have_text("paused")
        self.press("Resume")
        expect(self.page.locator("#schedule-yearly time")).to_contain_text("in ")
        self.page.get_by_text("Delete…").click()
        self.press("Delete the schedule")
        expect(self.page.get_by_text("There are no schedules.")).to_be_visible()

    def test_a_reader_on_a_phone_gets_the_page_that_was_asked_for_and_no_actions(self) -> None:
        job = "later:" + "k" * 200
        self.stack.submit({"handler": "later", "key": "k" * 200, "delay": "3600s"})
        phone = sign_in(self.stack.page(width=360), READER, f"/jobs/{job}")
        self.addCleanup(phone.close)
        expect(phone.locator("#state")).to_have_text("scheduled")
        for path in [f"/jobs/{job}", "/", "/jobs", "/failures", "/queues/later", "/schedules"]:
            phone.goto(path)
            expect(phone.locator("main form[method=post] button")).to_have_count(0)
            self.assertEqual(phone.locator("html").evaluate("page => page.scrollWidth"), 360, path)
        self.assertEqual(phone.evaluate("document.cookie"), "")
        phone.get_by_role("button", name="Sign out").click()
        phone.goto("/jobs")
        expect(phone.get_by_label("Token")).to_be_visible()
