//! How each type of field is read and written.

use std::ops::RangeInclusive;

use bytes::Bytes;

use super::{Chunk, DecodeError, ErrorCode, Frame, LeaderEpoch, Offset, ProducerId, Reader, Str, Uuid};

/// The record batches in a message. Received ones are in memory, and ones to be sent may also be part of a segment.
pub type Records = Chunk;

const MAX_STRING_BYTES: usize = i16::MAX as usize;
/// Strings, byte fields, records and arrays are null if they have this length.
const NULL_LENGTH: i32 = -1;
/// A nullable struct starts with one of these two bytes.
const NULL_STRUCT: i8 = -1;
const PRESENT_STRUCT: i8 = 1;
/// The key of a stored record has only one version.
const KEY_VERSION: i16 = 0;

/// The version at which a message is read or written, and the encoding that this version uses.
#[derive(Clone, Copy)]
pub struct Encoding {
    pub version: i16,
    /// Whether lengths are varints and structs end in tagged fields.
    pub flexible: bool,
}

/// A type that can be a field of a message.
pub trait Wire: Sized {
    fn read(reader: &mut Reader, form: Encoding) -> Result<Self, DecodeError>;
    fn write(&self, frame: &mut Frame, form: Encoding);
}

/// A type that can be null in some versions. The default methods are for structs, which then start with a marker byte.
pub trait Nullable: Wire + Default {
    fn read_nullable(reader: &mut Reader, form: Encoding) -> Result<Option<Self>, DecodeError> {
        let is_null = i8::read(reader, form)? < 0;
        if is_null { Ok(None) } else { Self::read(reader, form).map(Some) }
    }

    fn write_nullable(value: Option<&Self>, frame: &mut Frame, form: Encoding) {
        match value {
            Some(value) => {
                PRESENT_STRUCT.write(frame, form);
                value.write(frame, form);
            }
            None => NULL_STRUCT.write(frame, form),
        }
    }
}

/// A whole request, response or stored record.
pub trait Message: Wire {
    /// The versions that the codec supports.
    const VERSIONS: RangeInclusive<i16>;
    /// The API key, or the type of a stored record. It is -1 for a message that has neither.
    const KEY: i16;

    /// Returns how this message is encoded at a version.
    fn form(version: i16) -> Encoding;

    /// Sets `throttle_time_ms`, if the message has that field.
    fn set_throttle_time(&mut self, ms: i32);

    fn decode(reader: &mut Reader, version: i16) -> Result<Self, DecodeError> {
        Self::read(reader, Self::form(version))
    }

    /// Encodes the message as the key of a stored record: the record's type, then the fields.
    fn to_key(&self) -> Vec<u8> {
        encode_with_prefix(Self::KEY, self, KEY_VERSION)
    }

    /// Encodes the message as the value of a stored record: the version, then the fields.
    fn to_value(&self, version: i16) -> Vec<u8> {
        encode_with_prefix(version, self, version)
    }

    /// Decodes a stored record's key. Returns `None` if the key is malformed or is of another type.
    fn from_key(bytes: &[u8]) -> Option<Self> {
        let fields = bytes.strip_prefix(&Self::KEY.to_be_bytes())?;
        decode_stored(fields, KEY_VERSION)
    }

    /// Decodes a stored record's value as `from_value` does, and returns `Some(None)` for a tombstone.
    fn from_value_or_tombstone(value: Option<&[u8]>) -> Option<Option<Self>> {
        match value {
            Some(bytes) => Self::from_value(bytes).map(Some),
            None => Some(None),
        }
    }

    /// Decodes a stored record's value. Returns `None` if the value is malformed or has an unknown version.
    fn from_value(bytes: &[u8]) -> Option<Self> {
        let (version, fields) = bytes.split_first_chunk()?;
        let version = i16::from_be_bytes(*version);
        if !Self::VERSIONS.contains(&version) {
            return None;
        }
        decode_stored(fields, version)
    }
}

