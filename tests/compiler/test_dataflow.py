import threading
import time

import pytest

from kestrelc.runtime.evaluation.dataflow import WINDOW, Dataflow, Task


def test_independent_tasks_run_at_once():
    meeting = threading.Barrier(2, timeout=10)
    with Dataflow(2, lambda among: None) as flow:
        tasks = [flow.issue(meeting.wait) for _ in range(2)]
    assert {task.value for task in tasks} == {0, 1}


def test_an_operand_is_not_used_up_while_another_task_reads_it():
    def read_slowly(box):
        time.sleep(0.05)
        return box[0]

    with Dataflow(3, lambda among: None) as flow:
        box = flow.issue(lambda: ["kept"])
        reader = flow.issue(read_slowly, box)
        flow.issue(list.clear, box, consumes=True)
    assert (reader.value, box.value) == ("kept", [])


@pytest.mark.parametrize(("weight", "expected"), [(8, 1), (1, 3)])
def test_a_heavy_task_has_the_cores_beside_light_ones(weight, expected):
    opened, told = threading.Event(), threading.local()
    with Dataflow(2, lambda among: setattr(told, "among", among)) as flow:
        gate = flow.issue(opened.wait)
        first = flow.issue(lambda _: told.among, gate, weight=weight)
        for _ in range(2):
            flow.issue(str, gate)
        opened.set()
    assert first.value == expected


def test_issuing_stays_within_the_window():
    finished, ahead = [], []
    with Dataflow(2, lambda among: None) as flow:
        task = Task(value=0)
        for issued in range(1, 5 * WINDOW):
            task = flow.issue(lambda n: finished.append(time.sleep(2e-4)) or n + 1, task)
            ahead.append(issued - len(finished))
    assert task.value == 5 * WINDOW - 1
    assert 1 < max(ahead) <= WINDOW


@pytest.mark.parametrize("workers", [1, 2])
def test_a_failure_reaches_the_caller_and_leaves_no_thread(workers):
    before = threading.active_count()
    with pytest.raises(ZeroDivisionError), Dataflow(workers, lambda among: None) as flow:
        flow.issue(str, flow.issue(lambda: 1 / 0))
    assert threading.active_count() == before
