//! Raising the cluster's version, once every master has a later one.

use tender_protocol::Version;
use tokio::time::sleep;
use tracing::info;

use super::{Consensus, timing};

impl Consensus {
    /// Has the leader raise the version whenever it can. `propose` is to put the version into the log. It never
    /// returns.
    pub(crate) async fn raise_version_when_due<T>(&self, propose: impl AsyncFn(Version)) -> T {
        while self.replica.cluster_version() < Version::NEWEST {
            sleep(timing::HEARTBEAT).await;
            // No older master may join between the decision and its taking effect.
            let _guard = self.changing_members.lock().await;
            if let Some(version) = self.higher_common_version() {
                propose(version).await;
                while self.replica.cluster_version() < version {
                    sleep(timing::HEARTBEAT / 10).await;
                }
                report_raise(version);
            }
        }
        std::future::pending().await
    }

    /// The latest version that every member has greeted with, if that is above the cluster's. A member that is away
    /// holds the others back, since it may return with any release.
    pub(super) fn higher_common_version(&self) -> Option<Version> {
        let mut common = Version::NEWEST;
        for &id in self.members().addresses.keys().filter(|&&id| id != self.id) {
            common = common.min(self.network.contact(id).version()?);
        }
        (common > self.replica.cluster_version()).then_some(common)
    }
}

/// Logs the line by which an operator knows that there is no going back.
pub(super) fn report_raise(version: Version) {
    info!("the cluster now has version {version}, and needs masters of {}", version.releases());
}
