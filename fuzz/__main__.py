"""Runs the fuzzers in turns, for equal time. The first failure of each kind is shrunk and saved."""

import argparse
import json
import os
import random
import resource
import sys
import time
import warnings
from collections import Counter
from pathlib import Path

from fuzz import FUZZERS
from fuzz.engine import attempt, shrink
from tests.checked_passes import check_every_pass

_MOST_BYTES = 4 << 30


def fuzz(names, seconds, first_seed, folder):
    """How many cases of each fuzzer had each outcome, and the files of those that failed."""
    spent, outcomes, saved = dict.fromkeys(names, 0.0), {name: Counter() for name in names}, []
    while sum(spent.values()) < seconds:
        name, start = min(spent, key=spent.get), time.monotonic()
        fuzzer, seed = FUZZERS[name], first_seed + outcomes[name].total()
        label, trace = attempt(fuzzer, case := fuzzer.draw(seed))
        spent[name] += time.monotonic() - start
        if trace and label not in outcomes[name]:
            case = shrink(fuzzer, case, label)
            folder.mkdir(parents=True, exist_ok=True)
            saved.append(folder / f"{name}.{seed}.json")
            saved[-1].write_text(json.dumps(case) + "\n")
            print(f"{saved[-1]}: {label}\n{trace}", flush=True)
        outcomes[name][label] += 1
    return outcomes, saved


def replay(path):
    fuzzer = FUZZERS[path.name.partition(".")[0]]
    label, trace = attempt(fuzzer, json.loads(path.read_text()))
    print(f"{path}: {label}\n{trace}".rstrip())
    return bool(trace)


def main():
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("cases", nargs="*", type=Path, help="saved cases to try again, in place of fuzzing")
    parser.add_argument("--only", nargs="+", choices=FUZZERS, default=list(FUZZERS))
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--seed", type=int, default=random.randrange(10**9), help="the first; by default any")
    parser.add_argument("--out", type=Path, default=Path("build/fuzz"))
    options = parser.parse_args()
    os.environ["VYRE_DEVICE"] = "sim"
    resource.setrlimit(resource.RLIMIT_DATA, (_MOST_BYTES, _MOST_BYTES))
    warnings.simplefilter("error", RuntimeWarning)
    check_every_pass()
    if options.cases:
        return max(map(replay, options.cases))
    print(f"from seed {options.seed}", flush=True)
    outcomes, saved = fuzz(options.only, 60 * options.minutes, options.seed, options.out)
    for name, own in outcomes.items():
        print(f"{name}: {own.total()} cases: {', '.join(f'{count} {label}' for label, count in own.most_common())}")
    return bool(saved)


if __name__ == "__main__":
    sys.exit(int(main()))
