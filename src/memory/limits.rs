//! The parts of the memory budget, and the rule by which each part has room.

const RECEIVED_PRODUCE_BYTES: usize = 4 << 20;
const RECEIVED_OTHER_BYTES: usize = 2 << 20;
const DECODED_BYTES: usize = 6 << 20;
const PARKED_BYTES: usize = 8 << 20;
const TRANSACTION_SEARCH_BYTES: usize = 16 << 20;
const LARGE_RESPONSE_BYTES: usize = 16 << 20;
/// Above this, fetches return little at a time, and a connection handles no request until its client has caught up.
const RESPONSE_SOFT_LIMIT_BYTES: usize = 12 << 20;
const RESPONSE_HARD_LIMIT_BYTES: usize = 20 << 20;

/// A request with a batch of the default `message.max.bytes` is no larger than this.
const ORDINARY_BYTES: usize = 1280 << 10;
/// Ordinary amounts may exceed a limit by this much, so that larger ones cannot keep them out.
const ORDINARY_MARGIN_BYTES: usize = 3 << 20;

/// Large requests are decoded, and large batches are decompressed, only while all uses together stay within this.
const TOTAL_BYTES: usize = 160 << 20;
/// It is not worth waiting for the end of large requests of which no more than this has arrived.
const FEW_LARGE_REQUEST_BYTES: usize = 16 << 20;

/// What a part of the budget is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryUse {
    /// Request bytes, within `queued.max.request.bytes`.
    QueuedRequests,
    /// Produce requests that were read past that limit, because they had arrived in full.
    ReceivedProduceRequests,
    /// The same for all other requests, some of which wait until other clients have read their responses.
    ReceivedOtherRequests,
    /// The sizes of the requests that are read past that limit, because their sockets cannot hold them. This is only a
    /// promise of memory, which lets each of them finish.
    AnnouncedSizes,
    /// The bytes of those requests that have arrived.
    LargeRequests,
    DecodedRequests,
    /// The one request that takes tens of megabytes to decode and to answer.
    LargeDecodedRequest,
    /// Batches that are being decompressed on a blocking pool, which bounds their number.
    Decompression,
    /// The one batch that takes tens of megabytes to decompress.
    LargeDecompression,
    /// Fetches that wait for records, and requests that wait for a pattern.
    ParkedRequests,
    /// The lists of transactional ids that are being matched against patterns.
    TransactionSearches,
    /// Unsent responses, other than the large ones.
    Responses,
    /// Unsent responses that are large without their records.
    LargeResponses,
    /// The segment files that unsent responses keep open. This part counts files, not bytes.
    ResponseFiles,
}

impl MemoryUse {
    pub const ALL: [Self; 14] = [
        Self::QueuedRequests,
        Self::ReceivedProduceRequests,
        Self::ReceivedOtherRequests,
        Self::AnnouncedSizes,
        Self::LargeRequests,
        Self::DecodedRequests,
        Self::LargeDecodedRequest,
        Self::Decompression,
        Self::LargeDecompression,
        Self::ParkedRequests,
        Self::TransactionSearches,
        Self::Responses,
        Self::LargeResponses,
        Self::ResponseFiles,
    ];

    /// The uses whose room depends on the total.
    pub(super) const LIMITED_BY_TOTAL: [Self; 3] =
        [Self::LargeRequests, Self::LargeDecodedRequest, Self::LargeDecompression];

    /// Returns the name that the metrics and the log give this use.
    pub fn name(self) -> &'static str {
        match self {
            Self::QueuedRequests => "queued_requests",
            Self::ReceivedProduceRequests => "received_produce_requests",
            Self::ReceivedOtherRequests => "received_other_requests",
            Self::AnnouncedSizes => "announced_sizes",
            Self::LargeRequests => "large_requests",
            Self::DecodedRequests => "decoded_requests",
            Self::LargeDecodedRequest => "large_decoded_request",
            Self::Decompression => "decompression",
            Self::LargeDecompression => "large_decompression",
            Self::ParkedRequests => "parked_requests",
            Self::TransactionSearches => "transaction_searches",
            Self::Responses => "responses",
            Self::LargeResponses => "large_responses",
            Self::ResponseFiles => "response_files",
        }
    }

    /// Returns whether this use counts bytes that take up memory.
    pub fn is_in_total(self) -> bool {
        !matches!(self, Self::AnnouncedSizes | Self::ResponseFiles)
    }
}

