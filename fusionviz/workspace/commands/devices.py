"""Commands that change the device or the data type."""

from dataclasses import replace

from fusionviz.cost.dtypes import retyped
from fusionviz.formats.hardware_file import changed
from fusionviz.render.hardware.fields import edited_name, with_typed_figure
from fusionviz.workspace.commands.registry import command
from fusionviz.workspace.tab import Tab


@command("device")
def choose_device(tab: Tab, name: str) -> None:
    """A preset takes over the present modes, as far as it has them."""
    if (device := tab.project.shelf.devices.get(name)) is None:
        present, preset = tab.state.project.hardware, tab.graph.machine(name)
        launch = present.launch if present.launch in preset.launch_modes else None
        device = preset.with_modes(launch, present.tf32 and preset.tf32_rate is not None)
    tab.notice = tab.project.switch_device(device)


@command("device-mode")
def set_mode(tab: Tab, launch: str | None = None, tf32: bool | None = None) -> None:
    tab.notice = tab.project.edit_device(tab.state.project.hardware.with_modes(launch, tf32))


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
    _retype(tab, name, tab.graph.what_if_weight_dtype)


@command("weight-dtype")
def set_weight_dtype(tab: Tab, name: str | None) -> None:
    _retype(tab, tab.graph.what_if_dtype, name)


def _retype(tab: Tab, dtype: str | None, weight_dtype: str | None) -> None:
    if (dtype, weight_dtype) != (tab.graph.what_if_dtype, tab.graph.what_if_weight_dtype):
        tab.workspace.take(replace(tab.state.project, graph=retyped(tab.graph, dtype, weight_dtype)))


def _edit(tab: Tab, path: tuple[str, ...], value: object) -> None:
    hardware = tab.state.project.hardware
    tab.notice = tab.project.edit_device(replace(changed(hardware, path, value), name=edited_name(hardware)))
