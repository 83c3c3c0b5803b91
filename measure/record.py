"""Records solo profiler traces of models, and their latency two at a time, on card 0.

Each model is replayed as a CUDA graph. The background is kept busy while the foreground runs jobs back to back:
on plain streams, with stream priority, and in two green contexts. Rows go to pairs.jsonl as they are measured,
in an order that leaves every model and mode covered if the time runs out.
"""

import argparse
import gzip
import json
import statistics
import time
import traceback
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import partitions
import pynvml
import torch
from models import MODELS, Step

JOBS = 12
FEWEST_JOBS = 5
PAIR_SECONDS = 0.25
SETTLE_SECONDS = 0.06
QUEUED_MS = 4.0
POWER_INSTANT_FIELD = 186


@dataclass
class Lane:
    """A stream, with the graphs captured on it and their times alone."""

    sms: int
    stream: Any
    graphs: dict[str, Any] = field(default_factory=dict)
    solo_ms: dict[str, float] = field(default_factory=dict)

    def launch(self, model: str) -> Any:
        with torch.cuda.stream(self.stream):
            self.graphs[model].replay()
        return self.stream.record_event()


@dataclass
class Sharing:
    mode: str
    foreground: Lane
    background: Lane


class Load:
    """Keeps a few milliseconds of one model, and at least two jobs, queued on a lane."""

    def __init__(self, lane: Lane, model: str) -> None:
        self.lane, self.model, self.done = lane, model, 0
        self.depth = max(2, int(QUEUED_MS / lane.solo_ms[model]) + 1)
        self.queued: deque[Any] = deque()

    def top_up(self) -> None:
        if self.queued and self.queued[0].query():
            self.queued.popleft()
            self.done += 1
        if len(self.queued) < self.depth:
            self.queued.append(self.lane.launch(self.model))

    def run_for(self, seconds: float) -> None:
        until = time.perf_counter() + seconds
        while time.perf_counter() < until:
            self.top_up()


def job_ms(lane: Lane, model: str, load: Load | None = None) -> float:
    start = time.perf_counter()
    done = lane.launch(model)
    while not done.query():
        if load:
            load.top_up()
    return (time.perf_counter() - start) * 1e3


@contextmanager
def attempt(what: str) -> Iterator[None]:
    try:
        yield
    except Exception:  # noqa: BLE001 - one model's failure must not cost the others' rows
        print(f"{what} failed:\n{traceback.format_exc(limit=-3)}", flush=True)


