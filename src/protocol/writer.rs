//! Builds outgoing frames. Records are not copied into a frame: they stay separate chunks, which are gathered when the
//! frame is sent.

use bytes::Bytes;

use super::ErrorCode;
use super::reader::{VARINT_BITS_PER_BYTE, VARINT_CONTINUATION_BIT};
use crate::disk::FileRange;

/// A frame on the wire starts with the size of the rest, as a 32-bit number.
const SIZE_PREFIX_BYTES: usize = 4;
/// A small response fits into this many bytes, and so needs only one allocation.
const INITIAL_CAPACITY_BYTES: usize = 128;

/// Consecutive bytes of a frame, which lie in memory or in a file.
#[derive(Clone, Debug, PartialEq)]
pub enum Chunk {
    Bytes(Bytes),
    File(FileRange),
}

impl Chunk {
    pub fn len(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::File(range) => range.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Returns the content. For a chunk of a file, this may block on the disk.
    pub fn into_bytes(self) -> std::io::Result<Bytes> {
        match self {
            Self::Bytes(bytes) => Ok(bytes),
            Self::File(range) => range.read().map(Bytes::from),
        }
    }
}

impl Default for Chunk {
    fn default() -> Self {
        Self::Bytes(Bytes::new())
    }
}

/// Records that are to be sent in the middle of a frame's fields.
struct InsertedChunk {
    /// The number of bytes of the fields that come before the chunk.
    position: usize,
    chunk: Chunk,
}

/// An encoded message: its fields, and the chunks of records that belong between them.
#[derive(Default)]
pub struct Frame {
    fields: Vec<u8>,
    inserted_chunks: Vec<InsertedChunk>,
    /// The first error code other than `NONE` that was written, which is the one that the metrics count.
    pub first_error: ErrorCode,
}

impl Frame {
    /// Starts a frame with room for its size, which `fill_size_prefix` fills in.
    pub(super) fn with_size_prefix() -> Self {
        let mut fields = Vec::with_capacity(INITIAL_CAPACITY_BYTES);
        fields.extend_from_slice(&[0; SIZE_PREFIX_BYTES]);
        Self { fields, ..Self::default() }
    }

    /// Returns a frame that has only these bytes after its size.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let mut frame = Self::with_size_prefix();
        frame.put(bytes);
        frame.fill_size_prefix();
        frame
    }

    pub(super) fn fill_size_prefix(&mut self) {
        let size = (self.len() - SIZE_PREFIX_BYTES) as u32;
        self.fields[..SIZE_PREFIX_BYTES].copy_from_slice(&size.to_be_bytes());
    }

    /// Returns the number of bytes to send, including the records.
    pub fn len(&self) -> usize {
        let inserted_bytes: usize = self.inserted_chunks.iter().map(|inserted| inserted.chunk.len()).sum();
        self.fields.len() + inserted_bytes
    }

    /// Returns the number of bytes to send besides the records.
    pub fn field_bytes(&self) -> usize {
        self.fields.len()
    }

    pub(super) fn put(&mut self, bytes: &[u8]) {
        self.fields.extend_from_slice(bytes);
    }

    /// Appends a chunk without copying its content.
    pub(super) fn put_chunk(&mut self, chunk: &Chunk) {
        if !chunk.is_empty() {
            self.inserted_chunks.push(InsertedChunk { position: self.fields.len(), chunk: chunk.clone() });
        }
    }

    pub(super) fn put_unsigned_varint(&mut self, mut value: u32) {
        while value >= u32::from(VARINT_CONTINUATION_BIT) {
            self.fields.push(value as u8 | VARINT_CONTINUATION_BIT);
            value >>= VARINT_BITS_PER_BYTE;
        }
        self.fields.push(value as u8);
    }

    /// Ends a flexible struct with its tagged fields, each given as its tag and its encoded content.
    pub fn put_tagged_fields(&mut self, mut tagged_fields: Vec<(u32, Frame)>) {
        // The protocol requires ascending tags.
        tagged_fields.sort_unstable_by_key(|(tag, _)| *tag);
        self.put_unsigned_varint(tagged_fields.len() as u32);
        for (tag, content) in tagged_fields {
            self.put_unsigned_varint(tag);
            self.put_unsigned_varint(content.fields.len() as u32);
            self.put(&content.fields);
        }
    }

    /// Passes the frame's chunks to `emit` in the order in which they are to be sent.
    pub fn into_chunks(self, mut emit: impl FnMut(Chunk)) {
        let mut remaining_fields = Bytes::from(self.fields);
        let mut emitted_field_bytes = 0;
        for InsertedChunk { position, chunk } in self.inserted_chunks {
            emit(Chunk::Bytes(remaining_fields.split_to(position - emitted_field_bytes)));
            emit(chunk);
            emitted_field_bytes = position;
        }
        if !remaining_fields.is_empty() {
            emit(Chunk::Bytes(remaining_fields));
        }
    }

    /// Returns the bytes after the size, of a response that holds no records.
    pub fn into_bytes_without_size(self) -> Bytes {
        Bytes::from(self.into_fields()).split_off(SIZE_PREFIX_BYTES)
    }

    /// Returns the bytes of a message that holds no records.
    pub(super) fn into_fields(self) -> Vec<u8> {
        debug_assert!(self.inserted_chunks.is_empty());
        self.fields
    }
}
