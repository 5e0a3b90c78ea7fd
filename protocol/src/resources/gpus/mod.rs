//! Which devices an amount of GPUs is on. A part of a GPU never straddles two, so amounts alone do not say what fits.
//!
//! Only the master's ledger locates GPUs, and none of this is encoded. Schedulers see amounts, and an agent is told
//! the numbers of a task's devices beside its resources.

mod packing;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;

use super::{Amount, Kind, Quantities, Resources};
use crate::{User, limits};

const DEVICE: Amount = Amount::whole(1);

/// Whose tasks may have a part of a device.
#[doc(hidden)]
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tenant {
    /// A device with this tenant takes any part, and a part with it goes on any device.
    #[default]
    Anybody,
    Only(User),
    /// Several users have parts of the device, or one that is not known.
    Nobody,
}

impl Tenant {
    fn admits(&self, newcomer: &Tenant) -> bool {
        *self == Tenant::Anybody || *newcomer == Tenant::Anybody || self == newcomer
    }
}

/// All or a part of one device. A whole one has no tenant.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Slice {
    number: u32,
    amount: Amount,
    tenant: Tenant,
}

/// What is known of an amount of GPUs. The rest of that amount is any whole devices, and at most one part.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Gpus {
    /// What is on known devices, by rising number.
    slices: Vec<Slice>,
    /// The parts that are asked for on any device. Two halves that are listed here need no whole one.
    parts: Vec<Amount>,
    /// Who asks for the parts.
    tenant: Tenant,
}

/// What a request asks of the devices.
struct Need<'a> {
    slices: &'a [Slice],
    whole: usize,
    /// The largest first.
    parts: Vec<Amount>,
    tenant: &'a Tenant,
}

impl Gpus {
    pub(super) const NONE: Gpus = Gpus { slices: Vec::new(), parts: Vec::new(), tenant: Tenant::Anybody };

    pub(super) fn is_empty(&self) -> bool {
        self.slices.is_empty() && self.parts.is_empty()
    }

    pub(super) fn insert(&mut self, other: &Gpus) {
        for slice in &other.slices {
            self.insert_slice(slice);
        }
        if !other.parts.is_empty() {
            self.parts.extend(&other.parts);
            self.tenant.clone_from(&other.tenant);
        }
    }

    fn insert_slice(&mut self, slice: &Slice) {
        let index = match self.slices.binary_search_by_key(&slice.number, |own| own.number) {
            Ok(index) => index,
            Err(index) => return self.slices.insert(index, slice.clone()),
        };
        let own = &mut self.slices[index];
        own.amount = own.amount + slice.amount;
        if own.amount == DEVICE {
            own.tenant = Tenant::Anybody;
        }
    }

    fn remove_slice(&mut self, slice: &Slice) {
        let Ok(index) = self.slices.binary_search_by_key(&slice.number, |own| own.number) else { return };
        self.slices[index].amount = self.slices[index].amount - slice.amount;
        self.slices[index].tenant.clone_from(&slice.tenant);
        if self.slices[index].amount == Amount::ZERO {
            self.slices.remove(index);
        }
    }

    /// Cuts the slices down to `amount` in all, and first by those of `other`. What else goes is as useful as it can be,
    /// since it is kept for somebody.
    pub(super) fn trim_to(&mut self, amount: Amount, other: &Gpus) {
        for slice in &other.slices {
            if let Some(own) = self.slices.iter().find(|own| own.number == slice.number) {
                self.remove_slice(&Slice { amount: slice.amount, ..own.clone() });
            }
        }
        let mut excess = self.located() - amount;
        while excess > Amount::ZERO {
            let piece = excess.min(DEVICE);
            let Some(slice) = nearest(self.slices.iter().rev(), piece, &Tenant::Anybody) else { break };
            excess = excess - slice.amount;
            self.remove_slice(&slice);
        }
    }

    fn located(&self) -> Amount {
        self.slices.iter().fold(Amount::ZERO, |sum, slice| sum + slice.amount)
    }

    fn whole(&self) -> impl Iterator<Item = &Slice> {
        self.slices.iter().filter(|slice| slice.amount == DEVICE)
    }

