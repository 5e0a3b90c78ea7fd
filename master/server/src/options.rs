//! The master's settings.

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use clap::{Args, Command, FromArgMatches};
use tender_net::{Access, quic};
use tender_policy::{Modules, Source};
use tender_protocol::User;
use tender_sys::program::{self, timeout};

use crate::rpc::Shared;
use crate::thread::Running;
use crate::{past, provider};

// The headings of `--help`.
const LIMITS: &str = "Timeouts and quotas";
const HTTP: &str = "Dashboard and HTTP API";
const MESOS: &str = "Apache Mesos frameworks";

/// How a master is set up, apart from its data directory. The defaults are those of the command line.
#[derive(Args, Clone, Debug)]
#[command(about = None, long_about = None)]
#[non_exhaustive]
pub struct Options {
    /// The address to listen on, for QUIC over UDP and for HTTP over TCP
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:5050", value_parser = socket_address)]
    pub listen: SocketAddr,

    /// The address at which other machines reach this master [default: the --listen address, or the host name if that is
    /// a wildcard]
    #[arg(long, value_name = "ADDR")]
    pub advertise: Option<String>,

    /// Join an existing cluster as an additional master. ACCESS is a copy of access.toml from one of its masters
    #[arg(long, value_name = "ACCESS")]
    pub join: Option<PathBuf>,

    /// The policy that defines the pools: a TOML file, or a Hadoop or Spark scheduler's XML. The master reloads the file
    /// when it changes
    #[arg(long, value_name = "FILE", help_heading = Source::HEADING)]
    pub policy: Option<PathBuf>,

    #[command(flatten)]
    pub(crate) source: Source,

    /// The orders and placements that a policy can name.
    #[arg(skip)]
    pub modules: Modules,

    /// How long an agent may be silent before its tasks are reported lost
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = timeout, help_heading = LIMITS)]
    pub agent_timeout: Duration,

    /// How long a framework has to answer an offer of resources
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = timeout, help_heading = LIMITS)]
    pub offer_timeout: Duration,

    /// How much disk space each user's uploaded files, such as those of `tender run --file`, may take
    #[arg(long, value_name = "SIZE", default_value = "16GiB", value_parser = program::size, help_heading = LIMITS)]
    pub file_quota: ByteSize,

    /// A certificate for HTTPS, with its chain, in PEM [default: one signed by the cluster's own certificate authority]
    #[arg(long, value_name = "FILE", help_heading = HTTP)]
    pub tls_cert: Option<PathBuf>,

    /// The private key for --tls-cert. The master reloads both files when they change
    #[arg(long, value_name = "FILE", help_heading = HTTP)]
    pub tls_key: Option<PathBuf>,

    /// The path of the `tender` program, which is the driver of jobs and services that are submitted over HTTP [default:
    /// the one in this program's directory]
    #[arg(long, value_name = "FILE", help_heading = HTTP)]
    pub cli: Option<PathBuf>,

    /// How the master gets workers.
    #[command(flatten)]
    pub autoscale: provider::Options,

    /// How much of the past the master keeps.
    #[command(flatten)]
    pub past: past::Options,

    /// The settings of the gateway for Mesos.
    #[command(flatten)]
    pub mesos: MesosOptions,

    /// What the master serves beside QUIC. A private cluster has no gateways, and so is built without them.
    #[arg(skip)]
    pub gateways: Option<Gateways>,
}

impl Default for Options {
    fn default() -> Self {
        let no_flags = Self::augment_args(Command::new("")).get_matches_from([""]);
        Self::from_arg_matches(&no_flags).expect("every option has a default")
    }
}

impl Options {
    /// Refuses flags that lack their companions.
    pub(crate) fn check(&self) -> anyhow::Result<()> {
        ensure!(
            self.policy.is_some() || (self.source.hadoop_site.is_none() && self.source.slot.is_none()),
            "--hadoop-site and --slot need --policy"
        );
        ensure!(
            self.tls_cert.is_some() == self.tls_key.is_some(),
            "--tls-cert and --tls-key go together; give both, or neither"
        );
        Ok(())
    }

