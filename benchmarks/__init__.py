"""`make bench`: toolfleet against its targets and its peers, on private Kafka and Redis."""
