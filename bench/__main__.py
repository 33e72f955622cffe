"""Run the benchmark: `python -m bench [--quick] [--gpu | --counts] [--publish] [JOB ...]`."""

import argparse
import os
import warnings

import xpml
from bench.counts import CALLS, print_counts
from bench.harness import Setting, measure
from bench.jobs import ALL
from bench.jobs.transfer import crossover_table
from bench.publish import publish, sum_up
from bench.report import as_header, table_row


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("words", nargs="*", metavar="JOB", help="only jobs whose name has this")
    parser.add_argument("--quick", action="store_true", help="a tenth of the rows, fewer repeats")
    parser.add_argument("--gpu", action="store_true", help="the GPU jobs instead of the CPU jobs")
    parser.add_argument("--tiny", action="store_true", help="only see that the jobs run")
    parser.add_argument("--counts", action="store_true", help="count a GPU's launches and reads")
    parser.add_argument("--list", action="store_true", help="only name the jobs")
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    parser.add_argument("--publish", action="store_true", help="put the rows in docs/benchmarks.md")
    arguments = parser.parse_args()
    setting = Setting(arguments.quick, arguments.gpu, arguments.alone, arguments.tiny)
    is_emulated, words = "CUPY_ON_CPU" in os.environ, arguments.words or [""]
    is_partial = arguments.quick or arguments.tiny
    if arguments.publish and (is_partial or arguments.alone or is_emulated):
        parser.error("only full runs with their peers, on real hardware, are published")
    warnings.simplefilter("ignore")  # Peers warn at the loose tolerances that they are offered.
    if arguments.counts:
        if not is_emulated:
            parser.error("counting needs CuPy on the CPU: run `python3 dev.py bench -- --counts`")
        if not (names := [name for name in CALLS if any(word in name for word in words)]):
            parser.error(f"no model has such a name; there are {', '.join(CALLS)}")
        print_counts(names, Setting(arguments.quick, tiny=arguments.tiny))
        return
    jobs = [
        job
        for job in ALL
        if job.on_gpu == arguments.gpu
        and any(word in f"{job.section}: {job.name}" for word in words)
    ]
    if not jobs:
        parser.error("no job has such a name; see --list")
    if arguments.list:
        print("\n".join(f"{job.section}: {job.name}" for job in jobs))
        return
    if arguments.gpu:
        xpml.set_backend("cupy")  # Fails at once, with the reason, if there is no GPU.
        xpml.set_backend(None)
    xpml.show_config()
    if arguments.tiny or (is_emulated and arguments.gpu):
        print("\nThis is a rehearsal: its times mean nothing.")
    print(f"\n{as_header()}", flush=True)
    outcomes = []
    for job in jobs:
        outcomes.append(outcome := measure(job, setting))
        print(table_row(outcome, with_floor=not is_partial), flush=True)
        if arguments.publish:
            publish(outcome)
    if crossover := crossover_table(outcomes, setting):
        print(f'\nThe crossover for backend="auto":\n\n{crossover}')
    if arguments.publish:
        sum_up()


if __name__ == "__main__":
    main()
