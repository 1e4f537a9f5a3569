//! Opens the store that slurm.conf names, as far as that can be done before the daemon leaves the terminal.

use anyhow::{Context, ensure};
use muster_config::Config;
use muster_control::Restored;
use muster_store::{Contender, Place, Store};
use muster_wire::tls::read_private;

/// The way to the store.
pub struct Access {
    pub contender: Contender,
    /// A lone controller on SQLite has nobody to wait for, and has the store from the start.
    pub held: Option<(Store, Restored)>,
    place: Place,
}

/// It reads private files, so it comes before root is given up.
pub fn place_of(config: &Config) -> anyhow::Result<Place> {
    let Some(url) = &config.standby.database else {
        return Ok(Place::in_folder(&config.state_save_location));
    };
    let read = |path: &std::path::PathBuf| {
        read_private(path).with_context(|| format!("StateDatabasePasswordFile {}", path.display()))
    };
    let password = config.standby.password_file.as_ref().map(read).transpose()?;
    let line = password.as_deref().map(|bytes| bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes));
    Ok(Place::on_server(url, line.and_then(|line| line.split(|byte| b"\r\n".contains(byte)).next()))?)
}

impl Access {
    pub fn open(place: Place, config: &Config) -> anyhow::Result<Self> {
        let mut access =
            Self { contender: Contender::new(place.clone(), &config.cluster_name), held: None, place };
        if config.standby.database.is_some() {
            check_nothing_is_left_behind(config)?;
            // A server that is away may come up later.
            access
                .contender
                .contend(false)
                .map(drop)
                .or_else(|error| error.ends_term().then_some(()).ok_or(error))?;
        } else if !config.has_standbys() {
            let mut store = Store::open(&access.place, &config.cluster_name)?;
            access.held = Some(store.load().map(|restored| (store, restored))?);
        }
        Ok(access)
    }

    /// Locks and sessions belong to the process that took them, so none is held across `fork`.
    pub fn across(
        mut self,
        config: &Config,
        fork: impl FnOnce() -> std::io::Result<()>,
    ) -> anyhow::Result<Self> {
        let restored = self.held.take().map(|(_, restored)| restored);
        self.contender.disconnect();
        fork()?;
        if let Some(restored) = restored {
            self.held = Some((Store::open(&self.place, &config.cluster_name)?, restored));
        }
        Ok(self)
    }
}

fn check_nothing_is_left_behind(config: &Config) -> anyhow::Result<()> {
    let file = Place::in_folder(&config.state_save_location);
    ensure!(
        !file.is_in_service(&config.cluster_name)?,
        "{file} holds a cluster that StateDatabase would leave behind: take StateDatabase out and run `muster \
         migrate`, or move StateSaveLocation aside"
    );
    Ok(())
}
