"""Daemons and programs for a measurement on a card, and the file that its rows go to."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent


class Program:
    """A process that answers each line of JSON with another."""

    def __init__(self, command: list[str], environment: dict[str, str], errors: Path | None) -> None:
        self.errors = errors
        with ExitStack() as files:
            self.process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=files.enter_context(errors.open("w")) if errors else None,
                text=True,
                env=os.environ | environment,
            )

    def tell(self, request: object) -> None:
        print(json.dumps(request), file=self.process.stdin, flush=True)

    def hear(self) -> Any:
        assert self.process.stdout
        return json.loads(self.process.stdout.readline())

    def ask(self, request: object) -> Any:
        self.tell(request)
        return self.hear()

    def close(self) -> None:
        assert self.process.stdin
        self.process.stdin.close()

    def finish(self) -> None:
        self.close()
        self.process.wait()


class Rig(ExitStack):
    """Stops what it started when it is closed."""

    def __init__(self, cotenant: str, rows: Path) -> None:
        super().__init__()
        self.cotenant, self.rows, self.began = cotenant, rows, time.monotonic()
        rows.parent.mkdir(parents=True, exist_ok=True)
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))

    def write(self, table: str, **figures: object) -> None:
        row = json.dumps({"t": table, **figures})
        with self.rows.open("a") as rows:
            print(row, file=rows)
        print(f"{time.monotonic() - self.began:.0f} s: {row}", file=sys.stderr)

    def start(
        self, command: list[str], environment: dict[str, str] | None = None, errors: Path | None = None
    ) -> Program:
        program = Program(command, environment or {}, errors)
        self.callback(program.process.terminate)
        return program

    def serve(self, name: str, *options: str) -> Program:
        daemon = self.start([self.cotenant, "serve", "--socket", str(self.folder / name), *options])
        while self.status(name) is None:
            assert daemon.process.poll() is None
            time.sleep(0.01)
        return daemon

    def under(self, daemon: str, name: str, *options: str) -> list[str]:
        """The words that put a command under a daemon."""
        return [self.cotenant, "exec", "--socket", str(self.folder / daemon), "--name", name, *options, "--"]

    def status(self, daemon: str) -> Any:
        """None while the daemon does not answer."""
        command = [self.cotenant, "status", "--json", "--socket", str(self.folder / daemon)]
        answer = subprocess.run(command, capture_output=True, check=False)
        return json.loads(answer.stdout) if answer.returncode == 0 else None

    def tenants(self, daemon: str) -> dict[str, Any]:
        return {tenant["name"]: tenant for tenant in self.status(daemon)["tenants"]}

    def build_stub_driver(self) -> None:
        subprocess.run(["bash", HERE.parent / "crates/stub-driver/build.sh"], cwd=self.folder, check=True)


def python(script: str, *arguments: object) -> list[str]:
    return [sys.executable, str(HERE / script), *map(str, arguments)]


def card() -> dict[str, str]:
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    name, driver = subprocess.check_output(query, text=True).splitlines()[0].split(", ")
    return {"name": name, "driver": driver}
