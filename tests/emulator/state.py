"""What the emulated GPU is doing, for the emulator's parts and for tests to inspect."""

import threading
from collections import Counter


class Thread(threading.local):
    device = None  # Until the thread has a context.
    allocator = None


class State:
    def __init__(self):
        self.n_devices = 0
        self.total_bytes = 16 << 30
        self.used_bytes = 0
        self.peak_bytes = 0
        self.peak_is_pooled = False  # Pools keep freed memory, up to the peak, until emptied.
        self.pool_limit = 0
        self.contexts = set()  # The devices that have been made current.
        self.breaks_captures = False  # As another thread's wait for the whole device does.
        self.thread = Thread()
        self.reverse = False  # Run blocks, warps and lanes last to first.
        self.waits = 0  # Times that the host waited for the device.
        self.downloaded_bytes = 0
        self.launches = Counter()
        self.sources = set()
        self._local = threading.local()

    @property
    def recording(self):
        """The steps of the graph that this thread is capturing, or None."""
        return getattr(self._local, "recording", None)

    @recording.setter
    def recording(self, steps):
        self._local.recording = steps

    def set_device(self, index):
        self.contexts.add(index)
        self.thread.device = index

    def run(self, step):
        if self.recording is None:
            step()
        else:
            self.recording.append(step)

    def refuse_in_capture(self, what):
        if self.recording is not None:
            raise RuntimeError(f"{what} is not allowed while a graph is captured")

    def wait(self, n_bytes=0):
        self.refuse_in_capture("Waiting for the device")
        self.waits += 1
        self.downloaded_bytes += n_bytes


state = State()
