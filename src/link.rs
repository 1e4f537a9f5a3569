//! `muster link`: one folder with every command in it.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;

use anyhow::{Context, bail};

const PROGRAM: &str = "muster";

/// The folder gets a copy of the program, so that it works for users who cannot read where this one is.
pub fn link(folder: &Path) -> anyhow::Result<()> {
    fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
    check_names_free(folder)?;
    copy_program(&folder.join(PROGRAM))
        .with_context(|| format!("cannot copy this program to {}", folder.display()))?;
    link_names(folder)
}

/// As [`link`], but with a link in place of the copy.
pub fn link_in_place(folder: &Path) -> anyhow::Result<()> {
    fs::create_dir_all(folder)?;
    let draft = folder.join(format!(".{PROGRAM}.{}", std::process::id()));
    symlink(std::env::current_exe()?, &draft)?;
    fs::rename(draft, folder.join(PROGRAM))?;
    link_names(folder)
}

/// A folder that has Slurm's own commands is left as it is.
fn check_names_free(folder: &Path) -> anyhow::Result<()> {
    for path in crate::programs().map(|(name, _)| folder.join(name)) {
        if path.symlink_metadata().is_ok() && !is_linked(&path) {
            bail!("{} is there already and is not a link to {PROGRAM}; nothing was changed", path.display());
        }
    }
    Ok(())
}

fn link_names(folder: &Path) -> anyhow::Result<()> {
    let mut missing = crate::programs().map(|(name, _)| folder.join(name)).filter(|path| !is_linked(path));
    missing.try_for_each(|path| {
        symlink(PROGRAM, &path).with_context(|| format!("cannot make {}", path.display()))
    })
}

fn is_linked(path: &Path) -> bool {
    path.read_link().is_ok_and(|target| target == Path::new(PROGRAM))
}

/// The rename lets daemons that run the old copy go on, and never shows half a program.
fn copy_program(to: &Path) -> std::io::Result<()> {
    let this = std::env::current_exe()?;
    let identity = |file: fs::Metadata| (file.dev(), file.ino());
    if to.symlink_metadata().map(identity).ok() == Some(identity(this.metadata()?)) {
        return Ok(());
    }
    let draft = to.with_file_name(format!(".{PROGRAM}.{}", std::process::id()));
    fs::copy(this, &draft)?;
    fs::set_permissions(&draft, fs::Permissions::from_mode(0o755))?;
    fs::rename(draft, to)
}
