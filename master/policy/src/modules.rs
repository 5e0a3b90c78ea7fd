//! The orders and placements that a policy can name.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use tender_allocator::policy::{
    Binpack, Capacity, Drf, Fair, Fifo, FragmentAware, LeastFree, Measure, Order, Placement, Spread,
    StrictPriority,
};

/// Makes an order, given the policy's `fair_by` and `size_based`.
type MakeOrder = Arc<dyn Fn(Measure, bool) -> Arc<dyn Order> + Send + Sync>;

/// The orders and placements that a master knows, by name. The default has Tender's own.
#[derive(Clone)]
#[must_use]
pub struct Modules {
    orders: BTreeMap<String, MakeOrder>,
    placements: BTreeMap<String, Arc<dyn Placement>>,
}

impl Default for Modules {
    fn default() -> Self {
        let fair: MakeOrder = Arc::new(|by, size_based| Arc::new(Fair { by, size_based }));
        let capacity: MakeOrder = Arc::new(|by, _| Arc::new(Capacity { by }));
        let orders = [("fair".into(), fair), ("capacity".into(), capacity)].into();
        Modules { orders, placements: BTreeMap::new() }
            .order("drf", Drf)
            .order("priority", StrictPriority)
            .order("fifo", Fifo)
            .placement("fragment-aware", FragmentAware)
            .placement("binpack", Binpack)
            .placement("spread", Spread)
            .placement("least-free", LeastFree)
    }
}

impl Modules {
    /// Adds an order, for `order = "NAME"`.
    pub fn order(mut self, name: &str, order: impl Order + 'static) -> Self {
        let order: Arc<dyn Order> = Arc::new(order);
        self.orders.insert(canonical(name), Arc::new(move |_, _| order.clone()));
        self
    }

    /// Adds a placement, for `placement = "NAME"`.
    pub fn placement(mut self, name: &str, placement: impl Placement + 'static) -> Self {
        self.placements.insert(canonical(name), Arc::new(placement));
        self
    }

    /// Finds an order and its canonical name. The error lists the orders that there are.
    pub fn find_order(&self, name: &str) -> Result<(&str, &MakeOrder), String> {
        find(&self.orders, "order", name)
    }

    pub(super) fn find_placement(&self, name: &str) -> Result<(&str, &Arc<dyn Placement>), String> {
        find(&self.placements, "placement", name)
    }
}

impl fmt::Debug for Modules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.orders.keys()).entries(self.placements.keys()).finish()
    }
}

fn canonical(name: &str) -> String {
    name.trim().to_lowercase()
}

fn find<'a, T>(modules: &'a BTreeMap<String, T>, what: &str, name: &str) -> Result<(&'a str, &'a T), String> {
    let found = modules.get_key_value(&canonical(name)).map(|(name, module)| (name.as_str(), module));
    found.ok_or_else(|| {
        let known: Vec<_> = modules.keys().map(String::as_str).collect();
        format!("there is no {what} {name:?}; choose one of {}", known.join(", "))
    })
}
