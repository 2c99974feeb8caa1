"""A real `toolfleet worker` process."""

import http.client
import signal
import subprocess

from prometheus_client.parser import text_string_to_metric_families

from tests.support.waiting import PATIENCE, JsonLines, eventually


class WorkerProcess:
    def __init__(self, command, environment, cwd, log, **options):
        self._file = JsonLines(log)
        self._lines = []
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                command, env=environment, cwd=cwd, stdin=subprocess.DEVNULL, stdout=output, stderr=output, **options
            )
        self.pid = self.process.pid
        self.may_exit = False
        """Ending without the test's knowledge is a failure. `kill`, `terminate` and `wait_exit` set this."""

    @property
    def alive(self):
        return self.process.poll() is None

    def logs(self, event=""):
        """The log's lines as dicts: those whose event holds this phrase."""
        self._lines += self._file.new()
        return [line for line in self._lines if event in line.get("event", "")]

    def wait_log(self, event, count=1, timeout=PATIENCE):
        """The `count`th line whose event holds this phrase."""

        def probe():
            alive, lines = self.alive, self.logs(event)
            assert alive or len(lines) >= count, f"the worker ended before it logged {event!r}:\n{self.tail()}"
            return lines[count - 1 : count]

        return eventually(probe, f"worker {self.pid} to log {event!r}", timeout)[0]

    def wait_ready(self):
        self.wait_log("ready")
        return self

    @property
    def http(self):
        return self.wait_log("starting")["http"]

    @property
    def partitions(self):
        """The numbers of the calls topic's partitions in its latest assignment."""
        names = [name for line in self.logs("assigned")[-1:] for name in line["partitions"]]
        return sorted(int(name.rpartition("/")[2]) for name in names if ".calls/" in name)

    def get(self, path):
        """(status, text) of one of its HTTP routes."""
        connection = http.client.HTTPConnection(self.http, timeout=PATIENCE)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def samples(self):
        return [s for family in text_string_to_metric_families(self.get("/metrics")[1]) for s in family.samples]

    def metric(self, name, **labels):
        """The sum of the samples that have this full name and these labels."""
        return sum(s.value for s in self.samples() if s.name == name and labels.items() <= s.labels.items())

    def wait_metric(self, name, value, timeout=PATIENCE, **labels):
        """Wait until a metric equals `value`, or satisfies it if that is a function."""
        test = value if callable(value) else lambda seen: seen == value
        eventually(lambda: test(self.metric(name, **labels)), f"{name}{labels or ''} to be {value}", timeout)

    def kill(self):
        self.process.kill()
        self.wait_exit()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def terminate(self):
        """Send SIGTERM, without waiting."""
        self.may_exit = True
        self.process.terminate()

    def wait_exit(self, timeout=PATIENCE):
        self.may_exit = True
        return self.process.wait(timeout)

    def stop(self):
        """Send SIGTERM, and return the exit code."""
        self.terminate()
        return self.wait_exit()

    def tail(self, lines=40):
        return "\n".join(line[:3000] for line in self._file.path.read_text(errors="replace").splitlines()[-lines:])