    /// How long a connection may be silent before it is taken to be broken.
    pub(crate) fn idle_timeout(&self) -> Duration {
        (self.agent_timeout / 2).clamp(Duration::from_secs(2), quic::DEFAULT_IDLE_TIMEOUT)
    }

    /// The idle timeout for agents that connect while the master has many connections already.
    pub(crate) fn relaxed_idle_timeout(&self) -> Duration {
        (self.agent_timeout / 2).clamp(self.idle_timeout(), quic::MAX_IDLE_TIMEOUT)
    }

    /// Whether the dashboard's URL is one of HTTPS. On loopback, plain HTTP is served too.
    pub fn is_https(&self) -> bool {
        self.tls_cert.is_some() || !self.listen.ip().to_canonical().is_loopback()
    }

    /// The address that goes into access files, given the address that was bound.
    pub fn advertised(&self, bound: SocketAddr) -> String {
        let port = bound.port();
        match &self.advertise {
            Some(address) => match address.parse() {
                Ok(ip) => SocketAddr::new(ip, port).to_string(),
                Err(_) if address.contains(':') && !address.ends_with(']') => address.clone(),
                Err(_) => format!("{address}:{port}"),
            },
            None if bound.ip().is_unspecified() => format!("{}:{port}", tender_sys::host_name()),
            None => bound.to_string(),
        }
    }
}

fn socket_address(text: &str) -> Result<SocketAddr, String> {
    let mut addresses =
        text.to_socket_addrs().map_err(|error| format!("{error}; write it as in 0.0.0.0:5050"))?;
    addresses.next().ok_or_else(|| "the name has no address".into())
}

/// Whether and where a master serves Mesos's frameworks.
#[derive(Args, Clone, Debug)]
#[command(about = None, long_about = None)]
#[group(id = "mesos")]
pub struct MesosOptions {
    /// Also serve Apache Mesos's scheduler API, on this TCP address
    #[arg(long, value_name = "ADDR", value_parser = socket_address, help_heading = MESOS)]
    pub mesos_listen: Option<SocketAddr>,

    /// Let Mesos frameworks subscribe without a token, and run their tasks as this user
    #[arg(long, value_name = "USER", help_heading = MESOS)]
    pub mesos_anonymous: Option<User>,
}

impl MesosOptions {
    /// Binds the gateway's port, if there is to be a gateway.
    pub(crate) fn bind(&self) -> anyhow::Result<Option<TcpListener>> {
        ensure!(
            self.mesos_listen.is_some() || self.mesos_anonymous.is_none(),
            "--mesos-anonymous needs --mesos-listen"
        );
        let bind = |address| {
            TcpListener::bind(address)
                .with_context(|| format!("cannot listen on {address}; choose another --mesos-listen"))
        };
        self.mesos_listen.map(bind).transpose()
    }
}

/// Starts a gateway on a thread of its own, given its listener, the master's QUIC address, and an access with no token.
pub(crate) type StartGateway =
    fn(TcpListener, SocketAddr, Arc<Shared>, &Access, &Options) -> anyhow::Result<Running>;

/// The servers that translate other protocols into requests to the leader.
#[derive(Clone, Copy, Debug)]
pub struct Gateways {
    /// The HTTP API, the dashboard and the metrics.
    pub http: StartGateway,
    /// Mesos's scheduler API.
    pub mesos: StartGateway,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_advertised_address_gets_the_listening_port_if_it_has_none() {
        for (given, expected) in [
            ("m", "m:7"),
            ("m:9", "m:9"),
            ("10.0.0.1", "10.0.0.1:7"),
            ("::1", "[::1]:7"),
            ("[::1]", "[::1]:7"),
            ("[::1]:9", "[::1]:9"),
        ] {
            let options = Options { advertise: Some(given.into()), ..Options::default() };
            assert_eq!(options.advertised("0.0.0.0:7".parse().unwrap()), expected);
        }
    }
}
