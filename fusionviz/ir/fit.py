"""The record of how well a device's constants fit the measurements."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from fusionviz.ir.attributes import Attributes
from fusionviz.ir.figures import Figure, check_figures

_NO_KINDS = Attributes({})


@dataclass(frozen=True)
class Residuals:
    """How far some prices were from their measured times."""

    count: Annotated[int, Figure("Timings", least=1)]
    median: Annotated[float, Figure("Median error", least=0)]
    """Of |predicted ÷ measured − 1|."""
    high: Annotated[float, Figure("90th percentile", least=0)]

    def __post_init__(self) -> None:
        check_figures(self)
        Figure("", least=self.median).check("high", self.high)


@dataclass(frozen=True)
class Fit:
    """The measurements to which a device's constants were fitted."""

    device: str
    """The name of the hardware that was measured. Hardware of another name only borrows its constants."""
    overall: Residuals
    kinds: Mapping[str, Residuals] = _NO_KINDS
    """By kind of kernel."""
    unseen: Residuals | None = None
    """The errors of kernels whose kind, or whose device if this one borrows, was held out of the fit."""

    def __post_init__(self) -> None:
        def parsed(value: Any) -> Any:
            return Residuals(**value) if isinstance(value, Mapping) else value

        for name in ("overall", "unseen"):
            object.__setattr__(self, name, parsed(getattr(self, name)))
        kinds = Attributes({kind: parsed(each) for kind, each in self.kinds.items()})
        object.__setattr__(self, "kinds", kinds)
