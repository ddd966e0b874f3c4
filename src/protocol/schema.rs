//! The `messages!` macro, which turns one line per field into a struct and its codec, and the names that it needs.
//!
//! A field reads `name: Type [versions] null[versions] tag[number] = default;`, of which the last three are optional.

pub use super::wire::{Form, Nullable, Wire, read_optional, write_optional};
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
                Self { $($field: messages!(@or [$($default)?] Default::default()),)* }
            }
        }

        impl Nullable for $name {}

        // A struct without tagged fields leaves some of this unused.
        #[allow(unused_mut, unused_variables)]
        impl Wire for $name {
            fn read(reader: &mut Reader, form: Form) -> Result<Self, DecodeError> {
                let mut value = Self {$(
                    $field: if messages!(@plain $($tag)?) && matches!(form.version, $versions) {
                        messages!(@read reader, form $(, $null)?)
                    } else {
                        messages!(@or [$($default)?] Default::default())
                    },
                )*};
                if form.flexible {
                    reader.tagged_fields(|tag, reader| {
                        $(messages!(@tagged [$($tag)?] number {
                            if tag == number && matches!(form.version, $versions) {
                                value.$field = messages!(@read_tagged reader, form $(, $null)?);
                            }
                        });)*
                        Ok(())
                    })?;
                }
                Ok(value)
            }

            fn write(&self, frame: &mut Frame, form: Form) {
                let mut tagged = Vec::new();
                $(if matches!(form.version, $versions) {
                    if messages!(@plain $($tag)?) {
                        messages!(@write self.$field, frame, form $(, $null)?);
                    }
                    messages!(@tagged [$($tag)?] number {
                        let default: $type = messages!(@or [$($default)?] Default::default());
                        if self.$field != default {
                            let mut content = Frame::default();
                            messages!(@write_tagged self.$field, &mut content, form $(, $null)?);
                            tagged.push((number, content));
                        }
                    });
                })*
                if form.flexible {
                    frame.tagged_fields(tagged);
                }
            }
        }

        impl $name {
            #[allow(dead_code, unused_variables)]
            fn throttle(&mut self, ms: i32) {
                $(messages!(@throttle $field self.$field, ms);)*
            }
        }

        $(impl Message for $name {
            const VERSIONS: std::ops::RangeInclusive<i16> = $valid;
            const KEY: i16 = messages!(@or [$($key)?] -1);

            fn form(version: i16) -> Form {
                Form { version, flexible: messages!(@or [$(matches!(version, $flexible))?] false) }
            }

            fn set_throttle_time(&mut self, ms: i32) {
                self.throttle(ms);
            }
        })?
    )*};

    (@or [] $otherwise:expr) => { $otherwise };
    (@or [$given:expr] $otherwise:expr) => { $given };
    (@throttle throttle_time_ms $place:expr, $ms:ident) => { $place = $ms };
    (@throttle $other:ident $place:expr, $ms:ident) => {};
    (@plain) => { true };
    (@plain $tag:literal) => { false };
    (@tagged [] $number:ident $body:block) => {};
    (@tagged [$tag:literal] $number:ident $body:block) => {{ let $number: u32 = $tag; $body }};
    (@read $reader:ident, $form:ident) => { Wire::read($reader, $form)? };
    (@read $reader:ident, $form:ident, $null:pat) => { read_optional($reader, $form, matches!($form.version, $null))? };
    // In a tagged field, null is a zero for every type, also for a struct, whose marker is otherwise -1.
    (@read_tagged $reader:ident, $form:ident) => { messages!(@read $reader, $form) };
    (@read_tagged $reader:ident, $form:ident, $null:pat) => {
        if $reader.is_at_zero() { None } else { messages!(@read $reader, $form, $null) }
    };
    (@write_tagged $value:expr, $frame:expr, $form:ident) => { messages!(@write $value, $frame, $form) };
    (@write_tagged $value:expr, $frame:expr, $form:ident, $null:pat) => {
        if $value.is_none() { 0_i8.write($frame, $form) } else { messages!(@write $value, $frame, $form, $null) }
    };
    (@write $value:expr, $frame:expr, $form:ident) => { $value.write($frame, $form) };
    (@write $value:expr, $frame:expr, $form:ident, $null:pat) => {
        write_optional(&$value, $frame, $form, matches!($form.version, $null))
    };
}

pub(crate) use messages;
