//! `sacctmgr --json list`, in Slurm's schema.

use muster_model::{ParseError, Text, Tres};
use serde_json::{Value as Json, json};

use super::keys::{Entity, Key, Switch};
use super::row::{Context, Row};
use super::values::{LEVELS, PARENT_SHARES};
use crate::Measure::{Accruing, Held, HeldPerNode, Least, Minutes, MinutesLeft, Running, Submitted, Wall};
use crate::Reach::{Account, Group, Job, User};
use crate::{Association, AssociationKey, Limit, Limits, Qos, QosFlag, Shares};

const ASSOCIATION_LIMITS: [(&str, Limit); 14] = [
    ("max.jobs.per.count", Limit(Group, Running)),
    ("max.jobs.per.accruing", Limit(Group, Accruing)),
    ("max.jobs.per.submitted", Limit(Group, Submitted)),
    ("max.jobs.per.wall_clock", Limit(Job, Wall)),
    ("max.jobs.active", Limit(User, Running)),
    ("max.jobs.accruing", Limit(User, Accruing)),
    ("max.jobs.total", Limit(User, Submitted)),
    ("max.tres.total", Limit(Group, Held)),
    ("max.tres.group.minutes", Limit(Group, Minutes)),
    ("max.tres.group.active", Limit(Group, MinutesLeft)),
    ("max.tres.minutes.per.job", Limit(Job, Minutes)),
    ("max.tres.per.job", Limit(Job, Held)),
    ("max.tres.per.node", Limit(Job, HeldPerNode)),
    ("max.per.account.wall_clock", Limit(Group, Wall)),
];

const QOS_LIMITS: [(&str, Limit); 22] = [
    ("limits.max.active_jobs.accruing", Limit(Group, Accruing)),
    ("limits.max.active_jobs.count", Limit(Group, Running)),
    ("limits.max.jobs.count", Limit(Group, Submitted)),
    ("limits.max.jobs.active_jobs.per.account", Limit(Account, Running)),
    ("limits.max.jobs.active_jobs.per.user", Limit(User, Running)),
    ("limits.max.jobs.per.account", Limit(Account, Submitted)),
    ("limits.max.jobs.per.user", Limit(User, Submitted)),
    ("limits.max.tres.total", Limit(Group, Held)),
    ("limits.max.tres.minutes.total", Limit(Group, Minutes)),
    ("limits.max.tres.minutes.per.qos", Limit(Group, MinutesLeft)),
    ("limits.max.tres.minutes.per.job", Limit(Job, Minutes)),
    ("limits.max.tres.minutes.per.account", Limit(Account, MinutesLeft)),
    ("limits.max.tres.minutes.per.user", Limit(User, MinutesLeft)),
    ("limits.max.tres.per.account", Limit(Account, Held)),
    ("limits.max.tres.per.job", Limit(Job, Held)),
    ("limits.max.tres.per.node", Limit(Job, HeldPerNode)),
    ("limits.max.tres.per.user", Limit(User, Held)),
    ("limits.max.wall_clock.per.qos", Limit(Group, Wall)),
    ("limits.max.wall_clock.per.job", Limit(Job, Wall)),
    ("limits.max.accruing.per.account", Limit(Account, Accruing)),
    ("limits.max.accruing.per.user", Limit(User, Accruing)),
    ("limits.min.tres.per.job", Limit(Job, Least)),
];

/// Slurm's form for a number that may be without limit.
pub fn optional(number: Option<impl Into<Json>>) -> Json {
    json!({ "set": number.is_some(), "infinite": number.is_none(), "number": number.map_or(json!(0), Into::into) })
}

