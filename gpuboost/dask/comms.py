"""Passes letters between the workers of a fit, through the servers that Dask's workers have."""

import asyncio
import pickle
import threading
from collections.abc import Sequence
from concurrent.futures import Future, wait
from typing import Any

from distributed import Worker
from distributed.protocol import to_serialize

_PING_SECONDS = 1.0
_mailboxes: dict[tuple[str, str], "Mailbox"] = {}  # By fit and worker; workers may share a process.


class WorkerLost(RuntimeError):
    """A fit ended without a model, because one of its workers died or stopped answering."""


def lost(address: str, how: str) -> WorkerLost:
    return WorkerLost(
        f"Worker {address} {how} during the fit, so there is no model. If the fit had a "
        "TrainingCheckPoint, pass its last file as xgb_model to go on from there."
    )


class Mailbox:
    """The letters that have reached one worker, by step and sender."""

    def __init__(self) -> None:
        self.letters: dict[tuple[int, int], bytes] = {}
        self.failure: WorkerLost | None = None
        self.changed = threading.Condition()

    def fail(self, failure: WorkerLost) -> None:
        with self.changed:
            self.failure = self.failure or failure
            self.changed.notify()


def _receive(to: str, fit: str, step: int = 0, sender: int = 0, letter: Any = None) -> bool:
    """Store a letter, if there is one. Return whether this worker is still in the fit."""
    mailbox = _mailboxes.get((fit, to))
    if mailbox is not None and letter is not None:
        with mailbox.changed:
            mailbox.letters[step, sender] = letter
            mailbox.changed.notify()
    return mailbox is not None


def open_mailbox(fit: str, dask_worker: Worker) -> None:
    dask_worker.handlers["gpuboost_post"] = _receive
    _mailboxes[fit, dask_worker.address] = Mailbox()


def close_mailbox(fit: str, dask_worker: Worker) -> None:
    """Take a worker out of a fit. If it is still at work, it stops at its next exchange."""
    if mailbox := _mailboxes.pop((fit, dask_worker.address), None):
        mailbox.fail(WorkerLost("The fit was called off."))


class Post:
    """One worker's end of a fit's exchanges. Each worker watches the next, so a loss goes round."""

    def __init__(self, worker: Worker, fit: str, addresses: Sequence[str], timeout: float) -> None:
        self.rank, self.size = addresses.index(worker.address), len(addresses)
        self._worker, self._fit, self._addresses, self._timeout = worker, fit, addresses, timeout
        if (fit, worker.address) not in _mailboxes:
            raise lost(worker.address, "was restarted")
        self._mailbox = _mailboxes[fit, worker.address]
        self._step = 0
        self._sending: list[Future[None]] = []
        self._watching = self._start(self._watch(addresses[(self.rank + 1) % self.size]))

    def _start(self, work: Any) -> Future[None]:
        return asyncio.run_coroutine_threadsafe(work, self._worker.loop.asyncio_loop)

    async def _call(self, address: str, timeout: float | None, **letter: Any) -> None:
        call = self._worker.rpc(address).gpuboost_post(to=address, fit=self._fit, **letter)
        try:
            if not await asyncio.wait_for(call, timeout):
                self._mailbox.fail(lost(address, "left"))
        except TimeoutError:
            self._mailbox.fail(lost(address, f"did not answer for {timeout:g} s"))
        except Exception as error:
            self._mailbox.fail(lost(address, f"could not be reached ({error})"))

    async def _watch(self, address: str) -> None:
        while self.size > 1 and self._mailbox.failure is None:
            await self._call(address, self._timeout)
            await asyncio.sleep(_PING_SECONDS)

    def check(self) -> None:
        """Raise if the fit cannot go on."""
        if self._mailbox.failure is not None:
            raise WorkerLost(*self._mailbox.failure.args)

    def exchange(self, purpose: str, items: Sequence[Any]) -> list[Any]:
        """Send items[r] to worker r. Return what each worker sent here, in rank order."""
        self.check()
        self._step += 1
        peers = [rank for rank in range(self.size) if rank != self.rank]
        self._sending = [each for each in self._sending if not each.done()]
        pickles: dict[int, bytes] = {}
        for peer in peers:
            item = items[peer]
            if id(item) not in pickles:
                pickles[id(item)] = pickle.dumps((purpose, item), pickle.HIGHEST_PROTOCOL)
            letter = to_serialize(pickles[id(item)])
            address = self._addresses[peer]
            call = self._call(address, None, step=self._step, sender=self.rank, letter=letter)
            self._sending.append(self._start(call))

        mailbox, received = self._mailbox, list(items)
        with mailbox.changed:
            while any((self._step, peer) not in mailbox.letters for peer in peers):
                self.check()
                mailbox.changed.wait()
            letters = {peer: mailbox.letters.pop((self._step, peer)) for peer in peers}
        for peer, letter in letters.items():
            theirs, received[peer] = pickle.loads(letter)
            if theirs != purpose:
                raise RuntimeError(
                    f"Workers are out of step: {self.rank} is at {purpose}, {peer} at {theirs}. "
                    "A callback must change the model and its parameters alike on every worker."
                )
        return received

    def finish(self) -> None:
        """Wait until every worker is done and has this one's letters, so that it may leave."""
        self.exchange("the end", [None] * self.size)
        self._watching.cancel()  # From the next exchange on, a worker that has left is not lost.
        self.exchange("the end", [None] * self.size)
        wait(self._sending, self._timeout)

    def close(self) -> None:
        for each in (self._watching, *self._sending):
            each.cancel()
        close_mailbox(self._fit, self._worker)
