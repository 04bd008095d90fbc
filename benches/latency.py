"""How soon a small file is committed, beside Spark."""

import time

import inputs
from arrivals import delays, local_log
from bench import OURS, Bench, Result
from comparison import Contender, ours, with_spark
from measure import Usage, running
from tables import expect_rows


def latency(bench: Bench) -> list[Result]:
    """From the arrival of a file of 100 trips to its commit, and the memory held when idle afterwards."""
    # The first files wait for the start, and warm the JVM up.
    warm_up, timed = bench.scaled(10, least=2), bench.scaled(50, least=5)
    trips = inputs.trips(bench.cache, 100 * (warm_up + timed), warm_up + timed)
    files = [path.read_bytes() for path in sorted(trips.folder.iterdir())]

    def watch(name: str, contender: Contender) -> Result:
        with bench.scratch() as folder:
            source, table = folder / "in", folder / "table"
            source.mkdir()
            log = local_log(table)
            with running(contender(str(source), str(table), folder), {"TMPDIR": str(folder)}) as process:
                waits = delays(process, source, files, log.has)[warm_up:]
                time.sleep(2)
                idle = process.rss_with_children()
            expect_rows([table], trips.rows)
        return Result(name, [Usage(wait, idle) for wait in waits], f"worst {max(waits) * 1000:.0f} ms")

    contenders = with_spark({OURS: ours(bench, "append", trigger="asap")}, "latency")
    return [watch(name, contender) for name, contender in contenders.items()]
