"""Calibrations that are keys and values, in YAML, JSON, XML or ROS's ost.txt, under the names that each tool uses."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple
from xml.etree import ElementTree

import yaml

from traffic3d_core.errors import Traffic3DError
from traffic3d_core.io.calibration import FISHEYE, LENS_MODELS, Calibration, plain_name

_COEFFICIENTS = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6", "s1", "s2", "s3", "s4")  # in OpenCV's order
# What is read: its spellings as `plain_name` gives them, and how many numbers it may have (any, if none is listed).
_SPELLINGS: dict[str, tuple[str, tuple[int, ...]]] = {
    "K": ("cam(era)?(mat(rix)?|intrinsics?)|k|m|mtx|matrix|intrinsics?(mat(rix)?)?", (4, 9)),
    "D": ("dist(ortion)?(coeff?(icient)?s?|param(eter)?s)?|d|coeff(icient)?s|parameters", ()),
    "P": ("projection(matrix)?|p", (12,)),
    "fx": ("fx|fu|mu", (1,)),
    "fy": ("fy|fv|mv", (1,)),
    "cx": ("cx|cu|u0|ppx", (1,)),
    "cy": ("cy|cv|v0|ppy", (1,)),
    "size": ("(image|img|frame)size|(camera|image)?resolution|dim", (2,)),
    "width": ("(image|img|frame)?width|cols|w", (1,)),
    "height": ("(image|img|frame)?height|rows|h", (1,)),
    **{name: (name, (1,)) for name in (*_COEFFICIENTS, "binningx", "binningy")},
    **{name: (name, (1,)) for name in ("roixoffset", "roiyoffset", "roiwidth", "roiheight")},
}
_MODEL_KEY = "(camera|lens|dist(ortion)?|projection)(model|type)|model(type|name)?"
_GROUP = (  # a level of nesting that is not a camera's name
    "|camera(info)?|image(size)?|size|resolution|lens|calib(ration)?|(camera)?matrix|ros(parameters)?"
    "|(intrinsics?|dist(ortion)?|projection|mirror)(param(eter)?s|coeff(icient)?s)?"
)
_LIKE_LENS = r"dist(or|[.]|$)|lens|radial|tangential|coef|kappa|poly|(^|\.|cam)[kpdt]c?\d$"
_LIKE_SIZE = "width|height|res(olution)?[xywh]?$|size|shape|dim|cols|rows"
_BESIDE_THE_POINT = (  # statistics, the target, the solver's settings and the camera's pose
    "std|err|rms|sigma|cov|board|square|pattern|marker|grid|flag|fix|zero|undist(?!.*coef)|roi|quat|rot|trans|pos|orient|extr|vec"
    "|viewer|feature|name|serial|mount|mm$"
)
_SHAPE_KEYS = ("rows", "cols", "dt", "type_id", "size", "shape")  # of a matrix
_MOST_VALUES = 600_000  # more than a file of 1 MiB can hold without aliases
_MOST_TANGENTIAL = 0.01


class Entry(NamedTuple):
    """A key, with those that it lies under, and the words of its value."""

    path: tuple[str, ...]
    words: list[str]

    @property
    def key(self) -> str:
        """As the file has it."""
        return ".".join(self.path)

    @property
    def numbers(self) -> tuple[float, ...]:
        """Empty if any word is not one."""
        try:
            return tuple(map(float, re.findall(r"[^\s,x×\[\]()]+", " ".join(self.words))))
        except ValueError:
            return ()


def _yaml_values(node: yaml.Node, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str | None]]:
    yield path, node.value if isinstance(node, yaml.ScalarNode) else None
    if isinstance(node, yaml.SequenceNode):
        for index, child in enumerate(node.value):
            yield from _yaml_values(child, (*path, str(index)) if isinstance(child, yaml.MappingNode) else path)
    elif isinstance(node, yaml.MappingNode):
        children = [(key.value, child) for key, child in node.value if isinstance(key, yaml.ScalarNode)]
        is_matrix = any(key == "data" and isinstance(child, yaml.SequenceNode) for key, child in children)
        if is_matrix:
            children = [("" if key == "data" else key, child) for key, child in children if key not in _SHAPE_KEYS]
        for key, child in children:
            yield from _yaml_values(child, (*path, *filter(None, key.split("."))))


def _yaml(text: str) -> list[Entry]:
    """JSON too. OpenCV's dialect has a directive, tabs, // comments, and colons with no space after them."""
    text = re.sub(r"(?m)^ *(%YAML|//).*$", "", text.expandtabs(4))
    root = next(yaml.compose_all(re.sub(r"(?m)^( *[\w.]+):(?=\S)", r"\1: ", text), yaml.BaseLoader), None)
    values, entries = _yaml_values(root, ()) if root else iter(()), list[Entry]()
    for path, word in islice(values, _MOST_VALUES):
        if word and path:
            if not entries or entries[-1].path != path:
                entries.append(Entry(path, []))
            entries[-1].words.append(word)
    if next(values, None):
        raise ValueError(f"its aliases expand to over {_MOST_VALUES:,} values")
    return entries


