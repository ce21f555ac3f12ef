"""The processes of one measurement, and what they cost."""

import ctypes
import fcntl
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import Any, Self

Probe = Callable[[], object]
"""Raises OSError until a process is ready."""

HARNESS = ("gateway", "load")
READY_WITHIN_SECONDS = 60
STOP_WITHIN_SECONDS = 20


def isolate_network() -> bool:
    """Moves this process, and all that it starts, into a network that has only loopback. False if not allowed."""
    new_net, new_user, set_flags, up = 0x40000000, 0x10000000, 0x8914, 1
    uid, gid = os.geteuid(), os.getegid()
    if ctypes.CDLL(None).unshare(new_net | (new_user if uid else 0)) != 0:
        return False
    if uid:
        for name, text in (("setgroups", "deny"), ("uid_map", f"{uid} {uid} 1"), ("gid_map", f"{gid} {gid} 1")):
            Path("/proc/self", name).write_text(text)
    with socket.socket() as control:
        fcntl.ioctl(control, set_flags, struct.pack("16sH22x", b"lo", up))
    return True


def listening(port: int) -> Probe:
    return lambda: socket.create_connection(("127.0.0.1", port), timeout=2).close()


def answers(url: str, body: str | None = None) -> Probe:
    request = urllib.request.Request(url, body.encode() if body else None, {"content-type": "application/json"})
    return lambda: urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=5).close()


def succeeds(*command: object) -> Probe:
    def probe() -> None:
        if subprocess.run([str(part) for part in command], capture_output=True, check=False).returncode != 0:
            raise OSError(f"{command[0]} failed")

    return probe


def process_table() -> dict[int, tuple[int, float]]:
    """Each process's parent and CPU seconds, including those of the children that it has reaped."""
    table = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError):  # It has just exited.
            fields = Path("/proc", pid, "stat").read_text().rpartition(")")[2].split()
            table[int(pid)] = int(fields[1]), sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")
    return table


def family(pid: int, table: dict[int, tuple[int, float]]) -> list[int]:
    children = (child for child, (parent, _) in table.items() if parent == pid)
    return [pid] * (pid in table) + [member for child in children for member in family(child, table)]


def pss_mb(pid: int) -> float:
    try:
        return int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("\nPss:")[1].split()[0]) / 1024
    except (OSError, IndexError):
        return 0


class Stack:
    def __init__(self) -> None:
        self.dir = Path(tempfile.mkdtemp(prefix="kasir-bench-"))
        self.dir.chmod(0o755)  # Root runs PostgreSQL under another account.
        self.processes: dict[str, tuple[subprocess.Popen[str], signal.Signals]] = {}
        self.ports: set[int] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        for name, (process, stop_signal) in reversed(self.processes.items()):
            members = family(process.pid, process_table()) if process.poll() is None else []
            process.send_signal(stop_signal)
            with suppress(subprocess.TimeoutExpired):
                process.wait(STOP_WITHIN_SECONDS)
            for pid in members:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            process.wait()
            if isinstance(error, Exception):
                tail = (self.dir / f"{name}.log").read_text(errors="replace").splitlines()[-10:]
                print(f"--- {name}", *tail, sep="\n", file=sys.stderr)
        shutil.rmtree(self.dir)

    def free_port(self) -> int:
        while True:
            with socket.create_server(("127.0.0.1", 0)) as probe:
                port: int = probe.getsockname()[1]
            if port not in self.ports:
                self.ports.add(port)
                return port

    def start(
        self,
        name: str,
        command: Sequence[object],
        ready: Probe | None = None,
        env: dict[str, str] | None = None,
        stop_signal: signal.Signals = signal.SIGTERM,
        **options: Any,
    ) -> subprocess.Popen[str]:
        inherited = {key: value for key, value in os.environ.items() if not key.startswith(("KASIR_", "OTEL_"))}
        with open(self.dir / f"{name}.log", "w") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, "cwd": self.dir, **options}
            arguments = [str(part) for part in command]
            process = subprocess.Popen(
                arguments, env=inherited | (env or {}), start_new_session=True, text=True, **options
            )
        self.processes[name] = process, stop_signal
        if ready:
            self.wait(name, ready)
        return process

    def wait(self, name: str, ready: Probe) -> None:
        deadline = time.monotonic() + READY_WITHIN_SECONDS
        while time.monotonic() < deadline and self.processes[name][0].poll() is None:
            with suppress(OSError):
                ready()
                return
            time.sleep(0.1)
        raise RuntimeError(f"{name} did not become ready")

    def members(self, table: dict[int, tuple[int, float]]) -> list[int]:
        """The processes under test: PostgreSQL, the engine and the application."""
        tested = (process for name, (process, _) in self.processes.items() if name not in HARNESS)
        return [pid for process in tested for pid in family(process.pid, table)]

    def cpu_seconds(self) -> float:
        table = process_table()
        return sum(table[pid][1] for pid in self.members(table))

    def memory_mb(self) -> float:
        return sum(map(pss_mb, self.members(process_table())))
