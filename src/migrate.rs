//! `muster migrate`: moves a stopped cluster between SQLite and PostgreSQL.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use muster_config::Config;
use muster_controller::{become_slurm_user, place_of};
use muster_wire::local::Site;

const PROGRESS_EVERY: Duration = Duration::from_millis(200);

pub fn migrate(target: &str) -> Result<()> {
    let old = Config::load(Site::from_environment().conf())?;
    let mut new = old.clone();
    match target {
        "sqlite" => new.standby.database = None,
        url => new.set_database(url).map_err(|cause| anyhow!(cause))?,
    }
    ensure!(
        new.standby.database != old.standby.database,
        "slurm.conf has to name the old store until this is done"
    );
    let (from, to) = (place_of(&old)?, place_of(&new)?);
    // The files that it makes have to be the controller's.
    become_slurm_user(&old)?;
    let (is_watched, mut shown) = (std::io::stderr().is_terminal(), Instant::now());
    let mut progress = |table: &str, rows| {
        if is_watched && shown.elapsed() >= PROGRESS_EVERY {
            eprint!("{table:>12}: {rows:>12} rows\r");
            shown = Instant::now();
        }
    };
    let rows = muster_store::migrate(&old.cluster_name, &from, &to, &mut progress)?;
    println!("Copied {rows} rows from {from} to {to}, and checked them.");
    match new.standby.database {
        Some(url) => println!("Now put StateDatabase={url} in slurm.conf, and start the controllers."),
        None => println!("Now take StateDatabase out of slurm.conf, and start the controller."),
    }
    Ok(())
}
