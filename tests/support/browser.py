"""Starts the explorer and a Chromium, and drives the page as a user would."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright
from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg

TIMEOUT_MS = 30_000
_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--disable-gpu",
]
# One check, in one frame: a run that has not drawn its progress bar yet would pass them one by one.
# A skeleton stands in for an element, the progress bar included, until its script has been fetched.
_SETTLED = """(fusers) => {
    const has = (selector) => document.querySelector(selector) !== null;
    const isSliding = [...document.querySelectorAll("details")].some((each) => each.getAnimations().length);
    return has("[data-latency][aria-busy=false]") && has("[data-test-script-state=notRunning]")
        && !(fusers && has("[data-testid=stProgress]")) && !has("[data-testid=stSkeleton]") && !isSliding;
}"""
_NEXT_FRAME = "() => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"


def find_chromium(playwright):
    names = (
        "chromium-headless-shell",
        "chromium",
        "chromium-browser",
        "google-chrome",
        "google-chrome-stable",
    )
    bundled = playwright.chromium.executable_path
    mac = "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome"
    for candidate in (os.environ.get("CHROMIUM"), *map(shutil.which, names), mac, bundled):
        if candidate and Path(candidate).exists():
            return candidate
    subprocess.run([sys.executable, "-m", "playwright", "install", "chromium"], timeout=600)
    if not Path(bundled).exists():
        raise RuntimeError(
            "The browser tests need Chromium, and Playwright could not download it. Install it (on Debian: "
            "apt-get install chromium), or set CHROMIUM to the path of a Chrome or Chromium."
        )
    return bundled


@contextmanager
def chromium():
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        # One context for all pages, so that Streamlit's scripts are fetched and compiled once.
        yield playwright.chromium.launch(executable_path=find_chromium(playwright), args=_QUIET).new_context()


@contextmanager
def serving(
    *arguments,
    program=(sys.executable, "-m"),
    command=("fusionviz", "--no-browser"),
    port_flag="--port",
    cwd=None,
    port=0,
):
    """Yields the server's address."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = port or probe.getsockname()[1]
    line = [*program, *command, *map(str, arguments), port_flag, str(port)]
    with subprocess.Popen(line, cwd=cwd, stdout=subprocess.DEVNULL) as server:
        try:
            _wait_for(server, port)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def _wait_for(server, port):
    deadline = time.monotonic() + 60
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    raise RuntimeError(f"the server did not start (exit status {server.poll()})")


class _Runs:
    """Whether a run of the whole page was asked for and has not ended. Until it starts, nothing shows."""

    def __init__(self, page):
        self.is_waiting = False
        page.on("websocket", self._listen)

    def _listen(self, connection):
        connection.on("framesent", self._sent)
        connection.on("framereceived", self._received)

    def _sent(self, frame):
        message = BackMsg.FromString(frame)
        self.is_waiting |= message.HasField("rerun_script") and not message.rerun_script.fragment_id

    def _received(self, frame):
        message = ForwardMsg.FromString(frame)
        if message.HasField("script_finished") and message.script_finished == message.FINISHED_SUCCESSFULLY:
            self.is_waiting = False


