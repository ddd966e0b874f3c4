//! A cursor over a received frame that cannot read past the frame's end or allocate beyond a budget.

use bytes::{Buf, Bytes};

/// The arrays of one message may take this much memory once they are decoded. Its strings and byte fields may take as
/// much again, because handlers copy them and responses repeat them. Records are not counted.
const BUDGET_BYTES: usize = 16 << 20;
/// Each element of an array is charged at least this, since even the smallest costs work and a part of the response.
const MIN_ELEMENT_BYTES: usize = 64;
/// No real topic name is longer than this, so only the excess is charged to the array that follows a name.
const UNCHARGED_NAME_BYTES: usize = 256;

/// A varint has seven bits of its value in each byte, and this bit in every byte but the last.
pub(super) const VARINT_CONTINUATION_BIT: u8 = 0x80;
pub(super) const VARINT_BITS_PER_BYTE: u32 = 7;
const MAX_VARINT_BYTES: u32 = 5;

/// Why a message cannot be decoded.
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

/// The unread part of a frame, and what is left of the budgets for decoding it.
#[derive(Clone)]
pub struct Reader {
    rest: Bytes,
    array_budget_bytes: usize,
    /// The budget for strings and byte fields.
    text_budget_bytes: usize,
    /// The length of the string that was read last.
    pub(super) last_string_bytes: usize,
}

impl Reader {
    /// Creates a reader for what a peer sent, with the full budgets.
    pub fn new(bytes: Bytes) -> Self {
        Self { rest: bytes, array_budget_bytes: BUDGET_BYTES, text_budget_bytes: BUDGET_BYTES, last_string_bytes: 0 }
    }

    /// Returns a second reader at the same position, with both budgets set to `budget_bytes`.
    pub(super) fn with_budget(&self, budget_bytes: usize) -> Self {
        Self {
            rest: self.rest.clone(),
            array_budget_bytes: budget_bytes,
            text_budget_bytes: budget_bytes,
            last_string_bytes: self.last_string_bytes,
        }
    }

    /// Returns what is left of both budgets together.
    pub(super) fn remaining_budget_bytes(&self) -> usize {
        self.array_budget_bytes.saturating_add(self.text_budget_bytes)
    }

    /// Creates a reader for trusted bytes, such as a stored record, which is as large as the state that it describes.
    pub fn unbudgeted(bytes: Bytes) -> Self {
        Self { rest: bytes, array_budget_bytes: usize::MAX, text_budget_bytes: usize::MAX, last_string_bytes: 0 }
    }

    /// Reads the bytes of a field of fixed size.
    pub(super) fn take_fixed<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let bytes = *self.rest.first_chunk().ok_or(DecodeError::Truncated)?;
        self.rest.advance(N);
        Ok(bytes)
    }

    /// Reads the next bytes without copying them: the result shares the frame's memory.
    pub(super) fn take(&mut self, length: usize) -> Result<Bytes, DecodeError> {
        if length > self.rest.len() {
            return Err(DecodeError::Truncated);
        }
        Ok(self.rest.split_to(length))
    }

    /// Reads the content of a string or a byte field, and charges it to the budget.
    pub(super) fn take_text(&mut self, length: usize) -> Result<Bytes, DecodeError> {
        let text = self.take(length)?;
        self.text_budget_bytes = self.text_budget_bytes.checked_sub(length).ok_or(DecodeError::TooMuchText)?;
        Ok(text)
    }

    pub(super) fn read_unsigned_varint(&mut self) -> Result<u32, DecodeError> {
        let mut value = 0;
        for index in 0..MAX_VARINT_BYTES {
            let [byte] = self.take_fixed()?;
            value |= u32::from(byte & !VARINT_CONTINUATION_BIT) << (index * VARINT_BITS_PER_BYTE);
            if byte & VARINT_CONTINUATION_BIT == 0 {
                return Ok(value);
            }
        }
        Err(DecodeError::Varint)
    }

    /// Charges an array to the budget. This must be called before the array is allocated.
    pub(super) fn charge_array(&mut self, count: usize, element_bytes: usize) -> Result<(), DecodeError> {
        // Every element takes at least one byte of the frame.
        if count > self.rest.len() {
            return Err(DecodeError::Truncated);
        }

        // An array of partitions follows its topic's name, which is looked up for each partition. A very long name
        // therefore costs work for every element.
        let name_bytes = self.last_string_bytes.saturating_sub(UNCHARGED_NAME_BYTES);
        let cost = count.saturating_mul(element_bytes.max(MIN_ELEMENT_BYTES) + name_bytes);
        self.array_budget_bytes = self.array_budget_bytes.checked_sub(cost).ok_or(DecodeError::TooManyElements)?;
        Ok(())
    }

    /// Returns whether the next byte is zero, which is how a tagged field encodes null.
    pub fn next_byte_is_zero(&self) -> bool {
        self.rest.first() == Some(&0)
    }

    /// Reads the tagged fields that end a flexible struct. `read_field` gets each tag with a reader that holds only
    /// that field's content, and whatever it leaves unread is skipped.
    pub fn read_tagged_fields(
        &mut self,
        mut read_field: impl FnMut(u32, &mut Self) -> Result<(), DecodeError>,
    ) -> Result<(), DecodeError> {
        let count = self.read_unsigned_varint()?;
        self.charge_array(count as usize, MIN_ELEMENT_BYTES)?;
        for _ in 0..count {
            let tag = self.read_unsigned_varint()?;
            let length = self.read_unsigned_varint()?;
            let content = self.take(length as usize)?;

            let after_field = std::mem::replace(&mut self.rest, content);
            read_field(tag, self)?;
            self.rest = after_field;
        }
        Ok(())
    }

    pub(super) fn skip_tagged_fields(&mut self) -> Result<(), DecodeError> {
        self.read_tagged_fields(|_tag, _content| Ok(()))
    }
}
