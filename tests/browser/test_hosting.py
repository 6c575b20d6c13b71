"""The manual's way to host a class: behind nginx with TLS, under a path, and in another site's frame."""

import json
import re
import shutil
import socket
import subprocess
import sys

import pytest
from playwright.sync_api import expect
from websockets.sync.client import connect

from tests.support.browser import serving, wait_for
from tests.support.graphs import ROOT
from tests.support.models import absent
from tests.support.tabs import RETAIN, SKIP, SPILL

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs further loopback addresses")

SCHOOL, COURSE = "127.0.0.2", "127.0.0.3"
"""To a browser, these are two sites."""
_CONFIG = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp;
    fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
    ssl_certificate cert.pem; ssl_certificate_key key.pem;
    server {{ listen {school}:{port} ssl; {location} }}
    server {{ listen {course}:{port} ssl; default_type text/html; return 200 '{frame}'; }}
}}
"""


@pytest.fixture(scope="module")
def hosted(tmp_path_factory):
    """The public address, and fusionviz's own. The configuration is the manual's."""
    if not ((nginx := shutil.which("nginx") or shutil.which("/usr/sbin/nginx")) and shutil.which("openssl")):
        absent("it needs nginx and openssl (on Debian: apt-get install nginx openssl)")
    folder = tmp_path_factory.mktemp("nginx")
    manual = (ROOT / "docs/lessons-and-hosting.md").read_text(encoding="utf-8")
    location, frame = (re.search(f"(?s)```{kind}\n(.*?)```", manual)[1] for kind in ("nginx", "html"))
    certify = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -keyout key.pem -out cert.pem"
    subprocess.run(["openssl", *certify.split()], cwd=folder, check=True, capture_output=True)
    with socket.create_server((SCHOOL, 0)) as probe:
        port = probe.getsockname()[1]
    public = f"https://{SCHOOL}:{port}/fusionviz/"
    with serving(SKIP.graph, "--schedule", SKIP.schedule, "--public-url", public) as own:
        location = location.replace("http://127.0.0.1:8501", own)
        frame = frame.replace("https://example.edu/fusionviz/?lesson=skip", public)
        config = _CONFIG.format(school=SCHOOL, course=COURSE, port=port, location=location, frame=frame)
        (folder / "nginx.conf").write_text(config)
        with subprocess.Popen([nginx, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]) as proxy:
            try:
                wait_for(proxy, SCHOOL, port)
                yield public, own
            finally:
                proxy.terminate()


@pytest.fixture
def student(browser):
    """Makes a browser with cookies of its own, which accepts the test's certificate."""
    contexts = []

    def student():
        contexts.append(browser.browser.new_context(ignore_https_errors=True))
        return contexts[-1]

    yield student
    for context in contexts:
        context.close()


def test_students_keep_their_own_work_and_share_it_by_a_public_link(hosted, student, visit, tmp_path):
    (public, _), ann, ben = hosted, student(), student()
    first = visit(public.rstrip("/"), ann)
    first.select("a")
    first.press("r")
    first.expect_latency(RETAIN)
    assert (visit(public, ben).latency, visit(public, ann).latency) == (SPILL, RETAIN)
    stranger = visit(public, ben)
    stranger.page.goto(first.page.url)
    expect(stranger.notice).to_contain_text("That project is not here")
    expect(stranger.field("Or a path on this machine, or hf:OWNER/NAME")).to_have_count(0)

    first.click("Export")
    link = first.field("Link").input_value()
    assert link.startswith(f"{public}?share=")
    stranger.page.goto(link)
    stranger.expect_latency(RETAIN)
    project = first.download("project", tmp_path)
    project.write_text(project.read_text() + " " * 2_000_000)  # By default, nginx refuses a body over 1 MB.
    stranger.upload(project)
    expect(stranger.notice).to_contain_text("is a new project")


def test_in_another_sites_frame_the_work_is_there_again_after_a_reload(hosted, student):
    page = student().new_page()
    page.goto(hosted[0].replace(SCHOOL, COURSE))
    frame = page.frame_locator("iframe")
    latency = frame.locator(".fv[aria-busy=false] [data-total=latency]")
    frame.locator('[data-op="a"]').click()
    page.keyboard.press("r")
    expect(latency).to_contain_text(f"{RETAIN:,}")
    page.goto(page.url)
    expect(latency).to_contain_text(f"{RETAIN:,}")
    frame.get_by_role("button", name="Export", exact=True).click()
    expect(frame.get_by_label("Link", exact=True)).to_have_value(re.compile(re.escape(f"{hosted[0]}?share=")))


def test_a_request_without_a_proxys_headers_is_still_a_visitors(hosted):
    own = hosted[1]
    with connect(
        f"ws{own.removeprefix('http')}/fusionviz/fusionviz/socket?view=start", origin=own, proxy=None
    ) as page:
        page.recv()
        assert "This server is shared" in json.loads(page.recv())["region:sheet"]
