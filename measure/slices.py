"""Measures the programs of programs/pair.py alone, under the driver's default, under the gate and under MPS."""

import argparse
import bisect
import statistics
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import pynvml
from rig import Program, Rig, card, python

PERIOD, LAYERS, WINDOW = 0.033, 16, 1.0
# Before the frames that count, so that the card's clock has settled and the gate has found the phase.
WARM_FRAMES = 30
MPS_SETTINGS: dict[str, dict[str, str]] = {
    "mps_30pct": {"CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": "30"},
    "mps_priority": {"CUDA_MPS_CLIENT_PRIORITY": "1"},
    "mps": {},
}


@dataclass
class Pair:
    foreground: Program
    background: Program


def start_pair(rig: Rig, before_foreground: list[str], before_background: list[str]) -> Pair:
    return Pair(
        rig.start(before_foreground + python("programs/pair.py", "foreground")),
        rig.start(before_background + python("programs/pair.py", "background")),
    )


def start_gated(rig: Rig, daemon: str, foreground: list[str], background: list[str]) -> Pair:
    periodic = ["--period", "33ms", "--deadline", "33ms", *foreground]
    return start_pair(rig, rig.under(daemon, "foreground", *periodic), rig.under(daemon, "background", *background))


def start_mps(rig: Rig) -> dict[str, Pair]:
    """A server of its own, which only these programs can find."""
    folders = {"CUDA_MPS_PIPE_DIRECTORY": str(rig.folder), "CUDA_MPS_LOG_DIRECTORY": str(rig.folder)}
    control = ["env", *(f"{name}={value}" for name, value in folders.items()), "nvidia-cuda-mps-control"]
    subprocess.run([*control, "-d"], check=True)
    rig.callback(subprocess.run, control, input=b"quit -t 2\n", timeout=10)
    foreground = rig.start(python("programs/pair.py", "foreground"), folders)
    return {
        name: Pair(foreground, rig.start(python("programs/pair.py", "background"), folders | setting))
        for name, setting in MPS_SETTINGS.items()
    }


def sample_card(seconds: float) -> dict[str, float]:
    handle, end, samples = pynvml.nvmlDeviceGetHandleByIndex(0), time.monotonic() + seconds, []
    while time.monotonic() < end:
        time.sleep(0.2)
        capped = pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle) & pynvml.nvmlClocksThrottleReasonSwPowerCap
        clock = pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_SM)
        samples.append((clock, pynvml.nvmlDeviceGetPowerUsage(handle) / 1e3, float(capped != 0)))
    clocks, watts, caps = zip(*samples)
    return {
        "sm_mhz": statistics.median(clocks),
        "watts": round(statistics.median(watts)),
        "power_capped_share": round(statistics.mean(caps), 2),
    }


