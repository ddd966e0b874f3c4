//! Tests of the limits on the number and the memory of groups.
