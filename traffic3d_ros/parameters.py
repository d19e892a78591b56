"""ROS parameters, derived from dataclasses of settings."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import Field, fields, replace
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor
from rclpy.node import Node

from traffic3d_core.errors import Traffic3DError

T = TypeVar("T")


def given_parameters(node: Node) -> dict[str, Any]:
    """Those on the command line and in files. rclpy has no public list of them."""
    return {name: parameter.value for name, parameter in node._parameter_overrides.items()}


def _default(field: Field[Any]) -> Any:
    """ROS has no None: a path that is not set is an empty string."""
    return "" if field.default is None else field.default


def _from_ros(field: Field[Any], value: Any) -> Any:
    default = _default(field)
    if isinstance(default, tuple):
        is_text = any(isinstance(each, str) for each in default)
        if isinstance(value, str) or not hasattr(value, "__len__") or any(isinstance(v, str) != is_text for v in value):
            kind = "names" if is_text else "numbers"
            raise Traffic3DError(f"the parameter {field.name} must be a list of {kind}, not {value!r}")
        return tuple(value if is_text else map(float, value))
    if type(value) is not type(default) and (type(value), type(default)) != (int, float):
        raise Traffic3DError(f"the parameter {field.name} must be of type {type(default).__name__}, not {value!r}")
    return (Path(value).expanduser() if value else None) if field.default is None else type(default)(value)


def changed(settings: T, values: Mapping[str, Any]) -> T:
    """A dataclass of settings, with those of these parameter values that are its own. A bad one is an error."""
    own: Any = settings
    return replace(own, **{f.name: _from_ros(f, values[f.name]) for f in fields(own) if f.name in values})


def _descriptor(field: Field[Any], hint: Any, is_fixed: bool) -> ParameterDescriptor:
    constraints = [f"One of {', '.join(get_args(hint))}."] if get_origin(hint) is Literal else []
    constraints += ["Can be set only while the node is unconfigured."] if is_fixed else []
    # Dynamic typing lets `fov_deg: 90` through, which ROS would refuse for not being 90.0.
    descriptor = ParameterDescriptor(
        description=field.metadata["description"], additional_constraints=" ".join(constraints), dynamic_typing=True
    )
    if (limits := field.metadata["limits"]) and hint is int:
        descriptor.integer_range = [IntegerRange(from_value=limits[0], to_value=limits[1])]
    elif limits:
        descriptor.floating_point_range = [FloatingPointRange(from_value=float(limits[0]), to_value=float(limits[1]))]
    return descriptor


def declare(node: Node, *kinds: type, fixed: Collection[str] = (), others: Collection[type] = ()) -> list[Any]:
    """Declare a parameter for each field of these dataclasses, and return one of each with their values.

    Those of `others` are for another node that shares the parameter file, and are passed over.
    """
    given, known = given_parameters(node), [field.name for kind in kinds for field in fields(kind)]
    for name in given.keys() - {
        field.name for kind in others for field in fields(kind)
    }:  # rclpy would pass over a misspelt one
        if name not in known and not node.has_parameter(name) and not name.startswith("qos_overrides."):
            raise Traffic3DError(f"there is no parameter {name}; there are {', '.join(known)}")
    settings = [changed(kind(), given) for kind in kinds]
    for kind in kinds:
        hints = get_type_hints(kind)
        for field in fields(kind):
            node.declare_parameter(
                field.name, _default(field), _descriptor(field, hints[field.name], field.name in fixed)
            )
    return settings
