"""The Kafka and Redis pair that outlives the command that started it."""

import shutil
from pathlib import Path
from urllib.parse import urlsplit

from scripts.stack.kafka import Kafka
from scripts.stack.programs import exclusively
from scripts.stack.redis import Redis
from scripts.stack.server import Process

KAFKA = "TOOLFLEET_KAFKA"
REDIS = "TOOLFLEET_REDIS"
DEFAULT_FOLDER = Path(__file__).resolve().parents[2] / ".stack"


class Stack:
    def __init__(self, folder: Path = DEFAULT_FOLDER) -> None:
        self.folder = folder
        self.env_file = folder / "env"

    def addresses(self) -> dict[str, str] | None:
        """The variables in the env file, or None unless both servers are running."""
        running = all(Process(self.folder / name).running for name in ("kafka", "redis"))
        return (self._saved() or None) if running else None

    def up(self) -> dict[str, str]:
        """Starts whichever server is not running, on its old port and data if it has run before."""
        with exclusively(self.folder / "lock"):
            saved = self._saved()
            if not saved:
                self._remove()  # An interrupted start may have left a server whose port nobody knows.
            kafka = Kafka(self.folder / "kafka", port=urlsplit("//" + saved.get(KAFKA, "")).port)
            redis = Redis(self.folder / "redis", port=urlsplit(saved.get(REDIS, "")).port)
            try:
                redis.start()
                kafka.start()
            except BaseException:
                if not saved:
                    redis.kill()
                raise
            addresses = {KAFKA: kafka.bootstrap, REDIS: redis.url}
            if not saved:
                self.env_file.write_text("".join(f"{name}={value}\n" for name, value in addresses.items()))
            return addresses

    def down(self) -> None:
        """Stops both servers and deletes their data."""
        with exclusively(self.folder / "lock"):
            self._remove()

    def _saved(self) -> dict[str, str]:
        lines = self.env_file.read_text().split() if self.env_file.exists() else []
        return dict(line.split("=", 1) for line in lines)

    def _remove(self) -> None:
        self.env_file.unlink(missing_ok=True)
        for server in (Kafka(self.folder / "kafka"), Redis(self.folder / "redis")):
            server.kill()
            shutil.rmtree(server.folder, ignore_errors=True)
