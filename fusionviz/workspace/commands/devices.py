"""Commands that change the device or the data type."""

from dataclasses import replace

from fusionviz.cost.dtypes import retyped
from fusionviz.formats.hardware_file import changed
from fusionviz.render.hardware.fields import edited_name, with_typed_figure
from fusionviz.workspace.commands.registry import command
from fusionviz.workspace.tab import Tab


@command("device")
def choose_device(tab: Tab, name: str) -> None:
    tab.notice = tab.project.switch_device(tab.project.shelf.devices.get(name) or tab.graph.machine(name))


@command("forget-device")
def forget_device(tab: Tab, name: str) -> None:
    tab.project.shelf = tab.project.shelf.without_device(name)


@command("device-figure")
def set_figure(tab: Tab, path: list[str | int], value: str) -> None:
    tab.notice = tab.project.edit_device(with_typed_figure(tab.state.project.hardware, tuple(path), value))


@command("device-kind")
def set_kind(tab: Tab, value: str) -> None:
    _edit(tab, ("kind",), value)


@command("lesson-slider")
def move_slider(tab: Tab, slider: int, value: int) -> None:
    if lesson := tab.state.project.lesson:
        _edit(tab, lesson.sliders[slider].path, lesson.sliders[slider].values[value])


@command("dtype")
def set_dtype(tab: Tab, name: str | None) -> None:
    if name != tab.graph.what_if_dtype:
        tab.workspace.take(replace(tab.state.project, graph=retyped(tab.graph, name)))


def _edit(tab: Tab, path: tuple[str, ...], value: object) -> None:
    hardware = tab.state.project.hardware
    tab.notice = tab.project.edit_device(replace(changed(hardware, path, value), name=edited_name(hardware)))
