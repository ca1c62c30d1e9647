"""Kills the processes and hosts of a `retrain` round at random moments, and checks that nothing is lost.

The round runs on two test hosts: once unbroken, and then under fire on local disk and on S3. Needs root,
iproute2 and the `dev` extra. Exits with 1 if a check fails.
"""

import argparse
import json
import os
import random
import select
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
from hosts import RAY_ADDRESS, Host, build_hosts, isolate, join_ray, start_moto, start_ray
from measure import table_settings

import lgcn_dist
from lgcn_dist.graph.manifest import PreparedGraph, shard_folder
from lgcn_dist.jobs.retraining.model_folder import ModelFolder
from lgcn_dist.storage import Location
from lgcn_dist.storage.checksums import file_checksum
from lgcn_dist.storage.commits import MANIFEST
from lgcn_dist.training.checkpoints import Checkpoint

# For each kind of storage. No actor is alive during a promotion.
KILLS = {
    "prepare": {"driver": 2, "builder": 4, "node": 1},
    "train": {"driver": 1, "worker": 2, "sampler": 3, "shard server": 3, "node": 1},
    "checkpoint": {"driver": 2, "worker": 1, "sampler": 2, "shard server": 2, "node": 1},
    "promotion": {"driver": 3},
}
VICTIMS = ("driver", "worker", "sampler", "shard server", "builder", "node")
MOST_MISSED = 6  # kills whose victim never turns up
STEPS = 60
SETTINGS = (
    "data.partitions=4",
    "sampler.batch_size=64",
    "sampler.fanout=5",
    "model.hidden_channels=16",
    f"train.steps={STEPS}",
    "train.eval_every=20",
    "train.checkpoint_every=5",
    "cluster.threads=1",
    "cluster.device=cpu",
    "retrain.tolerance=1",
)
CLUSTER = (f"cluster.address={RAY_ADDRESS}", "cluster.workers=2", "cluster.samplers=2", "cluster.restarts=10")
HANG_SECONDS = 180
DRIVER = str(Path(__file__).resolve().with_name("fault_driver.py"))

Plan = dict[str, list[tuple[int, str]]]
"""For each phase, in order: how many of its actions come before a kill, and the victim."""


def plan_kills(chance: random.Random, actions: dict[str, set[str]], most: int | None) -> Plan:
    kills = [(phase, victim) for phase, counts in KILLS.items() for victim in Counter(counts).elements()]
    if most is not None:  # a node takes long to miss and to start again
        kills = [kill for kill in chance.sample(kills, len(kills)) if kill[1] != "node"][:most]
    plan = {}
    for phase in KILLS:
        victims = [victim for own, victim in kills if own == phase]
        chance.shuffle(victims)
        moments = sorted(chance.sample(range(len(actions[phase])), len(victims)))
        plan[phase] = list(zip(moments, victims, strict=True))
    return plan


def committed_files(models: ModelFolder) -> Iterator[tuple[Location, str]]:
    """Those of graphs and of the round's candidate, with the checksums that their manifests give."""
    graphs, candidates = models.location / "graphs", models.location / "candidates"
    for graph in filter(None, (PreparedGraph.find(graphs / name) for name in graphs.names())):
        for number, shard in enumerate(graph.manifest.shards):
            for name, array in shard.arrays.items():
                yield shard_folder(graph.location, number) / name, array.checksum
    for run in candidates.names():
        if run.startswith(models.head().name_for("")):
            for series in (candidates / run / "checkpoints", candidates / run / "model"):
                for entry in (series / name for name in series.names()):
                    if (entry / MANIFEST).exists():
                        checksums = json.loads((entry / MANIFEST).read_bytes())["checksums"]
                        yield from ((entry / name, checksum) for name, checksum in checksums.items())


