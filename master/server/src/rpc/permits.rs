//! Limits on the connections that the core does not count.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use tender_allocator::Tally;
use tender_protocol::limits;
use tender_sys::lock;

/// A count of the permits that are out: in all, and for each holder.
pub struct Permits<K>(Arc<Mutex<(usize, Tally<K>)>>);

/// One of the [`Permits`], with its holder. Dropping it gives it back.
pub struct Permit<K: Ord + Copy>(Permits<K>, K);

impl<K> Default for Permits<K> {
    fn default() -> Self {
        Permits(Arc::default())
    }
}

impl<K: Ord + Copy> Permits<K> {
    /// Gives out one of `limit` permits. One holder may take up to half of them, and after that only while it has
    /// fewer than `few`.
    pub fn admit_fairly(&self, holder: K, limit: usize, few: usize) -> Option<Permit<K>> {
        let is_busy = lock(&self.0).0 >= limit / 2;
        self.admit(holder, limit, if is_busy { few } else { limit })
    }

    pub(super) fn admit(&self, holder: K, limit: usize, limit_each: usize) -> Option<Permit<K>> {
        let (all, by_holder) = &mut *lock(&self.0);
        if *all >= limit || by_holder.get(&holder) >= limit_each {
            return None;
        }
        *all += 1;
        by_holder.add(holder);
        Some(Permit(Permits(self.0.clone()), holder))
    }
}

/// The limit on connections that have not yet shown a token or a certificate.
#[derive(Default)]
pub(super) struct HandshakeLimiter {
    unauthenticated: Permits<IpAddr>,
    /// Permits for the hosts in `masters` alone, so that no flood of connections can hold up an election.
    reserved: Permits<IpAddr>,
    pub(super) masters: Mutex<BTreeSet<IpAddr>>,
}

impl HandshakeLimiter {
    /// Whether half of the permits are out.
    pub(super) fn is_busy(&self) -> bool {
        lock(&self.unauthenticated.0).0 >= limits::UNAUTHENTICATED / 2
    }

    pub(super) fn admit(&self, host: IpAddr) -> Option<Permit<IpAddr>> {
        self.unauthenticated
            .admit_fairly(host, limits::UNAUTHENTICATED, limits::UNAUTHENTICATED_PER_ADDRESS)
            .or_else(|| {
                lock(&self.masters).get(&host)?;
                self.reserved.admit(host, limits::UNAUTHENTICATED, limits::UNAUTHENTICATED_PER_ADDRESS)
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
    fn one_address_cannot_take_every_permit_and_no_flood_keeps_a_master_out() {
        let limiter = HandshakeLimiter::default();
        let take_all =
            |host: u8| std::iter::from_fn(|| limiter.admit([127, 0, 0, host].into())).collect::<Vec<_>>();
        let permits: Vec<_> = (1..=20).map(take_all).collect();
        assert_eq!(
            [0, 1, 16, 17].map(|index| permits[index].len()),
            [
                limits::UNAUTHENTICATED / 2,
                limits::UNAUTHENTICATED_PER_ADDRESS,
                limits::UNAUTHENTICATED_PER_ADDRESS,
                0
            ]
        );
        lock(&limiter.masters).insert([127, 0, 0, 20].into());
        assert_eq!([19, 20].map(|host| take_all(host).len()), [0, limits::UNAUTHENTICATED_PER_ADDRESS]);
        drop(permits);
        assert!(!limiter.is_busy() && lock(&limiter.unauthenticated.0).1.is_empty());
    }
}
