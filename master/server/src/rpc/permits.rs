//! Connections that the core does not count, of which there can be only so many.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use tender_allocator::Tally;
use tender_protocol::limits;
use tender_sys::lock;

pub struct Permits<K>(Arc<Mutex<(usize, Tally<K>)>>);

/// Dropping it frees it.
pub struct Permit<K: Ord + Copy>(Permits<K>, K);

impl<K> Default for Permits<K> {
    fn default() -> Self {
        Permits(Arc::default())
    }
}

impl<K: Ord + Copy> Permits<K> {
    /// One holder may take up to half of the places, and after that only while it has few.
    pub fn admit_fairly(&self, holder: K, most: usize, few: usize) -> Option<Permit<K>> {
        let is_crowded = lock(&self.0).0 >= most / 2;
        self.admit(holder, most, if is_crowded { few } else { most })
    }

    pub(super) fn admit(&self, holder: K, most: usize, most_each: usize) -> Option<Permit<K>> {
        let (all, by_holder) = &mut *lock(&self.0);
        if *all >= most || by_holder.get(&holder) >= most_each {
            return None;
        }
        *all += 1;
        by_holder.add(holder);
        Some(Permit(Permits(self.0.clone()), holder))
    }
}

/// For those that have not yet shown a token or a certificate.
#[derive(Default)]
pub(super) struct HandshakeLimiter {
    strangers: Permits<IpAddr>,
    /// For the hosts in `masters` alone, so that no crowd can hold up an election.
    reserved: Permits<IpAddr>,
    pub(super) masters: Mutex<BTreeSet<IpAddr>>,
}

impl HandshakeLimiter {
    pub(super) fn is_crowded(&self) -> bool {
        lock(&self.strangers.0).0 >= limits::STRANGERS / 2
    }

    pub(super) fn admit(&self, host: IpAddr) -> Option<Permit<IpAddr>> {
        self.strangers.admit_fairly(host, limits::STRANGERS, limits::STRANGERS_PER_ADDRESS).or_else(|| {
            lock(&self.masters).get(&host)?;
            self.reserved.admit(host, limits::STRANGERS, limits::STRANGERS_PER_ADDRESS)
        })
    }
}

impl<K: Ord + Copy> Drop for Permit<K> {
    fn drop(&mut self) {
        let Permit(Permits(counts), holder) = self;
        let (all, by_holder) = &mut *lock(counts);
        *all -= 1;
        by_holder.remove(*holder);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_address_cannot_take_every_place_and_no_crowd_keeps_a_master_out() {
        let handshake_limiter = HandshakeLimiter::default();
        let take_all = |host: u8| {
            std::iter::from_fn(|| handshake_limiter.admit([127, 0, 0, host].into())).collect::<Vec<_>>()
        };
        let places: Vec<_> = (1..=20).map(take_all).collect();
        assert_eq!(
            [0, 1, 16, 17].map(|index| places[index].len()),
            [limits::STRANGERS / 2, limits::STRANGERS_PER_ADDRESS, limits::STRANGERS_PER_ADDRESS, 0]
        );
        lock(&handshake_limiter.masters).insert([127, 0, 0, 20].into());
        assert_eq!([19, 20].map(|host| take_all(host).len()), [0, limits::STRANGERS_PER_ADDRESS]);
        drop(places);
        assert!(!handshake_limiter.is_crowded() && lock(&handshake_limiter.strangers.0).1.is_empty());
    }
}
