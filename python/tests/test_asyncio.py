"""CANCELLED_WAITS=100000 gives the full length of the test of cancelling."""

import asyncio
import os
import random
import select
import signal
import threading
import time

import hipshare
import numpy as np
import pytest
from support import PATIENCE, arrays, need_gpu, numbers, read


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, 5 * PATIENCE))


def send_until_told(pipe, name):
    """Numbered frames, and as many items, at an uneven pace."""
    with hipshare.Sender(name) as sender, hipshare.Queue(name) as queue:
        sender.wait_for_subscribers(timeout=PATIENCE)
        count = 0
        while not pipe.poll():
            message = (np.full(3, count), count)
            sender.send(message, timeout=PATIENCE)
            queue.put(message, timeout=PATIENCE)
            time.sleep(random.random() / 1000)
            count += 1
        queue.put(None)
        pipe.send(count)


def test_cancelled_waits_lose_no_frame_and_no_item(name, start):
    goal, cancelled = int(os.environ.get("CANCELLED_WAITS", "5000")), {"frames": 0, "items": 0}

    async def impatiently(kind, call):
        """Cancels the call at any of its steps until one has returned."""
        while True:
            task = asyncio.ensure_future(call())
            for _ in range(random.randrange(6)):
                await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task])
            if not task.cancelled():
                return task.result()
            cancelled[kind] += 1
            if cancelled[kind] == goal == min(cancelled.values()):
                peer.pipe.send("enough")

    def checked(message):
        assert read(message[0]).tolist() == [message[1]] * 3
        return message[1]

    async def frames():
        receiver, got = await hipshare.Receiver.subscribe_async(name, timeout=PATIENCE), []
        with pytest.raises(EOFError):
            while True:
                got.append(checked((await impatiently("frames", receiver.receive_async)).message))
        return got

    async def items():
        queue, got = hipshare.Queue(name), []
        while True:
            with await impatiently("items", queue.get_async) as item:
                assert item.attempts == 1
                if item.message is None:
                    return got
                got.append(checked(item.message))

    async def both():
        return await asyncio.gather(frames(), items())

    peer = start(send_until_told, name)
    got = run(both())
    assert got == [list(range(peer.receive()))] * 2
    print(cancelled, len(got[0]))


def test_waiting_sends_go_in_order_with_no_thread_and_a_cancelled_one_is_not_sent(name):
    async def main():
        async with hipshare.Sender(name, 1) as sender, hipshare.Receiver(name) as receiver:
            await sender.wait_for_subscribers_async()
            sends = [asyncio.ensure_future(sender.send_async(number)) for number in range(2000)]
            await asyncio.sleep(0.05)
            assert threading.active_count() == threads and len(os.listdir("/proc/self/fd")) < descriptors + 50
            for send in sends[1::2]:
                send.cancel()
            with pytest.raises(TimeoutError, match="full channel"):
                await sender.send_async("late", timeout=0.01)
            with pytest.raises(TimeoutError, match="last frames"):
                await sender.flush_async(timeout=0.01)
            frames = await asyncio.gather(*(receiver.receive_async() for _ in range(1000)))
            assert [frame.message for frame in frames] == list(range(0, 2000, 2))
            assert await asyncio.gather(*sends[::2]) == list(range(1000))
            await sender.flush_async()
            with pytest.raises(TimeoutError, match="a frame"):
                await receiver.receive_async(timeout=0)
            with pytest.raises(ValueError, match="timeout"):
                await receiver.receive_async(timeout=-1)

    numbers(1)
    threads, descriptors = threading.active_count(), len(os.listdir("/proc/self/fd"))
    run(main())


def test_a_task_that_will_not_wait_gets_what_is_there_though_another_is_ahead(name):
    async def main():
        async with hipshare.Queue(name) as queue:
            ahead = asyncio.ensure_future(queue.get_async())
            await asyncio.sleep(0.01)
            queue.put(0), queue.put(1)
            items = [await queue.get_async(timeout=0), await ahead]
            assert sorted((item.message, item.done()) for item in items) == [(0, None), (1, None)]

    run(main())


def test_closing_ends_each_kind_of_wait(name):
    async def collect(end):
        return [it async for it in end]

    async def main():
        sender, queue, full = (
            hipshare.Sender(name, 1),
            hipshare.Queue(name),
            hipshare.Queue(f"{name} full", 1),
        )
        behind, current, closing = (hipshare.Receiver(name) for _ in range(3))
        await sender.send_async(1)
        await full.put_async(1)
        closing.receive()
        calls = [
            closing.receive_async(),
            sender.send_async(2),
            full.put_async(2),
            collect(current),
            collect(queue),
        ]
        outcomes = asyncio.gather(*calls, return_exceptions=True)
        for end in (closing, sender, full, queue):
            await asyncio.sleep(0.02)
            end.close()
        *errors, frames, items = await outcomes
        assert [type(error) for error in errors] == [ValueError, ValueError, EOFError]
        assert (len(frames), items, behind.receive().message) == (1, [], 1)
        hipshare.Queue(full.name).get().done()

    run(main())


