"""How the tasks of a divided stage share this machine's workers."""

import threading

from seqbatch.execution.local import Threads
from seqbatch.execution.progress import Progress
from seqbatch.execution.workers import Division


def run_divided(task, tasks, workers):
    threads = Threads(2 * 10**9, workers, Progress(quiet=True))
    return threads.run("Packing", task, range(tasks), [1] * tasks, division=Division(workers))


def test_while_there_is_a_task_for_each_worker_each_has_one_subtask_out():
    all_done = threading.Barrier(3, timeout=60)

    def task(_, context):
        handed_out = []

        def subtasks():
            for number in range(5):
                handed_out.append(number)
                yield number

        results = [(result, len(handed_out)) for result in context.map(str, subtasks())]
        all_done.wait()
        return results

    one_at_a_time = [(str(number), number + 1) for number in range(5)]
    assert run_divided(task, tasks=3, workers=3) == [one_at_a_time] * 3


def test_a_lone_task_has_every_worker():
    side_by_side = threading.Barrier(3, timeout=60)

    def task(_, context):
        return sorted(context.map(lambda _: side_by_side.wait(), range(3)))

    assert run_divided(task, tasks=1, workers=3) == [[0, 1, 2]]
