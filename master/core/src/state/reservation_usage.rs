//! How much each user has reserved.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tender_protocol::{Kind, Quantities, Refusal, User};

use super::Reserver;

/// A number of reservations and volumes, and what they keep. A volume inside a reservation adds nothing to that.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct ReservationUsage {
    pub(super) count: usize,
    pub(super) sum: Quantities,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct UsageByUser(BTreeMap<User, ReservationUsage>);

impl UsageByUser {
    /// Whether the reserver may have `new` in place of `old`, and no more than `most` in number. Lowering is
    /// always allowed.
    pub(super) fn check(
        &self,
        reserver: &Reserver,
        old: &ReservationUsage,
        new: &ReservationUsage,
        most: usize,
    ) -> Result<(), Refusal> {
        let (Some(user), Some(limit)) = (&reserver.user, &reserver.limit) else { return Ok(()) };
        let ReservationUsage { count, sum } = self.0.get(user).cloned().unwrap_or_default();
        if count >= most && new.count > old.count {
            return Err(Refusal::Invalid(format!(
                "{user} has {count} reservations and volumes, which is the limit"
            )));
        }
        let after = |kind: &Kind| sum.get(kind) - old.sum.get(kind) + new.sum.get(kind);
        match new
            .sum
            .iter()
            .find(|(kind, amount)| *amount > old.sum.get(kind) && after(kind) > limit.get(kind))
        {
            Some((kind, _)) => Err(Refusal::Forbidden(format!(
                "the user {user} would have {kind}:{} reserved, and the policy's max_reserved allows {kind}:{}; ask an operator",
                after(&kind),
                limit.get(&kind)
            ))),
            None => Ok(()),
        }
    }

    pub(super) fn replace(&mut self, user: Option<&User>, old: &ReservationUsage, new: &ReservationUsage) {
        let Some(user) = user else { return };
        let mut tab = self.0.remove(user).unwrap_or_default();
        tab.count = tab.count + new.count - old.count;
        tab.sum += &new.sum;
        tab.sum -= &old.sum;
        self.0.extend((tab.count > 0).then(|| (user.clone(), tab)));
    }
}
