//! A batch whose CRC is right: its header, which may be changed, and its records, which stay where they are.

use std::borrow::Cow;

use super::header::CRC_START;
use super::inflate::inflate;
use super::view::{MALFORMED, Record, varint};
use super::{BatchError, BatchHeader, Compression, HEADER_BYTES};

#[derive(Clone, Debug)]
pub struct Batch<'a> {
    pub header: BatchHeader,
    /// The records, compressed if the header says so.
    pub payload: Cow<'a, [u8]>,
}

impl<'a> Batch<'a> {
    /// The batch at the start of `bytes`.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, BatchError> {
        let header = BatchHeader::parse(bytes)?;
        let bytes = bytes.get(..header.size as usize).ok_or(BatchError::Invalid("it is cut short"))?;
        if crc32c::crc32c(&bytes[CRC_START..]) != header.crc {
            return Err(BatchError::Corrupt("its CRC does not match its content"));
        }
        Ok(Self { header, payload: Cow::Borrowed(&bytes[HEADER_BYTES..]) })
    }

    /// The batches of a read, up to the first that is cut or unsound.
    pub fn each(mut bytes: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            Self::parse(bytes).ok().inspect(|batch| bytes = &bytes[batch.header.size as usize..])
        })
    }

    /// A batch of these parts, with its size and CRC set to match them.
    pub fn sealed(mut header: BatchHeader, payload: Cow<'a, [u8]>) -> Self {
        header.size = (HEADER_BYTES + payload.len()) as u32;
        header.crc = crc32c::crc32c_append(header.crc_of_header(), &payload);
        Self { header, payload }
    }

    /// Visits each record of a batch that was admitted once, and so needs no limit.
    pub fn for_each(&self, mut visit: impl FnMut(Record<'_>)) -> Result<(), BatchError> {
        let visit = |record: Record<'_>| {
            visit(record);
            Ok(())
        };
        self.walk(usize::MAX, visit).map(drop)
    }

    /// Visits each record, inflating `limit` bytes at most. Gives the size of the records without compression.
    #[inline]
    pub(super) fn walk(
        &self,
        limit: usize,
        mut visit: impl FnMut(Record<'_>) -> Result<(), BatchError>,
    ) -> Result<usize, BatchError> {
        let (mut count, mut size) = (0, 0);
        let mut take = |bytes: &[u8]| {
            let (taken, left_over) = take_whole_records(bytes, limit, &mut visit)?;
            (count, size) = (count + taken, size + bytes.len() - left_over);
            Ok(left_over)
        };
        let left_over = match self.header.codec()? {
            Compression::None => take(&self.payload).map_err(|error| match error {
                BatchError::InflatesTooFar { .. } => MALFORMED,
                other => other,
            })?,
            // Compaction leaves batches without records, which have no compressed stream either.
            _ if self.payload.is_empty() => 0,
            codec => inflate(codec, &self.payload, limit, &mut take)?,
        };
        if left_over > 0 {
            return Err(MALFORMED);
        }
        if count != i64::from(self.header.count) {
            return Err(BatchError::Invalid("it holds another number of records than it says"));
        }
        Ok(size)
    }

    #[cfg(test)]
    pub fn to_vec(&self) -> Vec<u8> {
        [&self.header.to_bytes()[..], &self.payload].concat()
    }
}

/// Visits the records that `bytes` has whole. Gives their number, and the number of bytes left over.
#[inline(always)]
fn take_whole_records(
    mut bytes: &[u8],
    limit: usize,
    mut visit: impl FnMut(Record<'_>) -> Result<(), BatchError>,
) -> Result<(i64, usize), BatchError> {
    let mut count = 0;
    loop {
        let mut rest = bytes;
        let (body, after) = match varint(&mut rest).map(usize::try_from) {
            Some(Ok(length)) if length <= rest.len() => rest.split_at(length),
            Some(Ok(length)) if length > limit => return Err(BatchError::InflatesTooFar { limit }),
            Some(Ok(_)) => return Ok((count, bytes.len())),
            None if bytes.len() < 5 => return Ok((count, bytes.len())),
            _ => return Err(MALFORMED),
        };
        let Some(record) = Record::parse(body) else { return Err(MALFORMED) };
        visit(record)?;
        (count, bytes) = (count + 1, after);
    }
}
