//! Tests of what the broker logs about a batch that it refuses.
