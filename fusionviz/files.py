"""Writes files so that nothing is lost: not an input, and not the old file if the write fails."""

import errno
import os
import secrets
import shutil
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from fusionviz.ir.errors import FormatError

_STREAMS = {"/dev/stdout": 1, "/dev/fd/1": 1, "/proc/self/fd/1": 1, "/dev/stderr": 2, "/dev/fd/2": 2}


def write_file(path: Path, content: str | bytes) -> None:
    """Replace a file in one step. A stream, a device or a pipe is appended to."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    try:
        if descriptor := _STREAMS.get(str(path)):
            sys.stdout.flush()
            with open(descriptor, "wb", closefd=False) as stream:
                stream.write(data)
        elif path.parent == Path("/dev/fd") or (path.exists() and not path.is_file()):
            with path.open("ab") as stream:
                stream.write(data)
        else:
            _replace(Path(os.path.realpath(path)), data)
    except OSError as error:
        raise FormatError(f"{path}: cannot write it: {error.strerror}") from None


def _replace(target: Path, data: bytes) -> None:
    with suppress(FileNotFoundError):
        # Renaming asks only the folder's permission, and root has every permission.
        if not (target.stat().st_mode & 0o222 and os.access(target, os.W_OK)):
            raise PermissionError(errno.EACCES, "it is read-only")
    draft = target.with_name(f".fusionviz-{secrets.token_hex(6)}")
    try:
        draft.write_bytes(data)
        with suppress(FileNotFoundError):
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def refuse_overwriting(output: Path | None, inputs: Iterable[str | Path | None]) -> None:
    """Raises if `output` is an input under any name, lies in an input folder, or holds an input's weights."""
    if output and any(_is_part_of(output, Path(each)) for each in inputs if each):
        raise FormatError(f"{output}: it is an input, so it is not written over; choose another name")


def _is_part_of(output: Path, given: Path) -> bool:
    with suppress(OSError):  # Whoever opens the two says what is wrong with them.
        if output.is_file() and given.is_dir():
            return output.resolve().is_relative_to(given.resolve())
        if output.is_file():
            return any(each.exists() and output.samefile(each) for each in (given, *_weight_files(given)))
    return False


def _weight_files(path: Path) -> set[Path]:
    """The files in which an ONNX model keeps its external weights."""
    if path.suffix.lower() != ".onnx" or not path.is_file():
        return set()
    from fusionviz.importers.onnx.skim import skim  # ONNX takes a while to import.

    with suppress(FormatError), path.open("rb") as stream:
        entries = [entry for tensor in skim(stream).graph.initializer for entry in tensor.external_data]
        return {path.parent / entry.value for entry in entries if entry.key == "location"}
    return set()
