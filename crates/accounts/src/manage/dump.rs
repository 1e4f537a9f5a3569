//! `sacctmgr dump`: the book in Slurm's flat file, with a line for each QOS besides.

use muster_model::Text;
use muster_wire::request::{Refusal, headline};

use super::keys::{Entity, Key, Switch};
use super::row::{Context, Row, joined, show_limit};
use super::statement::Statement;
use super::values::PARENT_SHARES;
use crate::{
    Association, AssociationKey, Book, LIMIT_NAMES, Limits, NORMAL, Policy, Qos, Rights, Shares, Usage,
};

/// Each key with its name in the file, and the value that is left out.
type Fields = [(&'static str, Key, &'static str)];

const ACCOUNT: &Fields = &[
    ("Description", Key::Description, "\0"),
    ("Organization", Key::Organization, "\0"),
    ("Flags", Key::Flags, "None"),
];
const USER: &Fields = &[
    ("Partition", Key::Partition, ""),
    ("DefaultAccount", Key::DefaultAccount, ""),
    ("DefaultWCKey", Key::DefaultWckey, ""),
    ("AdminLevel", Key::AdminLevel, "None"),
    ("WCKeys", Key::Wckey, ""),
];
const ASSOCIATION: &Fields = &[("Comment", Key::Comment, ""), ("DefaultQOS", Key::DefaultQos, "")];
const QOS: &Fields = &[
    ("Description", Key::Description, "\0"),
    ("Flags", Key::Flags, ""),
    ("GraceTime", Key::GraceTime, "00:00:00"),
    ("Preempt", Key::Preempt, ""),
    ("PreemptExemptTime", Key::PreemptExemptTime, ""),
    ("PreemptMode", Key::PreemptMode, "cluster"),
    ("Priority", Key::Priority, "0"),
];

pub fn dump(policy: &Policy, usage: &Usage, rights: &Rights) -> Result<Vec<String>, Refusal> {
    if !rights.is_admin() {
        return Err(Refusal::because(headline::ACCESS_DENIED, "only administrators can dump the accounts"));
    }
    let switches = vec![Switch::WithoutParentLimits, Switch::WithRawQos];
    let statement = Statement { switches, ..Statement::empty(Entity::Association) };
    let (context, book) = (Context { policy, usage, rights, statement: &statement }, &policy.book);
    let mut qos: Vec<_> = book.qos.iter().collect();
    qos.sort_by_key(|(_, qos)| qos.id);
    // Slurm 24.11 cannot load a line for a QOS, so there is none where it would say nothing.
    qos.retain(|&(name, qos)| **name != *NORMAL || Some(qos) != Book::default().qos.get(NORMAL));
    let mut lines: Vec<String> = qos.into_iter().map(|(name, qos)| qos_line(context, name, qos)).collect();
    let mut parent = None;
    for (_, key, association) in book.tree() {
        let above = crate::account_above(key, association);
        if std::mem::replace(&mut parent, above) != above {
            lines.extend(above.map(|name| format!("Parent - '{name}'")));
        }
        lines.push(association_line(context, key, association));
    }
    Ok(lines)
}

fn qos_line<'a>(context: Context<'a>, name: &'a Text, qos: &'a Qos) -> String {
    let factors = [("LimitFactor", qos.limit_factor), ("UsageFactor", qos.usage_factor)];
    let factors: String =
        factors.iter().filter_map(|(name, factor)| Some(format!(":{name}={}", (*factor)?.0))).collect();
    let row = Row { qos: Some((name, qos)), ..Row::default() };
    format!("QOS - '{name}'{}{factors}{}", fields(context, QOS, &row), limits(&qos.limits, true))
}

fn association_line<'a>(
    context: Context<'a>,
    key: &'a AssociationKey,
    association: &'a Association,
) -> String {
    let row = Row { association: Some((key, association)), ..Row::default() };
    let start = match (&key.user, &association.parent) {
        (Some(name), _) => {
            let accounts = context.user(&row).map(|user| joined(&user.coordinates)).unwrap_or_default();
            format!("User - '{name}'{}{}", fields(context, USER, &row), quoted("Coordinator", &accounts, ""))
        }
        (None, Some(_)) => format!("Account - '{}'{}", key.account, fields(context, ACCOUNT, &row)),
        (None, None) => format!("Cluster - '{}'", context.policy.config.cluster_name),
    };
    let shares = match association.shares {
        Shares::Own(shares) => shares,
        Shares::Parent => PARENT_SHARES,
    };
    let priority = association.priority.map(|priority| format!(":Priority={priority}")).unwrap_or_default();
    let qos = quoted("QOS", &context.show(&Key::Qos, &row), "");
    format!(
        "{start}{}:Fairshare={shares}{}{priority}{qos}",
        fields(context, ASSOCIATION, &row),
        limits(&association.limits, false)
    )
}

fn fields<'a>(context: Context<'a>, fields: &Fields, row: &Row<'a>) -> String {
    fields.iter().map(|(name, key, usual)| quoted(name, &context.show(key, row), usual)).collect()
}

fn quoted(name: &str, value: &str, usual: &str) -> String {
    let quote = if value.contains('\'') { '"' } else { '\'' };
    if value == usual { String::new() } else { format!(":{name}={quote}{value}{quote}") }
}

fn limits(limits: &Limits, of_qos: bool) -> String {
    let field = |row: &crate::LimitName| {
        let value = match limits.get(&(row.limit, None)) {
            Some(most) => most.to_string(),
            None => show_limit(limits, row.limit, None),
        };
        let name = if of_qos { row.names.first() } else { row.names.last() }?;
        (!value.is_empty()).then(|| format!(":{name}={value}"))
    };
    LIMIT_NAMES.iter().filter_map(field).collect()
}
