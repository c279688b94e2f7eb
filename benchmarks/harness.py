"""What the benchmarks share: their data, their command line and their tables."""

import argparse
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import psutil
from rich.console import Console
from rich.table import Table

HANDMILL = (sys.executable, "-m", "handmill")

Rows = Mapping[str, Mapping[str, float]]


def data() -> Path:
    """The folder of real clips, photos and poses."""
    return Path(os.environ.get("HANDMILL_TEST_DATA") or sys.exit("Set HANDMILL_TEST_DATA.")).resolve()


def parser(description: str | None) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    made.add_argument("--json", action="store_true", help="end with one JSON object")
    return made


def finish(options: argparse.Namespace, result: Mapping) -> None:
    if options.json:
        print(json.dumps(result))


def run_parts(parser: argparse.ArgumentParser, *parts: Callable[[argparse.Namespace], Rows]) -> None:
    """Show a table for each of the parts that `--only` names, or for all."""
    by_name = {part.__name__: part for part in parts}
    parser.add_argument("--only", nargs="+", choices=by_name, default=list(by_name))
    options, results = parser.parse_args(), {}
    for name in options.only:
        results[name] = by_name[name](options)
        show(f"{name}: {by_name[name].__doc__ or ''}".removesuffix(": "), results[name])
    finish(options, results)


def show(title: str, rows: Rows) -> None:
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    table = Table("", *(column.replace("_", " ") for column in columns), title=title)
    for name, row in rows.items():
        table.add_row(name, *(_number(row[column]) if column in row else "" for column in columns))
    Console(width=130).print(table)


def peak_bytes() -> int:
    """The most memory that this process has had."""
    import resource  # Windows lacks it, and the tests import this module

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def measured(*command: object, cwd: Path | None = None) -> dict[str, float]:
    """A command's time, and the peak memory of all its processes together."""
    started, peak = time.perf_counter(), 0
    with psutil.Popen(list(map(str, command)), cwd=cwd, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(each.memory_info().rss for each in [process, *process.children(True)]))
            with suppress(psutil.TimeoutExpired):
                process.wait(0.2)
    if process.returncode:
        sys.exit(f"{command} failed")
    return {"wall_s": time.perf_counter() - started, "peak_mb": peak / 1e6}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
