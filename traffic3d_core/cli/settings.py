"""The pipeline's settings as command options."""

from __future__ import annotations

from dataclasses import field, fields, make_dataclass
from typing import TYPE_CHECKING, Annotated, TypeVar, get_type_hints

import tyro

from traffic3d_core.config import PipelineConfig

T = TypeVar("T")
Flat = Annotated[T, tyro.conf.arg(name="")]
"""A dataclass whose fields are options in their own right."""

if TYPE_CHECKING:
    Settings = PipelineConfig
else:
    _hints = get_type_hints(PipelineConfig)
    _described = [
        (
            f.name,
            Annotated[_hints[f.name], tyro.conf.arg(help=f.metadata["description"])],
            field(default=f.default, metadata=f.metadata),
        )
        for f in fields(PipelineConfig)
    ]
    _Described = make_dataclass("Settings", _described, bases=(PipelineConfig,), frozen=True)
    Settings = Flat[_Described]
