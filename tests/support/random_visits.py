"""Two tabs that use the page at random: its keys, and whatever controls it shows or has shown.

python -m tests.support.random_visits FIRST_SEED SEEDS STEPS
"""

import csv
import io
import json
import logging
import random
import re
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import pytest

from fusionviz import FusionvizError, Project
from fusionviz.formats.project_file import project_data
from fusionviz.formats.text import dump_json
from fusionviz.generate import generate
from fusionviz.render.explore.timeline import limited_memories
from fusionviz.render.units import bytes_text
from fusionviz.ui.downloads import make_download
from fusionviz.ui.frame import late_parts, page_parts
from fusionviz.workspace import gallery
from fusionviz.workspace.editing import EDITS, Selection
from fusionviz.workspace.links import link_text, read_link
from fusionviz.workspace.tab import Tab
from tests.page.test_projects import model_bytes
from tests.support import traces
from tests.support.contest import contest_graph
from tests.support.graphs import NODE_LIST, ROOT, graph_of
from tests.support.random_graphs import random_graph, random_hardware, random_schedule
from tests.support.tabs import Visitor, server

KEYS = ["group", "ungroup", "split", "retain", "copy", "earlier", "later", "lock"]
KEYS += ["toggle-repeats", "undo", "redo", "close-group"]
TYPED = ["", "0", "1", "2", "3", "7", "64", "1,024", "0.5", "-1", "1e9", "x", "<b>é"]
TOO_SLOW = {"calibrate", "measure", "open-path", *gallery.LANGUAGE_MODELS, "ResNet-50", "Transformer"}
"""Commands, and examples, that take many seconds or leave the test's folder."""
TINY_LLAMA = {
    "model_type": "llama",
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_attention_heads": 2,
    "vocab_size": 128,
}
CALIBRATED = {"base": "medium", "kind": "cpu", "clock_hz": 1e9, "op_costs": {"matmul": {"half_rate_rows": 8}}}
INTERNAL = re.compile(
    r"\b[a-z]+_[a-z_]+\b|[a-z]Error\b|\bNone\b|\bnan\b|\binf\b|\de[-+]\d|\(\d+,\)|<\w+ object"
)
QUOTED = re.compile(r"“.*?”|'[^' ]*'|\S+\.\w{2,}\b|\S*/\S*")
PAGES = [
    ("explore", {"inspector": "kernel", "dock": "table", "colouring": "bound"}),
    ("explore", {"inspector": "memory", "dock": "timeline"}),
    *(("compare", {"compare": page}) for page in ("differences", "replay", "options")),
    *(("hardware", {"hardware": page}) for page in ("roofline", "sweeps", "runtimes")),
    ("export", {}),
    ("start", {}),
]


class Controls(HTMLParser):
    """Every element that sends a message, with the values that a user could give it."""

    def __init__(self, parts, rng):
        super().__init__()
        self.rng, self.messages, self.downloads, self.form, self.list = rng, [], [], None, None
        self.feed("".join(part for name, part in parts.items() if name.startswith("region:")))

    def handle_starttag(self, tag, attributes):
        attributes, rng = dict(attributes), self.rng
        if "data-download" in attributes:
            self.downloads.append(attributes["data-download"])
        message = json.loads(attributes.get("data-send", "null"))
        if message and "disabled" not in attributes:
            self.messages.append(message | {"field": attributes.get("data-field")})
        place = (message["options"], "value") if message else (self.form, attributes.get("name"))
        if tag == "form":
            self.form = message["options"].setdefault("value", {})
        elif tag == "select":
            self.list = *place, []
        elif tag == "option":
            values, key, options = self.list
            options.append(attributes["value"])
            values[key] = rng.choice(options)
        elif attributes.get("type") == "range":
            place[0][place[1]] = rng.randint(0, int(attributes["max"]))
        elif tag == "input" and place[1]:
            keeps = not message and rng.random() < 0.7
            place[0][place[1]] = attributes.get("value", "") if keeps else rng.choice(TYPED)


def project_file(graph, hardware=None, schedules=None):
    return dump_json(project_data(Project(graph, hardware or graph.machine(), schedules or {})))


def random_project_file(seed):
    graph, hardware = random_graph(seed), random_hardware(seed)
    return project_file(graph, hardware, {"s": random_schedule(graph, hardware, seed)})