class Explorer:
    def __init__(self, browser, address, scheme="light", size=(1440, 900), wait_for_fusers=True):
        self.page = browser.new_page()
        self.page.set_viewport_size({"width": size[0], "height": size[1]})
        self.page.emulate_media(color_scheme=scheme)
        self.page.set_default_timeout(TIMEOUT_MS)
        self.requests, self.script_errors = [], []
        self.page.on("request", lambda request: self.requests.append(request.url))
        self.page.on("pageerror", lambda error: self.script_errors.append(str(error)))
        self._runs = _Runs(self.page)
        if slowdown := os.environ.get("FUSIONVIZ_TEST_SLOWDOWN"):
            throttle = browser.new_cdp_session(self.page)
            throttle.send("Emulation.setCPUThrottlingRate", {"rate": float(slowdown)})
        self.page.goto(address)
        self.canvas = self.page.locator("[data-latency]")
        self.panel = self.page.locator(".fv-panel")
        self.notice = self.page.locator(".fv-notice")
        self.sidebar = self.page.get_by_test_id("stSidebar")
        expect(self.button("Download project")).to_be_visible()
        if wait_for_fusers:
            self.settle()

    def settle(self, fusers=True):
        """Wait until every edit has been answered, the whole page is drawn, and nothing moves."""
        deadline = time.monotonic() + TIMEOUT_MS / 1000
        while True:
            was_waiting = self._runs.is_waiting
            # A widget sends its change, and an answer is drawn, a frame late.
            self.page.evaluate(_NEXT_FRAME)
            self.page.wait_for_function(_SETTLED, arg=fusers)
            if not (was_waiting or self._runs.is_waiting):
                return
            assert time.monotonic() < deadline, "the server did not answer"

    @property
    def latency(self):
        self.settle()
        return float(self.canvas.get_attribute("data-latency"))

    def expect_latency(self, cycles):
        shown = "Math.abs(document.querySelector('[data-latency]')?.dataset.latency - cycles) < 1e-3"
        self.page.wait_for_function(f"cycles => {shown}", arg=cycles)
        self.settle()

    def op(self, name):
        quoted = name.replace("\\", "\\\\").replace('"', '\\"')
        return self.page.locator(f'[data-op="{quoted}"]')

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def select(self, first, *others):
        self.op(first).click()
        for name in others:
            self.op(name).click(modifiers=["Shift"])

    def find(self, name):
        """Select the first op that is found, wherever it is."""
        field = self.page.get_by_label("Find ops")
        self.press("Escape", "Escape")
        field.fill(name)
        field.press("Enter")
        expect(self.op(name)).to_contain_class("selected")
        self.press("Escape")

    def click_edge(self, tensor, reader):
        line = self.page.locator(f'[data-tensor="{tensor}"][data-reader="{reader}"] .fv-line')
        point = line.evaluate(
            """line => {
                const middle = line.getPointAtLength(line.getTotalLength() / 2);
                const { x, y } = middle.matrixTransform(line.getScreenCTM());
                return [x, y];
            }"""
        )
        self.page.mouse.click(*point)
        self.settle()

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def kernels(self):
        """The drawn ops, grouped by `data-kernel`."""
        self.settle()
        pairs = self.page.locator("[data-op]").evaluate_all(
            "ops => ops.map(op => [+op.dataset.kernel, op.dataset.op])"
        )
        return [[name for index, name in pairs if index == kernel] for kernel in sorted(dict(pairs))]

    def total(self, key):
        return self.page.locator(f'[data-total="{key}"]')

    def upload(self, path):
        self.settle()
        self.page.locator("input[type=file]").set_input_files(path)

    def download(self, what, folder):
        self.settle()
        with self.page.expect_download() as download:
            self.button(f"Download {what}").click()
        path = Path(folder, download.value.suggested_filename)
        download.value.save_as(path)
        return path

    def open_tab(self, name, fusers=True):
        self.settle(fusers)
        self.page.get_by_role("tab", name=name).click()

    def expand(self, label):
        """Open a section of the sidebar. Until it has slid open, a click may miss what is in it."""
        section = self.sidebar.locator("details", has=self.page.locator("summary", has_text=label))
        self.settle()
        section.locator("summary").click()
        expect(section.get_by_test_id("stElementContainer").first).to_be_visible()
        self.settle()

    def open_list(self, label):
        box = self.page.get_by_role("combobox", name=label)
        # A scroll closes an open list, and is reported a frame late: a click in that frame is undone.
        box.evaluate("box => box.scrollIntoView({ block: 'center' })")
        self.page.evaluate(_NEXT_FRAME)
        box.click()
        return box

    def choose(self, label, option):
        expect(self.page.get_by_role("combobox", name=label)).to_be_visible()
        self.settle()
        self.open_list(label)
        self.page.get_by_role("option", name=option, exact=True).click()
