"""A real Chromium, and a user's ways of getting about the dashboard."""

import re
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from .deployments import program

PATIENCE = 60_000
expect.set_options(timeout=PATIENCE)


@contextmanager
def chromium():
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    arguments = [offline, "--disable-gpu"]  # a GPU in software is slower than none
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=arguments)


class Visit:
    """A tab on one server. It notes errors, and requests to anywhere else."""

    def __init__(self, page, api):
        self.page, self.home = page, str(api.base_url.join("/"))
        self.faults, self.refusals = [], set()
        page.set_default_timeout(PATIENCE)
        page.on("pageerror", self.faults.append)
        page.on("console", self._note_message)
        page.on("request", self._note_request)

    def _note_message(self, message):
        if status := re.match(r"Failed to load resource: .* status of (\d+)", message.text):
            self.refusals.add(int(status[1]))
        elif message.type == "error" and "ERR_INTERNET_DISCONNECTED" not in message.text:
            self.faults.append(message.text)

    def _note_request(self, request):
        if not request.url.removeprefix("blob:").startswith((self.home, "data:")):
            self.faults.append(request.url)

    def open(self, address=""):
        return self.page.goto(self.home + address)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def link(self, name):
        return self.page.get_by_role("link", name=name, exact=True)

    def field(self, label):
        return self.page.get_by_label(label, exact=True).and_(self.page.locator("input, select"))

    def choose_file(self, content, name="rows.csv"):
        file = {"name": name, "mimeType": "text/csv", "buffer": content.encode()}
        self.field("File").set_input_files(file)

    def sees(self, text):
        """Also that the page fits its screen."""
        expect(self.page.get_by_text(text).filter(visible=True).first).to_be_visible()
        assert self.page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    def picture(self, name):
        """The chart, once something is drawn in it."""
        chart = self.page.get_by_role("img", name=name, exact=True)
        expect(chart.locator(".js-line, .point, .hm image").first).to_be_attached()
        return chart

    def points(self, name):
        """What the chart's "Read as text" lists."""
        holder = self.picture(name).locator("..")
        if holder.locator("details").get_attribute("open") is None:
            holder.locator("summary").click()
        expect(holder.get_by_role("listitem").first).to_be_visible()
        return holder.get_by_role("listitem").all_text_contents()

    def tab_to(self, target):
        expect(target).to_be_visible()
        for _ in range(60):
            if target.evaluate("element => element === document.activeElement"):
                return self.page.keyboard
            self.page.keyboard.press("Tab")
        raise AssertionError(f"The Tab key does not reach {target}.")

    def sign_in(self, key):
        self.tab_to(self.field("API key")).press("Control+A")
        self.page.keyboard.insert_text(key)
        self.page.keyboard.press("Enter")
