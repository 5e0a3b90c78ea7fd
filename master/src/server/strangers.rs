//! The connections that have not yet shown a token, of which there can be only so many.

use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use tender_allocator::Tally;
use tender_protocol::io::lock;
use tender_protocol::limits;

#[derive(Clone, Default)]
pub(super) struct Strangers(Arc<Mutex<Counts>>);

#[derive(Default)]
struct Counts {
    all: usize,
    by_address: Tally<IpAddr>,
}

/// Dropping it frees it.
pub(super) struct Place(Strangers, IpAddr);

impl Strangers {
    pub(super) fn is_crowded(&self) -> bool {
        lock(&self.0).all >= limits::STRANGERS / 2
    }

    pub(super) fn admit(&self, address: IpAddr) -> Option<Place> {
        let is_crowded = self.is_crowded();
        let mut counts = lock(&self.0);
        if counts.all >= limits::STRANGERS
            || (is_crowded && counts.by_address.get(&address) >= limits::STRANGERS_PER_ADDRESS)
        {
            return None;
        }
        counts.all += 1;
        counts.by_address.add(address);
        Some(Place(self.clone(), address))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let Place(Strangers(counts), address) = self;
        let mut counts = lock(counts);
        counts.all -= 1;
        counts.by_address.remove(*address);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_address_cannot_take_every_place() {
        let strangers = Strangers::default();
        let take_all =
            |host: u8| std::iter::from_fn(|| strangers.admit([127, 0, 0, host].into())).collect::<Vec<_>>();
        let places: Vec<_> = (1..=20).map(take_all).collect();
        assert_eq!(
            [0, 1, 16, 17].map(|index| places[index].len()),
            [limits::STRANGERS / 2, limits::STRANGERS_PER_ADDRESS, limits::STRANGERS_PER_ADDRESS, 0]
        );
        drop(places);
        assert!(!strangers.is_crowded() && lock(&strangers.0).by_address.is_empty());
    }
}
