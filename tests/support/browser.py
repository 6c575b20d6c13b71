"""Starts the explorer and a Chromium, and drives the page as a user would."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

TIMEOUT_MS = 30_000
FIREFOX = os.environ.get("FUSIONVIZ_TEST_FIREFOX")
KILL = getattr(signal, "SIGKILL", signal.SIGTERM)
_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--disable-gpu",
]
_SETTLED = """(background) => {
    const page = document.querySelector(".fv[aria-busy=false]");
    return page !== null && !(background && page.dataset.working === "true");
}"""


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


@cache
def _firefox_downloads():
    """Playwright reports no downloads from a stock Firefox, so the tests watch the folder that they go to."""
    return tempfile.TemporaryDirectory()


@contextmanager
def open_browser():
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        if FIREFOX:
            browser = playwright.firefox.launch(
                executable_path=FIREFOX,
                channel="moz-firefox",
                downloads_path=_firefox_downloads().name,
                firefox_user_prefs={"browser.download.alwaysOpenPanel": False},  # It would take the focus.
            )
        else:
            browser = playwright.chromium.launch(executable_path=find_chromium(playwright), args=_QUIET)
        # One context for all pages, so that Streamlit's scripts are fetched and compiled once.
        yield browser.new_context()


class Address(str):
    """A server's address, with its `process`."""


@contextmanager
def serving(
    *arguments,
    program=(sys.executable, "-m"),
    command=("fusionviz", "--no-browser"),
    port_flag="--port",
    cwd=None,
    port=0,
    environment=None,
    host="127.0.0.1",
):
    """Yields the server's address. The server is killed at the end, and has a data folder of its own."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = port or probe.getsockname()[1]
    line = [*program, *command, *map(str, arguments), port_flag, str(port)]
    with tempfile.TemporaryDirectory() as folder:
        variables = os.environ | {"FUSIONVIZ_DATA_DIR": folder} | (environment or {})
        with subprocess.Popen(line, cwd=cwd, env=variables, stdout=subprocess.DEVNULL) as server:
            try:
                wait_for(server, host, port)
                address = Address(f"http://{host}:{port}")
                address.process = server
                yield address
            finally:
                # A script that has called `explore` must get the chance to end the server that it started.
                server.send_signal(KILL if "fusionviz" in command else signal.SIGTERM)


def wait_for(server, host, port):
    deadline = time.monotonic() + 60
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex((host, port)) == 0:
                return
        time.sleep(0.1)
    raise RuntimeError(f"the server did not start (exit status {server.poll()})")


class Explorer:
    def __init__(self, browser, address, scheme="light", size=(1440, 900), wait_for_fusers=True):
        self.page = browser.new_page()
        self.page.set_viewport_size({"width": size[0], "height": size[1]})
        self.page.emulate_media(color_scheme=scheme)
        self.page.set_default_timeout(TIMEOUT_MS)
        self.requests, self.script_errors = [], []
        self.page.on("request", lambda request: self.requests.append(request.url))
        self.page.on("pageerror", self._note_error)
        if slowdown := os.environ.get("FUSIONVIZ_TEST_SLOWDOWN"):
            throttle = browser.new_cdp_session(self.page)
            throttle.send("Emulation.setCPUThrottlingRate", {"rate": float(slowdown)})
        self.page.goto(address)
        self.panel = self.page.locator(".fv-panel")
        self.notice = self.page.locator(".fv-notice:not(.slow)")
        self.sheet = self.page.locator(".fv-sheet")
        self.dialog = self.page.get_by_role("dialog")
        self.settle(wait_for_fusers)

    def settle(self, background=False):
        """Wait until every message has been answered and saved, and with `background` until no job runs."""
        self.page.wait_for_function(_SETTLED, arg=background)

    @property
    def latency(self):
        self.settle()
        return float(self.page.locator("[data-latency]").get_attribute("data-latency"))

    def expect_latency(self, cycles):
        shown = "Math.abs(document.querySelector('[data-latency]')?.dataset.latency - cycles) < 1e-3"
        self.page.wait_for_function(f"cycles => {shown}", arg=cycles)
        self.settle()

    def op(self, name):
        quoted = name.replace("\\", "\\\\").replace('"', '\\"')
        return self.page.locator(f'[data-op="{quoted}"]')

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def field(self, label):
        return self.page.get_by_label(label, exact=True)

    def click(self, name):
        self.settle()
        self.button(name).click()
        self.settle()

    def select(self, first, *others):
        self.op(first).click()
        for name in others:
            self.op(name).click(modifiers=["Shift"])
        self.settle()

    def find(self, name):
        """Select the first op that is found, wherever it is."""
        self.press("Escape", "Escape")
        self.field("Find ops").fill(name)
        self.field("Find ops").press("Enter")
        expect(self.op(name)).to_contain_class("selected")
        self.select(name)

    def click_edge(self, tensor, reader):
        line = self.page.locator(f'[data-tensor="{tensor}"][data-reader="{reader}"] .fv-stroke')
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
        self.page.locator("input[type=file]").set_input_files(path)
        self.settle()

    def download(self, what, folder):
        if not self.button(f"Download {what}").count() and self.page.get_by_text("More formats").count():
            self.expand("More formats")
        return self.file_from(self.button(f"Download {what}").first.click, folder)

    def file_from(self, action, folder):
        """The file that an action makes the browser download."""
        if FIREFOX:
            return self._file_in_firefox(action, Path(folder))
        with self.page.expect_download() as download:
            action()
        path = Path(folder, download.value.suggested_filename)
        download.value.save_as(path)
        return path

    def _file_in_firefox(self, action, folder):
        downloads = Path(_firefox_downloads().name)
        before = set(downloads.iterdir())
        action()
        folder.mkdir(exist_ok=True)
        for _ in range(TIMEOUT_MS // 100):
            self.page.wait_for_timeout(100)
            files = list(set(downloads.iterdir()) - before)
            if len(files) == 1 and files[0].stat().st_size and files[0].suffix != ".part":
                return Path(shutil.move(files[0], folder / files[0].name))
        raise TimeoutError("no file was downloaded")

    def _note_error(self, error):
        # Firefox reports a socket to a server that has stopped as if a script had thrown.
        if not (FIREFOX and re.search(r"connection to .*ws://", error.message)):
            self.script_errors.append(error.stack)

    def menu(self, name, item):
        self.click(name)
        self.page.locator(":popover-open").get_by_role("button", name=item, exact=True).click()
        self.settle()

    def open_tab(self, name):
        self.page.get_by_role("tab", name=name, exact=True).click()
        self.settle()

    def expand(self, title):
        self.page.locator("summary", has_text=title).click()

    def choose(self, label, option):
        """`option` is a value or a text of the list."""
        self.page.get_by_role("combobox", name=label, exact=True).select_option(option)
        self.settle()

    def type(self, label, value):
        """Fill a field in, and leave it."""
        self.field(label).fill(str(value))
        self.field(label).blur()
        self.settle()