class Round:
    """The second day's round into a model folder, started again whenever its driver is killed."""

    def __init__(self, hosts: list[Host], data: Path, output: str, plan: Plan, chance: random.Random) -> None:
        self._hosts, self._plan, self._chance = hosts, plan, chance
        self._models = ModelFolder(output)
        self.actions: dict[str, set[str]] = defaultdict(set)
        self.kills: Counter[tuple[str, str]] = Counter()
        self.last_checkpoint: Checkpoint | None = None
        lgcn_dist.retrain(*SETTINGS, *table_settings(data / "1"), "train.steps=10", output=output)
        arguments = ("retrain", *SETTINGS, *CLUSTER, *table_settings(data / "2"), f"output={output}")
        while not self._run_driver(arguments):
            pass
        self.version = self._models.current()
        self.status = (self._models.location / "status.json").read_json()

    def _run_driver(self, arguments: tuple[str, ...]) -> bool:
        """Whether it ended by itself."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        self._driver = self._hosts[0].start("driver", sys.executable, DRIVER, *arguments, **pipes)
        victim = None
        while action := self._next_action():
            phase, name = action
            if victim:  # the driver is waiting, so what it has committed stands still
                self._check_stored()
            if phase == "promotion":
                self._note_checkpoint()
            self.actions[phase].add(name)
            self._driver.stdin.write(b"\n")
            if (victim := self._kill_if_due(phase, name)) == "driver":
                break
        code = self._driver.wait(HANG_SECONDS)
        self._check_stored()
        if code and victim != "driver":
            raise RuntimeError(f"The driver exited with {code}.")
        return victim != "driver"

    def _next_action(self) -> list[str] | None:
        if not select.select([self._driver.stdout], [], [], HANG_SECONDS)[0]:
            raise RuntimeError(f"The driver did nothing for {HANG_SECONDS} s.")
        line = self._driver.stdout.readline()
        return json.loads(line) if line.startswith(b"[") else None

    def _kill_if_due(self, phase: str, action: str) -> str | None:
        """A victim that is not there is passed over until the phase's next action."""
        due = [kill for kill in self._plan.get(phase, []) if kill[0] < len(self.actions[phase])]
        for moment, victim in due:
            if processes := self._processes_of(victim):
                time.sleep(10 ** self._chance.uniform(-4, -1.5))  # from within a write to within a step
                if victim == "node":
                    self._hosts[1].power_cycle()
                    join_ray(self._hosts[1])
                else:
                    try:
                        self._chance.choice(processes).kill()
                    except psutil.NoSuchProcess:
                        continue
                self._plan[phase].remove((moment, victim))
                self.kills[phase, victim] += 1
                print(f"  {phase}: killed a {victim} at: {action[-70:]}", file=sys.stderr, flush=True)
                return victim
        return None

    def _processes_of(self, victim: str) -> list[psutil.Process]:
        if victim == "driver":
            with suppress(psutil.NoSuchProcess):
                return psutil.Process(self._driver.pid).children()
        if victim == "node":
            return self._hosts[1].processes()
        title = f"ray::{victim.title().replace(' ', '')}"
        everyone = (process for host in self._hosts for process in host.processes())
        return [process for process in everyone if title_of(process).startswith(title)]

    def _check_stored(self) -> None:
        self._models.current()  # raises unless the current version is whole
        for file, checksum in committed_files(self._models):
            if file_checksum(file) != checksum:
                raise RuntimeError(f"{file} is damaged.")

    def _note_checkpoint(self) -> None:
        """A promotion ends by removing the candidate's folder."""
        candidates = self._models.location / "candidates"
        for run in candidates.names():
            self.last_checkpoint = Checkpoint.latest(candidates / run / "checkpoints") or self.last_checkpoint

    def differences_from(self, unbroken: "Round") -> list[str]:
        own, other = self.last_checkpoint, unbroken.last_checkpoint
        same = {
            "last step": own.state.position.step == STEPS,
            "final weights": own.weights == other.weights,
            "optimizer state": own.optimizer == other.optimizer,
            "version number": self.version.info.number == 2,
            "promoted weights": self.version.model.weights == unbroken.version.model.weights,
            "scores": self.version.info.round.comparison == unbroken.version.info.round.comparison,
            "status": self.status["outcome"] == "done",
        }
        return [what for what, is_same in same.items() if not is_same]


def title_of(process: psutil.Process) -> str:
    with suppress(psutil.NoSuchProcess):
        return "".join(process.cmdline()[:1])
    return ""


def print_table(rounds: dict[str, Round]) -> None:
    print(f"| Storage | Phase | {' | '.join(map(str.capitalize, VICTIMS))} |\n|{'---|' * (2 + len(VICTIMS))}")
    for storage, played in rounds.items():
        for phase in KILLS:
            print(f"| {storage} | {phase} | {' | '.join(str(played.kills[phase, v]) for v in VICTIMS)} |")


def check(hosts: list[Host], folder: Path, seed: int, most: int | None) -> list[str]:
    """What went wrong."""
    os.environ.update(RAY_health_check_period_ms="1000")  # Ray then misses a node after 5 s
    start_moto(hosts, "faults")
    start_ray(hosts)
    for day in (1, 2):
        lgcn_dist.dataset("synthetic", folder / str(day), nodes=1500 + 500 * day, edges=20_000, features=16)
    chance, rounds = random.Random(seed), {}
    unbroken = Round(hosts, folder, str(folder / "unbroken"), {}, chance)
    outputs = {"local": str(folder / "models"), "S3": "s3://faults/models"}
    plans = {storage: plan_kills(chance, unbroken.actions, most) for storage in outputs}
    planned = sum(len(kills) for plan in plans.values() for kills in plan.values())
    for storage, output in outputs.items():
        print(f"On {storage} storage:", file=sys.stderr, flush=True)
        rounds[storage] = Round(hosts, folder, output, plans[storage], chance)

    print_table(rounds)
    kills = sum(played.kills.total() for played in rounds.values())
    print(f"{kills} kills")
    failures = [f"Only {kills} kills were made."] * (kills < planned - MOST_MISSED)
    for storage, played in rounds.items():
        failures += [f"{storage}: wrong {what}." for what in played.differences_from(unbroken)]
    return failures + [f"{host.name} tried to leave." for host in hosts if host.attempts_to_leave()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kills", type=int, help="only so many processes, for each kind of storage")
    args, began = parser.parse_args(), time.monotonic()
    isolate()
    with build_hosts(2) as hosts, tempfile.TemporaryDirectory(dir=hosts[0].disk.parent) as folder:
        try:
            failures = check(hosts, Path(folder), args.seed, args.kills)
        except Exception:
            for log in hosts[0].disk.glob("driver.log"):
                print(log.read_text()[-6000:], file=sys.stderr)
            raise
    print("\n".join(failures) or "No hang, nothing damaged, and the unbroken round's weights bit for bit.")
    print(f"Seed {args.seed}, {time.monotonic() - began:.0f} s")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
