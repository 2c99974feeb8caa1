import pytest
import uvloop
from aiokafka.conn import create_conn
from aiokafka.errors import KafkaConnectionError
from aiokafka.protocol.metadata import MetadataRequest

import toolfleet.broker.writer  # noqa: F401
from toolfleet.settings import split_address


def test_a_write_to_a_connection_that_has_just_closed_is_a_connection_error(kafka):
    async def write():
        connection = await create_conn(*split_address(kafka))
        connection._writer.transport.abort()  # as after a reset that aiokafka's reader has yet to hear of
        with pytest.raises(KafkaConnectionError):
            await connection.send(MetadataRequest([]))

    uvloop.run(write())
