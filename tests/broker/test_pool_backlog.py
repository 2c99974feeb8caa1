import asyncio
import gc
import socket

import pytest

from toolfleet.broker.pool_backlog import PoolBacklogs
from toolfleet.errors import SetupError
from toolfleet.settings import Settings


@pytest.mark.external
async def test_without_kafka_it_leaves_no_client_unclosed():
    complaints = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: complaints.append(context["message"]))
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        with pytest.raises(SetupError, match="cannot reach Kafka"):
            async with PoolBacklogs(None, Settings(kafka=f"127.0.0.1:{not_listening.getsockname()[1]}")):
                pass
    await asyncio.sleep(0)
    gc.collect()
    assert not complaints
