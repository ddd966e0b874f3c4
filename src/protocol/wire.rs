//! How each type of field is read and written.

use std::ops::RangeInclusive;

use bytes::Bytes;

use super::{Chunk, DecodeError, ErrorCode, Frame, LeaderEpoch, Offset, ProducerId, Reader, Str, Uuid};

/// Record batches in a message: bytes when received, bytes or a part of a segment when sent.
pub type Records = Chunk;

const MAX_STRING_BYTES: usize = i16::MAX as usize;

/// The version at which a message is read or written.
#[derive(Clone, Copy)]
pub struct Form {
    pub version: i16,
    /// Whether lengths are varints and structs end in tagged fields.
    pub flexible: bool,
}

pub trait Wire: Sized {
    fn read(reader: &mut Reader, form: Form) -> Result<Self, DecodeError>;
    fn write(&self, frame: &mut Frame, form: Form);
}

/// A type that can be null in some versions. The defaults are those of structs, which have a marker byte then.
pub trait Nullable: Wire + Default {
    fn read_nullable(reader: &mut Reader, form: Form) -> Result<Option<Self>, DecodeError> {
        if i8::read(reader, form)? < 0 { Ok(None) } else { Self::read(reader, form).map(Some) }
    }

    fn write_nullable(value: Option<&Self>, frame: &mut Frame, form: Form) {
        (if value.is_some() { 1_i8 } else { -1 }).write(frame, form);
        if let Some(value) = value {
            value.write(frame, form);
        }
    }
}

/// A whole request, response or stored record.
pub trait Message: Wire {
    const VERSIONS: RangeInclusive<i16>;
    /// The API key, or the type of a stored record.
    const KEY: i16;

    fn form(version: i16) -> Form;

    /// Does nothing in a message that has no such field.
    fn set_throttle_time(&mut self, ms: i32);

    fn decode(reader: &mut Reader, version: i16) -> Result<Self, DecodeError> {
        Self::read(reader, Self::form(version))
    }

    /// As the key of a stored record: its type, then its fields.
    fn to_key(&self) -> Vec<u8> {
        prefixed(Self::KEY, self, 0)
    }

    /// As the value of a stored record: its version, then its fields.
    fn to_value(&self, version: i16) -> Vec<u8> {
        prefixed(version, self, version)
    }

    /// `None` for a key of another type too.
    fn from_key(bytes: &[u8]) -> Option<Self> {
        stored(bytes.strip_prefix(&Self::KEY.to_be_bytes())?, 0)
    }

    /// The inner `None` is for a tombstone.
    fn from_optional(value: Option<&[u8]>) -> Option<Option<Self>> {
        value.map_or(Some(None), |value| Self::from_value(value).map(Some))
    }

    fn from_value(bytes: &[u8]) -> Option<Self> {
        let (version, fields) = bytes.split_first_chunk()?;
        stored(fields, Some(i16::from_be_bytes(*version)).filter(|version| Self::VERSIONS.contains(version))?)
    }
}

fn prefixed<M: Message>(prefix: i16, message: &M, version: i16) -> Vec<u8> {
    let mut frame = Frame::default();
    frame.put(&prefix.to_be_bytes());
    message.write(&mut frame, M::form(version));
    frame.into_fields()
}

fn stored<M: Message>(fields: &[u8], version: i16) -> Option<M> {
    M::decode(&mut Reader::unbudgeted(Bytes::copy_from_slice(fields)), version).ok()
}

