//! Tests of batches that are small as they are sent, and huge once they are decompressed.
