//! Charges the memory budget for a request from its decoding to its response.
//!
//! A request takes what it needs in one order: room for its response, then memory for its decoded form. While it waits
//! for other clients to read, it therefore holds nothing but its own bytes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::{AfterReply, Context, Reply};
use crate::memory::{DecompressionMemory, MemoryBudget, MemoryCharge, MemoryUse};
use crate::protocol::{DecodeError, Message, Reader};

/// A request is large if its arrays or its strings take more than this once decoded.
const LARGE_REQUEST_BYTES: usize = 2 << 20;
/// Decoding and answering a large request takes about this much at most.
const LARGE_REQUEST_CHARGE_BYTES: usize = 48 << 20;
/// This much room is taken for the response to a large request, until its size is known.
const LARGE_REQUEST_RESPONSE_BYTES: usize = 12 << 20;
/// A request that decodes to no more than this is not charged.
const UNCHARGED_DECODED_BYTES: usize = 16 << 10;
/// A decoded request is charged this many times, because its response is first built and then encoded.
const DECODED_WEIGHT: usize = 3;
/// A request that decodes to more than this is expected to have a large response.
const DECODED_BYTES_OF_LARGE_RESPONSE: usize = 256 << 10;
/// A response is large if it has more than this besides its records.
const LARGE_RESPONSE_BYTES: usize = 64 << 10;
/// A response or a parked request of this size never waits for room.
const SMALL_BYTES: usize = 4 << 10;
/// A larger frame is never parked, because a parked request no longer keeps the next large frame from being read.
const MAX_PARKED_FRAME_BYTES: usize = 8 << 20;
/// A fetch that had no room to wait is answered at once, and its connection then pauses for up to this long.
const MAX_PAUSE: Duration = Duration::from_millis(100);

/// What the current request holds.
#[derive(Default)]
struct RequestCharges {
    decoded: Option<MemoryCharge>,
    large_decoded: Option<MemoryCharge>,
    parked: Option<MemoryCharge>,
    /// The room for a large response.
    response: Option<MemoryCharge>,
    /// How long the connection should handle no request after this one.
    pause: Option<Duration>,
}

/// The part of the memory budget that one connection holds for the request that it is handling.
pub struct RequestMemory {
    budget: Arc<MemoryBudget>,
    /// Whether the current request has begun a wait that may take long.
    is_long_polling: AtomicBool,
    /// The size of the current request's frame.
    frame_bytes: AtomicUsize,
    charges: Mutex<RequestCharges>,
}

impl RequestMemory {
    pub fn new(budget: Arc<MemoryBudget>) -> Self {
        Self {
            budget,
            is_long_polling: AtomicBool::new(false),
            frame_bytes: AtomicUsize::new(0),
            charges: Mutex::default(),
        }
    }

    /// Notes the size of a new request, and forgets that the previous request was a long poll.
    pub(in crate::api) fn begin_request(&self, frame_bytes: usize) {
        self.frame_bytes.store(frame_bytes, Ordering::Relaxed);
        self.is_long_polling.store(false, Ordering::Relaxed);
    }

    /// Releases all that the current request holds.
    pub(in crate::api) fn release(&self) {
        *self.charges.lock() = RequestCharges::default();
    }

    /// Hands the room for a large response over to `reply`, and releases the rest.
    pub(in crate::api) fn end_request(&self, reply: &mut Reply) {
        let charges = std::mem::take(&mut *self.charges.lock());
        if let Some(mut charge) = charges.response {
            charge.set(reply.field_bytes());
            reply.large_response_charge = Some(charge);
        }
        if let Some(pause) = charges.pause
            && matches!(reply.after, AfterReply::Continue)
        {
            reply.after = AfterReply::Throttle(pause);
        }
    }

    /// Waits until no other large request is being handled, and until there is memory for this one.
    pub(in crate::api) async fn charge_large_request(&self) {
        if self.charges.lock().large_decoded.is_none() {
            let charge = self.budget.charge(MemoryUse::LargeDecodedRequest, LARGE_REQUEST_CHARGE_BYTES).await;
            self.charges.lock().large_decoded = Some(charge);
        }
    }

    /// Takes room for a response of `bytes` if there is any, and returns whether there was.
    pub(in crate::api) fn try_charge_response(&self, bytes: usize) -> bool {
        if bytes <= LARGE_RESPONSE_BYTES {
            return bytes <= SMALL_BYTES || self.budget.has_room(MemoryUse::Responses, 0);
        }
        let Some(charge) = self.budget.try_charge(MemoryUse::LargeResponses, bytes) else { return false };
        self.charges.lock().response = Some(charge);
        true
    }

    /// Waits for room for a response of `bytes`.
    pub(in crate::api) async fn charge_response(&self, bytes: usize) {
        if bytes > LARGE_RESPONSE_BYTES {
            let charge = self.budget.charge(MemoryUse::LargeResponses, bytes).await;
            self.charges.lock().response = Some(charge);
        } else if bytes > SMALL_BYTES {
            self.budget.wait_for_room(MemoryUse::Responses).await;
        }
    }

