import multiprocessing
import os
import re
import signal
import subprocess
import sys
import threading

import hipshare
import numpy as np
import pytest
from support import PATIENCE, ROOT, awaited, eventually, on_gpu, ps, read, run_python


def stall(pipe, queue):
    item = queue.get(timeout=PATIENCE)
    pipe.send((read(item.message["image"]).tolist(), item.attempts))
    pipe.recv()


@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_an_item_goes_from_worker_to_worker_until_it_is_set_aside(name, start, method, capfd):
    if method == "fork" and on_gpu():
        pytest.skip("a forked child cannot use a GPU")
    with hipshare.Queue(name, 1, max_attempts=2) as queue:
        queue.put({"image": np.arange(3)})
        for attempts in (1, 2):
            worker = start(stall, queue, method=method)
            assert worker.receive() == ([0, 1, 2], attempts)
            assert queue.depth() == (0, 1, 0)
            worker.kill()
        queue.join(timeout=PATIENCE)
        assert queue.depth() == hipshare.Depth(waiting=0, in_progress=0, set_aside=1)
        eventually(lambda: f'item 0 of the queue "{name}" has been set aside' in capfd.readouterr().err)
        with queue.get_set_aside(timeout=0) as item:
            assert (read(item.message["image"]).tolist(), item.attempts) == ([0, 1, 2], 2)
        assert queue.depth() == (0, 0, 0)


def test_a_failure_a_drop_and_giving_back_each_count_as_an_attempt(name):
    with hipshare.Queue(name, max_attempts=10) as queue:
        queue.put("job")
        with pytest.raises(KeyError), queue.get():
            raise KeyError
        assert queue.get().attempts == 2
        with queue.get() as item:
            item.give_back()
        with pytest.raises(ValueError, match="given back"):
            item.done()
        with queue.get() as item:
            item.done()
        with pytest.raises(ValueError, match="is done"):
            item.give_back()
        assert (item.message, item.attempts, queue.depth()) == ("job", 4, (0, 0, 0))


@pytest.mark.parametrize("ending", ["pass", "os._exit(0)", "queue.close()"])
def test_what_the_only_process_has_put_outlives_it(name, ending):
    put = "queue = hipshare.Queue(sys.argv[1], 5); queue.put([numpy.arange(3), 'x' * 9000])"
    run_python("-c", f"import hipshare, numpy, os, sys; {put}; {ending}", name)
    with hipshare.Queue(name) as queue, queue.get(timeout=0) as item:
        assert (read(item.message[0]).tolist(), item.message[1], queue.capacity) == ([0, 1, 2], "x" * 9000, 5)


def square(queue):
    with queue.get(timeout=PATIENCE) as item:
        return item.message**2


def test_a_pools_tasks_can_be_given_the_queue(name):
    with hipshare.Queue(name, 300) as queue, multiprocessing.get_context("spawn").Pool(2) as workers:
        for number in range(300):
            queue.put(number)
        assert sorted(workers.map(square, [queue] * 300, 1)) == [number**2 for number in range(300)]


def test_ctrl_c_and_closing_end_a_wait_and_lose_nothing(name, ctrl_c):
    with hipshare.Queue(name, 1) as queue:
        for call in (queue.get, lambda: (queue.put(1), queue.put(2))):
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            with pytest.raises(KeyboardInterrupt):
                call()
        threading.Timer(0.2, queue.close).start()
        assert [(item.message, item.attempts, item.done()) for item in queue] == [(1, 1, None)]
        with pytest.raises(EOFError, match="closed"):
            queue.put(3)


def test_bad_settings_are_refused(name):
    for settings in [{"capacity": 0}, {"capacity": -1}, {"max_attempts": 0}, {"max_attempts": 2**40}]:
        with pytest.raises(ValueError, match=next(iter(settings))):
            hipshare.Queue(name, **settings)


def test_ps_shows_the_depth_and_whom_a_full_queue_waits_for(name, start):
    with hipshare.Queue(name, 2) as queue:
        for _ in range(2):
            queue.put({"image": np.zeros(64, "int32")})
        worker = start(stall, queue)
        worker.receive()
        putter = threading.Thread(target=queue.put, args=(None,))
        putter.start()
        eventually(lambda: awaited("queue_room", name) == [worker.process.pid])
        [listed] = [listed for listed in ps()["queues"] if listed["name"] == name]
        members = {
            member["pid"]: (member["taken"], member["kept"]["bytes"]) for member in listed.pop("members")
        }
        assert members == {os.getpid(): (0, 512), worker.process.pid: (1, 0)}
        counts = {"capacity": 2, "max_attempts": 3, "put": 2, "waiting": 1, "in_progress": 1, "set_aside": 0}
        assert listed == {"name": name, **counts}
        text = subprocess.run(["hipshare", "ps"], capture_output=True, check=True, text=True).stdout
        assert re.search(rf"{name} +2 +2 of 2 +1 +0 .*{worker.process.pid} \S+ has 1", text)
        worker.kill()
        for _ in range(3):
            queue.get(timeout=PATIENCE).done()
        putter.join()


def test_the_camera_pipeline_goes_on_whichever_process_is_killed():
    pytest.importorskip("torch")
    command = [sys.executable, ROOT / "examples/python/camera_pipeline.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as example:
        watchdog = threading.Timer(5 * PATIENCE, example.terminate)
        watchdog.start()
        seen = []

        def expect(pattern):
            for line in example.stdout:
                seen.append(line)
                if found := re.match(pattern, line):
                    return found
            raise AssertionError(f"no {pattern} after {''.join(seen[-30:])}")

        def expect_work_of_all():
            camera, *detectors, viewer = pids
            for detector in detectors:
                expect(f"viewer {viewer}: detector {detector} found .* from camera {camera},")

        try:
            pids = [expect(r"started \w+ as (\d+)")[1] for _ in range(4)]
            expect_work_of_all()
            for place in range(4):
                os.kill(int(pids[place]), signal.SIGKILL)
                pids[place] = expect(r"started \w+ as (\d+)")[1]
                expect_work_of_all()
        finally:
            watchdog.cancel()
            example.terminate()
    output = "".join(seen)
    assert f"the camera is back, as {pids[0]}" in output
    assert output.count("started") == 8 and "Traceback" not in output
