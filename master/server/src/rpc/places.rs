//! Connections that the core does not count, of which there can be only so many.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use tender_allocator::Tally;
use tender_protocol::limits;
use tender_sys::lock;

pub struct Places<K>(Arc<Mutex<(usize, Tally<K>)>>);

/// Dropping it frees it.
pub struct Place<K: Ord + Copy>(Places<K>, K);

impl<K> Default for Places<K> {
    fn default() -> Self {
        Places(Arc::default())
    }
}

impl<K: Ord + Copy> Places<K> {
    /// One holder may take up to half of the places, and after that only while it has few.
    pub fn admit_fairly(&self, holder: K, most: usize, few: usize) -> Option<Place<K>> {
        let is_crowded = lock(&self.0).0 >= most / 2;
        self.admit(holder, most, if is_crowded { few } else { most })
    }

    pub(super) fn admit(&self, holder: K, most: usize, most_each: usize) -> Option<Place<K>> {
        let (all, by_holder) = &mut *lock(&self.0);
        if *all >= most || by_holder.get(&holder) >= most_each {
            return None;
        }
        *all += 1;
        by_holder.add(holder);
        Some(Place(Places(self.0.clone()), holder))
    }
}

/// For those that have not yet shown a token or a certificate.
#[derive(Default)]
pub(super) struct Lobby {
    strangers: Places<IpAddr>,
    /// For the hosts in `masters` alone, so that no crowd can hold up an election.
    reserved: Places<IpAddr>,
    pub(super) masters: Mutex<BTreeSet<IpAddr>>,
}

impl Lobby {
    pub(super) fn is_crowded(&self) -> bool {
        lock(&self.strangers.0).0 >= limits::STRANGERS / 2
    }

    pub(super) fn admit(&self, host: IpAddr) -> Option<Place<IpAddr>> {
        self.strangers.admit_fairly(host, limits::STRANGERS, limits::STRANGERS_PER_ADDRESS).or_else(|| {
            lock(&self.masters).get(&host)?;
            self.reserved.admit(host, limits::STRANGERS, limits::STRANGERS_PER_ADDRESS)
        })
    }
}

impl<K: Ord + Copy> Drop for Place<K> {
    fn drop(&mut self) {
        let Place(Places(counts), holder) = self;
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
        let lobby = Lobby::default();
        let take_all =
            |host: u8| std::iter::from_fn(|| lobby.admit([127, 0, 0, host].into())).collect::<Vec<_>>();
        let places: Vec<_> = (1..=20).map(take_all).collect();
        assert_eq!(
            [0, 1, 16, 17].map(|index| places[index].len()),
            [limits::STRANGERS / 2, limits::STRANGERS_PER_ADDRESS, limits::STRANGERS_PER_ADDRESS, 0]
        );
        lock(&lobby.masters).insert([127, 0, 0, 20].into());
        assert_eq!([19, 20].map(|host| take_all(host).len()), [0, limits::STRANGERS_PER_ADDRESS]);
        drop(places);
        assert!(!lobby.is_crowded() && lock(&lobby.strangers.0).1.is_empty());
    }
}
