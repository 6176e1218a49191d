"""Measures flask-agora beside its peers, and prints the tables of docs/performance.md."""

import argparse
from pathlib import Path

from benchmarks import contenders, latency, load, report
from benchmarks.contenders import OURS, PYTHON_PEERS, Figures, agora

CPU_WORKLOADS = ["short", "paced", "burst", "tool", "history"]
PARTS = ["cpu", "memory", "crowd", "scale", "latency"]
GOAL = 2


def cpu(figures: Figures, peers: list[contenders.Contender], chart: Path | None) -> float:
    """Returns the smallest lead over the best Python peer."""
    everybody = [*OURS, *peers]
    figures.collect(everybody, [*CPU_WORKLOADS, "single"])
    rows = [[each.name, *(figures.get(each, w) for w in CPU_WORKLOADS)] for each in everybody]
    leads = [
        min(figures.get(peer, workload) for peer in PYTHON_PEERS)
        / max(figures.get(ours, workload) for ours in OURS)
        for workload in CPU_WORKLOADS
    ]
    rows.append(["Lead over the best Python peer", *(f"{lead:.1f}x" for lead in leads)])
    report.table("CPU milliseconds a turn", ["", *CPU_WORKLOADS], rows)
    waits = [("single", "ttft_p50_ms"), ("paced", "ttft_p95_ms")]
    report.table(
        "Milliseconds to the first token",
        ["", "one client, median", "paced, p95"],
        ([each.name, *(figures.get(each, *wait) for wait in waits)] for each in everybody),
    )
    if chart:
        groups = {
            f"{workload}: CPU ms a turn": {e.name: figures.get(e, workload) for e in everybody}
            for workload in CPU_WORKLOADS
        }
        chart.write_text(report.chart(groups, [each.name for each in OURS]))
    return min(leads)


def memory(figures: Figures, peers: list[contenders.Contender]) -> None:
    everybody = [*OURS, *peers]
    figures.collect(everybody, ["idle"])
    report.table(
        "Memory, with 500 streams open",
        ["", "KB a stream", "MB before"],
        (
            [
                each.name,
                *(figures.get(each, "idle", f) for f in ("rss_kb_per_client", "rss_before_mb")),
            ]
            for each in everybody
        ),
    )


def crowd(figures: Figures) -> None:
    workloads = ["crowd 500", "crowd 1000"]
    figures.collect(OURS, workloads)
    rows = []
    for each in OURS:
        for name in workloads:
            work = load.WORKLOADS[name]
            late = figures.get(each, name, "turn_p50_ms") / (work.tokens * work.gap_ms) - 1
            at_once = figures.get(each, name, "peak_streaming")
            rows.append([each.name, at_once, f"{late:.1%}", figures.get(each, name)])
    head = ["", "streams at once", "median turn is late by", "CPU ms a turn"]
    report.table("One worker at 10 deltas a second", head, rows)


def scale(figures: Figures) -> None:
    setups = [
        agora("SQLite"),
        agora("SQLite, 2 workers", workers=2),
        agora("PostgreSQL, Redis", postgres=True, redis=True),
        agora("PostgreSQL, Redis, 2 workers", workers=2, postgres=True, redis=True),
    ]
    # The first only warms every worker.
    figures.collect(setups, ["tool", "sustained"])
    shown = ["cpu_ms_per_turn", "of_which_extra_ms", "turns_per_s"]
    report.table(
        "Databases and workers, on short turns",
        ["", "CPU ms a turn", "of which in the services", "turns a second"],
        ([each.name, *(figures.get(each, "sustained", f) for f in shown)] for each in setups),
    )
    lengths = ["history", "long history"]
    figures.collect(setups[:1], lengths)
    report.table(
        "Length of the thread",
        ["messages", "CPU ms a turn"],
        ([load.WORKLOADS[name].history, figures.get(setups[0], name)] for name in lengths),
    )


def waits(model: contenders.WebServer, rounds: int) -> None:
    host = "flask, flask_login, flask_sqlalchemy"
    rows = [
        [
            "`import flask_agora` in a Flask-SQLAlchemy app",
            latency.import_ms("flask_agora", host, rounds),
        ]
    ]
    for worker in latency.WORKERS:
        taken = latency.approval_to_execution_ms(model, worker, rounds)
        rows.append([f"From approval to execution, `{worker}`", taken])
    report.table("Other waits", ["", "ms"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--chart", type=Path, help="write the CPU figures to this SVG file")
    args = parser.parse_args()
    peers, lead = [], None
    if {"cpu", "memory"} & set(args.only):
        contenders.install_python_peers()
        peers = PYTHON_PEERS + contenders.node_peers()
    with contenders.fake_model() as model:
        figures = Figures(model, args.rounds)
        if "cpu" in args.only:
            lead = cpu(figures, peers, args.chart)
        if "memory" in args.only:
            memory(figures, peers)
        if "crowd" in args.only:
            crowd(figures)
        if "scale" in args.only:
            scale(figures)
        if "latency" in args.only:
            waits(model, args.rounds)
    if lead is not None and lead < GOAL:
        raise SystemExit(f"The smallest lead is {lead:.2f}x, under the goal of {GOAL}x.")


main()
