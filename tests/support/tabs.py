"""Drives the page without a browser: the same messages go in, and the same HTML comes out."""

import html
import json
import re
import time

from fusionviz.project.store import ProjectStore
from fusionviz.tasks.loader import Opening
from fusionviz.ui.frame import is_working, page_parts
from fusionviz.workspace.arrival import Reception
from fusionviz.workspace.background import follow_state
from fusionviz.workspace.commands import run_message
from fusionviz.workspace.library import LOCAL_OWNER
from tests.support.graphs import WORKED

SKIP = Opening(str(WORKED / "skip/graph.json"), str(WORKED / "skip/spill.schedule.json"))
"""gelu a → matmul h → layernorm n → add y, which reads a again."""
SPILL, RETAIN, ONE_KERNEL = 169_840, 104_304, 51_152
"""The latencies of that worked example's schedules."""


def server(folder, opening=None):
    """What a server that has just started on this data folder knows."""
    return Reception(ProjectStore(folder), opening or Opening())


class Visitor:
    def __init__(self, reception, owner=LOCAL_OWNER, **query):
        self.tab = reception.open_tab(owner, query)
        self._draw()

    def do(self, command, *ops, tensor=None, field=None, **options):
        selection = {"ops": ops, "tensor": tensor} if ops else None
        return self.send({"command": command, "options": options, "selection": selection, "field": field})

    def send(self, message):
        with self.tab.library.lock:
            run_message(self.tab, message)
        return self._draw()

    def control(self, command):
        """The message of the first control on the page that sends this command."""
        markup = "".join(part for name, part in self.parts.items() if name.startswith("region:"))
        messages = (json.loads(html.unescape(each)) for each in re.findall(r'data-send="(.*?)"', markup))
        return next((each for each in messages if each["command"] == command), None)

    def upload(self, path, content=None):
        return self.do("open-upload", name=getattr(path, "name", path), content=content or path.read_bytes())

    def finish_jobs(self):
        """Start the suggestions and the fusers, as a connection does, and wait for every job."""
        deadline = time.monotonic() + 120
        while True:
            with self.tab.library.lock:
                follow_state(self.tab.library, self.tab.project)
                is_done = not is_working(self.tab)
            if is_done:
                return self._draw()
            assert time.monotonic() < deadline
            time.sleep(0.01)

    def _draw(self):
        self.tab.library.save()
        with self.tab.library.lock:
            self.parts = page_parts(self.tab)
        assert "a fault in fusionviz" not in self.notice
        return self

    def text(self, region):
        return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", self.parts[f"region:{region}"])).split())

    @property
    def notice(self):
        return self.tab.notice.text if self.tab.notice else ""

    @property
    def project(self):
        return self.tab.state.project

    @property
    def latency(self):
        return self.tab.state.cost.latency

    @property
    def id(self):
        return self.tab.project.row.id

    @property
    def names(self):
        return [row.name for row in self.tab.library.rows()]
