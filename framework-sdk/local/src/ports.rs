//! Giving each agent of this machine's local clusters ports of its own. Two gangs that were given the same one could
//! take each other's members for their own.

use std::ops::RangeInclusive;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;

use anyhow::Result;
use tender_agent::{Agent, Options};
use tender_net::Access;
use tender_protocol::{Offering, Resources};
use tender_sys::files;

/// The ranges, numbered downwards from the usual one. That is left to a real agent, and to those that find none free.
const RANGES: RangeInclusive<u8> = 1..=20;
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
    let names_ports = Offering::new(Offering::default_ports(), &resources)?
        == Offering::new(Resources::default(), &resources)?;
    // Ports that an agent had in an earlier run may be reserved, so it returns to its range whenever that is free.
    let record = std::fs::read_to_string(dir.join(RECORD)).ok();
    let earlier = record.and_then(|text| text.parse().ok()).filter(|range| RANGES.contains(range));
    let has_had_usual = earlier.is_none() && dir.exists();
    let mut ranges = earlier.into_iter().chain(RANGES).filter(|_| !names_ports && !has_had_usual);
    let Some((range, claim)) = ranges.find_map(|range| Some((range, claim(range)?))) else {
        return Ok((Agent::open(dir, access, options)?, None));
    };
    let (first, last) = bounds(range);
    options.resources = Some(format!("ports:[{first}-{last}];{resources}"));
    let agent = Agent::open(dir, access, options)?;
    if earlier.is_none() {
        files::write_private(&dir.join(RECORD), range.to_string().as_bytes())?;
    }
    Ok((agent, Some(claim)))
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
