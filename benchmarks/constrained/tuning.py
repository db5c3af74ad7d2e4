"""Each peer's best settings for each sequence, which take long to search and are kept in a file."""

import json
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.constrained.accuracy import TARGETS
from benchmarks.constrained.peers import PEERS, Arguments, Peer
from benchmarks.constrained.programs import Program

COLUMNS = "Sequence | Peer | Settings | Unsolved"
FILE = Path(__file__).with_name("settings.json")


def stored() -> dict[str, Arguments]:
    """The settings, under keys such as `"afti16: OSQP"`."""
    return json.loads(FILE.read_text()) if FILE.exists() else {}


def is_solved(program: Program, k: int, x) -> bool:
    return all(error <= TARGETS[64] for error in program.errors(k, x))


def best(peer: Peer, program: Program) -> tuple[Arguments, int]:
    """The fastest of the settings that leave the fewest rounds unsolved, and that number."""
    chosen, record = {}, (len(program), float("inf"))
    for settings in peer.candidates():
        solve, unsolved, seconds = peer.set_up(program, **settings), 0, 0.0
        for k in range(len(program)):
            began = time.thread_time()
            x = solve(k)
            seconds += (time.thread_time() - began) * (k > 0)
            unsolved += not is_solved(program, k, x)
            if (unsolved, seconds) > record:
                break
        else:
            chosen, record = settings, (unsolved, seconds)
    return chosen, record[0]


def rows(programs: list[Program], names: list[str]) -> Iterator[list[object]]:
    table = stored()
    for program in programs:
        for name in names:
            settings, unsolved = best(PEERS[name], program)
            table[f"{program.name}: {name}"] = settings
            lines = [f"  {json.dumps(key)}: {json.dumps(table[key])}" for key in sorted(table)]
            FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
            yield [program.label, name, settings, unsolved]
