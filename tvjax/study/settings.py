"""How a setting that is swept or tuned reaches a problem or a tracker."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any

from tvjax.trackers.base import Tracker


def keywords(maker: object) -> dict[str, inspect.Parameter]:
    """The parameters of `problem` or `trackers` after the first. `**options` is called "**"."""
    parameters = list(inspect.signature(maker).parameters.values()) if callable(maker) else []
    return {"**" if p.kind is p.VAR_KEYWORD else p.name: p for p in parameters[1:]}


def has_field(tracker: Tracker[Any], name: str) -> bool:
    """Whether the tracker's constructor takes `name`."""
    return any(field.name == name and field.init for field in dataclasses.fields(tracker))


def with_fields(label: str, tracker: Tracker[Any], fields: Mapping[str, Any]) -> Tracker[Any]:
    """The tracker built again with other values, which its constructor checks."""
    if absent := [name for name in fields if not has_field(tracker, name)]:
        raise ValueError(
            f"the constructor of {label} takes no {absent[0]}; "
            f"make it an argument of your function, as in trackers(problem, {absent[0]})"
        )
    return dataclasses.replace(tracker, **fields) if fields else tracker
