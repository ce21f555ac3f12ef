"""Runs the same checkout on kasir, on Restate and on a bare handler, side by side, and checks each one's books."""

import argparse
import json
import os
import resource
import secrets
import shutil
import signal
import statistics
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

from stack import Stack, answers, isolate_network, listening, succeeds

HERE = Path(__file__).resolve().parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", HERE.parent / "target")).resolve()
BIN = TARGET / "bench" / "release"
RESTATE = "@restatedev/restate-server@1.8.1"
RESTATE_HOME = TARGET / "bench" / "restate"
PG_USER: dict[str, Any] = {"user": "postgres", "group": "postgres", "extra_groups": []} if os.geteuid() == 0 else {}

# The best found on two cores: connections, the pool of each database, and the inventory pool.
TUNED = {
    "kasir": {"groceries": (1024, 0, 0), "flash": (1024, 0, 0), "wide": (1024, 0, 0)},
    "restate": {"groceries": (512, 4, 4), "flash": (512, 4, 1), "wide": (512, 8, 8)},
    "plain": {"groceries": (16, 4, 4), "flash": (512, 2, 1), "wide": (512, 8, 8)},
}
COLUMNS = {"orders_per_s": "orders/s", "p50_ms": "p50 ms", "p99_ms": "p99 ms", "cpu_ms": "CPU ms/order", "mb": "PSS MB"}


def run(*command: object, **options: Any) -> None:
    options.setdefault("stdout", sys.stderr)
    subprocess.run([str(part) for part in command], check=True, **options)


def install(targets: list[str]) -> None:
    run("cargo", "build", "--quiet", "--release", "--locked", "--target-dir", BIN.parent, cwd=HERE)
    if "restate" in targets and not RESTATE_HOME.exists():
        if not shutil.which("npm"):
            raise RuntimeError("Restate's server is installed with npm: install Node.js")
        run("npm", "install", "--prefix", RESTATE_HOME, "--ignore-scripts", "--no-audit", "--no-fund", RESTATE)


