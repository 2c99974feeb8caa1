import pytest

from tests.broker.common import Topic
from toolfleet.broker.writer import Writer
from toolfleet.settings import Settings


@pytest.fixture
def settings(kafka, namespace):
    return Settings(kafka=kafka, namespace=namespace)


@pytest.fixture
def make_topic(settings):
    made = []

    def make(partitions=1, **config):
        made.append(Topic(settings, f"{settings.namespace}.t{len(made)}", partitions, config))
        return made[-1]

    yield make
    for topic in made:
        topic.delete()


@pytest.fixture
def topic(make_topic):
    return make_topic(partitions=2)


@pytest.fixture
async def writer(settings):
    async with Writer(settings) as writer:
        yield writer
