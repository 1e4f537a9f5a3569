//! The process that holds libpmix. It runs as the job's user, so the library has no rights that the tasks lack.
//!
//! Its standard input is a socket to the supervisor, and its standard output the socket that the tasks were
//! told to call. libpmix cannot adopt a socket, so their connections are passed through to the one it opens.

use std::fs::File;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use muster_wire::frame;
use muster_wire::mpi::{Reply, Request};
use nix::sys::signal::SigSet;
use tokio::net::{TcpListener, TcpStream};

use super::abi::{Infos, Proc, Value};
use super::host::{self, Awaited, Host};
use super::library::Pmix;
use crate::mpi::world::{Node, World};

const OUT_OF_FILES_PAUSE: Duration = Duration::from_millis(100);

/// Serves until the supervisor hangs up. `folder` is for the library's and the tasks' scratch files.
pub fn main(folder: &Path) -> Result<()> {
    // Signals to the step are meant for its tasks.
    SigSet::all().thread_block()?;
    nix::sys::prctl::set_name(c"pmix-server")?;
    muster_wire::daemon::allow_many_files()?;
    let mut supervisor = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let door = io::stdout().as_fd().try_clone_to_owned()?;
    nix::unistd::dup2_stdout(File::create("/dev/null")?)?;
    let world = frame::read(&mut supervisor, frame::MOST_BYTES)?.context("the supervisor is gone")?;
    let host = Host::install(world, supervisor.try_clone()?);
    // The tasks that wait at the door learn of a failure only after the supervisor has been told why.
    serve(host, supervisor, &door, folder).inspect_err(|error| {
        let line = format!("cannot serve PMIx on {}: {error:#}", host.world.here().name);
        host.send(&Request::Complaint(line.into()));
    })
}

fn serve(host: &Host, mut supervisor: UnixStream, door: &OwnedFd, folder: &Path) -> Result<()> {
    let world = &host.world;
    // Its threads run until the process ends, so it is never unloaded.
    let library = &*Box::leak(Box::new(Pmix::load()?));
    let client = |rank| Proc::new(&world.namespace, rank);
    let first = client(*world.local_ranks().first().context("the node has no task")?);
    library.start(&host::MODULE, &settings(world, folder))?;
    library.register_namespace(&first, world.local_ranks().len(), &facts(library, world, folder)?)?;
    world.local_ranks().iter().try_for_each(|&rank| library.register_client(&client(rank)))?;
    pass_through(door.try_clone()?, library.address(&first)?)?;
    let mut gathered = Vec::new();
    while let Ok(Some(reply)) = frame::read(&mut supervisor, frame::MOST_BYTES) {
        match reply {
            Reply::Gathered(piece) => gathered.extend_from_slice(&piece),
            Reply::Fenced(group) => host.answer(&Awaited::Fence(group), Some(std::mem::take(&mut gathered))),
            Reply::Wanted(rank) => library.request_data(&client(rank), host::supply)?,
            Reply::Fetched(rank, data) => host.answer(&Awaited::Rank(rank), data.map(|data| data.to_vec())),
            Reply::Abort(_) => {}
        }
    }
    library.stop()
}

fn path(folder: &Path) -> Value {
    Value::text(folder.as_os_str().as_encoded_bytes())
}

fn settings(world: &World, folder: &Path) -> Infos {
    Infos::from_iter([
        ("pmix.srv.nspace", Value::text(super::SERVER_NAMESPACE)),
        ("pmix.srv.rank", Value::Rank(world.position)),
        ("pmix.hname", Value::text(&*world.here().name)),
        ("pmix.nodeid", Value::Number(world.position)),
        ("pmix.srvr.tmpdir", path(folder)),
        ("pmix.sys.tmpdir", path(folder)),
        // The hardware is then explored once, and not by each rank.
        ("pmix.srvr.share", Value::Flag(true)),
    ])
}

/// What every rank can look up about its step.
fn facts(library: &Pmix, world: &World, folder: &Path) -> Result<Infos> {
    let ranks = |node: &Node| node.ranks.iter().map(u32::to_string).collect::<Vec<_>>().join(",");
    let names: Vec<&str> = world.nodes.iter().map(|node| &*node.name).collect();
    let rank_lists: Vec<String> = world.nodes.iter().map(ranks).collect();
    let sizes = ["pmix.univ.size", "pmix.job.size", "pmix.app.size", "pmix.max.size"];
    let local_sizes = ["pmix.local.size", "pmix.node.size"];
    // Open MPI empties the folder that it is given, so the library's own files are kept out of it.
    let ranks_folder = folder.join("ranks");
    std::fs::create_dir(&ranks_folder)?;
    let others = [
        ("pmix.jobid", Value::text(&*world.id)),
        ("pmix.job.napps", Value::Number(1)),
        ("pmix.appnum", Value::Number(0)),
        ("pmix.aldr", Value::Rank(0)),
        ("pmix.num.nodes", Value::Number(world.nodes.len() as u32)),
        ("pmix.nmap", Value::Text(library.node_map(names.join(","))?)),
        ("pmix.pmap", Value::Text(library.rank_map(rank_lists.join(";"))?)),
        ("pmix.lpeers", Value::text(ranks(world.here()))),
        ("pmix.lldr", Value::Rank(world.local_ranks().iter().copied().min().unwrap_or(0))),
        ("pmix.tmpdir", path(&ranks_folder)),
        ("pmix.nsdir", path(&ranks_folder)),
        ("pmix.tdir.rmclean", Value::Flag(true)),
    ];
    let each_rank = world.nodes.iter().zip(0..).flat_map(|(node, position)| {
        node.ranks.iter().zip(0..=u16::MAX).map(move |(&rank, id)| rank_facts(rank, id, node, position))
    });
    let sizes = sizes.map(|key| (key, Value::Number(world.size())));
    let local_sizes = local_sizes.map(|key| (key, Value::Number(world.local_ranks().len() as u32)));
    Ok(sizes.into_iter().chain(local_sizes).chain(others).chain(each_rank).collect())
}

fn rank_facts(rank: u32, local_id: u16, node: &Node, position: u32) -> (&'static str, Value) {
    let facts = Infos::from_iter([
        ("pmix.rank", Value::Rank(rank)),
        ("pmix.lrank", Value::Short(local_id)),
        ("pmix.nrank", Value::Short(local_id)),
        ("pmix.nodeid", Value::Number(position)),
        ("pmix.hname", Value::text(&*node.name)),
    ]);
    ("pmix.pdata", Value::List(facts))
}

/// Joins each caller at `door` to the library, on a thread of its own.
fn pass_through(door: OwnedFd, library: SocketAddr) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let door = std::net::TcpListener::from(door);
    door.set_nonblocking(true)?;
    let door = runtime.block_on(async { TcpListener::from_std(door) })?;
    let admit = async move {
        loop {
            match door.accept().await {
                Ok((caller, _)) => drop(tokio::spawn(join(caller, library))),
                Err(_) => tokio::time::sleep(OUT_OF_FILES_PAUSE).await,
            }
        }
    };
    std::thread::Builder::new().spawn(move || runtime.block_on(admit)).map(drop)
}

async fn join(mut caller: TcpStream, library: SocketAddr) -> io::Result<()> {
    // The library stops everything to wait for a caller's first words, so it gets no caller that is silent.
    caller.peek(&mut [0]).await?;
    let mut library = TcpStream::connect(library).await?;
    caller.set_nodelay(true)?;
    library.set_nodelay(true)?;
    tokio::io::copy_bidirectional(&mut caller, &mut library).await.map(drop)
}
