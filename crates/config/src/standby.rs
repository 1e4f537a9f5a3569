//! The settings of a cluster with several controllers, or with its state on a database server.

use std::path::PathBuf;

use muster_model::Text;

use crate::report::{Outcome, error};
use crate::{Config, ControllerHost};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Standby {
    /// The URL of a PostgreSQL server. It never holds a password.
    pub database: Option<Text>,
    pub password_file: Option<PathBuf>,
    pub primary_on_program: Option<PathBuf>,
    pub primary_off_program: Option<PathBuf>,
    /// `enable_configless`
    pub serves_configuration: bool,
    /// BackupController and BackupAddr, which may come before the primary's keys.
    pub(crate) backup_host: Option<Text>,
    pub(crate) backup_address: Option<Text>,
}

/// No message repeats the URL, in case it has a password after all.
pub(crate) fn database_url(text: &str) -> Outcome<Option<Text>> {
    let rest = ["postgresql://", "postgres://"].into_iter().find_map(|scheme| text.strip_prefix(scheme));
    let rest =
        rest.ok_or_else(|| error("write postgresql://USER@HOST/DATABASE, or leave it out for SQLite"))?;
    let has_password = rest.rsplit_once('@').is_some_and(|(user, _)| user.contains(':'))
        || rest.split(['?', '&']).any(|option| option.starts_with("password="));
    if has_password {
        return Err(error("every user can read slurm.conf: put the password in StateDatabasePasswordFile"));
    }
    Ok(Some(text.into()))
}

impl Config {
    pub fn has_standbys(&self) -> bool {
        self.controllers.len() > 1
    }

    /// Sets StateDatabase as a line of slurm.conf would.
    pub fn set_database(&mut self, url: &str) -> Result<(), String> {
        database_url(url).map(|url| self.standby.database = url).map_err(|problem| problem.1)
    }

    pub(crate) fn add_old_backup(&mut self) {
        if let Standby { backup_host: Some(host), backup_address: address, .. } = self.standby.clone()
            && self.controllers.len() == 1
        {
            self.controllers.push(ControllerHost { address: address.unwrap_or_else(|| host.clone()), host });
        }
    }
}
