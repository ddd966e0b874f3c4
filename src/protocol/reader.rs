//! A cursor over a received frame that cannot read past its end or allocate beyond a budget.

use bytes::{Buf, Bytes};

/// What the arrays of one message may take once decoded, and its strings and bytes again. Handlers copy those, and
/// replies repeat them; only records are not counted.
const BUDGET_BYTES: usize = 16 << 20;
/// The least that an element is charged: even the smallest one costs work and a part of the reply.
const MIN_ELEMENT_BYTES: usize = 64;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("it ends before its last field")]
    Truncated,
    #[error("it has a null where this version allows none")]
    Null,
    #[error("it has a malformed varint")]
    Varint,
    #[error("it has a string of more than {} bytes", i16::MAX)]
    LongString,
    #[error("its arrays have too many elements (the limit is about {})", BUDGET_BYTES / MIN_ELEMENT_BYTES)]
    TooManyElements,
    #[error("its strings and bytes, apart from records, add up to more than {} MiB", BUDGET_BYTES >> 20)]
    TooMuchText,
}

pub struct Reader {
    rest: Bytes,
    budget_bytes: usize,
    text_budget_bytes: usize,
    /// Of the string before this point.
    pub(super) last_string_bytes: usize,
}

impl Reader {
    /// For what a peer sent.
    pub fn new(bytes: Bytes) -> Self {
        Self { rest: bytes, budget_bytes: BUDGET_BYTES, text_budget_bytes: BUDGET_BYTES, last_string_bytes: 0 }
    }

    /// A second cursor at the same place, which may allocate less.
    pub fn with_budget(&self, budget_bytes: usize) -> Self {
        Self { rest: self.rest.clone(), budget_bytes, text_budget_bytes: budget_bytes, ..*self }
    }

    /// For what this broker stored, which is as large as the state it describes.
    pub fn unbudgeted(bytes: Bytes) -> Self {
        Self { rest: bytes, budget_bytes: usize::MAX, text_budget_bytes: usize::MAX, last_string_bytes: 0 }
    }

    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let bytes = *self.rest.first_chunk().ok_or(DecodeError::Truncated)?;
        self.rest.advance(N);
        Ok(bytes)
    }

    /// The next bytes, shared with the frame.
    pub(super) fn take(&mut self, length: usize) -> Result<Bytes, DecodeError> {
        if length > self.rest.len() {
            return Err(DecodeError::Truncated);
        }
        Ok(self.rest.split_to(length))
    }

    pub(super) fn take_text(&mut self, length: usize) -> Result<Bytes, DecodeError> {
        let text = self.take(length)?;
        self.text_budget_bytes = self.text_budget_bytes.checked_sub(length).ok_or(DecodeError::TooMuchText)?;
        Ok(text)
    }

    pub(super) fn uvarint(&mut self) -> Result<u32, DecodeError> {
        let mut value = 0;
        for shift in (0..35).step_by(7) {
            let [byte] = self.array()?;
            value |= u32::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(DecodeError::Varint)
    }

    /// Accounts for an array before it is allocated. Every element takes at least one byte of the frame.
    pub(super) fn charge(&mut self, count: usize, element_bytes: usize) -> Result<(), DecodeError> {
        if count > self.rest.len() {
            return Err(DecodeError::Truncated);
        }
        // Partitions follow their topic's name, which is looked up for each. No real name is long enough to count.
        let name_bytes = self.last_string_bytes.saturating_sub(256);
        let cost = count.saturating_mul(element_bytes.max(MIN_ELEMENT_BYTES) + name_bytes);
        self.budget_bytes = self.budget_bytes.checked_sub(cost).ok_or(DecodeError::TooManyElements)?;
        Ok(())
    }

    pub fn is_at_zero(&self) -> bool {
        self.rest.first() == Some(&0)
    }

    /// Reads the tagged fields that end a flexible struct. What `field` leaves unread of each is skipped.
    pub fn tagged_fields(
        &mut self,
        mut field: impl FnMut(u32, &mut Self) -> Result<(), DecodeError>,
    ) -> Result<(), DecodeError> {
        let count = self.uvarint()?;
        self.charge(count as usize, 0)?;
        for _ in 0..count {
            let (tag, length) = (self.uvarint()?, self.uvarint()?);
            let content = self.take(length as usize)?;
            let after = std::mem::replace(&mut self.rest, content);
            field(tag, self)?;
            self.rest = after;
        }
        Ok(())
    }
}
