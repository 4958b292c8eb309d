from threading import Event

from gui.controllers.lanes import ReconstructionLanes
from gui.controllers.threads import MainThreadDispatcher, WorkerThread
from tests.support.gui_actions import wait_until


def test_result_that_was_overtaken_is_dropped(qapp):
    dispatcher, shown, release = MainThreadDispatcher(), [], Event()
    threads = [WorkerThread(name, dispatcher, shown.append) for name in ("first", "second")]
    lanes = ReconstructionLanes(threads, dispatcher)

    def submit_task(name, is_slow=False):
        def run_task(lane_index):
            assert not is_slow or release.wait(60)
            return lambda: shown.append(name)

        lanes.submit_task(run_task, use_all_lanes=True)
        assert lanes.task_started.wait(60)

    try:
        submit_task("first")
        wait_until(lambda: shown)
        submit_task("slow", is_slow=True)
        submit_task("fast")
        wait_until(lambda: "fast" in shown)
    finally:
        release.set()
        for thread in threads:
            thread.close()
    qapp.processEvents()
    assert shown == ["first", "fast"]
