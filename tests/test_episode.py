import json
from dataclasses import replace

import numpy as np
import pytest

import fusionviz
from fusionviz import Action, Episode, FusionvizError
from tests.support.contest import contest_graph
from tests.support.graphs import NODE_LIST, UNIT, graph_of, worked

T = 262_144
# examples/worked/skip/retain.schedule.json, as actions on a, h, n and y.
RETAIN = [
    Action(False, 128, [0]),
    Action(False, 128, [0]),
    Action(False, (64, 256), [0]),
    Action(True, (64, 256)),
]


def test_an_episode_follows_the_worked_example():
    episode = Episode(worked("skip"))
    assert (episode.reset().next_op, episode.observation.remaining_uses) == ("a", {"x": 1})
    first = episode.step(RETAIN[0])
    assert (first.latency, first.launches, first.resident, first.remaining_uses) == (
        18_384,
        1,
        {"a": T},
        {"a": 2},
    )
    assert (episode.retainable(False), first.score) == (["a", "h"], None)
    assert episode.step(RETAIN[1]).latency == 18_384 + 51_152
    episode.step(RETAIN[2])
    last = episode.step(RETAIN[3])
    assert (last.done, last.latency, last.launches, last.reloads, last.resident) == (True, 104_304, 3, 1, {})
    assert last.score == fusionviz.compare(episode.graph)["greedy"].latency / 104_304


def test_dropping_a_result_early_charges_its_store():
    episode = Episode(worked("skip"))
    episode.step(RETAIN[0])
    assert episode.step(Action(False, 128)).latency == 34_768 + 51_152  # As in release-early.


def test_a_clone_goes_its_own_way_and_a_step_can_be_taken_back():
    episode = Episode(worked("skip"))
    before = episode.step(RETAIN[0])
    clone = episode.clone()
    clone.step(RETAIN[1])
    assert (len(episode.actions), len(clone.actions)) == (1, 2)
    assert clone.back() == before == episode.observation


@pytest.mark.parametrize(
    ("earlier", "action", "message"),
    [
        (0, Action(True), "no open kernel"),
        (0, Action(tile=0), "at least 1"),
        (0, Action(tile=(1, 2, 3)), "3 extent"),
        (0, Action(retain=[2]), "neither holds, reads nor computes"),
        (0, Action(tile=16), "112 bytes over"),
        (1, Action(True), "max_fusion_depth is 1"),
        (3, Action(), "every op has been scheduled"),
    ],
)
def test_an_invalid_action_is_refused_and_changes_nothing(earlier, action, message):
    graph = graph_of({"x": (16, 16)}, "a relu x", "b relu a", "c relu b")
    episode = Episode(graph, hardware=replace(UNIT, fast_mem_capacity=400, max_fusion_depth=1))
    before = episode.play([Action()] * earlier), episode.actions
    with pytest.raises(FusionvizError, match=message):
        episode.step(action)
    assert (episode.observation, episode.actions) == before


def test_it_reads_and_writes_action_lists(tmp_path):
    episode, source = (
        Episode(fusionviz.load(NODE_LIST / "long-skip.json")),
        NODE_LIST / "long-skip.actions.json",
    )
    assert episode.load(source).latency == pytest.approx(625_038.4)
    episode.save(tmp_path / "actions.json")
    assert json.loads((tmp_path / "actions.json").read_text()) == json.loads(source.read_text())


def test_an_agents_numpy_values_are_taken_and_names_are_not(tmp_path):
    episode = Episode(worked("skip"))
    episode.step(Action(np.bool_(False), np.array([64, 256]), np.array([0])))
    episode.save(tmp_path / "actions.json")
    assert json.loads((tmp_path / "actions.json").read_text()) == [
        {"fuse_with_prev": False, "tile": [64, 256], "retain": [0]}
    ]
    with pytest.raises(FusionvizError, match="ids, not names"):
        Action(retain=["a"])


def test_a_schedule_that_does_not_fit_scores_nothing():
    assert Episode(worked("skip")).play([Action(index > 0, 256) for index in range(4)]).score == 0


def test_a_contest_kernel_with_an_inner_skip_is_built_step_by_step():
    graph = contest_graph([(128, 128)], ("P", 1, 0), ("P", 1, 1), ("P", 1, 1, 2))
    episode = Episode(graph)
    episode.step(Action(False))
    assert episode.retainable(True) == ["1"]  # Op 0 would be ephemeral.
    episode.step(Action(True))
    assert fusionviz.evaluate(graph, episode.schedule).feasible
    with pytest.raises(FusionvizError, match="ephemeral"):
        episode.step(Action(False))
    assert episode.step(Action(True)).latency == pytest.approx(2 * 128 * 128 / 10)