class Recorder:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        self.steps: dict[str, Step] = {}
        torch.zeros(1, device="cuda")
        self.sms = torch.cuda.get_device_properties(0).multi_processor_count
        plain, urgent, behind = (Lane(self.sms, torch.cuda.Stream(priority=p)) for p in (0, -1, 0))
        self.sharings = [Sharing("streams", plain, behind), Sharing("priority", urgent, behind)]
        for sms in (64, 32, 96):
            with attempt(f"a partition of {sms} SMs"):
                part, rest = partitions.split(sms)
                self.sharings.append(Sharing("partition", Lane(*part), Lane(*rest)))
        self.write(t="card", name=torch.cuda.get_device_name(), sms=self.sms, torch=torch.__version__)

    def write(self, **row: object) -> None:
        rounded = {key: round(value, 3) if isinstance(value, float) else value for key, value in row.items()}
        with (self.folder / "pairs.jsonl").open("a") as rows:
            print(json.dumps(rounded), file=rows)

    def sensors(self) -> dict[str, object]:
        readings: dict[str, object] = {}
        with attempt("NVML"):
            card = pynvml.nvmlDeviceGetHandleByIndex(0)
            readings["sm_mhz"] = pynvml.nvmlDeviceGetClockInfo(card, pynvml.NVML_CLOCK_SM)
            readings["watts"] = pynvml.nvmlDeviceGetFieldValues(card, [POWER_INSTANT_FIELD])[0].value.uiVal // 1000
        return readings

    def build(self, model: str, traced: bool) -> None:
        with torch.device("cuda"):
            step = MODELS[model]()
        step()
        torch.cuda.synchronize()
        self.steps[model] = step
        if not traced:
            return
        path = self.folder / f"{model}.pt.trace.json"
        with torch.profiler.profile(
            record_shapes=True,
            schedule=torch.profiler.schedule(wait=0, warmup=1, active=2, repeat=1),
            on_trace_ready=lambda profiler: profiler.export_chrome_trace(str(path)),
        ) as profiler:
            for _ in range(3):
                step()
                torch.cuda.synchronize()
                profiler.step()
        trace = json.loads(path.read_bytes())
        # The other keys hold the names of this machine and its folders.
        kept = {key: trace[key] for key in ("schemaVersion", "deviceProperties", "traceEvents")}
        path.with_suffix(".json.gz").write_bytes(gzip.compress(json.dumps(kept).encode()))
        path.unlink()

    def capture(self, lane: Lane, model: str) -> None:
        """Captures on the lane's own stream, so that the graph runs on its SMs."""
        if model in lane.graphs:
            return
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(lane.stream):
            self.steps[model]()
            lane.stream.synchronize()
            graph.capture_begin()
            try:
                self.steps[model]()
            finally:
                graph.capture_end()
        lane.graphs[model] = graph
        lane.solo_ms[model] = statistics.median([job_ms(lane, model) for _ in range(4)][1:])
        self.write(t="solo", model=model, sms=lane.sms, solo_ms=lane.solo_ms[model])

    def sustained(self, lane: Lane, model: str) -> None:
        self.capture(lane, model)
        load = Load(lane, model)
        load.run_for(0.25)
        readings = self.sensors()
        lane.stream.synchronize()
        self.write(t="sustained", model=model, sms=lane.sms, solo_ms=job_ms(lane, model), **readings)

    def pair(self, sharing: Sharing, foreground: str, background: str) -> None:
        front, back = sharing.foreground, sharing.background
        self.capture(front, foreground)
        self.capture(back, background)
        load = Load(back, background)
        load.run_for(SETTLE_SECONDS)
        start, before = time.perf_counter(), load.done
        times: list[float] = []
        while len(times) < FEWEST_JOBS or (len(times) < JOBS and time.perf_counter() < start + PAIR_SECONDS):
            times.append(job_ms(front, foreground, load))
        rate = (load.done - before) / (time.perf_counter() - start)
        readings = self.sensors()
        back.stream.synchronize()
        self.write(
            t="pair",
            mode=sharing.mode,
            foreground=foreground,
            background=background,
            foreground_sms=front.sms,
            background_sms=back.sms,
            foreground_solo_ms=front.solo_ms[foreground],
            background_solo_ms=back.solo_ms[background],
            foreground_median_ms=statistics.median(times),
            foreground_max_ms=max(times),
            jobs=len(times),
            background_jobs_s=rate,
            **readings,
        )

    def timeline(self, foreground: str, backgrounds: list[str]) -> None:
        """Every kernel's start and time, alone and beside each background, with a spin kernel before each case."""
        cases = [(s, b) for s in self.sharings[:4] for b in [None, *backgrounds] if b != foreground]
        for sharing, background in cases:
            self.capture(sharing.foreground, foreground)
            if background:
                self.capture(sharing.background, background)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
            for sharing, background in cases:
                torch.cuda._sleep(1000)
                torch.cuda.synchronize()
                load = Load(sharing.background, background) if background else None
                if load:
                    load.run_for(0.004)
                for _ in range(2):
                    job_ms(sharing.foreground, foreground, load)
                sharing.background.stream.synchronize()
        names: dict[str, int] = {}
        kernels = [
            (e.start_ns(), e.duration_ns(), e.device_resource_id(), names.setdefault(e.name(), len(names)))
            for e in profiler.profiler.kineto_results.events()
            if e.device_type() == torch.autograd.DeviceType.CUDA
        ]
        labels = [(s.mode, s.foreground.sms, b) for s, b in cases]
        text = json.dumps({"cases": labels, "names": list(names), "kernels": kernels})
        (self.folder / f"{foreground}.timeline.json.gz").write_bytes(gzip.compress(text.encode(), 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--foregrounds", nargs="+", choices=MODELS, required=True)
    parser.add_argument("--backgrounds", nargs="+", choices=MODELS, required=True)
    parser.add_argument("--timelines", nargs="*", choices=MODELS, default=[], help="foregrounds to time kernel by kernel")
    options = parser.parse_args()
    start = time.perf_counter()

    def progress(what: str) -> None:
        print(f"{time.perf_counter() - start:6.1f} s  {what}", flush=True)

    torch.set_grad_enabled(False)
    with attempt("NVML"):
        pynvml.nvmlInit()
    recorder = Recorder(options.folder)
    for model in dict.fromkeys(options.backgrounds + options.foregrounds):
        progress(f"building {model}")
        with attempt(model):
            recorder.build(model, traced=model in options.foregrounds and model != "spin")
            recorder.sustained(recorder.sharings[0].foreground, model)
    # Each round gives every foreground every mode once, beside a background that changes from round to round.
    for turn in range(len(options.backgrounds)):
        for row, foreground in enumerate(options.foregrounds):
            progress(f"round {turn + 1}: {foreground}")
            for column, sharing in enumerate(recorder.sharings):
                background = options.backgrounds[(turn + row + column) % len(options.backgrounds)]
                if background != foreground and (foreground != "spin" or sharing.mode == "partition"):
                    with attempt(f"{foreground} beside {background}"):
                        recorder.pair(sharing, foreground, background)
        for foreground in options.timelines if turn == 0 else []:
            progress(f"timeline of {foreground}")
            with attempt(f"the timeline of {foreground}"):
                recorder.timeline(foreground, options.backgrounds[:3])
    progress("done")


if __name__ == "__main__":
    main()
