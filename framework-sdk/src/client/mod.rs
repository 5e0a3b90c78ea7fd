//! What operators and users can ask of a cluster, beside running a framework. `tender` is written on this.
//!
//! ```no_run
//! use tender_sdk::Access;
//! use tender_sdk::client::Client;
//!
//! # async fn run() -> Result<(), tender_sdk::Error> {
//! let client = Client::connect(Access::discover()?).await?;
//! for agent in client.agents().await? {
//!     println!("{} uses {} of {}", agent.name, agent.used, agent.total);
//! }
//! # Ok(())
//! # }
//! ```
//!
//! The token decides what is allowed. Later releases add fields to the views and variants to the enums.

/// Makes a request, and gives the content of the reply if it is of the named variant.
macro_rules! request {
    ($client:expr, $request:expr => $variant:ident) => {
        tender_protocol::content!($client.request($request).await? => $variant, Error)
    };
}

mod changes;
mod queries;

use std::time::Duration;

use tender_net::{Control, LeaderDiscovery, Link};
use tender_protocol::Term;
use tender_protocol::messages::PeerKind;
use tender_protocol::messages::request::{Reply, Request};
use tender_sys::Backoff;

use crate::{Access, Error, FrameworkId};

pub use queries::Transfer;
pub use tender_protocol::messages::request::{Follow, Override, Read, Rights, Target, TaskFilter};
pub use tender_protocol::messages::{autoscale, views};
pub use tender_protocol::{SandboxPath, Time, TokenId};

const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// A connection to the leading master.
pub struct Client {
    access: Access,
    link: Link,
    discovery: LeaderDiscovery,
    /// The connection lasts as long as its first stream.
    _control: Control,
}

impl Client {
    /// Finds the leader, and shows it the token.
    pub async fn connect(access: Access) -> Result<Self, Error> {
        let mut discovery = LeaderDiscovery::start(access.clone(), PeerKind::Client, Term::default());
        let (link, control) = discovery.leader().await.map_err(Error::from_link)?;
        Ok(Client { access, link, discovery, _control: control })
    }

    /// The access that this client has connected with.
    pub fn access(&self) -> &Access {
        &self.access
    }

    /// Closes the connection, and gives the news a moment to leave before the process exits.
    pub async fn hang_up(self) {
        self.link.hang_up().await;
    }

    /// Looks at the framework until it meets the condition, however long the masters are away meanwhile.
    pub async fn watch(
        &mut self,
        id: FrameworkId,
        mut is_met: impl FnMut(&views::FrameworkDetail) -> bool,
    ) -> Result<Box<views::FrameworkDetail>, Error> {
        let mut pause = LONGEST_PAUSE / 32;
        loop {
            match self.inspect_framework(id).await {
                Ok(detail) if is_met(&detail) => return Ok(detail),
                Ok(_) => tokio::time::sleep(pause).await,
                Err(error) if error.is_transient() => self.reconnect().await?,
                Err(error) => return Err(error),
            }
            pause = (2 * pause).min(LONGEST_PAUSE);
        }
    }

    /// Finds the leader again, however long that takes.
    async fn reconnect(&mut self) -> Result<(), Error> {
        let mut backoff = Backoff::default();
        self.link.close();
        loop {
            backoff.wait().await;
            match self.discovery.leader().await {
                Ok(found) => {
                    (self.link, self._control) = found;
                    return Ok(());
                }
                Err(error) if error.is_final() => return Err(Error::from_link(error)),
                Err(_) => {}
            }
        }
    }

    async fn request(&self, request: Request) -> Result<Reply, Error> {
        self.link.request(&request).await.map_err(Error::from_link)
    }
}
