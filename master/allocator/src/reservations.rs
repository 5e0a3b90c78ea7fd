//! What an agent keeps for pools.
//!
//! A reservation is a floor. What its pool holds on the agent counts against it first, and the rest of it is kept
//! from everybody else. So no task needs a record of whose CPUs it has, and one can be made on a busy agent: it
//! fills as tasks end, after those that were made before it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use tender_protocol::{Amount, Kind, PoolPath, Quantities, Resources, VolumeId};

use crate::amounts::{least, minus};

/// What the frameworks of each pool hold on one agent, without those of the pools below it.
pub(crate) type Holdings = BTreeMap<PoolPath, Quantities>;

/// One agent's reservations and volumes. Each is for a pool and the pools below it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reservations {
    /// The reservations, the oldest first.
    resources: Vec<(PoolPath, Resources)>,
    volumes: BTreeMap<VolumeId, (PoolPath, Amount)>,
}

/// What the reservations have that their pools do not use.
pub(crate) struct Idle<'a> {
    of: &'a Reservations,
    /// The unused part of each reservation.
    amounts: Vec<Quantities>,
    in_volumes: Quantities,
}

impl Reservations {
    /// Adds a reservation, which is filled after those that were added before. The ports must be named.
    pub fn add(&mut self, pool: PoolPath, resources: Resources) {
        self.resources.push((pool, resources));
    }

    /// Adds a volume of so many MiB. It counts as disk that its pool holds.
    pub fn add_volume(&mut self, volume: VolumeId, pool: PoolPath, size: Amount) {
        self.volumes.insert(volume, (pool, size));
    }

    /// Whether an agent that has `total` could keep all the reservations at once.
    pub fn fit_within(&self, total: &Resources) -> bool {
        let kept = self.idle(&Holdings::new()).withheld(None).with_volumes([]);
        let ports = self.resources.iter().map(|(_, resources)| resources.get(&Kind::Ports));
        total.contains(&kept) && ports.fold(Amount::ZERO, |sum, ports| sum + ports) == kept.get(&Kind::Ports)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.resources.is_empty() && self.volumes.is_empty()
    }

    /// The pools for which anything is kept.
    pub(crate) fn pools(&self) -> BTreeSet<&PoolPath> {
        self.pools_with_resources().chain(self.volumes.values().map(|(pool, _)| pool)).collect()
    }

    /// The pool of each reservation that is not a volume. A pool may come twice.
    pub(crate) fn pools_with_resources(&self) -> impl Iterator<Item = &PoolPath> {
        self.resources.iter().map(|(pool, _)| pool)
    }

    pub(crate) fn volumes(&self) -> impl Iterator<Item = VolumeId> {
        self.volumes.keys().copied()
    }

    /// What the reservations have left while the pools hold `held`.
    pub(crate) fn idle(&self, held: &Holdings) -> Idle<'_> {
        let mut uncounted = held.clone();
        let mut in_volumes = Quantities::default();
        for (pool, size) in self.volumes.values() {
            let disk = [(Kind::Disk, *size)].into_iter().collect();
            *uncounted.entry(pool.clone()).or_default() += &disk;
            in_volumes += &disk;
        }
        let mut amounts: Vec<_> =
            self.resources.iter().map(|(_, reserved)| reserved.quantities().clone()).collect();
        let mut in_turn: Vec<_> = self.pools_with_resources().zip(&mut amounts).collect();
        // A pool sorts after those above it, and uses up its own reservations before theirs.
        in_turn.sort_by_key(|&(pool, _)| Reverse(pool));
        for (pool, unused) in in_turn {
            for (_, holding) in uncounted.iter_mut().filter(|(holder, _)| holder.is_within(pool)) {
                let used = least(unused, holding);
                *unused -= &used;
                *holding -= &used;
            }
        }
        Idle { of: self, amounts, in_volumes }
    }
}

impl Idle<'_> {
    /// Cuts each reservation down to what it has gathered so far of what is `free`.
    pub(crate) fn within(mut self, free: &Quantities) -> Self {
        let mut left = minus(free, &self.in_volumes);
        for unused in &mut self.amounts {
            *unused = least(unused, &left);
            left -= unused;
        }
        self
    }

    /// The GPUs among what is [withheld](Idle::withheld), by the pool of each reservation.
    pub(crate) fn withheld_gpus(&self, from: Option<&PoolPath>) -> impl Iterator<Item = (&PoolPath, Amount)> {
        let all =
            self.of.pools_with_resources().zip(self.amounts.iter().map(|unused| unused.get(&Kind::Gpus)));
        all.filter(move |(pool, _)| !from.is_some_and(|from| from.is_within(pool)))
    }

    /// What a framework in this pool may not have, although no task or offer has it either.
    pub(crate) fn withheld(&self, from: Option<&PoolPath>) -> Resources {
        let is_foreign = |pool| !from.is_some_and(|from| from.is_within(pool));
        let (mut amounts, mut named) = (self.in_volumes.clone(), Resources::default());
        let reservations = self.of.resources.iter().zip(&self.amounts);
        for ((_, reserved), unused) in reservations.filter(|((pool, _), _)| is_foreign(pool)) {
            amounts += unused;
            named += reserved;
        }
        let volumes = self.of.volumes.iter().filter(|(_, (pool, _))| is_foreign(pool)).map(|(&id, _)| id);
        Resources::from(amounts).with_ports(named.ports().clone()).with_volumes(volumes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reservations(each: &[(&str, &str)]) -> Reservations {
        let mut all = Reservations::default();
        for (pool, resources) in each {
            all.add(pool.parse().unwrap(), resources.parse().unwrap());
        }
        all
    }

    #[test]
    fn a_pool_uses_its_own_reservation_before_its_parents() {
        let all = reservations(&[("a", "cpus:4"), ("a/x", "cpus:2;ports:[80-81]"), ("a-b", "cpus:1")]);
        let withheld = |held_by_x: &str, from: &str| {
            let held =
                [("a/x/y".parse().unwrap(), held_by_x.parse::<Resources>().unwrap().quantities().clone())];
            all.idle(&held.into()).withheld(Some(&from.parse().unwrap())).to_string()
        };
        assert_eq!(withheld("", "b"), "cpus:7;ports:[80-81]");
        assert_eq!(withheld("cpus:1;ports:2", "a"), "cpus:2;ports:[80-81]");
        assert_eq!(withheld("cpus:3", "a-b"), "cpus:3;ports:[80-81]");
        assert_eq!(withheld("cpus:9", "a/x"), "cpus:1");
    }

    #[test]
    fn a_volume_takes_its_pools_reserved_disk_first_and_no_port_is_reserved_twice() {
        let total = "disk:100;ports:[1-4]".parse().unwrap();
        let with_volume_of = |pool: &str| {
            let mut all = reservations(&[("a", "disk:60")]);
            all.add_volume(VolumeId(1), pool.parse().unwrap(), Amount::whole(50));
            all.idle(&Holdings::new()).withheld(None).with_volumes([]).to_string()
        };
        assert_eq!([with_volume_of("a"), with_volume_of("b")], ["disk:60", "disk:110"]);
        let fits = |ports| reservations(&[("a", "ports:[1-2]"), ("b", ports)]).fit_within(&total);
        assert_eq!(["ports:[3-4]", "ports:[2-3]", "ports:[4-5]"].map(fits), [true, false, false]);
    }
}
