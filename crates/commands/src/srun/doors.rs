//! Where the supervisors of a step call in.

use std::cell::OnceCell;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, ToSocketAddrs, UdpSocket};
use std::ops::RangeInclusive;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use muster_wire::identity::peer_of;
use muster_wire::local::Site;
use muster_wire::random;
use muster_wire::tasks::{Callback, Channel};
use muster_wire::tls::Credentials;
use nix::sys::socket::{Backlog, listen};
use nix::unistd::{geteuid, gethostname};

use crate::cli::{Error, Result};

pub struct Doors {
    pub callback: Callback,
    local: UnixListener,
    remote: Option<TcpListener>,
    /// Made for the first call from another host.
    credentials: OnceCell<Option<Credentials>>,
}

impl Doors {
    /// No TCP port is opened if each of `nodes` is known to be this host.
    pub fn open<'a>(site: &Site, nodes: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let opened = Self::try_open(site, nodes.into_iter());
        opened.map_err(|cause| Error::new("Unable to listen for the step's nodes").because(cause))
    }

    fn try_open<'a>(site: &Site, mut nodes: impl Iterator<Item = &'a str>) -> io::Result<Self> {
        let socket = format!("muster/srun/{:x}", u128::from_ne_bytes(random()?));
        let local = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&socket)?)?;
        local.set_nonblocking(true)?;
        let (hostname, own_node) =
            (gethostname()?.to_string_lossy().into_owned(), std::env::var("SLURMD_NODENAME"));
        let is_here =
            |node: &str| hostname.split('.').next() == Some(node) || own_node.as_deref() == Ok(node);
        let (host, remote) = match nodes.all(is_here) {
            true => (Ipv4Addr::LOCALHOST.to_string(), None),
            false => {
                let address = own_address(site);
                (
                    address.map_or(hostname.clone(), |address| address.to_string()),
                    Some(bind(site, address, &hostname)?),
                )
            }
        };
        let port = remote.as_ref().map(TcpListener::local_addr).transpose()?.map(|address| address.port());
        let callback = Callback {
            socket: socket.into(),
            host: host.into(),
            port,
            secret: random::<32>()?[..].into(),
            wants_usage: false,
        };
        Ok(Self { callback, local, remote, credentials: OnceCell::new() })
    }

    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        [self.local.as_fd()].into_iter().chain(self.remote.as_ref().map(AsFd::as_fd))
    }

    /// The next caller at the door of that position among [`Self::descriptors`], unless it is a stranger.
    pub fn admit(&self, door: usize) -> io::Result<Option<Channel>> {
        let Some(remote) = self.remote.as_ref().filter(|_| door > 0) else {
            let (socket, _) = self.local.accept()?;
            let is_a_daemon = peer_of(&socket).is_ok_and(|(uid, _)| [0, geteuid().as_raw()].contains(&uid.0));
            return Ok(Channel::local(socket).ok().filter(|_| is_a_daemon));
        };
        let (socket, _) = remote.accept()?;
        let credentials =
            self.credentials.get_or_init(|| Credentials::from_secret(&self.callback.secret).ok());
        Ok(credentials.as_ref().and_then(|credentials| Channel::accepted(socket, credentials).ok()))
    }
}

/// The address from which this host reaches the controller, and so one on the cluster's own network.
fn own_address(site: &Site) -> Option<IpAddr> {
    let named =
        ["SlurmctldHost", "ControlAddr", "ControlMachine"].into_iter().find_map(|key| site.setting(key))?;
    // Connecting a UDP socket sends nothing: it only picks a route. Any port will do.
    (address_in(&named), 1).to_socket_addrs().ok()?.find_map(|controller| {
        let probe = UdpSocket::bind((any_address(controller.ip()), 0)).ok()?;
        probe.connect(controller).ok()?;
        Some(probe.local_addr().ok()?.ip())
    })
}

/// From `host`, `host(address)` or a list of those.
fn address_in(controllers: &str) -> &str {
    let first = controllers.split(',').next().unwrap_or(controllers);
    first.split_once('(').map_or(first, |(_, address)| address.trim_end_matches(')'))
}

fn any_address(like: IpAddr) -> IpAddr {
    if like.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() }
}

fn bind(site: &Site, own: Option<IpAddr>, hostname: &str) -> io::Result<TcpListener> {
    let parameters = site.setting("CommunicationParameters").unwrap_or_default();
    let host = match (own, parameters.split(',').any(|word| word.eq_ignore_ascii_case("NoInAddrAny"))) {
        (Some(own), true) => own.to_string(),
        (None, true) => hostname.into(),
        (own, false) => any_address(own.unwrap_or(Ipv4Addr::UNSPECIFIED.into())).to_string(),
    };
    let ports: Vec<u16> =
        site.setting("SrunPortRange").as_deref().and_then(port_range).unwrap_or(0..=0).collect();
    // From a random place, so that many sruns do not all try the same ports.
    let (below, above) = ports.split_at(usize::from(u16::from_ne_bytes(random()?)) % ports.len());
    let mut tries = above.iter().chain(below).map(|&port| TcpListener::bind((host.as_str(), port)));
    let settled =
        tries.find(|tried| !matches!(tried, Err(error) if error.kind() == io::ErrorKind::AddrInUse));
    let listener = settled.ok_or_else(|| io::Error::other("every port of SrunPortRange is in use"))??;
    listen(&listener, Backlog::MAXCONN)?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

fn port_range(text: &str) -> Option<RangeInclusive<u16>> {
    let (low, high) = text.split_once('-')?;
    Some(low.parse().ok()?..=high.parse().ok()?).filter(|range| !range.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open(conf: &str, node: &str) -> Result<Doors> {
        let folder = tempfile::tempdir().unwrap();
        let conf = format!("SlurmctldHost=head(127.0.0.1)\nCommunicationParameters=NoInAddrAny\n{conf}");
        std::fs::write(folder.path().join("slurm.conf"), conf).unwrap();
        Doors::open(&Site::at(&folder.path().join("slurm.conf")), [node])
    }

    #[test]
    fn a_port_is_opened_only_for_other_hosts_and_where_the_site_says() {
        let here = gethostname().unwrap().into_string().unwrap();
        assert_eq!(open("", here.split('.').next().unwrap()).unwrap().callback.port, None);
        let doors = open("", "elsewhere").unwrap();
        let address = doors.remote.as_ref().unwrap().local_addr().unwrap();
        assert_eq!((address.ip(), &*doors.callback.host), (Ipv4Addr::LOCALHOST.into(), "127.0.0.1"));
        let taken = open(&format!("SrunPortRange={0}-{0}", address.port()), "elsewhere").err().unwrap();
        assert!(taken.to_string().contains("every port of SrunPortRange"), "{taken}");
    }
}
