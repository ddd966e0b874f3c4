//! Fuzzes the request decoder. Every frame must be refused, or decode to something that survives being encoded again.

#![no_main]

libfuzzer_sys::fuzz_target!(|frame: &[u8]| {
    if let Some(encoded) = kbroker::unstable::reencode_request(frame) {
        assert_eq!(kbroker::unstable::reencode_request(&encoded), Some(encoded));
    }
});