def start_postgres(stack: Stack, tools: Path) -> int:
    data, port = stack.dir / "postgres", stack.free_port()
    data.mkdir()
    if PG_USER:
        shutil.chown(data, "postgres", "postgres")
    initdb = [tools / "initdb", "-D", data, "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "-N"]
    run(*initdb, stdout=subprocess.DEVNULL, cwd=stack.dir, **PG_USER)
    settings = (
        f"listen_addresses=127.0.0.1 port={port} unix_socket_directories= fsync=on synchronous_commit=on "
        "shared_buffers=512MB max_wal_size=4GB max_connections=200"
    )
    command = [tools / "postgres", "-D", data, *(f"--{setting}" for setting in settings.split())]
    ready = succeeds(tools / "psql", "-Xc", "", postgres_url(port))
    stack.start("postgres", command, ready, stop_signal=signal.SIGQUIT, **PG_USER)
    return port


def postgres_url(port: int) -> str:
    return f"postgres://postgres@127.0.0.1:{port}/postgres"


def start_restate(stack: Stack, service_url: str) -> str:
    fabric, admin, ingress = stack.free_port(), stack.free_port(), stack.free_port()
    config = stack.dir / "restate.toml"
    config.write_text((HERE / "restate.toml").read_text().format(fabric=fabric, admin=admin, ingress=ingress))
    server = next(RESTATE_HOME.glob("node_modules/@restatedev/restate-server-*/bin/restate-server"))
    registers = answers(f"http://127.0.0.1:{admin}/deployments", json.dumps({"uri": service_url}))
    stack.start("engine", [server, "--no-logo", "--config-file", config], registers, stop_signal=signal.SIGKILL)
    # The query succeeds once every partition has a leader.
    query = json.dumps({"query": "SELECT count(*) FROM sys_invocation"})
    stack.wait("engine", answers(f"http://127.0.0.1:{admin}/query", query))
    return f"http://127.0.0.1:{ingress}"


def start_peer(stack: Stack, target: str, pg_port: int, gateway: str, args: argparse.Namespace) -> list[object]:
    """Returns the load driver's arguments for reaching the peer."""
    run(args.postgres.parent / "psql", "-Xq", "-v", "ON_ERROR_STOP=1", "-f", HERE / "schema.sql", postgres_url(pg_port))
    port, (_, pool, inventory) = stack.free_port(), TUNED[target][args.workload]
    flags = ["--port", port, "--pg-port", pg_port, "--gateway", gateway, "--pool", pool, "--inventory-pool", inventory]
    stack.start("app", [BIN / f"peer-{target}", *flags], listening(port))
    url = f"http://127.0.0.1:{port}"
    if target == "restate":
        url = start_restate(stack, url) + "/Shop"
    return [f"{url}/checkout", "--pg-port", pg_port]


def start_kasir(stack: Stack, pg_port: int, gateway: str) -> list[object]:
    """Returns the load driver's arguments for reaching kasir, which runs with its default settings."""
    address, api_key, admin_key = f"127.0.0.1:{stack.free_port()}", secrets.token_hex(24), secrets.token_hex(24)
    env = {
        "KASIR_API_KEY": api_key,
        "KASIR_ADMIN_KEY": admin_key,
        "KASIR_CURRENCY": "USD",
        "KASIR_STRIPE_URL": gateway,
        "KASIR_STRIPE_SECRET_KEY": "sk_test_" + secrets.token_hex(16),
        "KASIR_POSTGRES_URL": postgres_url(pg_port),
    }
    url = f"http://{address}"
    stack.start("app", [TARGET / "release" / "kasir", "up", "--listen", address], answers(f"{url}/readyz"), env)
    return [f"{url}/checkout", "--key", api_key, "--admin-url", url, "--admin-key", admin_key]


def measure(target: str, args: argparse.Namespace) -> dict[str, float]:
    with Stack() as stack:
        pg_port, gateway_port = start_postgres(stack, args.postgres.parent), stack.free_port()
        gateway = f"http://127.0.0.1:{gateway_port}"
        fake_stripe = [BIN / "gateway", "--port", gateway_port, "--latency-ms", args.gateway_ms]
        stack.start("gateway", fake_stripe, listening(gateway_port))
        is_kasir = target == "kasir"
        flags = start_kasir(stack, pg_port, gateway) if is_kasir else start_peer(stack, target, pg_port, gateway, args)
        flags += ["--gateway", gateway, "--workload", args.workload, "--seconds", args.seconds, "--warmup", 3]
        flags += ["--groceries", args.baskets.resolve()] if args.baskets else []
        connections = args.connections or TUNED[target][args.workload][0]
        flags += ["--rate", args.rate] if args.rate else ["--connections", connections]
        os.sync()
        report = drive(stack, flags)
    if failed := report["failed_checks"]:
        raise RuntimeError(f"{target} failed its checks: {', '.join(failed)} ({report['first_error']})")
    return {key: report[key] for key in COLUMNS}


def drive(stack: Stack, flags: list[object]) -> dict[str, Any]:
    """The driver's report, with what the measured window cost."""
    load = stack.start("load", [BIN / "load", *flags], stdout=subprocess.PIPE)
    memory: list[float] = []
    stopped = threading.Event()

    def next_line() -> str:
        line: str = load.stdout.readline() if load.stdout else ""
        if not line:
            raise RuntimeError("the load driver failed")
        return line

    def sample_memory() -> None:  # Sparingly: reading PSS costs CPU.
        while not stopped.wait(3):
            memory.append(stack.memory_mb())

    next_line()  # "start"
    before = stack.cpu_seconds()
    threading.Thread(target=sample_memory, daemon=True).start()
    next_line()  # "stop"
    stopped.set()
    cpu, peak = stack.cpu_seconds() - before, max([*memory, stack.memory_mb()])
    report: dict[str, Any] = json.loads(next_line())
    return report | {"cpu_ms": 1000 * cpu / max(report["orders"], 1), "mb": peak}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)
    parser.add_argument("--postgres", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--against", nargs="*", choices=["restate", "plain"], default=["restate", "plain"])
    parser.add_argument("--workload", choices=TUNED["kasir"], default="groceries")
    parser.add_argument("--baskets", type=Path, help="real baskets for groceries: one a line, products with commas")
    parser.add_argument("--runs", type=int, default=3, help="the median is reported")
    parser.add_argument("--seconds", type=int, default=10)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--connections", type=int, help="closed loop (default: each target's best)")
    mode.add_argument("--rate", type=int, help="open loop, orders a second")
    parser.add_argument("--gateway-ms", type=int, default=0, help="the delay of each gateway call")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    args.postgres = args.postgres.resolve()
    targets = ["kasir", *args.against]
    for stop_signal in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop_signal, lambda number, _: sys.exit(128 + number))
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    install(targets)
    if not isolate_network() and "restate" in targets:
        raise RuntimeError("Restate needs a private network namespace: its release check cannot be switched off")

    # The targets take turns, so that a machine whose speed drifts treats them alike.
    runs = [{target: measure(target, args) for target in targets} for _ in range(args.runs)]
    medians = {t: [statistics.median(run[t][key] for run in runs) for key in COLUMNS] for t in targets}
    rows = [[args.workload, *COLUMNS.values()]]
    rows += [[target, *(f"{value:.2f}" for value in medians[target])] for target in targets]
    for peer in args.against:
        ratios = (ours / theirs for ours, theirs in zip(medians["kasir"], medians[peer], strict=True))
        rows.append([f"kasir / {peer}", *(f"{ratio:.2f}x" for ratio in ratios)])
    for label, *cells in rows:
        print(f"{label:<16}" + "".join(f"{cell:>14}" for cell in cells))


if __name__ == "__main__":
    try:
        main()
    except (RuntimeError, subprocess.CalledProcessError) as error:
        sys.exit(f"bench: {error}")
