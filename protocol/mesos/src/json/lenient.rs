//! Reads JSON as Mesos does: `null` is unset, numbers and booleans may be quoted, and a lone value is a list of one.

use serde::de::value::{MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{Deserializer, Error as _, IntoDeserializer, Visitor};
use serde::forward_to_deserialize_any;
use serde_json::{Error, Value};

/// A deserializer that repairs each value according to the type that is asked for.
pub(super) struct Lenient(pub(super) Value);

impl Lenient {
    /// Unwraps a number or a boolean that is written as a string.
    fn unquoted(self) -> Value {
        let parsed = self.0.as_str().and_then(|text| text.parse::<Value>().ok());
        parsed.filter(|inner| inner.is_number() || inner.is_boolean()).unwrap_or(self.0)
    }

    /// Turns 5.0 into 5, for clients whose languages have only floating-point numbers.
    fn integer(self) -> Value {
        let value = self.unquoted();
        let whole = value.as_f64().filter(|number| value.is_f64() && number.fract() == 0.0);
        whole.map_or(value, |number| (number as i64).into())
    }
}

impl IntoDeserializer<'_, Error> for Lenient {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// Defines methods that repair the value, and then leave it to `serde_json`.
macro_rules! forward_repaired {
    ($repair:ident: $($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
            self.$repair().$method(visitor)
        }
    )*};
}

impl<'de> Deserializer<'de> for Lenient {
    type Error = Error;

    forward_repaired!(unquoted: deserialize_bool deserialize_f64);
    forward_repaired!(integer: deserialize_u16 deserialize_u32 deserialize_u64 deserialize_i32 deserialize_i64);

    forward_to_deserialize_any! {
        i8 i16 u8 f32 char str string bytes byte_buf unit_struct tuple tuple_struct identifier ignored_any
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        self.0.deserialize_any(visitor)
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_unit()
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let items = if let Value::Array(items) = self.0 { items } else { vec![self.0] };
        visitor.visit_seq(SeqDeserializer::new(items.into_iter().filter(|item| !item.is_null()).map(Lenient)))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.0 {
            Value::Object(fields) => {
                let set = fields.into_iter().filter(|(_, field)| !field.is_null());
                visitor.visit_map(MapDeserializer::new(set.map(|(key, field)| (key, Lenient(field)))))
            }
            Value::Null => Err(Error::custom("it is missing")),
            other => other.deserialize_map(visitor),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        self.deserialize_map(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.0 {
            Value::Object(fields) if !fields.keys().all(|kind| variants.contains(&kind.as_str())) => {
                Err(Error::custom(format!("the `type` is none of {}", variants.join(", ").to_uppercase())))
            }
            Value::Object(fields) => {
                let fields = fields.into_iter().map(|(key, field)| (key, Lenient(field)));
                MapAccessDeserializer::new(MapDeserializer::new(fields))
                    .deserialize_enum(name, variants, visitor)
            }
            other => other.deserialize_enum(name, variants, visitor),
        }
    }
}
