//! Messages, framing and identity.
//!
//! The `#[n(..)]` tags of messages are a format, under the same rules as those in `muster_model`.

pub mod accounts;
pub mod client;
pub mod daemon;
pub mod frame;
pub mod identity;
pub mod link;
pub mod local;
pub mod mpi;
pub mod pilot;
pub mod program;
pub mod query;
pub mod relay;
pub mod request;
pub mod tasks;
pub mod tls;

/// Raised when peers of the old and the new version could no longer understand each other.
pub const PROTOCOL_VERSION: u32 = 1;

/// The oldest version of a peer that this one still serves.
pub const OLDEST_PROTOCOL_VERSION: u32 = 1;

/// Why the controller cannot serve a `peer` of that version, if it cannot.
pub fn version_mismatch(peer: &str, version: u32) -> Option<String> {
    (!(OLDEST_PROTOCOL_VERSION..=PROTOCOL_VERSION).contains(&version)).then(|| {
        let own = format!("protocols {OLDEST_PROTOCOL_VERSION} to {PROTOCOL_VERSION}");
        format!(
            "the {peer} speaks protocol {version}, and the controller, Muster {}, {own}",
            env!("CARGO_PKG_VERSION")
        )
    })
}

/// What `-V` prints. Tools parse it, and break on anything more.
pub const SLURM_VERSION: &str = "slurm 24.11.5";

/// Bytes from the kernel's generator, for ids and secrets.
pub fn random<const N: usize>() -> std::io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)?;
    Ok(bytes)
}