macro_rules! fixed_size {
    ($($type:ty: $from:expr, $to:expr;)*) => {$(
        impl Wire for $type {
            fn read(reader: &mut Reader, _: Form) -> Result<Self, DecodeError> {
                reader.array().map($from)
            }

            fn write(&self, frame: &mut Frame, _: Form) {
                frame.put(&$to(*self));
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
    f64: f64::from_be_bytes, f64::to_be_bytes;
    Uuid: Uuid::from_bytes, Uuid::into_bytes;
    Offset: |bytes| Self(i64::from_be_bytes(bytes)), |Self(value)| value.to_be_bytes();
    ProducerId: |bytes| Self(i64::from_be_bytes(bytes)), |Self(value)| value.to_be_bytes();
    LeaderEpoch: |bytes| Self(i32::from_be_bytes(bytes)), |Self(value)| value.to_be_bytes();
}

impl Wire for ErrorCode {
    fn read(reader: &mut Reader, form: Form) -> Result<Self, DecodeError> {
        i16::read(reader, form).map(Self)
    }

    fn write(&self, frame: &mut Frame, form: Form) {
        if frame.first_error == Self::NONE {
            frame.first_error = *self;
        }
        self.0.write(frame, form);
    }
}

/// The width of a length in the versions that are not flexible.
#[derive(Clone, Copy)]
enum Width {
    Short,
    Long,
}

fn read_length(reader: &mut Reader, form: Form, width: Width) -> Result<Option<usize>, DecodeError> {
    let length = match width {
        _ if form.flexible => i64::from(reader.uvarint()?) - 1,
        Width::Short => i16::read(reader, form)?.into(),
        Width::Long => i32::read(reader, form)?.into(),
    };
    Ok(usize::try_from(length).ok())
}

fn write_length(length: Option<usize>, frame: &mut Frame, form: Form, width: Width) {
    let length = length.map_or(-1, |length| length as i32);
    match width {
        _ if form.flexible => frame.uvarint((length + 1) as u32),
        Width::Short => (length as i16).write(frame, form),
        Width::Long => length.write(frame, form),
    }
}

/// For the types that have a length, where null is a length of -1.
macro_rules! never_null {
    () => {
        fn read(reader: &mut Reader, form: Form) -> Result<Self, DecodeError> {
            Self::read_nullable(reader, form)?.ok_or(DecodeError::Null)
        }

        fn write(&self, frame: &mut Frame, form: Form) {
            Self::write_nullable(Some(self), frame, form);
        }
    };
}

impl Wire for Str {
    never_null!();
}

impl Nullable for Str {
    fn read_nullable(reader: &mut Reader, form: Form) -> Result<Option<Self>, DecodeError> {
        let Some(length) = read_length(reader, form, Width::Short)? else { return Ok(None) };
        if length > MAX_STRING_BYTES {
            return Err(DecodeError::LongString);
        }
        reader.last_string_bytes = length;
        // Kafka replaces what is not UTF-8, so a client id in another encoding is no reason to refuse a request.
        let text = Self::from_inner(reader.take_text(length)?);
        Ok(Some(text.unwrap_or_else(|error| String::from_utf8_lossy(&error.into_inner()).into_owned().into())))
    }

    fn write_nullable(value: Option<&Self>, frame: &mut Frame, form: Form) {
        // An error message that quotes a long name can outgrow the format.
        let text = value.map(|text| &text[..text.floor_char_boundary(MAX_STRING_BYTES)]);
        write_length(text.map(str::len), frame, form, Width::Short);
        frame.put(text.unwrap_or_default().as_bytes());
    }
}

impl Wire for Bytes {
    never_null!();
}

impl Nullable for Bytes {
    fn read_nullable(reader: &mut Reader, form: Form) -> Result<Option<Self>, DecodeError> {
        read_length(reader, form, Width::Long)?.map(|length| reader.take_text(length)).transpose()
    }

    fn write_nullable(value: Option<&Self>, frame: &mut Frame, form: Form) {
        write_length(value.map(Self::len), frame, form, Width::Long);
        frame.put(value.map_or(&[], |bytes| bytes));
    }
}

impl Wire for Records {
    never_null!();
}

impl Nullable for Records {
    fn read_nullable(reader: &mut Reader, form: Form) -> Result<Option<Self>, DecodeError> {
        read_length(reader, form, Width::Long)?.map(|length| reader.take(length).map(Self::Bytes)).transpose()
    }

    fn write_nullable(value: Option<&Self>, frame: &mut Frame, form: Form) {
        write_length(value.map(Self::len), frame, form, Width::Long);
        if let Some(records) = value {
            frame.insert(records);
        }
    }
}

impl<T: Wire> Wire for Vec<T> {
    never_null!();
}

impl<T: Wire> Nullable for Vec<T> {
    fn read_nullable(reader: &mut Reader, form: Form) -> Result<Option<Self>, DecodeError> {
        let Some(count) = read_length(reader, form, Width::Long)? else { return Ok(None) };
        reader.charge(count, size_of::<T>())?;
        let mut items = Self::with_capacity(count);
        for _ in 0..count {
            items.push(T::read(reader, form)?);
        }
        Ok(Some(items))
    }

    fn write_nullable(value: Option<&Self>, frame: &mut Frame, form: Form) {
        write_length(value.map(Self::len), frame, form, Width::Long);
        for item in value.into_iter().flatten() {
            item.write(frame, form);
        }
    }
}

/// Reads a field that is nullable in some versions; `nullable` says whether this is one of them.
pub fn read_optional<T: Nullable>(reader: &mut Reader, form: Form, nullable: bool) -> Result<Option<T>, DecodeError> {
    if nullable { T::read_nullable(reader, form) } else { T::read(reader, form).map(Some) }
}

/// Writes a field that is nullable in some versions. In the others, `None` is written as empty.
pub fn write_optional<T: Nullable>(value: &Option<T>, frame: &mut Frame, form: Form, nullable: bool) {
    match value {
        _ if nullable => T::write_nullable(value.as_ref(), frame, form),
        Some(value) => value.write(frame, form),
        None => T::default().write(frame, form),
    }
}
