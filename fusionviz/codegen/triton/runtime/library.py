"""The kernels as an operator of PyTorch's. Every file gets all of this."""

import functools
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import torch

from fusionviz.codegen.triton.runtime.driver import NO_GRADIENT, ExportedSchedule, default_device
from fusionviz.codegen.triton.runtime.tensors import BuiltIn, NamedTensors, Supplied


def as_operator(schedule: ExportedSchedule, name: str) -> Any:
    """An operator from a list of tensors to a list of tensors, which changes none of its operands."""

    def run(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        if len(tensors) != len(schedule.supplied):
            raise ValueError(f"It takes the tensors {schedule.supplied}, but was given {len(tensors)}.")
        given = dict(zip(schedule.supplied, tensors, strict=True))
        for key, each in schedule.tensors.items():
            if isinstance(each, Supplied) and (each.is_overwritten or each.grows_along is not None):
                given[key] = given[key].clone(memory_format=torch.contiguous_format)
        prepared = schedule.prepared(given)
        # No result may share its memory with an operand or with another result.
        taken, results = {each.untyped_storage().data_ptr() for each in prepared.values()}, []
        for result in schedule.run(prepared).values():
            is_shared = result.untyped_storage().data_ptr() in taken
            results.append(result.clone() if is_shared else result.contiguous())
            taken.add(result.untyped_storage().data_ptr())
        return results

    def shapes(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        changed = schedule.resized(**schedule.sizes_of(dict(zip(schedule.supplied, tensors, strict=False))))
        outputs = (changed.get(key, each) for key, each in schedule.outputs.items())
        return [tensors[0].new_empty(each.shape, dtype=each.dtype) for each in outputs]

    def refuse(tensor: torch.Tensor, gradients: list[torch.Tensor]) -> torch.Tensor:
        raise RuntimeError(NO_GRADIENT)

    # torch.compile traces the backward pass ahead, so the error must wait until that really runs.
    gradient = torch.library.custom_op(f"{name}_gradient", refuse, mutates_args=())
    gradient.register_fake(lambda tensor, gradients: torch.empty_like(tensor))

    def backward(context: Any, gradients: list[torch.Tensor]) -> list[torch.Tensor | None]:
        given = [each for each in gradients if each is not None]
        return [gradient(each, given) if each.requires_grad else None for each in context.saved_tensors]

    defined = torch.library.custom_op(name, run, mutates_args=())
    defined.register_fake(shapes)
    defined.register_autograd(
        backward, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs[0])
    )
    for key, each in schedule.tensors.items():  # A CUDA graph could not copy them to the GPU.
        if isinstance(each, BuiltIn) and torch.cuda.is_available():
            schedule.constant(key, each, default_device())
    return defined


def call_operator(defined: Any, tensors: Sequence[torch.Tensor]) -> Any:
    """Its only result, or a tuple of them."""
    results = defined(list(tensors))
    return results[0] if len(results) == 1 else tuple(results)


def bound(
    schedule: ExportedSchedule, defined: Any, inputs: int, model: torch.nn.Module, constants: NamedTensors
) -> Callable[..., Any]:
    """A function of the first `inputs` tensors. It looks the others up by their names, at each call."""
    device = next((each.device for each in (*model.parameters(), *model.buffers())), default_device())
    constants = {name: schedule.unpacked(name, device) for name in schedule.folded} | constants
    places, held = [], SimpleNamespace(**constants)
    for name in schedule.supplied[inputs:]:
        *path, last = name.split(".")
        owner = functools.reduce(lambda module, part: getattr(module, part, None), path, model)
        if name not in constants and not hasattr(owner, last):
            raise ValueError(
                f"The model has no tensor {name!r}. Pass the module that was imported. "
                "If the tensor is a constant that is not one of its attributes, pass it to bind by name."
            )
        places.append((held, name) if name in constants else (owner, last))
    wanted = [(at, schedule.tensors[x].dtype) for at, x in enumerate(schedule.supplied) if x not in constants]

    def forward(*given: torch.Tensor) -> Any:
        if len(given) != inputs:
            raise ValueError(f"It takes the inputs {schedule.supplied[:inputs]}, but was given {len(given)}.")
        tensors = [*given, *[getattr(owner, last) for owner, last in places]]
        # The kernels may have another float type than the model, whose next module expects its own.
        own = {dtype: tensors[at].dtype for at, dtype in reversed(wanted) if _is_wide(tensors[at])}
        results = [x.to(own.get(x.dtype, x.dtype)) if _is_wide(x) else x for x in defined(tensors)]
        return results[0] if len(results) == 1 else tuple(results)

    return forward


def _is_wide(tensor: torch.Tensor) -> bool:
    """Whether it is a float of 16 bits or more."""
    return bool(tensor.is_floating_point() and tensor.element_size() > 1)