fn encode_with_prefix<M: Message>(prefix: i16, message: &M, version: i16) -> Vec<u8> {
    let mut frame = Frame::default();
    frame.put(&prefix.to_be_bytes());
    message.write(&mut frame, M::form(version));
    frame.into_fields()
}

fn decode_stored<M: Message>(fields: &[u8], version: i16) -> Option<M> {
    let mut reader = Reader::unbudgeted(Bytes::copy_from_slice(fields));
    M::decode(&mut reader, version).ok()
}

/// Implements `Wire` for types of a fixed size. Each line has a type, its conversion from bytes and the one to bytes.
macro_rules! fixed_size {
    ($($type:ty: $from_bytes:expr, $to_bytes:expr;)*) => {$(
        impl Wire for $type {
            fn read(reader: &mut Reader, _: Encoding) -> Result<Self, DecodeError> {
                reader.take_fixed().map($from_bytes)
            }

            fn write(&self, frame: &mut Frame, _: Encoding) {
                frame.put(&$to_bytes(*self));
            }
        }
    )*};
}

fixed_size! {
    bool: |[byte]: [u8; 1]| byte != 0, |value| [u8::from(value)];
    i8: i8::from_be_bytes, i8::to_be_bytes;
    i16: i16::from_be_bytes, i16::to_be_bytes;
    u16: u16::from_be_bytes, u16::to_be_bytes;
    i32: i32::from_be_bytes, i32::to_be_bytes;
    u32: u32::from_be_bytes, u32::to_be_bytes;
    i64: i64::from_be_bytes, i64::to_be_bytes;
    u64: u64::from_be_bytes, u64::to_be_bytes;
    f64: f64::from_be_bytes, f64::to_be_bytes;
    Uuid: Uuid::from_bytes, Uuid::into_bytes;
    Offset: |bytes| Self(i64::from_be_bytes(bytes)), |Self(value)| value.to_be_bytes();
    ProducerId: |bytes| Self(i64::from_be_bytes(bytes)), |Self(value)| value.to_be_bytes();
    LeaderEpoch: |bytes| Self(i32::from_be_bytes(bytes)), |Self(value)| value.to_be_bytes();
}

impl Wire for ErrorCode {
    fn read(reader: &mut Reader, form: Encoding) -> Result<Self, DecodeError> {
        i16::read(reader, form).map(Self)
    }

    fn write(&self, frame: &mut Frame, form: Encoding) {
        if frame.first_error == Self::NONE {
            frame.first_error = *self;
        }
        self.0.write(frame, form);
    }
}

/// The type of a length in the versions that are not flexible. Flexible versions use a varint of the length plus one.
#[derive(Clone, Copy)]
enum LengthType {
    Int16,
    Int32,
}

/// Reads a length. Returns `None` for null, which any negative length stands for.
fn read_length(reader: &mut Reader, form: Encoding, length_type: LengthType) -> Result<Option<usize>, DecodeError> {
    let length = if form.flexible {
        i64::from(reader.read_unsigned_varint()?) - 1
    } else {
        match length_type {
            LengthType::Int16 => i16::read(reader, form)?.into(),
            LengthType::Int32 => i32::read(reader, form)?.into(),
        }
    };
    Ok(usize::try_from(length).ok())
}

/// Writes a length, or null for `None`.
fn write_length(length: Option<usize>, frame: &mut Frame, form: Encoding, length_type: LengthType) {
    let length = length.map_or(NULL_LENGTH, |length| length as i32);
    if form.flexible {
        frame.put_unsigned_varint((length + 1) as u32);
        return;
    }
    match length_type {
        LengthType::Int16 => (length as i16).write(frame, form),
        LengthType::Int32 => length.write(frame, form),
    }
}

/// Implements `Wire` through `Nullable`, for a type that starts with a length. Reading refuses null.
macro_rules! wire_methods_from_nullable {
    () => {
        fn read(reader: &mut Reader, form: Encoding) -> Result<Self, DecodeError> {
            Self::read_nullable(reader, form)?.ok_or(DecodeError::Null)
        }

        fn write(&self, frame: &mut Frame, form: Encoding) {
            Self::write_nullable(Some(self), frame, form);
        }
    };
}

