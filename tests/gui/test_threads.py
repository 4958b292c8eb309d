from threading import Event

from gui.controllers.threads import MainThreadDispatcher, WorkerThread
from tests.support.gui_actions import wait_until


def test_a_key_keeps_only_the_newest_and_nothing_else_is_dropped(qapp):
    received, gate = [], Event()
    worker = WorkerThread(
        "test", MainThreadDispatcher(), lambda error: received.append(type(error))
    )
    worker.submit_task(gate.wait)
    for number in range(3):
        worker.submit_task(lambda number=number: number, received.append, key="frame")
        worker.submit_task(lambda: "file", received.append)
    worker.submit_task(lambda: 1 / 0)
    gate.set()
    worker.close()
    wait_until(lambda: ZeroDivisionError in received)
    assert received == ["file", "file", 2, "file", ZeroDivisionError]
