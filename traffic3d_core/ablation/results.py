"""`ablations.json`, which lets a stopped set of runs go on, and the tables in `ablations.md`."""

from __future__ import annotations

from pathlib import Path
from statistics import mean

import msgspec

from traffic3d_core.errors import Traffic3DError
from traffic3d_core.io.files import not_ours, write_whole


class Results(msgspec.Struct):
    """Every run so far."""

    conditions: dict[str, str]
    """All that decides a run, but for its variant and seed."""
    studies: dict[str, dict[str, list[dict[str, float]]]] = {}
    """By study and variant, the figures of each seed."""
    format_version: int = 1

    @classmethod
    def open(cls, folder: Path, conditions: dict[str, str]) -> Results:
        """Those in a folder, or none yet."""
        if not (path := folder / "ablations.json").exists():
            if (folder / "ablations.md").exists():
                raise not_ours(folder / "ablations.md")
            return cls(conditions)
        try:
            found = msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=cls)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise Traffic3DError(f"{path} is not from `traffic3d ablate`: {error}") from error
        if other := [name for name, value in conditions.items() if found.conditions.get(name) != value]:
            raise Traffic3DError(f"{path} is from runs with other {other[0]}: choose another --out")
        return found

    def save(self, folder: Path) -> None:
        """Both files."""
        folder.mkdir(parents=True, exist_ok=True)
        write_whole(folder / "ablations.json", msgspec.json.format(msgspec.json.encode(self)))
        write_whole(folder / "ablations.md", self.markdown().encode())

    def markdown(self) -> str:
        """A table for each study: the mean over seeds, and in brackets the spread from the least to the greatest."""
        lines = []
        for study, variants in self.studies.items():
            names = list(dict.fromkeys(name for runs in variants.values() for run in runs for name in run))
            lines += [f"## {study}", "", f"| | seeds | {' | '.join(names)} |", "|---" * (len(names) + 2) + "|"]
            for variant, runs in variants.items():
                cells = [_cell([run[name] for run in runs if name in run]) for name in names]
                lines.append(f"| {variant} | {len(runs)} | {' | '.join(cells)} |")
            lines.append("")
        return "\n".join(lines)


def _cell(values: list[float]) -> str:
    if not values:
        return ""
    digits, spread = 3 if max(values) < 10 else 0, max(values) - min(values)
    return f"{mean(values):,.{digits}f}" + (f" ({spread:.{digits}f})" if spread else "")
