//! Tests of the limits on how many idempotent producers the broker remembers.
