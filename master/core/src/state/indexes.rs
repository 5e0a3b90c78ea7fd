//! What the registry keeps only to find things fast. No version but the first stores any of it, so adding an index
//! changes no format.

use super::Registry;

impl Registry {
    /// Makes the indexes anew from the rest.
    pub fn reindex(&mut self) {
        self.tokens_by_digest = self.tokens.iter().map(|(&id, token)| (token.digest, id)).collect();
        self.reindex_agents();
        self.reindex_frameworks();
        self.reindex_reservations();
    }
}
