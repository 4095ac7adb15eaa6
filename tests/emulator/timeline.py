"""The current device and stream, and which work is known to have finished before which.

All work really runs at once. To tell whether a GPU would keep the same order, each stream counts
its work, and holds a vector clock: for each stream, how much of that one's work precedes its own.
"""

import threading
import weakref

DEVICE_COUNT = 2


class Clock(dict):
    """How many pieces of work have finished, by queue."""

    def absorb(self, other):
        for queue, count in other.copy().items():
            self[queue] = max(count, self.get(queue, 0))

    def covers(self, other):
        return all(self.get(queue, 0) >= count for queue, count in other.items())


class Queue:
    """The work of one stream on one device."""

    def __init__(self, device_id, blocking=True):
        self.device_id = device_id
        self.blocking = blocking
        self.clock = Clock()
        self.freed = []  # for each freed allocation of this stream, the other streams' uses of it
        _queues.add(self)

    def catch_up(self):
        """Absorb what the host has waited for, and the default stream's implicit order."""
        self.clock.absorb(host_clock)
        default = default_queues[self.device_id]
        if self is default:
            for other in queues_of(self.device_id):
                if other.blocking:
                    self.clock.absorb(other.clock)
        elif self.blocking:
            self.clock.absorb(default.clock)

    def enqueue(self):
        """Add a piece of work, and return its number."""
        self.catch_up()
        self.clock[self] = self.clock.get(self, 0) + 1
        return self.clock[self]


class _Current(threading.local):
    def __init__(self):
        self.device_id = 0
        self.streams = {}  # by device; a missing one is the default stream
        self.entered_devices = []
        self.entered_streams = []


_queues = weakref.WeakSet()
default_queues = [Queue(device_id) for device_id in range(DEVICE_COUNT)]
host_clock = Clock()
current = _Current()


def queues_of(device_id):
    """List a device's queues."""
    return [queue for queue in list(_queues) if queue.device_id == device_id]


def current_queue(device_id):
    """Return the queue of this thread's stream on a device."""
    stream = current.streams.get(device_id)
    return (stream and stream._own_queue) or default_queues[device_id]


def wait_for(*clocks):
    """Block the host until the clocks' work has finished."""
    for clock in clocks:
        host_clock.absorb(clock)
