//! Estimating how much memory a value of any serialisable type owns.

use std::fmt::Error;

use serde::Serialize;
use serde::ser::{self, Serializer};

/// A string's or a list's own fields, and what the allocator adds to its content.
const ALLOCATION: usize = 40;
/// A map's empty slots and links, for each entry.
const MAP_ENTRY: usize = 24;
const TAG: usize = 8;

/// Roughly what `value` takes beyond its `size_of`. It errs on the high side.
#[inline]
pub(crate) fn heap_bytes<T: Serialize>(value: &T) -> usize {
    let mut estimator = SizeEstimator(0);
    if std::mem::needs_drop::<T>() {
        // A value that cannot be serialised is reported when it is written.
        let _ = value.serialize(&mut estimator);
    }
    estimator.0
}

/// A serialiser that writes nothing, and adds up what each value would take in memory.
struct SizeEstimator(usize);

impl SizeEstimator {
    fn add(&mut self, bytes: usize) -> Result<&mut Self, Error> {
        self.0 += bytes;
        Ok(self)
    }
}

macro_rules! plain {
    ($($method:ident($($name:tt: $kind:ty),*) => $bytes:expr;)*) => {$(
        fn $method(self, $($name: $kind),*) -> Result<(), Error> {
            self.add($bytes).map(drop)
        }
    )*};
}

macro_rules! wrapping {
    ($($method:ident($($kind:ty),*) => $bytes:expr;)*) => {$(
        fn $method<T: Serialize + ?Sized>(self, $(_: $kind,)* inner: &T) -> Result<(), Error> {
            inner.serialize(self.add($bytes)?)
        }
    )*};
}

macro_rules! compound {
    ($($method:ident($($kind:ty),*) -> $state:ident => $bytes:expr;)*) => {$(
        type $state = Self;

        fn $method(self, $(_: $kind),*) -> Result<Self, Error> {
            self.add($bytes)
        }
    )*};
}

macro_rules! members {
    ($($state:ident { $($method:ident($($kind:ty)?) => $bytes:expr;)+ })*) => {$(
        impl ser::$state for &mut SizeEstimator {
            type Ok = ();
            type Error = Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $(_: $kind,)? member: &T) -> Result<(), Error> {
                member.serialize(self.add($bytes)?)
            })+

            fn end(self) -> Result<(), Error> {
                Ok(())
            }
        }
    )*};
}

type Label = &'static str;

impl Serializer for &mut SizeEstimator {
    type Ok = ();
    type Error = Error;

    plain! {
        serialize_bool(_: bool) => 1;
        serialize_char(_: char) => 4;
        serialize_i8(_: i8) => 1;
        serialize_i16(_: i16) => 2;
        serialize_i32(_: i32) => 4;
        serialize_i64(_: i64) => 8;
        serialize_i128(_: i128) => 16;
        serialize_u8(_: u8) => 1;
        serialize_u16(_: u16) => 2;
        serialize_u32(_: u32) => 4;
        serialize_u64(_: u64) => 8;
        serialize_u128(_: u128) => 16;
        serialize_f32(_: f32) => 4;
        serialize_f64(_: f64) => 8;
        serialize_str(text: &str) => ALLOCATION + text.len();
        serialize_bytes(bytes: &[u8]) => ALLOCATION + bytes.len();
        serialize_none() => 2 * TAG;
        serialize_unit() => 0;
        serialize_unit_struct(_: Label) => 0;
        serialize_unit_variant(_: Label, _: u32, _: Label) => TAG;
    }

    wrapping! {
        serialize_some() => TAG;
        serialize_newtype_struct(Label) => 0;
        serialize_newtype_variant(Label, u32, Label) => TAG;
    }

    compound! {
        serialize_seq(Option<usize>) -> SerializeSeq => ALLOCATION;
        serialize_map(Option<usize>) -> SerializeMap => ALLOCATION;
        serialize_tuple(usize) -> SerializeTuple => 0;
        serialize_tuple_struct(Label, usize) -> SerializeTupleStruct => 0;
        serialize_struct(Label, usize) -> SerializeStruct => 0;
        serialize_tuple_variant(Label, u32, Label, usize) -> SerializeTupleVariant => TAG;
        serialize_struct_variant(Label, u32, Label, usize) -> SerializeStructVariant => TAG;
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

members! {
    SerializeSeq { serialize_element() => 0; }
    SerializeMap { serialize_key() => MAP_ENTRY; serialize_value() => 0; }
    SerializeTuple { serialize_element() => 0; }
    SerializeTupleStruct { serialize_field() => 0; }
    SerializeStruct { serialize_field(Label) => 0; }
    SerializeTupleVariant { serialize_field() => 0; }
    SerializeStructVariant { serialize_field(Label) => 0; }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_small_when_encoded_is_weighed_as_it_is_in_memory() {
        assert_eq!(heap_bytes(&(1u64, 2.0f64)), 0);
        assert_eq!(heap_bytes(&vec![1u64; 100]), ALLOCATION + 800);
        assert_eq!(heap_bytes(&vec![String::from("a"); 100]), ALLOCATION + 100 * (ALLOCATION + 1));
    }
}
