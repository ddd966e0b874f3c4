//! The `messages!` macro, which turns a schema into structs and their codecs, and the names that its output needs.
//!
//! ```text
//! pub message ExampleRequest [0..=3] flexible[2..] key[18] {
//!     timeout_ms: i32 [1..] = -1;
//!     topics: Option<Vec<ExampleTopic>> [0..] null[1..];
//!     cluster_id: Str [3..] tag[0];
//! }
//! pub struct ExampleTopic {
//!     name: Str [0..];
//! }
//! ```
//!
//! A `message` is a whole request, response or stored record, and a `struct` is a part of one. A message's name is
//! followed by its versions, and optionally by the flexible ones and by its API key or record type.
//!
//! A field's type is followed by the versions that have the field. Three optional parts come next: the versions in
//! which it may be null, its tag, and its default. A field that a version lacks is read as its default.

pub use super::wire::{Encoding, Nullable, Wire, read_optional, write_optional};
pub use super::{DecodeError, ErrorCode, Frame, LeaderEpoch, Message, Offset, ProducerId, Reader, Records, Str, Uuid};

macro_rules! messages {
    ($(
        $(#[$doc:meta])*
        pub $kind:ident $name:ident $([$valid:expr] $(flexible[$flexible:pat])? $(key[$key:literal])?)? {$(
            $(#[$field_doc:meta])*
            $field:ident: $type:ty [$versions:pat] $(null[$null:pat])? $(tag[$tag:literal])? $(= $default:expr)?;
        )*}
    )*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: messages!(@given_or [$($default)?] Default::default()),)* }
            }
        }

        impl Nullable for $name {}

        // A struct without tagged fields leaves some of this code unused.
        #[allow(unused_mut, unused_variables)]
        impl Wire for $name {
            fn read(reader: &mut Reader, form: Encoding) -> Result<Self, DecodeError> {
                let mut value = Self {$(
                    $field: if messages!(@is_untagged $($tag)?) && matches!(form.version, $versions) {
                        messages!(@read reader, form $(, $null)?)
                    } else {
                        messages!(@given_or [$($default)?] Default::default())
                    },
                )*};
                if form.flexible {
                    reader.read_tagged_fields(|tag, reader| {
                        $(messages!(@if_tagged [$($tag)?] field_tag {
                            if tag == field_tag && matches!(form.version, $versions) {
                                value.$field = messages!(@read_tagged reader, form $(, $null)?);
                            }
                        });)*
                        Ok(())
                    })?;
                }
                Ok(value)
            }

            fn write(&self, frame: &mut Frame, form: Encoding) {
                let mut tagged_fields = Vec::new();
                $(if matches!(form.version, $versions) {
                    if messages!(@is_untagged $($tag)?) {
                        messages!(@write self.$field, frame, form $(, $null)?);
                    }
                    messages!(@if_tagged [$($tag)?] field_tag {
                        // A tagged field is left out while it has its default.
                        let default: $type = messages!(@given_or [$($default)?] Default::default());
                        if self.$field != default {
                            let mut content = Frame::default();
                            messages!(@write_tagged self.$field, &mut content, form $(, $null)?);
                            tagged_fields.push((field_tag, content));
                        }
                    });
                })*
                if form.flexible {
                    frame.put_tagged_fields(tagged_fields);
                }
            }
        }

        // This cannot be part of the `impl Message` below: a macro cannot repeat over the fields inside the optional
        // part that only messages have.
        impl $name {
            #[allow(dead_code, unused_variables)]
            fn set_throttle_field(&mut self, ms: i32) {
                $(messages!(@set_if_throttle_field $field self.$field, ms);)*
            }
        }

        $(impl Message for $name {
            const VERSIONS: std::ops::RangeInclusive<i16> = $valid;
            const KEY: i16 = messages!(@given_or [$($key)?] -1);

            fn form(version: i16) -> Encoding {
                Encoding { version, flexible: messages!(@given_or [$(matches!(version, $flexible))?] false) }
            }

            fn set_throttle_time(&mut self, ms: i32) {
                self.set_throttle_field(ms);
            }
        })?
    )*};

    // The remaining rules are helpers of the first. Each pair picks code by whether an optional part was given.

    // Expands to the expression in brackets, or to the fallback if the brackets are empty.
    (@given_or [] $fallback:expr) => { $fallback };
    (@given_or [$given:expr] $fallback:expr) => { $given };

    // Assigns to the field if its name is `throttle_time_ms`.
    (@set_if_throttle_field throttle_time_ms $place:expr, $ms:ident) => { $place = $ms };
    (@set_if_throttle_field $other:ident $place:expr, $ms:ident) => {};

    (@is_untagged) => { true };
    (@is_untagged $tag:literal) => { false };

    // Runs the block, with the field's tag bound to a name, if the field has a tag.
    (@if_tagged [] $tag_name:ident $body:block) => {};
    (@if_tagged [$tag:literal] $tag_name:ident $body:block) => {{ let $tag_name: u32 = $tag; $body }};

    // Reads or writes one field. The last argument, if given, is the versions in which the field may be null.
    (@read $reader:ident, $form:ident) => { Wire::read($reader, $form)? };
    (@read $reader:ident, $form:ident, $null:pat) => { read_optional($reader, $form, matches!($form.version, $null))? };

    (@write $value:expr, $frame:expr, $form:ident) => { $value.write($frame, $form) };
    (@write $value:expr, $frame:expr, $form:ident, $null:pat) => {
        write_optional(&$value, $frame, $form, matches!($form.version, $null))
    };

    // In a tagged field, null is a zero byte for every type. That includes structs, which use -1 elsewhere.
    (@read_tagged $reader:ident, $form:ident) => { messages!(@read $reader, $form) };
    (@read_tagged $reader:ident, $form:ident, $null:pat) => {
        if $reader.next_byte_is_zero() { None } else { messages!(@read $reader, $form, $null) }
    };

    (@write_tagged $value:expr, $frame:expr, $form:ident) => { messages!(@write $value, $frame, $form) };
    (@write_tagged $value:expr, $frame:expr, $form:ident, $null:pat) => {
        if $value.is_none() { 0_i8.write($frame, $form) } else { messages!(@write $value, $frame, $form, $null) }
    };
}

pub(crate) use messages;
