//! `sacctmgr list`.

use muster_model::ParseError;
use muster_wire::query::{Answer, Cells};

use super::keys::{Entity, Key, Switch, Word, column};
use super::row::{Context, Row, show_limit};

const MOST_COLUMNS: usize = 500;
const WIDEST: u32 = 65_535;

const ASSOCIATION: &str = "Share,Priority,GrpJobs,GrpTRES,GrpSubmit,GrpWall,GrpTRESMins,MaxJobs,MaxTRES,\
    MaxTRESPerNode,MaxSubmit,MaxWall,MaxTRESMins,QOS,DefaultQOS,GrpTRESRunMins";
const ACCOUNT_ASSOCIATION: &str = "Cluster,ParentName,User,Share,Priority,GrpJobs,GrpNodes,GrpCPUs,GrpMem,\
    GrpSubmit,GrpWall,GrpCPUMins,MaxJobs,MaxNodes,MaxCPUs,MaxSubmit,MaxWall,MaxCPUMins,QOS,DefaultQOS";
const USER_ASSOCIATION: &str = "Cluster,Account,Partition,Share,Priority,MaxJobs,MaxNodes,MaxCPUs,MaxSubmit,MaxWall,MaxCPUMins,QOS,DefaultQOS";
const CLUSTER: &str = "Share,GrpJobs,GrpTRES,GrpSubmit,MaxJobs,MaxTRES,MaxSubmit,MaxWall,QOS,DefaultQOS";
const QOS: &str = "Name,Priority,GraceTime,Preempt,PreemptExemptTime,PreemptMode,Flags%40,UsageThres,UsageFactor,\
    GrpTRES,GrpTRESMins,GrpTRESRunMins,GrpJobs,GrpSubmit,GrpWall,MaxTRES,MaxTRESPerNode,MaxTRESMins,MaxWall,\
    MaxTRESPU,MaxJobsPU,MaxSubmitPU,MaxTRESPA,MaxTRESRunMinsPA%22,MaxTRESRunMinsPU%22,MaxJobsPA,MaxSubmitPA,MinTRES";

/// Splits `NAME%WIDTH`.
pub fn format_item(text: &str) -> Result<(&str, Option<i32>), ParseError> {
    let Some((name, width)) = text.split_once('%') else { return Ok((text, None)) };
    match width.trim().parse::<i32>() {
        Ok(width) if width.unsigned_abs() <= WIDEST => Ok((name.trim(), Some(width))),
        _ => Err(ParseError(format!("{text:?} is not NAME%WIDTH, with a width of up to {WIDEST}"))),
    }
}

impl<'a> Context<'a> {
    /// Without WithAssoc a user has one row, which is that of their first association.
    pub fn listed(self) -> Vec<Row<'a>> {
        let mut rows = self.select();
        let user = |row: &Row<'a>| row.association.and_then(|(key, _)| key.user.as_ref());
        if matches!(self.statement.entity, Entity::User | Entity::Wckey) {
            rows.sort_by_key(|row| (row.wckey, user(row)));
            rows.dedup_by(|row, last| {
                !self.statement.has(Switch::WithAssoc) && (row.wckey, user(row)) == (last.wckey, user(last))
            });
        }
        rows
    }

    /// A row of heads, a row of widths, and then the rows.
    pub fn table(self, format: &[String]) -> Result<Answer, ParseError> {
        let (columns, mut cells) = (self.columns(format)?, Cells::default());
        columns.iter().for_each(|column| cells.push(column.head));
        columns.iter().for_each(|column| cells.push(column.width));
        for row in self.listed() {
            let limits = std::cell::LazyCell::new(|| self.limits(&row));
            for column in &columns {
                match (&column.key, row.transaction) {
                    (Key::Limit(limit, tres), _) => cells.text(&show_limit(&limits, *limit, tres.as_ref())),
                    (Key::Time, Some(transaction)) => cells.time(transaction.at),
                    (key, _) => cells.text(&self.show(key, &row)),
                }
                cells.end();
            }
        }
        Ok(Answer {
            columns: columns.len() as u32,
            cells,
            warnings: self.statement.warnings.clone(),
            ..Answer::default()
        })
    }

    fn columns(self, format: &[String]) -> Result<Vec<Word>, ParseError> {
        let usual = self.usual_format();
        let items: Vec<&str> = if format.is_empty() {
            usual.split(',').collect()
        } else {
            format.iter().map(|it| &**it).collect()
        };
        if items.len() > MOST_COLUMNS {
            return Err(ParseError(format!("a list may have {MOST_COLUMNS} columns")));
        }
        let read = |item: &str| {
            let (name, width) = format_item(item)?;
            let word = column(name).filter(|word| !word.head.is_empty());
            let word = word.ok_or_else(|| ParseError(format!("Unknown field '{name}'")))?;
            let usual =
                if word.key == Key::Account && self.statement.has(Switch::Tree) { -20 } else { word.width };
            Ok(Word { width: width.unwrap_or(usual), ..word })
        };
        items.into_iter().map(read).collect()
    }

    fn usual_format(self) -> String {
        let has = |switch| self.statement.has(switch);
        let tracks = self.policy.config.accounting.track_wckey;
        let (own, limits, more) = match self.statement.entity {
            Entity::Account => {
                ("Account,Description,Organization", has(Switch::WithAssoc), ACCOUNT_ASSOCIATION)
            }
            Entity::User if tracks => {
                ("User,DefaultAccount,DefaultWCKey,AdminLevel", has(Switch::WithAssoc), USER_ASSOCIATION)
            }
            Entity::User | Entity::Coordinator => {
                ("User,DefaultAccount,AdminLevel", has(Switch::WithAssoc), USER_ASSOCIATION)
            }
            Entity::Association => {
                ("Cluster,Account,User,Partition", !has(Switch::WithoutLimits), ASSOCIATION)
            }
            Entity::Cluster => ("Cluster,ControlHost,ControlPort,RPC", !has(Switch::WithoutLimits), CLUSTER),
            Entity::Problem => ("Cluster,Account,User,Problem", false, ""),
            Entity::Qos => (QOS, false, ""),
            Entity::Transaction => ("Time,Action,Actor,Where,Info", false, ""),
            Entity::Tres => ("Type,Name%15,ID", false, ""),
            Entity::Wckey => ("WCKey,Cluster,User", false, ""),
        };
        let parts = [Some(own), limits.then_some(more), has(Switch::WithCoord).then_some("Coordinators")];
        parts.into_iter().flatten().collect::<Vec<_>>().join(",")
    }
}
