"""Times every feature through every interface, on small and large inputs made from a seed. Run it by scripts/bench."""

import argparse
import functools
import json
import random
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import inputs
import lambda_host
import peers
import slow_store
from queries import LOSS_BY_YEAR, QUERIES, Query

CLIENTS = 16
SIZES = ("small", "large")
# A case is repeated until it has taken this long, at least twice and at most ten times.
SECONDS_PER_CASE = 1.5


@dataclass
class Case:
    name: str
    seconds: Callable[[], float]
    inflate: Callable[[], float] | None = None
    peer: Callable[[], float] | None = None


def best(seconds: Callable[[], float]) -> float:
    times = [seconds(), seconds()]
    while len(times) < 10 and sum(times) < SECONDS_PER_CASE:
        times.append(seconds())
    return min(times)


def timed(job: Callable[[], object]) -> float:
    began = time.perf_counter()
    job()
    return time.perf_counter() - began


class Bench:
    def __init__(self, programs: Path, folder: Path, seed: int) -> None:
        self.programs, self.folder, self.seed = programs, folder, seed
        self.start_up = best(lambda: self.whole("quadrat", "--version"))

    def whole(self, program: str, *words: str) -> float:
        command = [str(self.programs / program), *words]
        began = time.perf_counter()
        done = subprocess.run(command, cwd=self.folder, capture_output=True, check=False)
        if done.returncode:
            sys.exit(f"{command} failed: {done.stderr.decode()}")
        return time.perf_counter() - began

    def command(self, *words: str, removing: str | None = None) -> Callable[[], float]:
        """The time of a whole process, less start-up. `removing` is output that a second run would reuse."""

        def seconds() -> float:
            if removing:
                subprocess.run(["rm", "-rf", removing], cwd=self.folder, check=True)
            return self.whole("quadrat", *words) - self.start_up

        return seconds

    def query(self, query: Query, zone: str, *more: str) -> Callable[[], float]:
        zones = ["--features" if zone.endswith("plots") else "--geometry", f"{zone}.geojson"]
        output = ["--out", f"answer.{query.format}"]
        return self.command("query", "--sql", query.sql, *query.flags.split(), *zones, *output, *more)

    def environment(self, root: str) -> list[inputs.Json]:
        layers = json.loads((self.folder / "environment.json").read_text())
        return [layer | {"source_uri": f"{root}/{layer['source_uri']}"} for layer in layers]

    def event(self, zone: str) -> inputs.Json:
        [feature] = json.loads((self.folder / f"{zone}.geojson").read_text())["features"]
        return {"query": LOSS_BY_YEAR, "geometry": feature["geometry"]}

    def inflate(self, query: Query, zone: str) -> Callable[[], float] | None:
        words = query.sql.replace("(", " ").replace(")", " ").replace(",", " ").split()
        tiles = [self.folder / name / inputs.TILE for name in set(words) if (self.folder / name / inputs.TILE).exists()]
        if query.flags.startswith("--env") and zone != "million_plots":
            return lambda: sum(peers.inflate_seconds(tile, self.folder / f"{zone}.geojson") for tile in tiles)
        return None

    def command_line(self) -> Iterator[Case]:
        for query in QUERIES:
            for zone in query.zones:
                raster, zones = self.folder / query.sql.split()[-1] / inputs.TILE, self.folder / f"{zone}.geojson"
                peer = functools.partial(peers.exactextract_seconds, raster, zones, list(query.statistics))
                name = f"query: {query.name}, {zone}"
                # On a small zone, exactextract's time is nearly all its fixed cost.
                has_peer = query.statistics and zone != "small"
                yield Case(name, self.query(query, zone), self.inflate(query, zone), peer if has_peer else None)
        yield Case("query: loss by year on one thread, large", self.query(QUERIES[0], "large", "--threads", "1"))
        for zone in ("plots", "million_plots"):
            flags = f"--env environment.json --features {zone}.geojson --id-field fid --out batch".split()
            yield Case(
                f"batch: loss by year, {zone}", self.command("batch", "--sql", LOSS_BY_YEAR, *flags, removing="batch")
            )

    def with_latency(self) -> Iterator[Case]:
        with slow_store.serving(self.folder) as url:
            (self.folder / "remote.json").write_text(json.dumps(self.environment(url)))
            remote = Query("remote", LOSS_BY_YEAR, flags="--env remote.json")
            for zone in (*SIZES, "plots"):
                yield Case(f"30 ms a request: loss by year, {zone}", self.query(remote, zone))

    def lambda_handler(self) -> Iterator[Case]:
        def seconds(zone: str, which: int) -> float:
            event = self.event(zone) | {"environment": self.environment(str(self.folder))}
            return lambda_host.run_process(str(self.programs / "bootstrap"), event)[which]

        for zone in SIZES:
            for which, state in enumerate(("cold", "warm")):
                yield Case(f"lambda, {state}: loss by year, {zone}", functools.partial(seconds, zone, which))

    def library(self) -> Iterator[Case]:
        for zone in SIZES:
            words = ("examples/join", "environment.json", f"{zone}.geojson", "cover", "prices.parquet")
            yield Case(f"library: areas joined to parquet, {zone}", functools.partial(self.whole, *words))

    def pipelines(self) -> Iterator[Case]:
        steps = [
            {"name": "read", "type": "sample", "args": {"density": f"density/{inputs.TILE}"}},
            {"name": "forest", "type": "filter", "args": "$={density > 30}"},
            {"name": "model", "type": "map", "args": {"carbon": "$={0.47 * value * sqrt(density / 100)}"}},
        ]
        for size, rows in {"small": 100_000, "large": 10_000_000}.items():
            for sink, extension in {"csv": "csv", "parquet": "parquet", "geotiff": "tif"}.items():
                workload = {
                    "domain": {"type": "raster", "input_file": f"biomass/{inputs.TILE}", "sample_size": rows},
                    "pipeline": steps,
                    "sink": [{"name": "out", "type": sink, "args": {"output_file": f"answer.{extension}"}}],
                }
                (self.folder / "workload.json").write_text(json.dumps(workload))
                yield Case(f"run: sample, filter and map to {sink}, {size}", self.command("run", "workload.json"))

    @contextmanager
    def server(self, *flags: str) -> Iterator[str]:
        command = [str(self.programs / "quadrat"), "serve", "--port", "0", *flags]
        with subprocess.Popen(command, cwd=self.folder, stdout=subprocess.PIPE, text=True) as process:
            try:
                assert process.stdout
                yield next(word for word in process.stdout.readline().split() if "://" in word).rstrip("/")
            finally:
                process.terminate()

    def http(self) -> Iterator[Case]:
        def fetch(url: str, body: bytes | None = None) -> None:
            headers = {"Cache-Control": "no-cache", "Content-Type": "application/json"}
            with urllib.request.urlopen(urllib.request.Request(url, body, headers)) as reply:
                reply.read()

        def ask(zone: str) -> float:
            body = json.dumps(self.event(zone)).encode()
            with self.server("--env", "environment.json") as url:
                return best(lambda: timed(lambda: fetch(f"{url}/query", body)))

        def tiles(size: str, template: str) -> float:
            """Each of 256 tiles, from zoom 0 to 3, on a server that has just started."""
            if not (self.folder / f"{size}_index").exists():
                self.whole("quadrat", "index", f"{size}_points.parquet", "--out", f"{size}_index")
            dice = random.Random(self.seed)
            places = [f"{z}/{dice.randrange(1 << z)}/{dice.randrange(1 << z)}" for z in range(4) for _ in range(64)]
            with self.server("--points", f"p={size}_index") as url, ThreadPoolExecutor(CLIENTS) as clients:
                urls = [f"{url}/points/p/{template.format(place, dice.randrange(1950, 2020))}" for place in places]
                return timed(lambda: list(clients.map(fetch, urls))) / len(urls)

        for size in SIZES:
            yield Case(f"POST /query: loss by year, {size}", functools.partial(ask, size))
            yield Case(f"index: {size}", self.command("index", f"{size}_points.parquet", "--out", f"{size}_index"))
            for kind, template in {"png": "{}.png?year={},", "mvt": "{}.mvt", "h3": "h3/{}.mvt?year={},"}.items():
                yield Case(f"each tile of {CLIENTS} clients: {kind}, {size}", functools.partial(tiles, size, template))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", type=Path, help="cargo's target folder")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the names of cases")
    parser.add_argument("--no-peers", action="store_true", help="leave out exactextract, which takes most of the time")
    arguments = parser.parse_args()
    folder = arguments.target.resolve() / "bench" / str(arguments.seed)
    inputs.make(folder, arguments.seed)
    bench = Bench(arguments.target.resolve() / "release", folder, arguments.seed)

    print(f"Start-up is {1000 * bench.start_up:.0f} ms, and is left out of commands' times.\n")
    print("| Case, in ms | Quadrat | Inflate alone | exactextract |\n| --- | ---: | ---: | ---: |")
    groups = (bench.command_line, bench.with_latency, bench.lambda_handler, bench.library, bench.pipelines, bench.http)
    for case in (case for group in groups for case in group()):
        if any(part in case.name for part in arguments.only):
            peer = case.peer() if case.peer and not arguments.no_peers else None
            times = (best(case.seconds), case.inflate() if case.inflate else None, peer)
            cells = ("" if seconds is None else f"{1000 * seconds:,.1f}" for seconds in times)
            print(f"| {case.name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
