//! The ids that a master gives its connections.

use std::time::Duration;

use quinn_proto::{ConnectionId, ConnectionIdGenerator, InvalidCid};
use ring::hmac;
use tender_sys::random_number;

/// How much of an id is random. Quinn's own ids have three such bytes: after a restart, some peers in every
/// thousand would then hold the id of somebody's new connection, get no reset, and have to time out.
const RANDOM_BYTES: usize = 8;
const SIGNATURE_BYTES: usize = 4;

/// A generator of signed ids, so that a master knows those from before it restarted, and answers no others.
#[derive(Clone)]
pub(crate) struct ConnectionIds(pub(crate) hmac::Key);

impl ConnectionIds {
    fn signed(&self, random: &[u8]) -> ConnectionId {
        ConnectionId::new(&[random, &hmac::sign(&self.0, random).as_ref()[..SIGNATURE_BYTES]].concat())
    }
}

impl ConnectionIdGenerator for ConnectionIds {
    fn generate_cid(&mut self) -> ConnectionId {
        self.signed(&random_number().to_le_bytes())
    }

    fn validate(&self, id: &ConnectionId) -> Result<(), InvalidCid> {
        id.get(..RANDOM_BYTES).filter(|random| self.signed(random) == *id).map(drop).ok_or(InvalidCid)
    }

    fn cid_len(&self) -> usize {
        RANDOM_BYTES + SIGNATURE_BYTES
    }

    fn cid_lifetime(&self) -> Option<Duration> {
        None
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn ids(key: &str) -> ConnectionIds {
        ConnectionIds(hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()))
    }

    #[test]
    fn a_restarted_master_knows_its_old_ids_and_gives_none_again() {
        let (mut before, mut after) = (ids("own"), ids("own"));
        let old: HashSet<_> = (0..20_000).map(|_| before.generate_cid()).collect();
        assert!(old.iter().all(|id| id.len() == after.cid_len() && after.validate(id).is_ok()));
        assert!((0..20_000).all(|_| !old.contains(&after.generate_cid())));
        for foreign in [ids("other").generate_cid(), ConnectionId::new(&[1, 2, 3])] {
            assert!(after.validate(&foreign).is_err());
        }
    }
}