    /// A slice for each thing that is needed, in the order of the need's fields.
    fn find(&self, need: &Need<'_>) -> Option<Vec<Slice>> {
        let (mut left, mut found) = (self.clone(), Vec::new());
        for slice in need.slices {
            let own =
                left.slices.iter().find(|own| own.number == slice.number && own.amount >= slice.amount)?;
            found.push(Slice { amount: slice.amount, ..own.clone() });
            left.remove_slice(found.last()?);
        }
        for _ in 0..need.whole {
            found.push(left.whole().next()?.clone());
            left.remove_slice(found.last()?);
        }
        left.slices.retain(|slice| slice.tenant.admits(need.tenant));
        let rooms = left.slices.iter().map(|slice| slice.amount).collect();
        for (index, &amount) in packing::pack(&need.parts, rooms)?.into_iter().zip(&need.parts) {
            let Slice { number, tenant, .. } = &left.slices[index];
            let tenant = if *need.tenant == Tenant::Anybody { tenant } else { need.tenant };
            found.push(Slice { number: *number, amount, tenant: tenant.clone() });
        }
        Some(found)
    }

    /// How often a need could be met, if it is for whole devices or for one part.
    fn times(&self, need: &Need<'_>) -> Option<u64> {
        match (need.slices, need.whole, &need.parts[..]) {
            ([], whole @ 1.., []) => Some((self.whole().count() / whole) as u64),
            ([], 0, [part]) => {
                let open = self.slices.iter().filter(|slice| slice.tenant.admits(need.tenant));
                Some(open.map(|slice| slice.amount.milli() / part.milli()).sum())
            }
            _ => None,
        }
    }
}

/// As much of `piece` as one device has: from the fullest that could give it all, or else from the emptiest.
fn nearest<'a>(slices: impl Iterator<Item = &'a Slice>, piece: Amount, tenant: &Tenant) -> Option<Slice> {
    let distance = |slice: &&Slice| {
        let will_do = slice.amount >= piece && slice.tenant.admits(tenant);
        (!will_do, if will_do { slice.amount } else { DEVICE - slice.amount })
    };
    slices.min_by_key(distance).map(|slice| Slice { amount: slice.amount.min(piece), ..slice.clone() })
}

#[doc(hidden)]
impl Resources {
    /// Each device that these resources are known to be on, with how much of it they have.
    pub fn gpus(&self) -> impl Iterator<Item = (u32, Amount)> {
        self.named.gpus.slices.iter().map(|slice| (slice.number, slice.amount))
    }

    /// Whether these resources have, or ask for, less than the whole of some device.
    pub fn has_gpu_parts(&self) -> bool {
        !self.get(&Kind::Gpus).is_whole()
            || !self.named.gpus.parts.is_empty()
            || self.gpus().any(|(_, amount)| amount < DEVICE)
    }

    /// These resources with their GPUs on the given devices; unchanged if those are not as many as it takes.
    #[must_use]
    pub fn on_gpus(self, numbers: &[u32]) -> Self {
        let amount = self.get(&Kind::Gpus);
        let each = Slice { number: 0, amount: amount.min(DEVICE), tenant: Tenant::Anybody };
        let is_exact = each.amount.milli() * numbers.len() as u64 == amount.milli();
        if amount == Amount::ZERO || !is_exact || !numbers.is_sorted_by(|one, next| one < next) {
            return self;
        }
        self.with_slices(numbers.iter().map(|&number| Slice { number, ..each.clone() }))
    }

    /// An agent's total with its GPUs numbered from 0, unless they have numbers.
    #[must_use]
    pub fn with_numbered_gpus(self) -> Self {
        if self.gpus().next().is_some() {
            return self;
        }
        let count = (self.get(&Kind::Gpus).milli() / 1000).min(limits::GPUS_PER_AGENT as u64);
        self.on_gpus(&Vec::from_iter(0..count as u32))
    }

    /// These resources as held or asked for by a tenant. A part that is asked for then stays one in a sum.
    #[must_use]
    pub fn for_tenant(mut self, tenant: &Tenant) -> Self {
        if self.has_gpu_parts() {
            let parts = self.gpu_need().parts;
            self.set_gpu_tenants(|_| tenant.clone());
            if !parts.is_empty() {
                self.named.change(|named| (named.gpus.parts, named.gpus.tenant) = (parts, tenant.clone()));
            }
        }
        self
    }

    /// Sets who may use each device of which these resources have only a part.
    pub fn set_gpu_tenants(&mut self, tenant_of: impl Fn(u32) -> Tenant) {
        self.named.change(|named| {
            for slice in named.gpus.slices.iter_mut().filter(|slice| slice.amount < DEVICE) {
                slice.tenant = tenant_of(slice.number);
            }
        });
    }

