//! Where an engine's workers, which connect to their driver, can reach this machine.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};

use anyhow::Result;
use tender_sdk::Access;
use tender_sdk::client::Client;
use tender_sdk::peer::address_towards;

/// This machine's address on the way to the cluster. That is loopback only if the whole cluster is there.
pub(crate) async fn of_this_machine(access: &Access) -> Result<IpAddr> {
    let masters = access.masters().iter().filter_map(|master| master.rsplit_once(':'));
    if let Some(address) =
        beyond_loopback(masters.map(|(host, _)| host.trim_matches(['[', ']'])).collect()).await
    {
        return Ok(address);
    }
    let client = Client::connect(access.clone()).await?;
    let agents = client.agents().await;
    client.hang_up().await;
    let agents = agents?;
    let hosts: BTreeSet<_> = agents.iter().map(|agent| agent.host.as_str()).collect();
    Ok(beyond_loopback(Vec::from_iter(hosts)).await.unwrap_or(Ipv4Addr::LOCALHOST.into()))
}

/// The address towards the first of these hosts that is reached in another way than by loopback.
async fn beyond_loopback(hosts: Vec<&str>) -> Option<IpAddr> {
    for host in hosts {
        if let Some(address) = address_towards(host).await.ok().filter(|address| !address.is_loopback()) {
            return Some(address);
        }
    }
    None
}