impl<'a> Context<'a> {
    pub fn json(self) -> Result<(&'static str, Json), ParseError> {
        let (rows, resources) = (self.listed(), self.policy.resources());
        let each = |item: &dyn Fn(&Row<'a>) -> Option<Json>| rows.iter().filter_map(item).collect::<Json>();
        let grouped = |key: Key, item: fn(Self, &Row<'a>) -> Json| {
            let groups = rows.chunk_by(|one, other| self.show(&key, one) == self.show(&key, other));
            groups.map(|rows| self.with_associations(item(self, &rows[0]), rows)).collect::<Json>()
        };
        Ok(match self.statement.entity {
            Entity::Account => ("accounts", grouped(Key::Account, Self::account_json)),
            Entity::User => ("users", grouped(Key::User, Self::user_json)),
            Entity::Association => {
                ("associations", each(&|row| Some(self.association_json(row, row.association?, &resources))))
            }
            Entity::Qos => ("qos", each(&|row| Some(self.qos_json(row, row.qos?, &resources)))),
            Entity::Tres => {
                ("TRES", each(&|row| row.tres.as_ref().map(|(tres, id)| tres_json(tres, *id, 0))))
            }
            Entity::Wckey => {
                (
                    "wckeys",
                    each(&|row| {
                        Some(self.texts(
                            row,
                            &[("cluster", Key::Cluster), ("name", Key::Wckey), ("user", Key::User)],
                        ))
                    }),
                )
            }
            Entity::Cluster => ("clusters", each(&|row| Some(self.cluster_json(row, &resources)))),
            entity => return Err(ParseError(format!("--json is not available for {}", entity.name()))),
        })
    }

    fn texts(self, row: &Row<'a>, members: &[(&str, Key)]) -> Json {
        let mut object = json!({});
        members.iter().for_each(|(path, key)| *at(&mut object, path) = self.show(key, row).into());
        object
    }

    fn brief(self, row: &Row<'a>) -> Json {
        let keys = [
            ("account", Key::Account),
            ("cluster", Key::Cluster),
            ("partition", Key::Partition),
            ("user", Key::User),
        ];
        let mut brief = self.texts(row, &keys);
        brief["id"] = row.association.map_or(0, |(_, association)| association.id).into();
        brief
    }

    fn with_associations(self, mut item: Json, rows: &[Row<'a>]) -> Json {
        let asked = |switch| rows.iter().filter(move |_| self.statement.has(switch));
        item["associations"] = asked(Switch::WithAssoc).map(|row| self.brief(row)).collect();
        let names = asked(Switch::WithCoord)
            .take(1)
            .filter_map(|row| row.association)
            .flat_map(|it| self.coordination(it.0));
        item["coordinators"] = names.map(|name| json!({ "name": **name })).collect();
        item
    }

    fn account_json(self, row: &Row<'a>) -> Json {
        let keys =
            [("name", Key::Account), ("description", Key::Description), ("organization", Key::Organization)];
        let mut account = self.texts(row, &keys);
        account["flags"] = self
            .account(row)
            .filter(|it| it.users_coordinate)
            .map(|_| "UsersAreCoords")
            .into_iter()
            .collect();
        account
    }

    fn user_json(self, row: &Row<'a>) -> Json {
        let keys = [
            ("name", Key::User),
            ("default.account", Key::DefaultAccount),
            ("default.wckey", Key::DefaultWckey),
        ];
        let (mut user, entry) = (self.texts(row, &keys), self.user(row));
        user["administrator_level"] = json!([LEVELS[entry.map_or(0, |it| it.level as usize)].0]);
        user["wckeys"] =
            entry.into_iter().flat_map(|it| &it.wckeys).map(|name| json!({ "name": **name })).collect();
        user
    }

    fn cluster_json(self, row: &Row<'a>, resources: &[(Tres, u32)]) -> Json {
        let keys = [("name", Key::Cluster), ("nodes", Key::NodeNames), ("controller.host", Key::ControlHost)];
        let mut cluster = self.texts(row, &keys);
        let total = |tres| if cluster["nodes"] == "" { 0 } else { self.policy.capacity(None).get(tres) };
        cluster["tres"] = resources.iter().map(|(tres, id)| tres_json(tres, *id, total(tres))).collect();
        cluster["controller"]["port"] = self.policy.config.controller_port.into();
        cluster["associations"] = json!({ "root": self.brief(row) });
        cluster
    }

    fn association_json(
        self,
        row: &Row<'a>,
        (key, it): (&AssociationKey, &Association),
        resources: &[(Tres, u32)],
    ) -> Json {
        let mut association = self.brief(row);
        let keys = [
            ("comment", Key::Comment),
            ("default.qos", Key::DefaultQos),
            ("lineage", Key::Lineage),
            ("parent_account", Key::Parent),
        ];
        keys.iter().for_each(|(path, key)| *at(&mut association, path) = self.show(key, row).into());
        association["is_default"] = (self.show(&Key::DefaultAccount, row) == *key.account).into();
        association["priority"] = optional(self.show(&Key::Priority, row).parse::<u32>().ok());
        association["qos"] = self.show(&Key::Qos, row).split_terminator(',').collect();
        association["shares_raw"] =
            if let Shares::Own(shares) = it.shares { shares } else { PARENT_SHARES }.into();
        add_limits(&mut association, &ASSOCIATION_LIMITS, &self.limits(row), resources);
        association
    }

    fn qos_json(self, row: &Row<'a>, (name, it): (&Text, &Qos), resources: &[(Tres, u32)]) -> Json {
        let mode = self.show(&Key::PreemptMode, row).replace("cluster", "disabled").to_uppercase();
        let mut qos = json!({
            "name": **name,
            "id": it.id,
            "description": *it.description,
            "flags": it.flags.iter().map(|&flag| flag_name(flag)).collect::<Json>(),
            "limits": { "grace_time": it.grace_time.0, "factor": optional(it.limit_factor.map(|factor| factor.0)) },
            "preempt": {
                "list": it.preempt.iter().map(|name| &**name).collect::<Json>(),
                "mode": mode.split(',').collect::<Json>(),
                "exempt_time": optional(it.preempt_exempt_time.map(|time| time.0)),
            },
            "priority": optional(Some(it.priority)),
            "usage_factor": optional(Some(it.usage_factor())),
        });
        add_limits(&mut qos, &QOS_LIMITS, &it.limits, resources);
        qos
    }
}

fn at<'j>(json: &'j mut Json, path: &str) -> &'j mut Json {
    path.split('.').fold(json, |json, name| &mut json[name])
}