    /// Whether the tenant of this device, as far as these resources know one, keeps the request's part off it.
    pub fn bars_from_gpu(&self, number: u32, request: &Resources) -> bool {
        let mut slices = self.named.gpus.slices.iter();
        slices.any(|slice| slice.number == number && !slice.tenant.admits(&request.named.gpus.tenant))
    }

    /// These resources without the devices of which they have only a part.
    #[must_use]
    pub fn with_whole_gpus(self) -> Self {
        let whole = Vec::from_iter(self.named.gpus.whole().cloned());
        self.with_slices(whole)
    }

    /// The amounts, with only as much of the GPUs as one task could ask for.
    pub fn largest_request(&self) -> Quantities {
        let mut amounts = self.quantities.clone();
        if let Some(freest) = self.gpus().map(|(_, amount)| amount).max() {
            amounts.set(Kind::Gpus, freest.max(Amount::whole(self.named.gpus.whole().count() as u64)));
        }
        amounts
    }

    /// For how many such tasks there are GPUs here.
    pub fn gpus_suffice_for(&self, task: &Resources) -> u64 {
        let Some(by_amount) = self.get(&Kind::Gpus).milli().checked_div(task.get(&Kind::Gpus).milli()) else {
            return u64::MAX;
        };
        let (own, need) = (&self.named.gpus, task.gpu_need());
        if own.slices.is_empty() && need.slices.is_empty() {
            return by_amount;
        }
        own.times(&need).unwrap_or_else(|| own.find(&need).is_some().into())
    }

    /// What there is here of the devices that are nearest to meeting the request, and no more than it asks for.
    pub fn gpus_toward(&self, request: &Resources) -> Resources {
        let (mut left, need, mut found) = (self.named.gpus.clone(), request.gpu_need(), Vec::new());
        for piece in std::iter::repeat_n(DEVICE, need.whole).chain(need.parts) {
            let Some(slice) = nearest(left.slices.iter(), piece, need.tenant) else { break };
            left.remove_slice(&slice);
            found.push(slice);
        }
        Resources::default().with_slices(found)
    }

    /// Puts the requests' GPUs on devices here, if they fit together. Taken one by one, unlike parts might not.
    pub fn locate_gpus(&self, requests: &mut [Resources]) {
        let mut all = Resources::default();
        for request in &*requests {
            all += &request.clone().for_tenant(&request.named.gpus.tenant);
        }
        let need = all.gpu_need();
        let Some(mut found) = self.named.gpus.find(&need).filter(|_| need.slices.is_empty()) else { return };
        for request in requests {
            let Need { whole, parts, .. } = request.gpu_need();
            let pieces = std::iter::repeat_n(DEVICE, whole).chain(parts);
            let own = pieces
                .filter_map(|piece| Some(found.remove(found.iter().position(|it| it.amount == piece)?)));
            *request = std::mem::take(request).with_slices(own);
        }
    }

    /// Removes the GPUs of a request that fits, and has the request name their devices.
    pub(super) fn take_gpus(&mut self, request: &mut Resources) {
        let Some(found) = self.named.gpus.find(&request.gpu_need()) else { return };
        for slice in &found {
            self.named.change(|named| named.gpus.remove_slice(slice));
        }
        *request = std::mem::take(request).with_slices(found);
    }

    fn with_slices(mut self, slices: impl IntoIterator<Item = Slice>) -> Self {
        let mut gpus = Gpus::default();
        for slice in slices {
            gpus.insert_slice(&slice);
        }
        self.quantities.set(Kind::Gpus, gpus.located());
        self.named.change(|named| named.gpus = gpus);
        self
    }

    fn gpu_need(&self) -> Need<'_> {
        let gpus @ Gpus { slices, parts, tenant } = &self.named.gpus;
        let rest =
            parts.iter().fold(self.get(&Kind::Gpus) - gpus.located(), |rest, &part| rest - part).milli();
        let mut parts = parts.clone();
        parts.extend((rest % 1000 > 0).then_some(Amount::from_milli(rest % 1000)));
        parts.sort_by_key(|&part| Reverse(part));
        Need { slices, whole: (rest / 1000) as usize, parts, tenant }
    }
}