def _xml(parent: ElementTree.Element, path: tuple[str, ...] = ()) -> Iterator[Entry]:
    for child in parent:
        if len(child) and child.find("data") is None:
            yield from _xml(child, (*path, child.tag))
        else:
            yield Entry((*path, child.tag), child.findtext("data", child.text or "").replace('"', "").split())


def _ost(text: str) -> list[Entry]:
    entries, section = list[Entry](), ""
    for line in filter(None, (line.partition("#")[0].strip() for line in text.splitlines())):
        if line.startswith("["):
            section = line.strip("[]")
        elif line[0] not in "+-.0123456789":
            entries.append(Entry((section, line), []))
        elif entries:
            entries[-1].words.extend(line.split())
    # The format names no model. The calibrator writes five or eight coefficients, but four for a fisheye.
    fisheyes = [path[0] for path, words in entries if path[1] == "distortion" and len(words) == 4]
    return entries + [Entry((section, "distortion_model"), [FISHEYE]) for section in fisheyes]


def parse_entries(text: str) -> list[Entry]:
    """Whichever syntax the text has."""
    if text.lstrip().startswith("<"):
        return list(_xml(ElementTree.fromstring(text[text.index("<") :])))
    return _ost(text) if re.search(r"(?m)^[ \t]*camera matrix[ \t]*$", text) else _yaml(text)


def _field(name: str) -> str | None:
    return next((field for field, (spelling, _) in _SPELLINGS.items() if re.fullmatch(spelling, name)), None)


def _place(entry: Entry) -> tuple[tuple[str, ...], str]:
    """The levels above an entry that may name a camera, and its own name. K1 and left_D name one too."""
    *levels, name = map(plain_name, entry.path)
    side = re.fullmatch(r"(left|right)?(.+?)(left|right|\d)?", name)
    if side and len(entry.numbers) > 3 and _field(side[2]) in ("K", "D", "P"):
        levels, name = [*levels, side[1] or side[3] or ""], side[2]
    return tuple(level for level in levels if not re.fullmatch(_GROUP, level)), name


def _one_camera(entries: list[Entry], source: str, wanted: str, topic: str | None) -> list[tuple[str, Entry]]:
    """The entries of the only camera, the wanted one or the topic's, and those that all share; each with its name."""
    placed = [(*_place(entry), entry) for entry in entries if entry.words]
    cameras = dict.fromkeys(levels for levels, name, _ in placed if _field(name) in ("K", "fx"))
    cameras = cameras or dict.fromkeys(levels for levels, name, _ in placed if _field(name) == "P")
    names = {"".join(levels) or "camera": levels for levels in cameras or [()]}
    of_topic = [levels for levels, name, (_, words) in placed if name == "rostopic" and words == [topic]]
    chosen = [levels for name, levels in names.items() if name.endswith(plain_name(wanted))]
    if len(chosen := chosen if wanted else [levels for levels in chosen if levels in of_topic] or chosen) != 1:
        raise Traffic3DError(
            f"{source} holds the cameras {', '.join(names)}: name one after the file, as in {source}#{min(names)}"
        )
    own = []
    for levels, name, entry in placed:
        owners = [camera for camera in cameras if levels[: len(camera)] == camera]
        if max(owners, key=len, default=chosen[0]) == chosen[0]:
            own.append(("".join(level for level in levels if level not in chosen[0]) + name, entry))
    return own


