//! Builds outgoing frames. Records are not copied into them: they stay chunks of their own, to be gathered on sending.

use bytes::Bytes;

use super::ErrorCode;
use crate::disk::FileRange;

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

    /// May block.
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

/// Encoded fields, with the chunks that belong between them.
#[derive(Default)]
pub struct Frame {
    fields: Vec<u8>,
    inserts: Vec<(usize, Chunk)>,
    pub first_error: ErrorCode,
}

impl Frame {
    /// A frame that starts with room for its size, which `seal` fills in.
    pub(super) fn sized() -> Self {
        let mut fields = Vec::with_capacity(128);
        fields.extend_from_slice(&[0; 4]);
        Self { fields, ..Self::default() }
    }

    /// A frame with nothing but these bytes after its size.
    pub fn of_bytes(bytes: &[u8]) -> Self {
        let mut frame = Self::sized();
        frame.put(bytes);
        frame.seal();
        frame
    }

    pub(super) fn seal(&mut self) {
        let size = self.len() as u32 - 4;
        self.fields[..4].copy_from_slice(&size.to_be_bytes());
    }

    pub fn len(&self) -> usize {
        self.fields.len() + self.inserts.iter().map(|(_, chunk)| chunk.len()).sum::<usize>()
    }

    pub(super) fn put(&mut self, bytes: &[u8]) {
        self.fields.extend_from_slice(bytes);
    }

    pub(super) fn insert(&mut self, chunk: &Chunk) {
        if !chunk.is_empty() {
            self.inserts.push((self.fields.len(), chunk.clone()));
        }
    }

    pub(super) fn uvarint(&mut self, mut value: u32) {
        while value >= 0x80 {
            self.fields.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.fields.push(value as u8);
    }

    /// Ends a flexible struct with its tagged fields, each encoded on its own.
    pub fn tagged_fields(&mut self, mut fields: Vec<(u32, Frame)>) {
        fields.sort_unstable_by_key(|(tag, _)| *tag);
        self.uvarint(fields.len() as u32);
        for (tag, content) in fields {
            self.uvarint(tag);
            self.uvarint(content.fields.len() as u32);
            self.put(&content.fields);
        }
    }

    /// Hands over the frame's parts in the order of sending.
    pub fn into_chunks(self, mut each: impl FnMut(Chunk)) {
        let (mut fields, mut sent) = (Bytes::from(self.fields), 0);
        for (position, chunk) in self.inserts {
            each(Chunk::Bytes(fields.split_to(position - sent)));
            each(chunk);
            sent = position;
        }
        if !fields.is_empty() {
            each(Chunk::Bytes(fields));
        }
    }

    /// The bytes of a message without records.
    pub(super) fn into_fields(self) -> Vec<u8> {
        debug_assert!(self.inserts.is_empty());
        self.fields
    }
}
