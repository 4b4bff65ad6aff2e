import os
import signal
import threading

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
def test_a_wait_lets_threads_run_and_answers_ctrl_c(name, wait):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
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
    signal.signal(signal.SIGINT, previous)