def share(rig: Rig, table: str, pair: Pair, frames: int, alone: bool = False, zeros: bool = False) -> None:
    """The background runs from just after the foreground's first frame to just before its last."""
    pair.foreground.tell({"frames": WARM_FRAMES + frames + 2})
    time.sleep(PERIOD)
    if not alone:
        pair.background.tell({"seconds": (WARM_FRAMES + frames) * PERIOD - PERIOD, "zeros": zeros})
    time.sleep(WARM_FRAMES * PERIOD)
    figures = sample_card(frames * PERIOD - 0.4)
    latencies = sorted(pair.foreground.hear()["latencies_ms"][WARM_FRAMES:-2])
    if not alone:
        figures["background_steps_s"] = round(pair.background.hear()["steps_s"], 2)
    ranks = {"p50_ms": frames // 2, "p90_ms": frames * 9 // 10, "p99_ms": frames * 99 // 100, "max_ms": -1}
    figures |= {name: round(latencies[rank], 2) for name, rank in ranks.items()}
    rig.write(table, frames=frames, misses=sum(latency > PERIOD * 1e3 for latency in latencies), **figures)


def compare_backgrounds(rig: Rig, table: str, plain: Pair, gated: Pair) -> None:
    """By turns, since the card slows as it warms."""
    plain.background.ask({"seconds": 0.5})
    rates = [pair.background.ask({"seconds": 0.7})["steps_s"] for pair in (plain, gated, gated, plain)]
    rig.write(table, loss_pct=round(100 * (1 - (rates[1] + rates[2]) / (rates[0] + rates[3])), 1))


def progress(ends: list[float], start: float, steps_s_alone: float) -> float:
    """In the window after `start`, as a percentage of the layers that it completes alone."""
    layers = bisect.bisect_right(ends, start + WINDOW) - bisect.bisect_right(ends, start)
    return round(100 * layers / (steps_s_alone * LAYERS * WINDOW), 1)


def overload(rig: Rig, pair: Pair, seconds: float, steps_s_alone: float) -> None:
    """Four batches in each period are more than the card can do. The worst windows start as a layer ends."""
    pair.background.tell({"seconds": seconds + 1, "time_layers": True})
    time.sleep(1)
    began = time.perf_counter()
    latencies = pair.foreground.ask({"frames": int(seconds * 19), "batches": 4})["latencies_ms"]
    ended, ends = time.perf_counter(), pair.background.hear()["layer_ends"]
    windows = {end: progress(ends, end, steps_s_alone) for end in ends if end + WINDOW <= ends[-1]}
    overloaded = [share for start, share in windows.items() if began <= start <= ended - WINDOW]
    rig.write(
        "overload",
        seconds=round(ended - began, 1),
        last_latency_ms=round(latencies[-1]),
        windows=len(windows),
        min_window_progress_pct=min(windows.values()),
        median_overloaded_window_pct=statistics.median(overloaded),
        status=rig.tenants("gated")["background"]["gate"],
    )


def kill_daemon(rig: Rig, pair: Pair, daemon: Program, steps_s_alone: float) -> None:
    """The background has no floor and is starving, so nothing but an open gate lets it run."""
    pair.foreground.tell({"frames": 60, "batches": 4})
    time.sleep(0.2)
    pair.background.tell({"seconds": 2.5, "time_layers": True})
    time.sleep(0.8)
    killed = time.perf_counter()
    daemon.process.kill()
    ends = pair.background.hear()["layer_ends"]
    frames = len(pair.foreground.hear()["latencies_ms"])
    rig.write(
        "daemon_killed",
        layers_before=bisect.bisect_right(ends, killed),
        first_layer_after_ms=round((ends[bisect.bisect_right(ends, killed)] - killed) * 1e3),
        progress_after_pct=progress(ends, killed + 0.6, steps_s_alone),
        foreground_frames=frames,
    )


def measure(rig: Rig, options: argparse.Namespace) -> None:
    plain, out = start_pair(rig, [], []), options.out
    rig.serve("gated", *(["--log", options.log] if options.log else []))
    gated = start_gated(rig, "gated", [], ["--minimum-background-progress-pct", "20"])
    daemons = {lead: rig.serve(lead) for lead in options.leads}
    leads = {lead: start_gated(rig, lead, ["--lead", lead], []) for lead in options.leads}
    recorded = start_pair(
        rig, *(rig.under("none", it, "--record", f"{out}/{it}.ron") for it in ("resnet50", "prefill"))
    )
    rig.serve("sudden")
    sudden = start_pair(rig, rig.under("sudden", "foreground", "--deadline", "33ms"), rig.under("sudden", "background"))
    mps = start_mps(rig) if options.mps else {}
    pairs = [plain, gated, recorded, sudden, *leads.values(), *mps.values()]
    for program in {program for pair in pairs for program in (pair.foreground, pair.background)}:
        program.hear()
    for pair in pairs:
        pair.foreground.ask({"frames": 3})
        pair.background.ask({"seconds": 0.1})

    rig.write("card", **card())
    recorded.foreground.ask({"frames": 30})
    recorded.foreground.finish()
    share(rig, "foreground_alone", plain, options.frames, alone=True)
    plain.background.ask({"seconds": 1})
    steps_s_alone = plain.background.ask({"seconds": 3})["steps_s"]
    rig.write("background_alone", background_steps_s=round(steps_s_alone, 2))
    recorded.background.ask({"seconds": 1})
    recorded.background.finish()
    share(rig, "gated", gated, options.frames)
    rig.write("status", **rig.tenants("gated"))
    share(rig, "driver_default", plain, options.frames)
    overload(rig, gated, options.overload, steps_s_alone)
    share(rig, "gated_on_zeros", gated, options.fewer_frames, zeros=True)
    share(rig, "gated_foreground_alone", gated, options.fewer_frames // 3, alone=True)
    compare_backgrounds(rig, "background_beside_idle_foreground", plain, gated)
    gated.foreground.finish()
    compare_backgrounds(rig, "gated_background_alone", plain, gated)
    for lead, pair in leads.items():
        share(rig, f"gated_lead_{lead}", pair, options.fewer_frames)
    share(rig, "gated_without_period", sudden, options.fewer_frames)
    kill_daemon(rig, leads[options.leads[0]], daemons[options.leads[0]], steps_s_alone)
    for name, pair in mps.items():
        share(rig, name, pair, options.mps_frames)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cotenant", help="the program")
    parser.add_argument("out", type=Path, help="the folder for slices.jsonl and the recorded workloads")
    parser.add_argument("--frames", type=int, default=1000, help="alone, by default and gated")
    parser.add_argument("--mps-frames", type=int, default=1000, help="for each MPS setting")
    parser.add_argument("--fewer-frames", type=int, default=150, help="for every other row")
    parser.add_argument("--overload", type=float, default=8, help="seconds")
    parser.add_argument("--leads", nargs="+", default=["3ms", "5ms", "7ms"], help="further values of --lead")
    parser.add_argument("--no-mps", dest="mps", action="store_false")
    parser.add_argument("--log", help="the file for the daemon's log")
    options = parser.parse_args()
    pynvml.nvmlInit()
    with Rig(options.cotenant, options.out / "slices.jsonl") as rig:
        measure(rig, options)


if __name__ == "__main__":
    main()
