"""The names of one namespace's topics."""


class Topics:
    def __init__(self, namespace: str) -> None:
        self.calls = f"{namespace}.calls"
        self.replies = f"{namespace}.replies"
        self.control = f"{namespace}.control"
        self.audit = f"{namespace}.audit"
        self.dead = f"{namespace}.dead"
        self.overflow = f"{namespace}.overflow"
        self.all = [self.calls, self.replies, self.control, self.audit, self.dead, self.overflow]
        self.group = f"{namespace}.workers"

    def is_for_replies(self, topic: str) -> bool:
        return topic == self.replies or topic.startswith(f"{self.replies}.")
