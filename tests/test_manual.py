"""The manual's examples run, and its tables say what the code does."""

import inspect
import re
import shutil

import pytest

import fusionviz
from fusionviz.fusers import registry
from fusionviz.generate import generate
from fusionviz.importers.document import Document
from fusionviz.ops import OPS
from tests.support.graphs import ROOT

DOCS = ROOT / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def test_the_python_examples_run(monkeypatch):
    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(registry, "registered", {})
    examples = [code for page in DOCS.glob("*.md") for code in blocks(page, "python")]
    assert examples
    for code in examples:
        exec(code, {})


def test_the_example_files_work_together(tmp_path):
    paths = [tmp_path / name for name in ("graph", "schedule", "hardware")]
    texts = [*blocks(DOCS / "formats.md", "json"), blocks(DOCS / "hardware.md", "json")[0]]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    graph = fusionviz.load(paths[0])
    cost = fusionviz.evaluate(graph, fusionviz.load_schedule(paths[1], graph), hardware=paths[2])
    assert [kernel.bytes_stored for kernel in cost.kernels] == [0, 512 * 384 * 4]


def test_every_public_function_is_in_the_reference_and_takes_the_devices_modes():
    reference = (DOCS / "commands-and-python.md").read_text(encoding="utf-8")
    for name, function in inspect.getmembers(fusionviz, inspect.isfunction):
        assert f"`{name}" in reference
        parameters = set(inspect.signature(function).parameters)
        assert "hardware" not in parameters or {"launch", "tf32"} <= parameters, name


def test_every_op_has_its_flops_in_the_manual():
    rows = re.findall(r"^\| (\d) \| (.*) \|$", (DOCS / "ops.md").read_text(encoding="utf-8"), re.MULTILINE)
    documented = {kind: int(flops) for flops, kinds in rows for kind in kinds.split(", ")}
    by_element = {
        kind: rule.flops
        for kind, rule in OPS.items()
        if rule.access.family in ("elementwise", "reduction", "opaque")
    }
    assert documented | {"reduce": 1} == by_element


def test_the_example_pattern_matches_a_gated_layer(tmp_path):
    (tmp_path / "patterns").write_text(blocks(DOCS / "fusers.md", "json")[0])
    fusion = fusionviz.explain(generate("mlp", {"gated": True}), "patterns", patterns=tmp_path / "patterns")
    assert fusion.statistics["patterns"]["gate"]["matches"] == 1


def test_the_tutorials_commands_print_what_it_says(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    lines = "".join(blocks(DOCS / "tutorial.md", "sh")).splitlines()
    assert [line.split()[1] for line in lines if line.startswith("fusionviz ")] == [
        "evaluate",
        "fuse",
        "fuse",
        "export",
        "fuse",
        "suggest",
    ]
    for line in lines:
        program, *arguments = line.split()
        if program == "cp":
            shutil.copy(*arguments)
        elif program == "fusionviz":
            result = run(*arguments)
            assert result.status == 0, line
        else:
            assert line.removeprefix("# ") in result.out + result.err


def test_the_example_lesson_and_database_open():
    lesson, database = (
        Document(name, blocks(DOCS / name, "json")[0].encode())
        for name in ("lessons-and-hosting.md", "verifying-and-measuring.md")
    )
    assert lesson.project().lesson.title == "Two ops"
    assert database.pattern_options({}, "")["measured"] == {"attention": pytest.approx(1.3)}


def test_every_link_in_the_manual_leads_somewhere():
    for page in (ROOT / "README.md", ROOT / "CHANGELOG.md", *DOCS.glob("*.md")):
        for path, anchor in re.findall(
            r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")
        ):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            titles = (
                re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE) if anchor else ()
            )
            assert not anchor or anchor in [
                re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in titles
            ]