def serve_and_send(pipe, name):
    with hipshare.Sender(name) as sender, hipshare.Queue(name) as queue:
        kept = []
        while True:
            pipe.send("ready")
            if pipe.recv() == "take":
                kept.append(queue.get())
            kept.append(hipshare.publish(name, {"w": numbers(3)}))
            sender.send(len(kept))


def test_a_death_ends_a_wait_and_gives_an_item_to_one(name, start):
    async def main():
        async with hipshare.Queue(name) as queue:
            receiver = await hipshare.Receiver.subscribe_async(name, timeout=PATIENCE)
            await queue.put_async("job")
            peer.receive()
            peer.ask("take")
            await receiver.receive_async()
            asyncio.get_running_loop().call_later(0.05, peer.kill)
            error, item = await asyncio.gather(
                receiver.receive_async(), queue.get_async(), return_exceptions=True
            )
            assert isinstance(error, hipshare.PeerExitedError) and (item.message, item.attempts) == ("job", 2)
            asyncio.get_running_loop().call_later(0.05, item.done)
            await queue.join_async()

    peer = start(serve_and_send, name)
    run(main())


def stop(pid):
    os.kill(pid, signal.SIGSTOP)
    os.waitpid(pid, os.WUNTRACED)


def test_attaching_waits_for_a_name_a_stopped_holder_and_a_newer_version(name, start):
    async def main():
        for absent in (hipshare.attach_async, hipshare.Receiver.subscribe_async):
            with pytest.raises(hipshare.NotFoundError):
                await absent(name, timeout=0.02)
        attaching = asyncio.ensure_future(hipshare.attach_async(name, timeout=None))
        await asyncio.sleep(0.02)
        peer = start(serve_and_send, name)
        peer.receive()
        peer.ask()
        stop(peer.process.pid)
        # Only a loop that still runs can continue it.
        asyncio.get_running_loop().call_later(0.2, os.kill, peer.process.pid, signal.SIGCONT)
        first = await attaching
        asyncio.get_running_loop().call_later(0.05, peer.ask)
        assert (read(first["w"]).tolist(), (await first.wait_for_newer_async()).version) == ([0, 1, 2], 2)

    run(main())


def test_a_subscriber_rides_out_restarts(name, start):
    async def main():
        peer = start(serve_and_send, name)
        receiver, got = await hipshare.Receiver.subscribe_async(name, timeout=PATIENCE, reconnect=True), []
        for _ in range(3):
            peer.receive()
            with pytest.raises(TimeoutError):
                await receiver.receive_async(timeout=0.5)
            peer.ask(), peer.ask()
            peer.kill()
            frames = [await receiver.receive_async() for _ in range(2)]
            got.append([(frame.message, frame.restarted) for frame in frames])
            peer = start(serve_and_send, name)
        assert got == [[(1, restarted), (2, False)] for restarted in (False, True, True)]

    run(main())


def test_any_event_loop_can_select_a_receiver(name):
    with hipshare.Sender(name) as sender, hipshare.Receiver(name) as receiver:
        for count in (1, 3):
            assert select.select([receiver], [], [], 0.05)[0] == []
            for number in range(count):
                sender.send(number)
            for number in range(count):
                assert select.select([receiver], [], [], 0)[0] == [receiver]
                assert receiver.receive(timeout=0).message == number


def test_the_loop_runs_while_a_send_waits_for_the_gpu(name):
    need_gpu()
    cupy = arrays()
    stall = cupy.RawKernel(
        'extern "C" __global__ void stall(volatile int* gate) { while (!*gate) {} }', "stall"
    )
    gate = cupy.cuda.alloc_pinned_memory(4)
    is_open = np.frombuffer(gate, "int32", 1)

    async def main():
        with hipshare.Sender(name) as sender, hipshare.Receiver(name) as receiver:
            for is_stalled in (False, True):
                is_open[0] = not is_stalled
                kept, dropped = cupy.full(1000, 7), cupy.full(1000, 8)
                stall((1,), (1,), (np.uint64(gate.ptr),))
                sends = [asyncio.ensure_future(sender.send_async([array])) for array in (dropped, kept)]
                await asyncio.sleep(0.1)
                assert all(send.done() != is_stalled for send in sends)
                sends[0].cancel()
                await asyncio.sleep(0.01)
                is_open[0] = 1
                await sends[1]
            assert [read(receiver.receive().message[0])[-1] for _ in range(3)] == [8, 7, 7]

    try:
        run(main())
    finally:
        is_open[0] = 1
