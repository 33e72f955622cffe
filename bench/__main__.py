"""Run the benchmark: `python -m bench [--quick] [--gpu] [--publish] [JOB ...]`."""

import argparse
import warnings

import xpml
from bench.harness import Setting, measure
from bench.jobs import ALL
from bench.publish import draw_chart, publish
from bench.report import HEADER, table_row


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("words", nargs="*", metavar="JOB", help="only jobs whose name has this")
    parser.add_argument("--quick", action="store_true", help="a tenth of the rows, fewer repeats")
    parser.add_argument("--gpu", action="store_true", help="the GPU jobs instead of the CPU jobs")
    parser.add_argument("--list", action="store_true", help="only name the jobs")
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    parser.add_argument(
        "--publish", action="store_true", help="put the rows in docs/performance.md"
    )
    arguments = parser.parse_args()
    jobs = [
        job
        for job in ALL
        if job.on_gpu == arguments.gpu
        and any(word in f"{job.section}: {job.name}" for word in arguments.words or [""])
    ]
    if not jobs:
        parser.error("no job has such a name; see --list")
    if arguments.publish and (arguments.quick or arguments.alone):
        parser.error("only full runs with their peers are published")
    if arguments.list:
        print("\n".join(f"{job.section}: {job.name}" for job in jobs))
        return
    if arguments.gpu:
        xpml.set_backend("cupy")  # Fails at once, with the reason, if there is no GPU.
        xpml.set_backend(None)
    xpml.show_config()
    print(f"\n{HEADER}", flush=True)
    warnings.simplefilter("ignore")  # Peers warn at the loose tolerances that they are offered.
    for job in jobs:
        setting = Setting(arguments.quick, arguments.gpu, arguments.alone)
        outcome = measure(job, setting)
        print(table_row(outcome, with_floor=not arguments.quick), flush=True)
        if arguments.publish:
            publish(outcome)
    if arguments.publish:
        draw_chart()


if __name__ == "__main__":
    main()