    /// Waits for room for a response that the leader has sent, unless the request has taken room already.
    pub(super) async fn charge_forwarded_response(&self, bytes: usize) {
        if self.charges.lock().response.is_none() {
            self.charge_response(bytes).await;
        }
    }

    /// Releases what the request was charged. A request calls this when it has dropped its frame and is about to wait
    /// for other clients, which may take long.
    pub fn release_for_long_poll(&self) {
        self.is_long_polling.store(true, Ordering::Relaxed);
        let mut charges = self.charges.lock();
        charges.decoded = None;
        charges.large_decoded = None;
        if let Some(response) = &mut charges.response {
            response.set(0);
        }
    }

    /// Begins a long poll of up to `max_wait` that holds `bytes`. Returns false if there is no room for it.
    pub(in crate::api) fn try_park(&self, bytes: usize, max_wait: Duration) -> bool {
        if bytes > SMALL_BYTES {
            let Some(charge) = self.budget.try_charge(MemoryUse::ParkedRequests, bytes) else {
                self.budget.record_shortage(MemoryUse::ParkedRequests);
                self.charges.lock().pause = Some(max_wait.min(MAX_PAUSE));
                return false;
            };
            self.charges.lock().parked = Some(charge);
        }
        self.release_for_long_poll();
        true
    }

    /// Begins a long poll that keeps the request's frame and decoded form. Returns false if there is no room for it.
    pub(in crate::api) fn try_park_whole_request(&self) -> bool {
        let frame_bytes = self.frame_bytes.load(Ordering::Relaxed);
        if frame_bytes > MAX_PARKED_FRAME_BYTES {
            return false;
        }

        let decoded_bytes: usize = {
            let charges = self.charges.lock();
            charges.decoded.iter().chain(&charges.large_decoded).map(MemoryCharge::amount).sum()
        };
        self.try_park(frame_bytes + decoded_bytes, MAX_PAUSE)
    }

    /// Returns whether the current request has begun a long poll.
    pub fn is_long_polling(&self) -> bool {
        self.is_long_polling.load(Ordering::Relaxed)
    }

    /// Charges a decoded request if there is room for it, and returns whether there was.
    fn try_charge_decoded(&self, decoded_bytes: usize, response_bytes: usize) -> bool {
        let Some(decoded) = self.budget.try_charge(MemoryUse::DecodedRequests, DECODED_WEIGHT * decoded_bytes) else {
            return false;
        };
        if !self.try_charge_response(response_bytes) {
            return false;
        }
        self.charges.lock().decoded = Some(decoded);
        true
    }

    /// Waits for room for a decoded request. Its size is `None` if the request is large.
    async fn charge_decoded(&self, decoded_bytes: Option<usize>, response_bytes: usize) {
        self.charge_response(response_bytes).await;
        match decoded_bytes {
            Some(bytes) => {
                let charge = self.budget.charge(MemoryUse::DecodedRequests, DECODED_WEIGHT * bytes).await;
                self.charges.lock().decoded = Some(charge);
            }
            None => self.charge_large_request().await,
        }
    }
}

/// Returns how much room to take for the response to a request of `decoded_bytes`, before the request is handled.
fn expected_response_bytes(decoded_bytes: Option<usize>, is_read_only: bool) -> usize {
    match decoded_bytes {
        // Such a request can be answered again, so its room is taken when the size of its response is known.
        _ if is_read_only => 0,
        Some(bytes) if bytes > DECODED_BYTES_OF_LARGE_RESPONSE => bytes,
        Some(_) => 0,
        None => LARGE_REQUEST_RESPONSE_BYTES,
    }
}

impl Context<'_> {
    /// Returns the way in which this request is charged for decompression. Large batches wait for a large request to
    /// end, so the large request cannot wait in turn.
    pub fn decompression_memory(&self) -> DecompressionMemory<'_> {
        let memory = &self.peer.request_memory;
        let is_large_request = memory.charges.lock().large_decoded.is_some();
        DecompressionMemory { budget: &memory.budget, may_wait: !is_large_request }
    }

    /// Decodes the request's body and charges it. If there is no room, the request waits undecoded.
    pub async fn decode<M: Message>(&self, reader: Reader, is_read_only: bool) -> Result<M, DecodeError> {
        let memory = &self.peer.request_memory;
        let decoded_bytes = match self.header.body_within::<M>(&reader, LARGE_REQUEST_BYTES) {
            Ok((request, bytes)) => {
                let response_bytes = expected_response_bytes(Some(bytes), is_read_only);
                if bytes <= UNCHARGED_DECODED_BYTES || memory.try_charge_decoded(bytes, response_bytes) {
                    return Ok(request);
                }
                Some(bytes)
            }
            Err(DecodeError::TooManyElements | DecodeError::TooMuchText) => None,
            Err(error) => return Err(error),
        };

        Box::pin(memory.charge_decoded(decoded_bytes, expected_response_bytes(decoded_bytes, is_read_only))).await;
        self.header.body(reader)
    }
}
