"""Every use of aiokafka's private parts. tests/broker/test_internals.py fails when the library changes one."""
