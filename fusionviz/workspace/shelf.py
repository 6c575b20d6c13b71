"""Devices and deployment profiles that the user has edited or calibrated, kept when another is chosen."""

from dataclasses import asdict, dataclass, field, replace
from functools import reduce
from typing import Any

from fusionviz.formats.deployment_file import PROFILE_NAMES, read_profile
from fusionviz.formats.hardware_file import hardware_data, is_preset_in_any_mode, read_hardware
from fusionviz.ir.hardware import Hardware
from fusionviz.ir.presets import PRESET_NAMES
from fusionviz.project.deployment import Profile
from fusionviz.workspace.workspace import unused_name


@dataclass(frozen=True)
class Shelf:
    devices: dict[str, Hardware] = field(default_factory=dict)
    profiles: dict[str, Profile] = field(default_factory=dict)

    def with_device(self, hardware: Hardware, tensor_bytes: int | None) -> "Shelf":
        if is_preset_in_any_mode(hardware, tensor_bytes) or hardware in self.devices.values():
            return self
        name = unused_name(hardware.name, [*PRESET_NAMES, *self.devices])
        return replace(self, devices={**self.devices, name: replace(hardware, name=name)})

    def without_device(self, name: str) -> "Shelf":
        return replace(self, devices={each: device for each, device in self.devices.items() if each != name})

    def with_profile(self, profile: Profile) -> "Shelf":
        shipped = map(read_profile, PROFILE_NAMES)
        if any(replace(each, name=profile.name) == profile for each in (*shipped, *self.profiles.values())):
            return self
        name = unused_name(profile.name, [*PROFILE_NAMES, *self.profiles])
        return replace(self, profiles={**self.profiles, name: replace(profile, name=name)})

    def joined(self, other: "Shelf") -> "Shelf":
        """This shelf, with what the other has that it lacks."""
        shelf = reduce(Shelf.with_profile, other.profiles.values(), self)
        return reduce(lambda joined, device: joined.with_device(device, None), other.devices.values(), shelf)

    def to_data(self) -> dict[str, Any]:
        return {
            "devices": {name: hardware_data(each) for name, each in self.devices.items()},
            "profiles": {name: asdict(each) for name, each in self.profiles.items()},
        }

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Shelf":
        return cls(
            {name: read_hardware(each) for name, each in data["devices"].items()},
            {name: Profile(**each) for name, each in data["profiles"].items()},
        )
