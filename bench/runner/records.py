"""The result of a row, and the file that keeps the latest of each."""

import json
import os
import platform
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Optional


@dataclass(frozen=True)
class Record:
    machine: str
    ours: float
    peer: Optional[float] = None
    ratio: Optional[float] = None


Records = dict[str, Record]  # by the row's name


def processor() -> str:
    """With the family, since a virtual CPU's name may not tell the generation."""
    text = Path("/proc/cpuinfo").read_text()
    found = re.search(r"^cpu family\s*: (\d+)\n.*\nmodel name\s*: (.*)", text, re.MULTILINE)
    kind = "virtual CPUs" if re.search(r"^flags.* hypervisor\b", text, re.MULTILINE) else "CPUs"
    return f"{kind} of " + (f"{found[2]} (family {found[1]})" if found else platform.machine())


def machine() -> str:
    kernel = ".".join(platform.release().split(".")[:2])
    return f"{len(os.sched_getaffinity(0))} {processor()}, under Linux {kernel}"


def load(path: Path) -> Records:
    stored = json.loads(path.read_text()) if path.exists() else {}
    return {name: Record(**fields) for name, fields in stored.items()}


def store(path: Path, records: Records) -> None:
    """One line for each row, so that a diff shows which were measured."""
    def line(name: str) -> str:
        fields = {key: value if isinstance(value, str) else float(f"{value:.6g}")
                  for key, value in asdict(records[name]).items() if value is not None}
        return f"{json.dumps(name)}: {json.dumps(fields)}"

    path.write_text("{\n" + ",\n".join(map(line, sorted(records))) + "\n}\n")
