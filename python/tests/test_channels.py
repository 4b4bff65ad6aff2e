import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import hipshare
import numpy as np
import pytest
from support import PATIENCE, numbers, read


def subscribe(pipe, name):
    with hipshare.Receiver(name, timeout=PATIENCE) as receiver:
        pipe.send([(read(frame.tensor).tolist(), frame.missed, frame.tensor.readonly) for frame in receiver])


def test_every_subscriber_gets_every_frame_until_the_sender_closes(name, start):
    peers = [start(subscribe, name) for _ in range(2)]
    with hipshare.Sender(name, capacity=2) as sender:
        sender.wait_for_subscribers(2, timeout=PATIENCE)
        for value in range(40):
            sender.send(hipshare.share(np.full(2, value)), timeout=PATIENCE)
        sender.flush(timeout=PATIENCE)
    for peer in peers:
        assert peer.receive() == [([value, value], 0, True) for value in range(40)]


def test_a_full_channel_waits_or_drops_the_oldest(name):
    with hipshare.Sender(name, 1) as sender, hipshare.Receiver(name):
        sender.send(numbers(1))
        with pytest.raises(TimeoutError):
            sender.send(numbers(1), timeout=0.01)
    with hipshare.Sender(name, 2, when_full="drop_oldest") as sender, hipshare.Receiver(name) as receiver:
        sent = [sender.send(numbers(count)) for count in range(1, 6)]
        frame = receiver.receive()
        assert (frame.number, frame.missed, frame.tensor.shape) == (sent[3], 3, (4,))
    with pytest.raises(ValueError, match="closed"):
        sender.send(numbers(1))
    with pytest.raises(ValueError, match="drop_oldest"):
        hipshare.Sender(name, when_full="drop")


def stall(pipe, name):
    with hipshare.Receiver(name, timeout=PATIENCE):
        pipe.recv()


def test_a_killed_subscriber_does_not_stall_the_sender(name, start):
    peer = start(stall, name)
    with hipshare.Sender(name, 1) as sender:
        sender.wait_for_subscribers(timeout=PATIENCE)
        first = sender.send(numbers(1))
        peer.kill()
        assert [sender.send(numbers(1), timeout=PATIENCE) for _ in range(2)] == [first + 1, first + 2]


def offer(pipe, name):
    with hipshare.Sender(name):
        pipe.recv()


def test_a_killed_sender_ends_the_wait(name, start):
    peer = start(offer, name)
    receiver = hipshare.Receiver(name, timeout=PATIENCE)
    peer.kill()
    with pytest.raises(hipshare.PeerExitedError):
        receiver.receive(timeout=PATIENCE)


@pytest.mark.parametrize("wait", ["receive", "attach", "wait_for_subscribers"])
def test_a_wait_lets_threads_run_and_answers_ctrl_c(name, wait, ctrl_c):
    with hipshare.Sender(name) as sender, hipshare.Receiver(name) as receiver:
        waits = {
            "receive": receiver.receive,
            "attach": lambda: hipshare.attach(name + "-absent", timeout=None),
            "wait_for_subscribers": lambda: sender.wait_for_subscribers(2),
        }
        # The timer's thread needs the GIL to send the signal.
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            waits[wait]()
        sender.send(numbers(2))
        assert read(receiver.receive().tensor).tolist() == [0, 1]


class Alarm(Exception):
    pass


@pytest.fixture
def alarm():
    """Makes a signal whose handler raises come after so many seconds."""

    def handle(*_):
        raise Alarm

    previous = signal.signal(signal.SIGALRM, handle)
    yield lambda seconds: signal.setitimer(signal.ITIMER_REAL, seconds)
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, previous)


@pytest.mark.parametrize("call", ["receive", "send"])
def test_a_call_that_is_satisfied_just_after_a_signal_has_not_happened(name, alarm, call):
    with hipshare.Sender(name, 1) as sender, hipshare.Receiver(name) as receiver:
        frame, numbers_seen = numbers(1), []
        calls = [lambda: numbers_seen.append(receiver.receive().number), lambda: sender.send(frame)]
        waiting, satisfying = calls if call == "receive" else calls[::-1]
        if call == "send":
            sender.send(frame)

        def satisfy():
            time.sleep(0.2)
            alarm(1e-6)
            time.sleep(0.005)
            satisfying()

        for _ in range(5):
            helper = threading.Thread(target=satisfy)
            with pytest.raises(Alarm):
                helper.start()
                waiting()
            helper.join()
            waiting()
        sender.close()
        numbers_seen += [frame.number for frame in receiver]
    assert numbers_seen == list(range(5 if call == "receive" else 6))


def test_one_threads_wait_holds_up_no_other(name):
    with (
        ThreadPoolExecutor() as threads,
        hipshare.Sender(name) as sender,
        hipshare.Receiver(name) as receiver,
    ):
        waits = [threads.submit(sender.wait_for_subscribers, 2), threads.submit(receiver.receive)]
        time.sleep(0.1)
        with pytest.raises(TimeoutError):
            receiver.receive(timeout=0)
        assert sender.send(numbers(1)) == waits[1].result(PATIENCE).number
        sender.close()
        assert "closed" in str(waits[0].exception(PATIENCE))
