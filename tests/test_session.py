"""The page's state, without a browser."""

import json
from dataclasses import replace

import pytest

from fusionviz import Action
from fusionviz.formats.patterns_file import without_pattern
from fusionviz.formats.reading import Document
from fusionviz.tasks.opening import Opening
from fusionviz.workspace.messages import receive
from fusionviz.workspace.session import Session
from tests.support.graphs import WORKED, groups


@pytest.fixture
def session():
    return Session(Opening(str(WORKED / "skip" / "graph.json")))


def message(number, command, *ops):
    return {"number": number, "command": command, "selection": {"ops": ops}}


def test_a_message_that_is_sent_again_is_applied_once(session):
    first, second = message(1, "retain", "a"), message(2, "group", "n", "y")
    receive(session, [first])
    receive(session, [first, second])
    schedule = session.workspace.project.schedule
    assert (groups(schedule), schedule.kernels[0].retain) == (["a", "h", "n y"], ("a",))


def test_steps_survive_other_hardware_and_other_graphs_through_undo(session):
    def steps():
        return len(session.studies.episode(session.workspace.state).actions), session.studies.dropped_steps

    session.studies.episode(session.workspace.state).play([Action(), Action(True), Action(True)])
    session.set_hardware(replace(session.workspace.project.hardware, max_fusion_depth=2))
    assert steps() == (2, 1)
    session.open_document(Document(WORKED / "mlp" / "graph.json"))
    assert steps() == (0, 0)
    session.workspace.undo()
    session.workspace.undo()
    assert steps() == (3, 0)


def test_a_patterns_file_adds_to_those_made_in_the_page_and_removal_takes_the_figure_too(session):
    receive(session, [message(1, "select", "n", "y")])
    session.add_selection_as_pattern("tail")
    file = {"patterns": [{"name": "gate", "ops": ["gelu", "matmul"]}], "measured": {"gate": 2}}
    session.open_document(Document("patterns.json", json.dumps(file).encode()))
    options = session.workspace.project.fuser_options["patterns"]
    tail = {"name": "tail", "ops": ["layernorm", "add"]}
    assert options == {"patterns": [tail, *file["patterns"]], "measured": {"gate": 2}}
    assert without_pattern(options, "gate") == {"patterns": [tail], "measured": {}}