FILES = {
    "random.json": lambda rng: random_project_file(rng.randrange(10_000)),
    "config.json": lambda rng: json.dumps(TINY_LLAMA),
    "model.onnx": lambda rng: model_bytes(1),
    "nodes.json": lambda rng: (NODE_LIST / "long-skip.json").read_bytes(),
    "contest.json": lambda rng: project_file(
        contest_graph([(256, 128), (128, 256)], ("M", 500, 0, 1), ("P", 100, 2))
    ),
    "typed.py": lambda rng: "n = 8\nx = torch.randn(n, 8)\ny = (x @ x.T).softmax(-1) + 1",
    "odd.json": lambda rng: project_file(
        graph_of({"x": (4, 4)}, ("o opaque x", {"shape": [4, 4]}), ("y reshape o", {"shape": [16]}))
    ),
    "layers.json": lambda rng: project_file(generate("residual", {"size": 64, "blocks": 3})),
    "timed.json": lambda rng: (ROOT / "tests/formats/version-1/timed-project.json").read_bytes(),
    "profile.json": lambda rng: traces.block().content(),
    "lesson.json": lambda rng: gallery.lesson_path(rng.choice(list(gallery.gallery()))).read_bytes(),
}
"""A graph of every kind."""


class Visit(logging.Handler):
    """A fault that the page catches is logged, so this handler sees it."""

    def __init__(self, folder, seed):
        super().__init__(logging.ERROR)
        self.folder, self.rng, self.faults, self.sent = folder, random.Random(seed), [], []
        self.tabs = [Visitor(reception := server(folder), view="start"), Visitor(reception, view="start")]
        self.seen, self.counts = {}, Counter()
        self.upload(self.tabs[0], list(FILES)[seed % len(FILES)])
        self.tabs[1].do("open-project", project_id=self.tabs[0].id)

    def emit(self, record):
        self.faults.append(self.format(record))

    def run(self, steps):
        logging.getLogger("fusionviz").addHandler(self)
        try:
            for _ in range(steps):
                self.step(visitor := self.rng.choice(self.tabs))
                self.check(visitor)
                assert self.faults == []
                if self.rng.random() < 0.1:
                    self.restart()
        except BaseException as error:
            error.add_note("\n".join(["After:", *self.sent[-12:], *self.faults]))
            raise
        finally:
            logging.getLogger("fusionviz").removeHandler(self)
            self.close()

    def step(self, visitor):
        rng, chance = self.rng, self.rng.random()
        if chance < 0.04 or visitor.tab.opened is None:
            self.upload(visitor, rng.choice(list(FILES)))
        elif chance < 0.06:
            self.sent.append("a calibrated device")
            visitor.upload("cpu.json", json.dumps(CALIBRATED).encode())
        elif chance < 0.1 and len(visitor.project.graph.ops) < 30:
            self.sent.append("the fusers finish")
            visitor.do("fuser-option", fuser="search", name="time_limit", value="0").finish_jobs()
        elif chance < 0.14:
            visitor.do("open-project", project_id=rng.choice(visitor.tab.library.rows()).id)
        elif chance < 0.4:
            visitor.do("view", name="explore")
            self.send(visitor, {"command": rng.choice(KEYS), "selection": self.selection(visitor)})
        else:
            # What this tab shows, what another view would show, or a control that is out of date by now.
            shown = Controls(visitor.parts, rng).messages
            choices = [shown, *self.seen.get(visitor.id, ())]
            messages = [each for each in rng.choice(choices) if self.is_quick(each)]
            # The header's controls are on every page, so a command that has been sent is less likely again.
            commands = sorted({each["command"] for each in messages})
            (command,) = rng.choices(commands, [1 / (1 + self.counts[each]) ** 2 for each in commands])
            self.counts[command] += 1
            message = rng.choice([each for each in messages if each["command"] == command])
            if command in EDITS or command in ("type-tile", "choose-route", "copy-layer"):
                visitor.do("view", name="explore")
            self.send(
                visitor, {"selection": self.selection(visitor) if rng.random() < 0.4 else None} | message
            )

    def is_quick(self, message):
        values = message["options"].get("value")
        is_huge = isinstance(values, dict) and {"1,024", "1e9"} & set(values.values())
        if is_huge and message["command"] in ("generate", "sweep"):
            return False
        return TOO_SLOW.isdisjoint([message["command"], str(message["options"].get("name"))])

    def selection(self, visitor):
        rng, ops = self.rng, visitor.project.graph.ops
        op = ops[first := rng.randrange(len(ops))]
        if op.inputs and rng.random() < 0.2:
            return {"ops": [op.name], "tensor": rng.choice(op.inputs)}
        return {"ops": [each.name for each in ops[first : first + rng.randint(1, 3)]]}

    def upload(self, visitor, name):
        self.sent.append(name)
        content = FILES[name](self.rng)
        visitor.upload(name, content if isinstance(content, bytes) else content.encode())

    def send(self, visitor, message):
        self.sent.append(f"{self.tabs.index(visitor)}: {json.dumps(message, ensure_ascii=False)}")
        opened, before = visitor.tab.opened, visitor.project
        visitor.send(message)
        tab, command = visitor.tab, message["command"]
        said = tab.problem[1].message if tab.problem else visitor.notice
        assert not INTERNAL.search(QUOTED.sub("", said)) or "_" in "".join(before.graph.op), said
        if tab.opened is opened and (tab.problem or (tab.notice and tab.notice.tone == "refused")):
            assert visitor.project is before or any(opened.runs.get(each) for each in ("improve", "measure"))
        if command in (*EDITS.keys() - {"lock"}, "repeat-edit", "copy-layer", "choose-route", "take-step"):
            had, has = (
                {k.ops for k in each.schedule.kernels if k.locked} for each in (before, visitor.project)
            )
            assert had <= has

    def check(self, visitor):
        """Render every view of the visitor's project in a tab of its own, and hold the figures together."""
        for each in self.tabs:
            each.do("refresh")
        if (opened := visitor.tab.opened) is None:
            return
        with visitor.tab.library.lock:
            tab, entry, rng = Tab(visitor.tab.library, opened=opened), opened.state.entry, self.rng
            tab.select_kernel(index := rng.randrange(len(entry.cost.kernels)))
            frames = []
            for tab.view, choices in PAGES:
                tab.choices = replace(tab.choices, **choices)
                frames.append(page_parts(tab) | late_parts(tab))
            tab.view, tab.choices.inspector, tab.choices.dock = (
                "explore",
                rng.choice(["tiles", "loops"]),
                "player",
            )
            frames.append(page_parts(tab))
            tab.select(Selection())
            frames.append(page_parts(tab))
            is_stepping = opened.steps.is_active
            tab.library.tabs.remove(tab)
        assert self.faults == []
        controls = [Controls(frame, rng) for frame in frames]
        self.seen[opened.row.id] = [*self.seen.get(opened.row.id, [])[-3:], rng.choice(controls).messages]
        self.check_sums(entry)
        totals = frames[2]["region:totals"]
        assert bytes_text(entry.cost.peak_fast_bytes) in totals
        assert entry.cost.feasible or not re.search("×|faster|slower", totals)
        if not is_stepping:
            bars = re.findall(r'data-part="[^"]*" data-cycles="(.*?)"', frames[0]["region:panel"])
            assert sum(map(float, bars)) == pytest.approx(entry.cost.kernels[index].latency)
            assert max(frames[1]["timeline"]["tracks"][0]["used"]) == entry.cost.peak_fast_bytes
        self.check_files(visitor, rng.choice([name for each in controls for name in each.downloads]))

    def check_sums(self, entry):
        for index, kernel in enumerate(entry.cost.kernels):
            assert sum(kernel.time_parts.values()) == pytest.approx(kernel.latency, rel=1e-9)
            memories = limited_memories(entry, index)
            used = [sum(size for *_, size in each.tensors) for each in memories]
            assert used[0] == kernel.peak_fast_bytes
            excess = [max(size - each.capacity, 0) for each, size in zip(memories, used, strict=True)]
            assert sum(excess) == pytest.approx(kernel.excess_bytes, abs=3)

    def check_files(self, visitor, download):
        state = visitor.tab.state
        rows = list(csv.DictReader(io.StringIO(make_download(visitor.tab, "csv").content)))
        if state is visitor.tab.state:  # Improve may have ended meanwhile.
            assert max(int(row["peak_fast_bytes"]) for row in rows) == state.cost.peak_fast_bytes
        if link := link_text(state.project):
            assert read_link(link).schedule == state.project.schedule
        if (
            download not in ("html", "comparison.csv", "runtimes.csv", "runtime-memo.md")
            or not state.pending_fusers
        ):
            with suppress(FusionvizError):
                assert make_download(visitor.tab, download).content

    def restart(self):
        """Every project opens from the store as it was, and so does the step before it."""
        self.sent.append("a restart")
        library = self.tabs[0].tab.library
        with library.lock:
            for each in library._open:
                each.cancel_jobs()
            library.rows()
        library.save()
        shown = [each.tab.opened and (each.id, each.project, each.latency) for each in self.tabs]
        self.close()
        reception = server(self.folder)
        self.tabs = [
            Visitor(reception, **({"project": each[0]} if each else {"view": "start"})) for each in shown
        ]
        assert [each.tab.opened and (each.id, each.project, each.latency) for each in self.tabs] == shown
        for each in self.tabs:
            if each.tab.opened and each.tab.workspace.can_undo:
                assert each.tab.workspace.past[-1].project.graph.ops

    def close(self):
        library = self.tabs[0].tab.library
        with library.lock:
            library.close()
        library.store.close()


if __name__ == "__main__":
    first, count, steps = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        with tempfile.TemporaryDirectory() as folder:
            try:
                Visit(Path(folder), seed).run(steps)
            except Exception:
                logging.exception("Seed %d failed.", seed)
    print(f"{count} visits of {steps} steps have ended.")
