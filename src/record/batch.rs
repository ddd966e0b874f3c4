//! A batch whose CRC is right. Its header is parsed and may be changed, and its records stay where they are.

use std::borrow::Cow;

use super::decompress::decompress;
use super::header::CRC_START;
use super::varint::{MAX_VARINT_BYTES, read_varint};
use super::view::Record;
use super::{BatchError, BatchHeader, Compression, HEADER_BYTES};

const MALFORMED_RECORD: BatchError = BatchError::Invalid("a record's lengths do not add up");

/// A record batch, which borrows its payload unless the broker built it.
#[derive(Clone, Debug)]
pub struct Batch<'a> {
    pub header: BatchHeader,
    /// The records, compressed if the header says so.
    pub payload: Cow<'a, [u8]>,
}

impl<'a> Batch<'a> {
    /// Parses the batch at the start of `bytes` and checks its CRC. The records are not examined.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, BatchError> {
        let header = BatchHeader::parse(bytes)?;
        let bytes = bytes.get(..header.size as usize).ok_or(BatchError::Invalid("it is cut short"))?;
        if crc32c::crc32c(&bytes[CRC_START..]) != header.crc {
            return Err(BatchError::Corrupt("its CRC does not match its content"));
        }
        Ok(Self { header, payload: Cow::Borrowed(&bytes[HEADER_BYTES..]) })
    }

    /// Returns the consecutive batches in `bytes`, up to the first one that is truncated or corrupt.
    pub fn parse_all(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let batch = Self::parse(bytes).ok()?;
            bytes = &bytes[batch.header.size as usize..];
            Some(batch)
        })
    }

    /// Makes a batch of a header and a payload, and sets the header's size and CRC to match.
    pub fn from_parts(mut header: BatchHeader, payload: Cow<'a, [u8]>) -> Self {
        header.size = (HEADER_BYTES + payload.len()) as u32;
        header.crc = crc32c::crc32c_append(header.crc_of_header(), &payload);
        Self { header, payload }
    }

    /// Visits each record. The batch must have been validated once, since no limit applies to its decompressed size.
    pub fn for_each_record(&self, mut visit: impl FnMut(Record<'_>)) -> Result<(), BatchError> {
        self.visit_records(usize::MAX, |record| {
            visit(record);
            Ok(())
        })?;
        Ok(())
    }

    /// Visits each record, decompressing at most `limit` bytes. Returns the size of the records without compression.
    #[inline]
    pub(super) fn visit_records(
        &self,
        limit: usize,
        mut visit: impl FnMut(Record<'_>) -> Result<(), BatchError>,
    ) -> Result<usize, BatchError> {
        let mut record_count = 0;
        let mut record_bytes = 0;
        let mut consume = |bytes: &[u8]| {
            let visited = visit_whole_records(bytes, limit, &mut visit)?;
            record_count += visited.count;
            record_bytes += bytes.len() - visited.leftover_bytes;
            Ok(visited.leftover_bytes)
        };

        let leftover_bytes = match self.header.codec()? {
            Compression::None => match consume(&self.payload) {
                // Without compression, a length that reaches past the payload is wrong whatever the limit is.
                Err(BatchError::DecompressedTooLarge { .. }) => return Err(MALFORMED_RECORD),
                result => result?,
            },
            // Compaction leaves batches without records, which have no compressed stream either.
            _ if self.payload.is_empty() => 0,
            codec => decompress(codec, &self.payload, limit, &mut consume)?,
        };

        if leftover_bytes > 0 {
            return Err(MALFORMED_RECORD);
        }
        if record_count != i64::from(self.header.record_count) {
            return Err(BatchError::Invalid("it holds another number of records than it says"));
        }
        Ok(record_bytes)
    }

    /// Returns the batch as it is sent and stored.
    #[cfg(test)]
    pub fn to_vec(&self) -> Vec<u8> {
        [&self.header.to_bytes()[..], &self.payload].concat()
    }
}

struct VisitedRecords {
    count: i64,
    /// The size of the incomplete record that follows the visited ones.
    leftover_bytes: usize,
}

/// Visits the records that `bytes` holds completely. An incomplete record may not claim more than `limit` bytes.
#[inline(always)]
fn visit_whole_records(
    mut bytes: &[u8],
    limit: usize,
    mut visit: impl FnMut(Record<'_>) -> Result<(), BatchError>,
) -> Result<VisitedRecords, BatchError> {
    let mut count = 0;
    loop {
        let mut rest = bytes;
        let Some(length) = read_varint(&mut rest) else {
            let length_may_be_incomplete = bytes.len() < MAX_VARINT_BYTES;
            if length_may_be_incomplete {
                break;
            }
            return Err(MALFORMED_RECORD);
        };
        let Ok(length) = usize::try_from(length) else { return Err(MALFORMED_RECORD) };
        let Some((body, after_record)) = rest.split_at_checked(length) else {
            if length > limit {
                return Err(BatchError::DecompressedTooLarge { limit });
            }
            break;
        };

        let Some(record) = Record::parse(body) else { return Err(MALFORMED_RECORD) };
        visit(record)?;
        count += 1;
        bytes = after_record;
    }
    Ok(VisitedRecords { count, leftover_bytes: bytes.len() })
}
