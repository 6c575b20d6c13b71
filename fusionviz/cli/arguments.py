"""The arguments that several commands share, and the functions that apply them to a project."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from fusionviz.cli import output
from fusionviz.formats.deployment_file import read_profile
from fusionviz.fusers.registry import find_fuser, fuser_name
from fusionviz.importers.document import Document
from fusionviz.ir.errors import FusionvizError, located, unknown
from fusionviz.ir.settings import Setting
from fusionviz.project.project import Project
from fusionviz.tasks.deployment import deployment_of, with_runtime
from fusionviz.tasks.loader import checked_schedule

GRAPH_HELP = (
    "An ONNX model, a config.json, hf:OWNER/NAME, a profile, a graph, a project or a contest problem."
)
GraphPath = Annotated[str, typer.Argument(metavar="GRAPH", help=GRAPH_HELP)]
SchedulePath = Annotated[
    str | None, typer.Argument(metavar="SCHEDULE", help="Default: a project's own, else one op per kernel.")
]
SchedulePaths = Annotated[list[str] | None, typer.Argument(metavar="SCHEDULE", help="Schedules to add.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
AllKernels = Annotated[bool, typer.Option("--all", help="List every kernel, however many there are.")]
Output = Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The file to write.")]

OptionFlags = Annotated[
    list[str] | None,
    typer.Option("--option", metavar="FUSER.KEY=VALUE", help="Set a fuser's option; see `fuse --help`."),
]
TimeLimit = Annotated[
    float | None,
    typer.Option(
        "--time-limit",
        min=0,
        metavar="SECONDS",
        help="For each fuser. Default: 5 for the search, and none for the others.",
    ),
]
Statistics = Annotated[
    bool, typer.Option("--statistics", help="With --json, add figures that include running times.")
]
Patterns = Annotated[
    list[str] | None,
    typer.Option("--patterns", metavar="FILE", help="Add your own patterns, or a performance database."),
]

T = TypeVar("T")


def describe_defaults(settings: Mapping[str, Sequence[Setting]]) -> str:
    """The default settings as help text, with a paragraph for each template or fuser."""
    shown = {name: [each for each in group if each.is_plain] for name, group in settings.items() if group}
    return "\n\n".join(
        f"{name}: " + " ".join(f"{each.name}={str(each.default).lower()}" for each in group)
        for name, group in shown.items()
    )


def parse_pairs(flag: str, form: str, items: list[str] | None, parse: Callable[[str], T]) -> dict[str, T]:
    pairs = {}
    for item in items or []:
        name, _, value = item.rpartition("=")
        with suppress(ValueError):
            if name:
                pairs[name] = parse(value)
                continue
        raise FusionvizError(f"{flag} {item}: write it as {form}")
    return pairs


def with_options(
    project: Project,
    items: list[str] | None,
    patterns: list[str] | None,
    time_limit: float | None,
    fuser: str = "",
) -> Project:
    """Add the command line's fuser options to the project. An option with no fuser's name is for `fuser`."""
    options = {name: dict(given) for name, given in project.fuser_options.items()}
    for document in sorted(map(Document, patterns or ()), key=lambda each: each.kind != "patterns"):
        options["patterns"] = document.pattern_options(options.get("patterns", {}), project.hardware.name)
    if time_limit is not None:
        items = [*(items or ()), f"search.time_limit={time_limit}"]
    for key, value in parse_pairs("--option", "KEY=VALUE", items, str).items():
        name, _, option = key.rpartition(".")
        if not (name := name or fuser):
            raise FusionvizError(f"--option {key}: name its fuser, as in stream.max_fusion_ops=4")
        with located(f"--option {key}"):
            find_fuser(name).parse({option: value})
        options.setdefault(fuser_name(name), {})[option] = value
    return replace(project, fuser_options=options)


def with_schedules(project: Project, paths: list[str] | None) -> Project:
    named = dict(project.schedules)
    for path in paths or []:
        name = path if Path(path).name in named else Path(path).name
        named[name] = checked_schedule(Document(path), project, output.print_warning)
    return replace(project, schedules=named)


def with_deployment(
    project: Project,
    path: str | None,
    profile: str | None,
    baseline: str | None,
    inferences: int | None,
    schedules: list[str] | None,
) -> Project:
    deployment = deployment_of(project) if path is None else Document(path).deployment()
    if profile is not None:
        deployment = replace(deployment, profile=read_profile(profile))
    if inferences is not None:
        deployment = replace(deployment, profile=replace(deployment.profile, inferences=inferences))
    own = dict(project.schedules)
    for runtime, file in parse_pairs("--schedule", "RUNTIME=FILE", schedules, str).items():
        if runtime not in deployment.runtimes:
            raise FusionvizError(f"--schedule: {unknown('runtime', runtime, deployment.runtimes)}")
        name = file if Path(file).name in own else Path(file).name
        own[name] = checked_schedule(Document(file), project, output.print_warning)
        deployment = with_runtime(deployment, runtime, schedule=name)
    return replace(
        project, schedules=own, deployment=replace(deployment, baseline=baseline or deployment.baseline)
    )