def _names_distortion(entry: Entry) -> bool:
    return entry.path[-1].lower().startswith("dist")


def _lens_model(entries: list[tuple[str, Entry]], source: str) -> str:
    """Empty if no key names one. A pinhole may have either lens."""
    stated: dict[str, Entry] = {}
    for name, entry in entries:
        word = plain_name(" ".join(entry.words))
        if re.fullmatch("(is|use)?fisheye(model)?", name) and word in ("1", "true", "yes"):
            stated[FISHEYE] = entry
        elif re.fullmatch(_MODEL_KEY, name) or re.fullmatch(_MODEL_KEY, plain_name("".join(entry.path[-2:]))):
            stated[LENS_MODELS.get(word, word)] = entry
        elif LENS_MODELS.get(word) not in (None, "", "plumb_bob") and not re.search("name|id$|topic", name):
            stated[LENS_MODELS[word]] = entry
        elif name == "xi" and any(entry.numbers):
            stated.setdefault(LENS_MODELS["omni"], entry._replace(words=["omni"]))
    stated.pop("", None)
    if not any(any(entry.numbers) for name, entry in entries if _field(name) in ("D", *_COEFFICIENTS)):
        stated = {m: e for m, e in stated.items() if m in LENS_MODELS.values() or not _names_distortion(e)}
    if any(map(_names_distortion, stated.values())):  # then an unknown word under another key is a product's name
        stated = {m: e for m, e in stated.items() if m in LENS_MODELS.values() or _names_distortion(e)}
    for model, entry in stated.items():
        if model not in ("plumb_bob", "rational_polynomial", FISHEYE):
            raise Traffic3DError(
                f"{source} has the unknown distortion model {entry.words[0]!r} ({entry.key}): "
                "only pinhole cameras with a plumb_bob, rational_polynomial or equidistant lens can be used"
            )
    if FISHEYE in stated and len(stated) > 1:
        said = " and ".join(f"{entry.key} is {entry.words[0]}" for entry in stated.values())
        raise Traffic3DError(f"{source} names two lenses: {said}")
    return max(stated, default="")


def _values(entries: list[tuple[str, Entry]], source: str) -> dict[str, tuple[float, ...]]:
    found: dict[str, Entry] = {}
    for name, entry in entries:
        field, numbers = _field(name), entry.numbers
        is_model = plain_name(entry.words[0]) in LENS_MODELS
        if not field or is_model or (field in ("size", "width", "height") and numbers and max(numbers) < 16):
            continue
        if not numbers or len(numbers) not in (_SPELLINGS[field][1] or [len(numbers)]):
            wanted = " or ".join(map(str, _SPELLINGS[field][1])) or "only"
            raise Traffic3DError(f"{source}: {entry.key} takes {wanted} numbers, not {' '.join(entry.words)[:200]}")
        if (other := found.setdefault(field, entry)) is not entry and other.numbers != numbers:
            raise Traffic3DError(f"{source} gives {field} twice, and {other.key} differs from {entry.key}")
    return {field: entry.numbers for field, entry in found.items()}


def _check_the_rest(entries: list[tuple[str, Entry]], values: dict[str, tuple[float, ...]], source: str) -> None:
    """Other keys are common. But one that holds a lens or a size that was not read would silently move everything."""
    has_size, has_lens = bool(values.keys() & {"size", "width"}), bool(values.keys() & {"D", "k1", "k2"})
    for name, entry in entries:
        if _field(name) or re.fullmatch(_MODEL_KEY, name) or re.search(_BESIDE_THE_POINT, name):
            continue
        numbers, meant = entry.numbers, None
        is_small = any(numbers) and max(map(abs, numbers)) < 100
        is_named_lens = not any(values.get("D", ())) and re.search(_LIKE_LENS, f"{name}.{plain_name(entry.path[-1])}")
        if not has_size and len(numbers) in (1, 2, 3) and max(numbers) >= 100 and re.search(_LIKE_SIZE, name):
            meant = "image_width and image_height"
        elif is_small and (is_named_lens or (not has_lens and len(numbers) in (4, 5, 8, 14))):
            meant = "distortion_coefficients"
        elif not numbers and difflib.get_close_matches(name, ["distortionmodel"], cutoff=0.88):
            meant = "distortion_model"
        if meant:
            raise Traffic3DError(f"{source} has the unknown key {entry.key}: if it means {meant}, name it so")


