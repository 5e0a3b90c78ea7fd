//! The values of single settings, as each dialect takes them.

use std::time::Duration;

use anyhow::Result;
use tender_protocol::text::Text;
use tender_protocol::{Amount, Kind};

use super::{Dialect, ORDER, Reader, SLOTS, named};
use crate::file::PoolTable;
use crate::hadoop::element::Element;
use crate::hadoop::resources::Parts;
use crate::values::{Size, Timeout, UpTo};

impl Reader<'_> {
    /// The order that the last of the parent's elements with these names sets, if any.
    pub(super) fn order(&mut self, parent: &Element, names: &[&str]) -> Result<Option<&'static str>> {
        let Some(element) = named(parent, names).next_back() else { return Ok(None) };
        let classes = [
            ("fair", ".fairsharepolicy"),
            ("fifo", ".fifopolicy"),
            ("drf", ".dominantresourcefairnesspolicy"),
        ];
        let text = element.lowercase();
        let known = classes.into_iter().find(|(order, class)| text == *order || text.ends_with(class));
        let unknown = || element.error(format!("{:?} is not fair, fifo or drf", element.text.trim()));
        self.lenient(element, known.map(|(order, _)| order).ok_or_else(unknown))
    }

    /// The order of a queue that has others inside it.
    pub(super) fn parents_order(&mut self, queue: &Element) -> Result<&'static str> {
        match self.order(queue, &ORDER)? {
            Some("fifo") => Err(queue.error("a queue that has others inside it cannot be fifo")),
            None if self.default_order == "fifo" => Ok("fair"),
            order => Ok(order.unwrap_or(self.default_order)),
        }
    }

    /// Passes a value on, but drops a bad one from Spark's file, since Spark takes the default in its place.
    pub(super) fn lenient<T>(&mut self, element: &Element, value: Result<T>) -> Result<Option<T>> {
        if self.dialect == Dialect::Spark && value.is_err() {
            let text = element.text.trim();
            self.import.note(element, format_args!("is ignored, as in Spark, since {text:?} is not valid"));
            return Ok(None);
        }
        value.map(Some)
    }

    /// Reads MR1's minimums and maximums, which count map and reduce slots.
    pub(super) fn slots(&mut self, pool: &Element, table: &mut PoolTable) -> Result<()> {
        let [min_maps, min_reduces, max_maps, max_reduces] =
            SLOTS.map(|name| pool.children.iter().rfind(|child| child.name == name));
        let count = |element: Option<&Element>| element.map_or(Ok(0), Element::count);
        let size = |slots| Some(Text(Size::Bound(Size::Slots(slots).resolve(self.slot))));
        let min = count(min_maps)?.saturating_add(count(min_reduces)?);
        if min > 0 {
            table.min = size(min);
        }
        let max = count(max_maps)?.saturating_add(count(max_reduces)?);
        match (max_maps, max_reduces) {
            (Some(_), Some(_)) => table.max = size(max),
            (Some(only), None) | (None, Some(only)) => {
                self.import.note(
                    only,
                    "is ignored: a maximum is maxMaps + maxReduces slots, and the other has no limit",
                );
            }
            (None, None) => {}
        }
        Ok(())
    }

    pub(super) fn minimum(&mut self, element: &Element, siblings_order: &str) -> Result<Option<Text<Size>>> {
        let mut parts = Parts::parse(element)?;
        if siblings_order == "fair"
            && parts.has(&Kind::Mem)
            && parts.drop_if(&Kind::Cpus, |cpus| cpus > Amount::ZERO)
        {
            self.import.note(element, "has vcores that are ignored, as YARN's `fair` goes by memory alone");
        }
        parts.into_minimum(element)
    }

    pub(super) fn maximum(&mut self, element: &Element) -> Result<Option<Text<Size>>> {
        let mut parts = Parts::parse(element)?;
        if parts.has(&Kind::Mem) && parts.drop_if(&Kind::Cpus, |cpus| cpus == Amount::ZERO) {
            self.import.note(element, "has 0 vcores, which is taken to mean no limit on CPUs");
        }
        parts.into_maximum(element)
    }

    pub(super) fn timeout(&mut self, element: &Element) -> Result<Option<Text<Timeout>>> {
        let timeout = Text(Timeout(element.duration(Duration::from_secs(1))?));
        Ok(self.if_preempting(element, timeout))
    }

    pub(super) fn threshold(&mut self, element: &Element) -> Result<Option<UpTo<1>>> {
        let number = element.float()?;
        let clamped = Amount::try_from(number.clamp(0.0, 1.0)).map_err(|why| element.error(why))?;
        if self.preempts && !(0.0..=1.0).contains(&number) {
            self.import.note(element, format_args!("is a fraction, so {number} counts as {clamped}"));
        }
        Ok(self.if_preempting(element, UpTo(clamped)))
    }

    fn if_preempting<T>(&mut self, element: &Element, value: T) -> Option<T> {
        if !self.preempts {
            self.import.note(element, "is ignored while preemption is off");
        }
        self.preempts.then_some(value)
    }
}

/// Spark's `minShare` as a minimum.
pub(super) fn cores(count: u32) -> Option<Text<Size>> {
    (count > 0).then(|| Text(Size::Bound([(Kind::Cpus, Amount::whole(count.into()))].into_iter().collect())))
}