fn add_limits(json: &mut Json, paths: &[(&str, Limit)], limits: &Limits, resources: &[(Tres, u32)]) {
    let id = |tres: &Tres| resources.iter().find(|(known, _)| known == tres).map_or(0, |&(_, id)| id);
    for &(path, limit) in paths {
        let set = limits.iter().filter(|((kind, _), _)| *kind == limit);
        *at(json, path) = match limit.counts_resources() {
            true => set
                .filter_map(|((_, tres), &most)| tres.as_ref().map(|tres| tres_json(tres, id(tres), most)))
                .collect(),
            false => optional(limits.get(&(limit, None)).copied()),
        };
    }
}

fn tres_json(tres: &Tres, id: u32, count: u64) -> Json {
    let spelt = tres.to_string();
    let (kind, name) = spelt.split_once('/').unwrap_or((&spelt, ""));
    json!({ "type": kind, "name": name, "id": id, "count": count })
}

fn flag_name(flag: QosFlag) -> &'static str {
    match flag {
        QosFlag::DenyOnLimit => "DENY_LIMIT",
        QosFlag::OverPartQos => "OVERRIDE_PARTITION_QOS",
        QosFlag::RequiresReservation => "REQUIRED_RESERVATION",
        QosFlag::NoDecay => "NO_DECAY",
        QosFlag::UsageFactorSafe => "USAGE_FACTOR_SAFE",
        QosFlag::NoReserve => "NO_RESERVE",
        QosFlag::PartitionTimeLimit => "PARTITION_TIME_LIMIT",
        QosFlag::PartitionMaxNodes => "PARTITION_MAXIMUM_NODE",
        QosFlag::PartitionMinNodes => "PARTITION_MINIMUM_NODE",
        QosFlag::Relative => "RELATIVE",
    }
}
