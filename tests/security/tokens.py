"""A token hook for a broker that takes unsigned tokens."""

import base64
import json
import time


def token_for(user, life=3600):
    parts = {"alg": "none"}, {"sub": user, "iat": int(time.time()) - 7200, "exp": int(time.time()) + life}
    return "".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts)


def operator():
    return token_for("operator")
