"""What can stand between the queue and PostgreSQL: a network that fails, and PgBouncer."""

import os
import select
import shutil
import socket
import subprocess
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from tests.support.postgres import free_port, unprivileged
from tests.support.waiting import wait_until

PGBOUNCER = shutil.which("pgbouncer", path=f"/usr/sbin:{os.environ['PATH']}")


class Network:
    """A TCP relay on loopback. While it is down it holds all bytes back, and tells neither side."""

    def __init__(self, cluster):
        self._target = cluster.port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._peers = {}
        self._open = True
        self._thread = threading.Thread(target=self._relay)
        self.down = False
        self.messages = 0
        self.lose_answer_to = None
        """The next request that has these bytes is carried out, but its connection breaks before the answer."""
        self._doomed = set()

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *error):
        self._open = False
        self._thread.join()
        for end in (self._listener, *self._peers):
            end.close()

    def url(self, direct):
        return direct.replace(f":{self._target}/", f":{self._listener.getsockname()[1]}/")

    def _relay(self):
        while self._open:
            for end in select.select([] if self.down else [self._listener, *self._peers], [], [], 0.05)[0]:
                if end is self._listener:
                    client, server = end.accept()[0], socket.create_connection(("127.0.0.1", self._target))
                    self._peers.update({client: server, server: client})
                elif end in self._peers and not self._forward(end):
                    for side in (self._peers[end], end):
                        del self._peers[side]
                        side.close()

    def _forward(self, end):
        with suppress(OSError):
            if (data := end.recv(1 << 16)) and end not in self._doomed:
                if self.lose_answer_to and self.lose_answer_to in data:
                    self.lose_answer_to = None
                    self._doomed.add(self._peers[end])
                self.messages += 1
                self._peers[end].sendall(data)
                return True
        return False


class Pooler:
    """PgBouncer in transaction mode, with fewer server connections than one process has."""

    def __init__(self, cluster, extra_settings=""):
        self._target, self._port = cluster.port, free_port()
        self._extra_settings = extra_settings
        self._folder = Path(tempfile.mkdtemp(prefix="ipq-pgbouncer-"))

    def __enter__(self):
        self._folder.chmod(0o755)
        (self._folder / "users").write_text('"queue" ""\n')
        (self._folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self._target}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self._port}\nunix_socket_dir =\n"
            "auth_type = trust\nauth_file = users\npool_mode = transaction\ndefault_pool_size = 3\n"
            f"{self._extra_settings}\n"
        )
        self._process = subprocess.Popen([PGBOUNCER, "--quiet", "pgbouncer.ini"], cwd=self._folder, **unprivileged())
        wait_until(self._is_listening)
        return self

    def __exit__(self, *error):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._folder)

    def url(self, direct):
        return direct.replace(f":{self._target}/", f":{self._port}/")

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self._port)) == 0
