//! Giving each agent of this machine's local clusters ports of its own. Two gangs that were given the same one could
//! take each other's members for their own.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;

use anyhow::Result;
use tender_agent::{Agent, Options};
use tender_net::Access;
use tender_protocol::{Kind, Offering};
use tender_sys::files;

/// How many ranges there are, downwards from the usual one. Further agents share that.
const RANGES: u8 = 20;
/// The file in an agent's directory that holds the number of its range.
const RECORD: &str = "port-range";

/// A range of ports that no other local agent takes while this lasts.
pub(crate) struct Claim {
    /// Its name is the lock. Like a port, that belongs to a network namespace, and is free once the process has ended.
    _socket: UnixDatagram,
}

/// Opens an agent with a range of its own, unless its resources name ports.
pub(crate) fn open_agent(dir: &Path, access: Access, mut options: Options) -> Result<(Agent, Option<Claim>)> {
    let resources = options.resources.clone().unwrap_or_default();
    let mut kinds =
        resources.split(';').filter_map(|entry| entry.split([':', '(']).next()?.trim().parse().ok());
    if kinds.any(|kind: Kind| kind == Kind::Ports) {
        return Ok((Agent::open(dir, access, options)?, None));
    }
    // Some of the ports that it had in an earlier run may be reserved.
    let earlier = std::fs::read_to_string(dir.join(RECORD)).ok().and_then(|text| text.parse().ok());
    let mut ranges = earlier.into_iter().filter(|&range| range < RANGES).chain(0..RANGES);
    let (range, claim) = ranges.find_map(|range| Some((range, Some(claim(range)?)))).unwrap_or_default();
    let (first, last) = bounds(range);
    options.resources = Some(format!("ports:[{first}-{last}];{resources}"));
    let agent = Agent::open(dir, access, options)?;
    files::write_private(&dir.join(RECORD), range.to_string().as_bytes())?;
    Ok((agent, claim))
}

fn claim(range: u8) -> Option<Claim> {
    let name = SocketAddr::from_abstract_name(format!("tender-port-range-{range}")).ok()?;
    Some(Claim { _socket: UnixDatagram::bind_addr(&name).ok()? })
}

/// The first and the last port of a range.
fn bounds(range: u8) -> (u16, u16) {
    let (first, last) = Offering::DEFAULT_PORTS.into_inner();
    let shift = u16::from(range) * (last - first + 1);
    (first - shift, last - shift)
}
