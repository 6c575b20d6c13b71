"""Assesses a project's runtimes, and edits its deployment."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

from fusionviz.analysis.comparison import Entry, price_entry, run_fuser
from fusionviz.cost.rules import cost_model
from fusionviz.formats.deployment_file import read_deployment
from fusionviz.fusers.fuser import Context
from fusionviz.fusers.registry import fuser_name
from fusionviz.ir.errors import FusionvizError
from fusionviz.project.deployment import Deployment, DeploymentFieldError, Runtime
from fusionviz.project.project import Project
from fusionviz.runtimes.assessment import RuntimeComparison, assess
from fusionviz.search.budget import SearchProgress


def deployment_of(project: Project) -> Deployment:
    return project.deployment or _shipped()


_shipped: Callable[[], Deployment] = cache(lambda: read_deployment({}))


def assess_project(project: Project, progress: SearchProgress | None = None) -> RuntimeComparison:
    """Assess the project's runtimes, after running each fuser that one of them uses."""
    model = cost_model(project.graph, project.hardware)

    @cache
    def fused_by(spelling: str) -> Entry:
        name = fuser_name(spelling)
        return run_fuser(model, name, project.fuser_options.get(name), Context(progress=progress))

    own = {name: price_entry(model, schedule) for name, schedule in project.schedules.items()}
    return assess(project.graph, deployment_of(project), own, fused_by)


def runtime_of(deployment: Deployment, name: str) -> Runtime:
    if name not in deployment.runtimes:
        raise FusionvizError(f"There is no runtime “{name}”.")
    return deployment.runtimes[name]


def with_profile(deployment: Deployment, **changes: Any) -> Deployment:
    with _in_words():
        return replace(deployment, profile=replace(deployment.profile, name="custom", **changes))


def with_runtime(deployment: Deployment, name: str, **changes: Any) -> Deployment:
    if "dispatch_us" in changes:  # The user's own figure must not be overruled by the device's.
        changes.setdefault("launch", None)
    with _in_words():
        runtime = replace(runtime_of(deployment, name), **changes)
    return replace(deployment, runtimes={**deployment.runtimes, name: runtime})


@contextmanager
def _in_words() -> Iterator[None]:
    """Have an error about a figure name it as a form does, not by its key in a file."""
    try:
        yield
    except DeploymentFieldError as error:
        error.args = (error.labelled,)
        raise


def with_copy(deployment: Deployment, original: str, name: str) -> Deployment:
    if not (name := name.strip()) or name in deployment.runtimes:
        raise FusionvizError("A copy of a runtime needs a name of its own.")
    return replace(deployment, runtimes={**deployment.runtimes, name: runtime_of(deployment, original)})


def without_runtime(deployment: Deployment, name: str) -> Deployment:
    others = {each: runtime for each, runtime in deployment.runtimes.items() if each != name}
    if not others:
        raise FusionvizError("The only runtime cannot be deleted.")
    return Deployment(
        deployment.profile,
        others,
        deployment.baseline if deployment.baseline in others else next(iter(others)),
    )
