//! What the code of `#[derive(Versioned)]` calls.
//!
//! serde passes nothing of its caller's down to a field, so the version is kept with the thread for as long as one
//! value takes to encode or decode. At any other time, as for JSON, it is the newest.

use std::cell::Cell;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{TooNew, Version};

thread_local! {
    static IN_USE: Cell<Version> = const { Cell::new(Version::NEWEST) };
    /// The latest version that any part of the value has needed so far.
    static NEEDED: Cell<Version> = const { Cell::new(Version::FIRST) };
}

/// Runs `work` with this version in use. Also says whether the version could hold all that `work` wrote.
pub(super) fn in_version<T>(version: Version, work: impl FnOnce() -> T) -> (T, Result<(), TooNew>) {
    let (outer_version, outer_need) = (IN_USE.replace(version), NEEDED.replace(version));
    let result = work();
    IN_USE.set(outer_version);
    let needed = NEEDED.replace(outer_need);
    (result, if needed > version { Err(TooNew(needed)) } else { Ok(()) })
}

/// Whether the version in use has what arrived in version `N`.
pub fn has<const N: u32>() -> bool {
    const { assert!(Version::FIRST.0 < N && N <= Version::NEWEST.0, "no such version comes after the first") };
    IN_USE.get() >= Version(N)
}

/// Notes that the value which is being written needs version `N`.
pub fn need<const N: u32>() {
    if !has::<N>() {
        NEEDED.set(NEEDED.get().max(Version(N)));
    }
}

/// Refuses a variant of version `N` from a peer that has agreed on an older one.
pub fn check_variant<const N: u32, E: serde::de::Error>() -> Result<(), E> {
    if has::<N>() { Ok(()) } else { Err(E::custom(format_args!("a variant index of version {N}"))) }
}

/// Writes a field marked `#[since(N)]`. In an older version, only its default can be left out.
pub fn write_since<const N: u32, T: Serialize + Default + PartialEq, S: Serializer>(
    value: &T,
    to: S,
) -> Result<S::Ok, S::Error> {
    if !has::<N>() && *value != T::default() {
        need::<N>();
    }
    write_optional_since::<N, T, S>(value, to)
}

/// Writes a field marked `#[since(N, optional)]`, which an older version leaves out.
pub fn write_optional_since<const N: u32, T: Serialize, S: Serializer>(
    value: &T,
    to: S,
) -> Result<S::Ok, S::Error> {
    write_if(has::<N>(), value, to)
}

/// Reads a field of either `since` mark. In an older version it has its default.
pub fn read_since<'de, const N: u32, T: Deserialize<'de> + Default, D: Deserializer<'de>>(
    from: D,
) -> Result<T, D::Error> {
    read_if(has::<N>(), from)
}

/// Writes a field marked `#[until(N)]`, which a later version leaves out.
pub fn write_until<const N: u32, T: Serialize, S: Serializer>(value: &T, to: S) -> Result<S::Ok, S::Error> {
    write_if(IN_USE.get() <= Version(N), value, to)
}

/// Reads a field marked `#[until(N)]`. In a later version it has its default.
pub fn read_until<'de, const N: u32, T: Deserialize<'de> + Default, D: Deserializer<'de>>(
    from: D,
) -> Result<T, D::Error> {
    read_if(IN_USE.get() <= Version(N), from)
}

/// bincode gives a unit no bytes, and puts none between fields.
fn write_if<S: Serializer>(is_present: bool, value: &impl Serialize, to: S) -> Result<S::Ok, S::Error> {
    if is_present { value.serialize(to) } else { to.serialize_unit() }
}

fn read_if<'de, T: Deserialize<'de> + Default, D: Deserializer<'de>>(
    is_present: bool,
    from: D,
) -> Result<T, D::Error> {
    if is_present { T::deserialize(from) } else { Ok(T::default()) }
}
