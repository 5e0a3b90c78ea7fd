//! This machine's NVIDIA GPUs. The core and the master know them only by their numbers, from 0.

mod driver;
mod survey;
#[cfg(test)]
mod tests;

use tender_protocol::messages::agent;
use tender_protocol::{Attributes, Name, limits};

use super::cgroups::Device;
use driver::Checkup;

pub(crate) use driver::Card;
#[cfg(feature = "remote")]
pub(crate) use driver::device_at;
pub(crate) use survey::Surveyor;

/// The machine's GPUs at one moment, by their numbers.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Gpus {
    all: Vec<Gpu>,
    /// How many of the first are the agent's to offer.
    offered: usize,
}

/// One GPU. Nothing is known of one that is only declared.
#[derive(Clone, Debug, Default, PartialEq)]
struct Gpu {
    card: Option<Card>,
    memory_mib: Option<u64>,
    fault: Option<String>,
    /// Whether the driver reaches it at all, so that CUDA gives it a number, faulty or not.
    is_counted: bool,
}

impl Gpus {
    /// Judges the GPUs with these bus ids. If more are declared than were ever found, the operator knows something that
    /// the driver's list does not say, and the list is ignored.
    fn assess(
        bus_ids: &[String],
        cards: &[Card],
        checkup: Option<&Checkup>,
        declared: Option<usize>,
    ) -> Self {
        let offered = declared.unwrap_or(bus_ids.len()).min(limits::GPUS_PER_AGENT);
        if offered > bus_ids.len() {
            return Gpus { all: vec![Gpu::default(); offered], offered };
        }
        let assess = |bus_id: &String| {
            let card = cards.iter().find(|card| card.bus_id == *bus_id);
            let health = match card.map(|card| &card.uuid) {
                None => Err("the driver no longer lists it".into()),
                Some(None) => Err("the driver has not been able to start it".into()),
                Some(Some(uuid)) => checkup.map_or(Ok(None), |checkup| checkup.of(uuid)),
            };
            let uuid = card.and_then(|card| card.uuid.as_deref());
            let is_counted = uuid.is_some_and(|uuid| checkup.is_none_or(|checkup| checkup.lists(uuid)));
            Gpu {
                is_counted,
                card: card.cloned(),
                memory_mib: health.clone().ok().flatten(),
                fault: health.err(),
            }
        };
        Gpus { all: bus_ids.iter().map(assess).collect(), offered }
    }

    /// Whether no GPU is detected or declared.
    pub(crate) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Whether there are devices that tasks could be kept from.
    pub(crate) fn are_detected(&self) -> bool {
        self.all.iter().any(|gpu| gpu.card.is_some())
    }

    fn working(&self) -> impl Iterator<Item = &Gpu> {
        self.all[..self.offered].iter().filter(|gpu| gpu.fault.is_none())
    }

    /// How many are offered.
    pub(crate) fn count(&self) -> u64 {
        self.working().count() as u64
    }

    /// The GPUs as the master is told of them.
    pub(crate) fn listing(&self) -> Vec<agent::Gpu> {
        let listed = (0..).zip(&self.all[..self.offered]).map(|(number, gpu)| agent::Gpu {
            number,
            model: gpu.model().and_then(name),
            fault: gpu
                .fault
                .as_deref()
                .map(|fault| name(fault).or(name("it is broken")).expect("that is a name")),
        });
        listed.collect()
    }

    /// Adds `gpu_model` and `gpu_mem` where they are not given. A task may get any GPU, so both must hold for all.
    pub(crate) fn describe(&self, attributes: &mut Attributes) {
        let first = self.working().next().and_then(Gpu::model);
        let model = first
            .filter(|_| self.working().all(|gpu| gpu.model() == first))
            .map(|model| model.replace(' ', "-"));
        // The driver keeps a little for itself, so an 80 GiB card reports less.
        let memory = self
            .working()
            .map(|gpu| gpu.memory_mib)
            .min()
            .flatten()
            .map(|mib| format!("{}GiB", (mib + 512) / 1024));
        for (key, value) in [("gpu_model", model), ("gpu_mem", memory)] {
            if let Some((key, value)) = name(key).zip(value.as_deref().and_then(name)) {
                attributes.set_default(key, value);
            }
        }
    }

    /// The cards of those of these GPUs that are detected.
    pub(crate) fn cards(&self, numbers: &[u32]) -> impl Iterator<Item = &Card> {
        numbers.iter().filter_map(|&number| self.all.get(number as usize)?.card.as_ref())
    }

    /// The variables that show CUDA these GPUs and no others, to a task that may be `kept` from the others' devices.
    ///
    /// CUDA numbers only the GPUs that it can open. UUIDs would need no such care, but common launchers crash on them.
    pub(crate) fn variables(&self, numbers: &[u32], is_kept: bool) -> Vec<(String, String)> {
        let own = Vec::from_iter(self.cards(numbers));
        let counted = self.all.iter().filter(|gpu| gpu.is_counted).filter_map(|gpu| gpu.card.as_ref());
        let openable = if is_kept { own.clone() } else { counted.collect() };
        let place = |card: &&Card| openable.iter().filter(|other| other.bus_id < card.bus_id).count() as u32;
        let mut seen = if self.are_detected() { own.iter().map(place).collect() } else { numbers.to_vec() };
        seen.sort_unstable();
        let list = Vec::from_iter(seen.iter().map(u32::to_string)).join(",");
        let visible = (!self.is_empty()).then_some(("CUDA_VISIBLE_DEVICES", list));
        // By default the fastest comes first.
        let order = (!own.is_empty()).then(|| ("CUDA_DEVICE_ORDER", "PCI_BUS_ID".into()));
        visible.into_iter().chain(order).map(|(name, value)| (name.into(), value)).collect()
    }

    /// The devices of all other GPUs than these.
    pub(crate) fn devices_but(&self, numbers: &[u32]) -> Vec<Device> {
        let others = (0..).zip(&self.all).filter(|(number, _)| !numbers.contains(number));
        others.filter_map(|(_, gpu)| Some(gpu.card.as_ref()?.device)).collect()
    }
}

impl Gpu {
    fn model(&self) -> Option<&str> {
        self.card.as_ref()?.model.as_deref()
    }
}

/// As much of the text as a name can hold.
fn name(text: &str) -> Option<Name> {
    text[..text.floor_char_boundary(limits::NAME_BYTES)].trim().parse().ok()
}
