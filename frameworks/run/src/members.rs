//! What a gang's members are told of each other.

/// The variables from which PyTorch learns of a gang, in the order in which [`Members::variables`] gives their values.
///
/// The first eight are for `init_process_group` and the libraries on top of it. `torchrun` takes the others as its flags,
/// and then sets the first ones for its own workers.
pub(crate) const TORCH_VARIABLES: [&str; 13] = [
    "RANK",
    "NODE_RANK",
    "GROUP_RANK",
    "LOCAL_RANK",
    "WORLD_SIZE",
    "LOCAL_WORLD_SIZE",
    "MASTER_ADDR",
    "MASTER_PORT",
    "PET_NODE_RANK",
    "PET_NNODES",
    "PET_NPROC_PER_NODE",
    "PET_MASTER_ADDR",
    "PET_MASTER_PORT",
];

/// Where a gang's members run, by index.
pub(crate) struct Members {
    pub(crate) hosts: Vec<String>,
    /// The first port of each that has any.
    pub(crate) ports: Vec<Option<u16>>,
    /// How many GPUs each has.
    pub(crate) gpus: u64,
}

impl Members {
    /// The variables of the member with this index.
    pub(crate) fn variables(&self, index: usize) -> Vec<(&'static str, String)> {
        let mut variables = vec![("TENDER_GANG_HOSTS", self.hosts.join(","))];
        let ports: Option<Vec<_>> = self.ports.iter().map(|port| Some((*port)?.to_string())).collect();
        variables.extend(ports.map(|ports| ("TENDER_GANG_PORTS", ports.join(","))));
        if let Some(port) = self.ports[0] {
            let (rank, size) = (&*index.to_string(), &*self.hosts.len().to_string());
            let (host, port, processes) =
                (&*self.hosts[0], &*port.to_string(), &*self.gpus.max(1).to_string());
            // A task sees only its own GPUs, so each is a node of its own, whatever its agent.
            let values = [rank, rank, rank, "0", size, "1", host, port, rank, size, processes, host, port];
            variables.extend(TORCH_VARIABLES.into_iter().zip(values.map(String::from)));
        }
        variables
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn every_member_is_sent_to_the_port_of_the_first() {
        let members = Members {
            hosts: vec!["a".into(), "b".into(), "b".into()],
            ports: vec![Some(7), None, None],
            gpus: 4,
        };
        let variables = HashMap::<_, _>::from_iter(members.variables(2));
        let values =
            |names: &str| names.split(' ').map(|name| &*variables[name]).collect::<Vec<_>>().join(" ");
        assert_eq!(values("RANK LOCAL_RANK WORLD_SIZE MASTER_ADDR MASTER_PORT"), "2 0 3 a 7");
        assert_eq!(
            values("PET_NODE_RANK PET_NPROC_PER_NODE PET_NNODES PET_MASTER_ADDR PET_MASTER_PORT"),
            "2 4 3 a 7"
        );
        assert!(!variables.contains_key("TENDER_GANG_PORTS"));
    }
}
