//! What two tasks can write to the PMI server. A NUL passes the turn to the other task.
#![no_main]

/// The server is private to its crate, and needs nothing else of it.
#[path = "../../crates/node/src/mpi"]
mod mpi {
    pub mod world;

    pub mod pmi {
        mod mapping;
        pub mod server;
        mod store;
        mod syntax;
    }
}

use mpi::pmi::server::Server;
use mpi::world::{Node, World};

libfuzzer_sys::fuzz_target!(|input: (bool, &[u8])| {
    let nodes = [("a", vec![0, 2]), ("b", vec![1])].map(|(name, ranks)| Node { name: name.into(), ranks });
    let world = World { id: "7.0".into(), namespace: "x".into(), nodes: nodes.into(), position: 0 };
    let (mut server, (is_second_version, turns)) = (Server::new(world.into()), input);
    for client in (0..2).filter(|_| is_second_version) {
        server.receive(client, b"cmd=init pmi_version=2 pmi_subversion=0\n");
    }
    for (turn, bytes) in turns.split(|&byte| byte == 0).enumerate() {
        server.receive(turn % 2, bytes);
    }
    server.release(turns);
});
