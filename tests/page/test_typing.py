"""The editor of a typed graph, without a browser."""

from fusionviz.workspace.links import link_text, read_link
from tests.support.tabs import Visitor, server

TEXT = "n = 64\nx = torch.randn(n, 64)\na = x.exp()\nb = a + 1\nc = b @ x.T\n"


def typed(folder):
    return Visitor(server(folder), view="start").upload("idea.py", TEXT.encode()).do("group", "a", "b")


def kernels(visitor):
    return [kernel.ops for kernel in visitor.project.schedule.kernels]


def test_a_run_of_edits_keeps_the_kernels_and_is_one_step_to_undo(tmp_path):
    visitor = typed(tmp_path)
    visitor.do("type-text", code=TEXT.replace("b = a + 1\nc = b", "c = a"))
    assert kernels(visitor) == [("a",), ("c",)]
    visitor.do("type-text", code=f"{TEXT}d = c.relu()")
    assert kernels(visitor) == [("a", "b"), ("c",), ("d",)]
    assert visitor.parts["text"]["lines"]["d"] == (6,)
    visitor.do("undo")
    assert (visitor.parts["text"]["code"], kernels(visitor)) == (TEXT, [("a", "b"), ("c",)])


def test_a_text_with_an_error_is_stored_and_changes_nothing(tmp_path):
    visitor, wrong = typed(tmp_path), TEXT + "d = {'<b>'}"
    latency = visitor.latency
    visitor.do("type-text", code=wrong)
    assert "Line 6: “{'<b>'}” cannot be used here" in visitor.text("editor-foot")
    assert "<b>" not in visitor.parts["region:editor-foot"]
    later = Visitor(server(tmp_path), project=visitor.id)
    assert (later.parts["text"]["code"], later.parts["text"]["wrongLine"]) == (wrong, 6)
    assert (later.latency, kernels(later)) == (latency, [("a", "b"), ("c",)])
    assert later.do("discard-text").parts["text"]["code"] == TEXT


def test_other_sizes_change_the_text_and_a_link_carries_it(tmp_path):
    visitor = Visitor(server(tmp_path), project=typed(tmp_path).id).do("sizes", value={"dim:n": "32"})
    assert visitor.project.graph.tensor["c"].shape == (32, 32)
    assert kernels(visitor) == [("a", "b"), ("c",)]
    assert read_link(link_text(visitor.project)).graph.text.code == TEXT.replace("n = 64", "n = 32")


def test_an_edit_keeps_the_device_and_the_what_if_type(tmp_path):
    visitor = typed(tmp_path).do("device", name="a100").do("dtype", name="float16")
    project = visitor.do("type-text", code=f"{TEXT}d = c.relu()").project
    assert (project.hardware.name, project.graph.tensor["d"].dtype) == ("a100", "float16")
    assert Visitor(server(tmp_path), project=visitor.id).parts["text"]["code"].endswith("relu()")


def test_the_first_screen_leads_to_the_editor_in_a_project_of_the_users_own(tmp_path):
    visitor = Visitor(server(tmp_path))
    assert "Type a graph" in visitor.text("notice") and "Type a graph" in visitor.text("header")
    visitor.send(visitor.control("open-text")).do("type-text", code=TEXT)
    assert (visitor.tab.project.row.name, kernels(visitor)) == ("My graph", [("a",), ("b",), ("c",)])
