"""Starts brokers and drives stock programs against them, for the tests in ../suite."""
