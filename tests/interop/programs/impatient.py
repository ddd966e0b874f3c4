"""Settings with which librdkafka gives up on a silent broker after two seconds, and soon tries another."""

IMPATIENT = {
    "socket.timeout.ms": 2000,
    "socket.connection.setup.timeout.ms": 2000,
    "reconnect.backoff.max.ms": 200,
    "retry.backoff.max.ms": 200,
    # It would log every failed connection.
    "log_level": 2,
}
