"""`make bench`: one worker process against its peers, on private Kafka and Redis."""
