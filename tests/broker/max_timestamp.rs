//! Tests of the ListOffsets request for the record with the largest timestamp, after records have been removed.
