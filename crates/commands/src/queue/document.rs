//! `--json` and `--yaml`.

use std::ffi::OsStr;

use muster_wire::local::Site;
use muster_wire::query::{Answer, JSON_SCHEMA, json_envelope};
use nix::unistd::{Group, User, getegid, geteuid};
use yaml_rust2::{YamlEmitter, YamlLoader};

use super::table::FLUSH_AT;
use crate::cli::{self, Error, Result, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notation {
    Json,
    Yaml,
}

impl Notation {
    /// The option's value may name the one schema that there is, or ask for the list.
    pub fn choose(self, slot: &mut Option<Self>, schema: &OsStr) -> Result {
        match schema.text()?.trim_start_matches("data_parser/") {
            "" | "latest" | JSON_SCHEMA => cli::put(slot, self),
            "list" => cli::print(format!("data_parser/{JSON_SCHEMA}\n")).and(Err(Error::silent(0))),
            _ => Err(Error::cause(format!("the only schema is {JSON_SCHEMA}"))),
        }
    }

    pub fn print_answer(self, answer: &Answer) -> Result {
        let Some(stencil) = &answer.stencil else {
            return Err(muster_wire::client::Error::Unexpected.into());
        };
        let mut text = String::new();
        stencil.fill(&answer.cells, |part| {
            text += part;
            if self == Self::Json && text.len() >= FLUSH_AT {
                cli::print(&text)?;
                text.clear();
            }
            Ok::<_, Error>(())
        })?;
        match self {
            Self::Json => cli::print(text),
            Self::Yaml => self.print(serde_json::from_str(&text).map_err(Error::new)?),
        }
    }

    /// For an answer that the command puts together itself.
    pub fn print_member(self, key: &str, value: serde_json::Value, site: &Site) -> Result {
        let user = User::from_uid(geteuid())?.map(|user| user.name).unwrap_or_default();
        let group = Group::from_gid(getegid())?.map(|group| group.name).unwrap_or_default();
        let mut document = json_envelope(&user, &group, &site.setting("ClusterName").unwrap_or_default());
        document[key] = value;
        self.print(document)
    }

    fn print(self, document: serde_json::Value) -> Result {
        let mut text = format!("{document:#}");
        if self == Self::Yaml {
            let documents = YamlLoader::load_from_str(&std::mem::take(&mut text)).map_err(Error::new)?;
            documents.iter().try_for_each(|it| YamlEmitter::new(&mut text).dump(it)).map_err(Error::new)?;
        }
        cli::print(text + "\n")
    }
}
