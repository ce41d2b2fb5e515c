"""Clients that enqueue over HTTP, and remember which jobs were acknowledged."""

import http.client
import itertools
import json
import random
import threading

CLIENTS = 4
SHARES = {
    "plain": 78,
    "coroutine": 8,
    "slow": 0.3,
    "limited": 3,
    "rated": 1.5,
    "deduped": 1.5,
    "flow": 1.5,
    "retried": 1,
    "stepped": 1,
    "batched": 4.2,
}
SIZES = (1, 1, 1, 5, 20, 50)


class Load:
    def __init__(self, port, seed):
        self.acknowledged = []
        self.unanswered = 0
        self.allowance = 0
        """The clients rest once this many jobs are acknowledged, which spreads the jobs among the faults."""
        self._port, self._seed = port, seed
        self._numbers = itertools.count()
        self._stopping = threading.Event()
        self._clients = [threading.Thread(target=self._send, daemon=True) for _ in range(CLIENTS)]
        for client in self._clients:
            client.start()

    def is_idle(self):
        """Send no more, and say whether the last answer is in."""
        self._stopping.set()
        return not any(client.is_alive() for client in self._clients)

    def stop(self):
        self._stopping.set()
        for client in self._clients:
            client.join()

    def _send(self):
        while not self._stopping.is_set():
            if len(self.acknowledged) >= self.allowance:
                self._stopping.wait(0.005)
                continue
            number = next(self._numbers)
            dice = random.Random(f"{self._seed} {number}")
            kinds = dice.choices(list(SHARES), list(SHARES.values()), k=dice.choice(SIZES))
            if keys := self._post([(kind, f"{number}:{index}") for index, kind in enumerate(kinds)]):
                self.acknowledged.extend(keys)
            else:  # Its jobs may exist or not; the next request has new keys.
                self.unanswered += 1
                self._stopping.wait(0.05)

    def _post(self, orders):
        connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=15)
        try:
            connection.request("POST", "/", json.dumps(orders).encode(), {"Connection": "close"})
            response = connection.getresponse()
            return json.load(response) if response.status == 200 else None
        except (OSError, http.client.HTTPException, ValueError):
            return None
        finally:
            connection.close()
