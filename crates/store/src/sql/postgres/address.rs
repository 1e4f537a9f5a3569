//! Where the server is and how to be let in, from a URL as libpq reads it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::config::{SslMode, TargetSessionAttrs};
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls::{self, Trust};
use crate::Cause;

/// The options that the driver leaves to its caller.
const TLS_OPTIONS: [&str; 4] = ["sslmode", "sslrootcert", "sslcert", "sslkey"];
/// A network that drops everything is noticed about as soon as a standby would take over.
const PATIENCE: Duration = Duration::from_secs(4);

#[derive(Clone)]
pub struct Server {
    /// It has no password in it.
    pub url: String,
    config: Config,
    tls: MakeRustlsConnect,
}

impl Server {
    /// Reads every file that it needs, so the caller may give up its rights afterwards.
    pub fn new(url: &str, password: Option<&[u8]>) -> Result<Self, Cause> {
        let (rest, options) = split_off_tls(url);
        let mut config = rest.parse::<Config>().map_err(|error| match error.into() {
            Cause::Away(cause) => Cause::Refused(cause),
            other => other,
        })?;
        if let Some(password) = password {
            config.password(password);
        }
        let file = |name| options.get(name).map(PathBuf::from);
        let (mode, trust) = tls_mode(options.get("sslmode").map(String::as_str), file("sslrootcert"))?;
        let tls = tls::connector(trust, file("sslcert"), file("sslkey"))?;
        Ok(Self { url: url.into(), config: with_defaults(config.ssl_mode(mode).clone()), tls })
    }

    pub(super) async fn connect(&self) -> Result<Client, Cause> {
        // The driver's own time-out covers no more than reaching each host.
        let each = self.config.get_connect_timeout().copied().unwrap_or(PATIENCE);
        let patience = each * (self.config.get_hosts().len() as u32 + 1);
        let connected = tokio::time::timeout(patience, self.config.connect(self.tls.clone())).await;
        let (client, connection) = connected.map_err(|_| Cause::Away("it does not answer".into()))??;
        tokio::spawn(connection);
        Ok(client)
    }
}

fn with_defaults(mut config: Config) -> Config {
    config.connect_timeout(config.get_connect_timeout().copied().unwrap_or(PATIENCE));
    config.tcp_user_timeout(config.get_tcp_user_timeout().copied().unwrap_or(PATIENCE));
    config.application_name(config.get_application_name().unwrap_or("muster").to_owned());
    config.keepalives_idle(config.get_keepalives_idle().min(PATIENCE));
    config.keepalives_interval(config.get_keepalives_interval().unwrap_or(Duration::from_secs(1)));
    // Of several hosts, only the primary will do.
    config.target_session_attrs(TargetSessionAttrs::ReadWrite);
    config
}

fn split_off_tls(url: &str) -> (String, BTreeMap<&str, String>) {
    let (base, query) = url.split_once('?').unwrap_or((url, ""));
    let (mut others, mut options) = (Vec::new(), BTreeMap::new());
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        match pair.split_once('=').filter(|(name, _)| TLS_OPTIONS.contains(name)) {
            Some((name, value)) => {
                drop(options.insert(name, percent_decode_str(value).decode_utf8_lossy().into()))
            }
            None => others.push(pair),
        }
    }
    (if others.is_empty() { base.into() } else { format!("{base}?{}", others.join("&")) }, options)
}

/// As in libpq, a root certificate that is named is checked against, whatever the mode.
fn tls_mode(mode: Option<&str>, roots: Option<PathBuf>) -> Result<(SslMode, Trust), Cause> {
    let unnamed = |roots: Option<PathBuf>| roots.map_or(Trust::Anybody, Trust::Signed);
    Ok(match (mode.unwrap_or("prefer"), roots) {
        ("disable", _) => (SslMode::Disable, Trust::Anybody),
        ("allow" | "prefer", roots) => (SslMode::Prefer, unnamed(roots)),
        ("require", roots) => (SslMode::Require, unnamed(roots)),
        ("verify-ca", Some(roots)) => (SslMode::Require, Trust::Signed(roots)),
        ("verify-full", Some(roots)) => (SslMode::Require, Trust::SignedForHost(roots)),
        (mode @ ("verify-ca" | "verify-full"), None) => {
            return Err(Cause::Refused(format!("sslmode={mode} needs sslrootcert=FILE")));
        }
        (other, _) => return Err(Cause::Refused(format!("there is no sslmode {other:?}"))),
    })
}
