//! Stand-ins for `sbatch`. Each keeps one connection, and has one submission under way at a time.

use std::io::Write;

use anyhow::{Result, bail};
use muster_model::{Inheritance, JobSpec, RequestId};
use muster_wire::request::{Envelope, Reply, Request, Submission};
use muster_wire::{PROTOCOL_VERSION, frame};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::task::JoinSet;

use crate::daemon::Daemon;

const CLIENTS: u32 = 200;
const VARIABLES: u32 = 50;

/// Returns when every job has been acknowledged. Each has a name of its own.
pub fn submit(daemon: &Daemon, jobs: u32) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut clients = JoinSet::new();
        for client in 0..CLIENTS {
            let socket = daemon.site().connect()?;
            socket.set_nonblocking(true)?;
            let numbers = (client..jobs).step_by(CLIENTS as usize);
            clients.spawn(submit_each(UnixStream::from_std(socket)?, numbers, submission()?));
        }
        clients.join_all().await.into_iter().collect()
    })
}

async fn submit_each(socket: UnixStream, numbers: impl Iterator<Item = u32>, job: Submission) -> Result<()> {
    let mut socket = BufReader::new(socket);
    for number in numbers {
        let mut job = Box::new(job.clone());
        job.spec.name = format!("job{number}").into();
        let id = RequestId(fastrand::u128(..).to_le_bytes());
        let envelope = Envelope { version: PROTOCOL_VERSION, id, request: Request::Submit(job) };
        socket.write_all(&frame::framed(&envelope)).await?;
        match frame::receive(&mut socket, frame::MOST_BYTES).await? {
            Some(Reply::Submitted(_)) => {}
            other => bail!("job {number} got {other:?}"),
        }
    }
    Ok(())
}

/// One CPU, with an environment of the usual size.
fn submission() -> Result<Submission> {
    let mut environment = Vec::new();
    (0..VARIABLES).try_for_each(|number| write!(environment, "VARIABLE_{number}={number:030}\0"))?;
    let inheritance = Inheritance { environment: environment.into(), ..Inheritance::default() };
    Ok(Submission {
        spec: JobSpec::default(),
        hold: false,
        script: Some(b"#!/bin/sh\ntrue\n"[..].into()),
        inheritance: Some(frame::encode(&inheritance).into()),
        granted: Vec::new(),
    })
}
