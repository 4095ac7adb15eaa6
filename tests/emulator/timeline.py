"""The current device and stream, and which work is known to have finished before which.

The emulator runs each operation as soon as it is queued. To tell whether a GPU would keep that
order, each stream numbers its operations and holds a vector clock. For every stream, the clock
says how many of its operations must finish before this stream's next one starts.
"""

import threading
import weakref

DEVICE_COUNT = 2


class Clock(dict):
    """How many operations have finished by some point, for each queue."""

    def count(self, queue):
        return max(self.get(queue, 0), queue.awaited)

    def absorb(self, other):
        self.update({queue: n for queue, n in other.copy().items() if n > self.count(queue)})

    def covers(self, other):
        return all(self.count(queue) >= n for queue, n in other.items())


class Queue:
    """The work of one stream on one device."""

    def __init__(self, device_id, blocking=True):
        self.device_id = device_id
        self.blocking = blocking
        self.clock = Clock()
        self.awaited = 0  # the work that the host has waited for precedes everything to come
        self.freed = []  # for each freed allocation of this stream, the other streams' uses of it
        _queues.add(self)
        if blocking:
            _blocking_queues.add(self)

    def catch_up(self):
        """Absorb the implicit order between the default stream and the blocking ones."""
        if len(_blocking_queues) == DEVICE_COUNT:
            return
        default = default_queues[self.device_id]
        if self is default:
            for other in list(_blocking_queues):
                if other.device_id == self.device_id and other is not self:
                    self.clock.absorb(other.clock)
        elif self.blocking:
            self.clock.absorb(default.clock)

    def enqueue(self):
        """Add an operation, and return its number."""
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
_blocking_queues = weakref.WeakSet()
default_queues = [Queue(device_id) for device_id in range(DEVICE_COUNT)]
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
        for queue, count in clock.copy().items():
            queue.awaited = max(count, queue.awaited)
