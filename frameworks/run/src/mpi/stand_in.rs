//! The process that a daemon starts in a rank's place, and the local socket over which the rank's own task takes over.
//!
//! The stand-in sends one byte, with MPICH's connection to the daemon if there is one, and then its variables. It exits
//! once the task has sent it a byte to say that the rank has succeeded.

use std::ffi::OsString;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use anyhow::{Context, Result, ensure};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};
use tender_sdk::encoding;

use super::Plan;

/// The variable that holds the number of MPICH's connection.
pub(super) const CONNECTION_VARIABLE: &str = "PMI_FD";

/// The socket has no file, as tasks share only the network. So each end checks that the other is its own user.
fn address(plan: &Plan, rank: usize) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("tender-mpi-{:x}-{rank}", plan.id))
}

fn is_own_user(stream: &UnixStream) -> bool {
    rustix::net::sockopt::socket_peercred(stream).is_ok_and(|peer| peer.uid == rustix::process::geteuid())
}

/// Plays the stand-in, and gives the status to exit with.
pub(super) fn run(plan: &Plan) -> Result<u8> {
    let number = |name| std::env::var(name).ok()?.parse::<u16>().ok();
    let rank =
        number("OMPI_COMM_WORLD_RANK").or(number("PMI_RANK")).context("mpirun has not given a rank")?;
    let mut stream = UnixStream::connect_addr(&address(plan, rank.into())?)
        .with_context(|| format!("the task of rank {rank} is not on this machine"))?;
    ensure!(is_own_user(&stream), "another user has the socket of rank {rank}");

    #[expect(unsafe_code, reason = "an inherited descriptor is known only by its number")]
    // SAFETY: The daemon has left it open for this process, which never closes it.
    let connection =
        Vec::from_iter(number(CONNECTION_VARIABLE).map(|fd| unsafe { BorrowedFd::borrow_raw(fd.into()) }));
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&connection));
    rustix::net::sendmsg(&stream, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
    let variables = encoding::encode(&Vec::from_iter(std::env::vars_os()))?;
    stream.write_all(&[&(variables.len() as u32).to_le_bytes()[..], &variables].concat())?;
    Ok(stream.read_exact(&mut [0]).map_or(1, |()| 0))
}

/// Where a rank's task awaits its stand-in.
pub(super) struct Door(UnixListener);

/// What a stand-in has handed over.
pub(super) struct StandIn {
    stream: UnixStream,
    pub(super) variables: Vec<(OsString, OsString)>,
    /// Children inherit it.
    pub(super) connection: Option<OwnedFd>,
}

impl Door {
    pub(super) fn open(plan: &Plan, rank: usize) -> io::Result<Self> {
        UnixListener::bind_addr(&address(plan, rank)?).map(Door)
    }

    /// Blocks until the stand-in has come.
    pub(super) fn admit(self) -> Result<StandIn> {
        let mut stream = self.0.accept()?.0;
        while !is_own_user(&stream) {
            stream = self.0.accept()?.0;
        }
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        rustix::net::recvmsg(&stream, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::empty())?;
        let connection = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        let mut length = [0; 4];
        stream.read_exact(&mut length)?;
        let mut variables = vec![0; u32::from_le_bytes(length) as usize];
        stream.read_exact(&mut variables)?;
        stream.set_nonblocking(true)?;
        Ok(StandIn { stream, variables: encoding::decode(&variables)?, connection })
    }
}

impl StandIn {
    /// Whether the daemon has killed it, as it does to every rank of a job that it gives up.
    pub(super) fn is_gone(&mut self) -> bool {
        !self.stream.read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    /// Has it exit as a rank that has succeeded. If this is only dropped, it fails.
    pub(super) fn succeed(mut self) {
        let _ = self.stream.write_all(&[0]);
    }
}