/// The limits that depend on the broker's settings.
#[derive(Clone, Copy)]
pub struct MemoryLimits {
    /// `queued.max.request.bytes`.
    pub queued_request_bytes: usize,
    /// `socket.request.max.bytes`.
    pub max_request_bytes: usize,
    /// The limit on open segment files. Responses never hold all of them, so writers can always open theirs.
    pub max_open_files: usize,
}

impl MemoryLimits {
    /// Returns whether `amount` more may be charged to `memory_use`. `used` tells how much each use has.
    pub(super) fn has_room(&self, memory_use: MemoryUse, amount: usize, used: impl Fn(MemoryUse) -> usize) -> bool {
        let own = used(memory_use);
        let fits = |limit: usize| own + amount <= limit;
        // An amount of any size gets its turn, even if smaller ones keep coming.
        let fits_or_is_nearly_alone = |limit: usize| fits(limit) || own <= limit / 4;
        let margin = if amount <= ORDINARY_BYTES { ORDINARY_MARGIN_BYTES } else { 0 };

        let fits_in_total = || total_bytes(&used) + amount <= TOTAL_BYTES;
        let is_working = || used(MemoryUse::LargeDecodedRequest) > 0 || used(MemoryUse::LargeDecompression) > 0;
        // The other uses may be held by requests that wait for this one, so it must not wait for them.
        let has_nothing_to_wait_for = || !is_working() && used(MemoryUse::LargeRequests) <= FEW_LARGE_REQUEST_BYTES;

        match memory_use {
            MemoryUse::QueuedRequests => fits(self.queued_request_bytes),
            MemoryUse::ReceivedProduceRequests => fits(RECEIVED_PRODUCE_BYTES),
            MemoryUse::ReceivedOtherRequests => fits(RECEIVED_OTHER_BYTES),
            MemoryUse::AnnouncedSizes => own == 0 || fits(self.max_request_bytes + margin),
            MemoryUse::LargeRequests => !is_working() || fits_in_total(),
            MemoryUse::DecodedRequests => fits_or_is_nearly_alone(DECODED_BYTES) || fits(DECODED_BYTES + margin),
            MemoryUse::Decompression => true,
            MemoryUse::LargeDecodedRequest | MemoryUse::LargeDecompression => {
                (own == 0 && fits_in_total()) || has_nothing_to_wait_for()
            }
            MemoryUse::ParkedRequests => fits_or_is_nearly_alone(PARKED_BYTES),
            MemoryUse::TransactionSearches => fits_or_is_nearly_alone(TRANSACTION_SEARCH_BYTES),
            MemoryUse::Responses => fits(RESPONSE_HARD_LIMIT_BYTES),
            MemoryUse::LargeResponses => fits_or_is_nearly_alone(LARGE_RESPONSE_BYTES),
            MemoryUse::ResponseFiles => fits(self.max_open_files / 4 * 3),
        }
    }

    /// Returns the amount above which responses are kept small, for the two uses that have one.
    pub(super) fn soft_limit(&self, memory_use: MemoryUse) -> Option<usize> {
        match memory_use {
            MemoryUse::Responses => Some(RESPONSE_SOFT_LIMIT_BYTES),
            MemoryUse::ResponseFiles => Some(self.max_open_files / 4),
            _ => None,
        }
    }
}

pub(super) fn total_bytes(used: impl Fn(MemoryUse) -> usize) -> usize {
    MemoryUse::ALL.into_iter().filter(|memory_use| memory_use.is_in_total()).map(used).sum()
}