impl Wire for Str {
    wire_methods_from_nullable!();
}

impl Nullable for Str {
    fn read_nullable(reader: &mut Reader, form: Encoding) -> Result<Option<Self>, DecodeError> {
        let Some(length) = read_length(reader, form, LengthType::Int16)? else { return Ok(None) };
        if length > MAX_STRING_BYTES {
            return Err(DecodeError::LongString);
        }
        reader.last_string_bytes = length;

        let text = match Self::from_inner(reader.take_text(length)?) {
            Ok(text) => text,
            // Kafka replaces what is not UTF-8, so a client id in another encoding is no reason to refuse a request.
            Err(error) => String::from_utf8_lossy(&error.into_inner()).into_owned().into(),
        };
        Ok(Some(text))
    }

    fn write_nullable(value: Option<&Self>, frame: &mut Frame, form: Encoding) {
        // An error message that quotes a long name can outgrow the format, and is then truncated.
        let text = value.map(|text| &text[..text.floor_char_boundary(MAX_STRING_BYTES)]);
        write_length(text.map(str::len), frame, form, LengthType::Int16);
        if let Some(text) = text {
            frame.put(text.as_bytes());
        }
    }
}

impl Wire for Bytes {
    wire_methods_from_nullable!();
}

impl Nullable for Bytes {
    fn read_nullable(reader: &mut Reader, form: Encoding) -> Result<Option<Self>, DecodeError> {
        let Some(length) = read_length(reader, form, LengthType::Int32)? else { return Ok(None) };
        Ok(Some(reader.take_text(length)?))
    }

    fn write_nullable(value: Option<&Self>, frame: &mut Frame, form: Encoding) {
        write_length(value.map(Self::len), frame, form, LengthType::Int32);
        if let Some(bytes) = value {
            frame.put(bytes);
        }
    }
}

impl Wire for Records {
    wire_methods_from_nullable!();
}

impl Nullable for Records {
    fn read_nullable(reader: &mut Reader, form: Encoding) -> Result<Option<Self>, DecodeError> {
        let Some(length) = read_length(reader, form, LengthType::Int32)? else { return Ok(None) };
        Ok(Some(Self::Bytes(reader.take(length)?)))
    }

    fn write_nullable(value: Option<&Self>, frame: &mut Frame, form: Encoding) {
        write_length(value.map(Self::len), frame, form, LengthType::Int32);
        if let Some(records) = value {
            frame.put_chunk(records);
        }
    }
}

impl<T: Wire> Wire for Vec<T> {
    wire_methods_from_nullable!();
}

impl<T: Wire> Nullable for Vec<T> {
    fn read_nullable(reader: &mut Reader, form: Encoding) -> Result<Option<Self>, DecodeError> {
        let Some(count) = read_length(reader, form, LengthType::Int32)? else { return Ok(None) };
        reader.charge_array(count, size_of::<T>())?;
        let mut items = Self::with_capacity(count);
        for _ in 0..count {
            items.push(T::read(reader, form)?);
        }
        Ok(Some(items))
    }

    fn write_nullable(value: Option<&Self>, frame: &mut Frame, form: Encoding) {
        write_length(value.map(Self::len), frame, form, LengthType::Int32);
        let Some(items) = value else { return };
        for item in items {
            item.write(frame, form);
        }
    }
}

/// Reads a field that is nullable in some versions; `nullable` says whether `form` has one of those versions.
pub fn read_optional<T: Nullable>(
    reader: &mut Reader,
    form: Encoding,
    nullable: bool,
) -> Result<Option<T>, DecodeError> {
    if nullable { T::read_nullable(reader, form) } else { T::read(reader, form).map(Some) }
}

/// Writes a field that is nullable in some versions. In the other versions, `None` is written as the default.
pub fn write_optional<T: Nullable>(value: &Option<T>, frame: &mut Frame, form: Encoding, nullable: bool) {
    if nullable {
        T::write_nullable(value.as_ref(), frame, form);
        return;
    }
    match value {
        Some(value) => value.write(frame, form),
        None => T::default().write(frame, form),
    }
}
