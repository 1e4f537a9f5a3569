//! Connections to the controller.

use std::cell::{Cell, RefCell};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use muster_config::Config;
use muster_wire::tls::{Credentials, any_name, explain};
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

pub type Connection = tokio_rustls::client::TlsStream<TcpStream>;

const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Dialler {
    /// Read when first needed and after each failure: the controller's first start makes the key.
    tls: RefCell<Option<Arc<ClientConfig>>>,
    /// The controller that answered last, by its position in slurm.conf.
    favourite: Cell<usize>,
}

impl Dialler {
    pub async fn dial(&self, config: &Config) -> io::Result<Connection> {
        let tls = self.tls(config)?;
        let (first, count) = (self.favourite.get(), config.controllers.len());
        let mut failure = io::Error::other("slurm.conf names no controller");
        for position in (first..first + count).map(|position| position % count) {
            let address = (config.controllers[position].address.as_str(), config.controller_port);
            match timeout(PATIENCE, connect(address, tls.clone()))
                .await
                .unwrap_or_else(|late| Err(late.into()))
            {
                Ok(connection) => {
                    self.favourite.set(position);
                    return Ok(connection);
                }
                Err(cause) => {
                    failure = io::Error::other(format!("{} port {}: {cause}", address.0, address.1))
                }
            }
        }
        self.tls.take();
        Err(failure)
    }

    /// Makes the next call start with another controller, because this one takes calls and does not serve.
    pub fn pass_over(&self) {
        self.favourite.set(self.favourite.get().wrapping_add(1) % 1024);
    }

    fn tls(&self, config: &Config) -> io::Result<Arc<ClientConfig>> {
        let mut slot = self.tls.borrow_mut();
        match &*slot {
            Some(tls) => Ok(tls.clone()),
            None => Ok(slot.insert(Credentials::of_cluster(&config.path)?.client()?).clone()),
        }
    }
}

async fn connect(address: (&str, u16), tls: Arc<ClientConfig>) -> io::Result<Connection> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    TlsConnector::from(tls).connect(any_name(), socket).await.map_err(explain)
}