def _hints_at_fisheye(entries: list[Entry]) -> bool:
    """By a word anywhere, or by the DIM under which a much-copied recipe for fisheyes saves the size."""
    said = [entry for entry in entries if entry.words and plain_name(entry.words[0]) not in ("0", "false", "no")]
    return any(e.path[-1] == "DIM" or "fisheye" in plain_name(e.key + e.words[0]) for e in said)


def _distortion(values: dict[str, tuple[float, ...]], model: str, source: str, is_hinted: bool) -> tuple[float, ...]:
    named = {name: values[name][0] for name in _COEFFICIENTS if name in values}
    # A fisheye's four are k1 to k4, but k2 to k5 in VINS.
    order = [f"k{index + ('k1' not in named)}" for index in (1, 2, 3, 4)] if model == FISHEYE else _COEFFICIENTS
    if stray := [name for name, value in named.items() if value and name not in order]:
        raise Traffic3DError(f"{source} has {stray[0]}, which an {model} lens has not")
    last = max((order.index(name) for name in named if name in order), default=-1)
    spelt_out = tuple(named.get(name, 0.0) for name in order[: next(n for n in (0, 4, 5, 8, 12) if n > last)])
    d = values.get("D", spelt_out)
    if any(spelt_out) and any(abs(a - b) > 1e-3 for a, b in zip(spelt_out, (*d, *[0.0] * 12), strict=False)):
        raise Traffic3DError(f"{source} gives the distortion twice, as {list(d)} and as {named}")
    is_odd = len(d) == 4 and "p1" not in named and (is_hinted or max(map(abs, d[2:])) > _MOST_TANGENTIAL)
    if not model and (is_odd or ("k4" in named and not named.keys() & {"p1", "k5"})):
        raise Traffic3DError(
            f"{source} names no lens model, and its four coefficients look like a fisheye's: "
            "add distortion_model, as equidistant or plumb_bob"
        )
    return d


def _together(values: dict[str, tuple[float, ...]], names: tuple[str, ...], source: str) -> tuple[float, ...]:
    """All of these numbers, or none."""
    given, missing = [name for name in names if name in values], [name for name in names if name not in values]
    if given and missing:
        raise Traffic3DError(f"{source} has {given[0]} but no {missing[0]}")
    return tuple(values[name][0] for name in given)


def calibration_from_entries(
    entries: list[Entry], source: str, is_rectified: bool, camera: str = "", topic: str | None = None
) -> Calibration:
    """Whole, or refused. Of several cameras, the one with this name, or else the one for this topic."""
    own = _one_camera(entries, source, camera, topic)
    model, values = _lens_model(own, source), _values(own, source)
    if not values.keys() & {"K", "P", "fx"}:
        keys = ", ".join(islice(dict.fromkeys(entry.key[:40] for entry in entries), 12)) or "none"
        raise Traffic3DError(f"{source} has no camera_matrix, K, intrinsics or fx. Its keys are: {keys}")
    _check_the_rest(own, values, source)
    k = values.get("K") or _together(values, ("fx", "fy", "cx", "cy"), source)
    if len(k) == 4:
        k = (k[0], 0, k[2], 0, k[1], k[3], 0, 0, 1)
    elif k and not (k[2] or k[5]):  # MATLAB and Open3D store it by columns
        k = k[::3] + k[1::3] + k[2::3]
    size = tuple(map(int, values.get("size") or _together(values, ("width", "height"), source)))
    x, y, across, down, *binning = (
        int(values.get(name, (0,))[0])
        for name in ("roixoffset", "roiyoffset", "roiwidth", "roiheight", "binningx", "binningy")
    )
    return Calibration(
        source,
        (size[0], size[1]) if size else None,
        k,
        _distortion(values, model, source, _hints_at_fisheye(entries)),
        model,
        values.get("P", ()),
        is_rectified,
        (x, y, across, down) if across and down else None,
        (binning[0] or 1, binning[1] or 1),
    )
