//! `sacctmgr load`: what a file has is added or changed. With `clean`, what it lacks is deleted.

use std::collections::BTreeSet;

use muster_model::{ParseError, Text};
use muster_wire::request::Refusal;

use super::editor::{Editor, Fault, Result, check_settings, fault};
use super::keys::{Entity, Key};
use super::statement::{Statement, Term, unquoted};
use super::values::{login, name};
use crate::{Association, AssociationKey, Qos, ROOT, User};

pub const MOST_FILE_BYTES: usize = 8 << 20;
const MOST_LINE_BYTES: usize = 16 << 10;

struct Loading {
    is_clean: bool,
    /// Whether the command said that the file may be of any cluster.
    is_renamed: bool,
    parent: Text,
    associations: BTreeSet<AssociationKey>,
    users: BTreeSet<Text>,
}

impl Editor<'_> {
    pub fn load(&mut self, text: &str, words: &[Text]) -> Result {
        self.require_admin("load accounts")?;
        if text.len() > MOST_FILE_BYTES {
            return fault(format!("A file of accounts may have {} MiB", MOST_FILE_BYTES >> 20));
        }
        let mut loading = self.read_options(words)?;
        self.summary = ["Load".into(), words.join(" "), String::new()];
        for (line, number) in text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..) {
            if !line.is_empty() && !line.starts_with('#') {
                let at_line = |Fault(cause)| {
                    Fault(Refusal::because(format!("Problem with line({number})"), cause.headline))
                };
                self.load_line(line, &mut loading).map_err(at_line)?;
            }
        }
        if loading.associations.is_empty() && self.edit.changes.is_empty() {
            return fault("The file has no line for a cluster, an account, a user or a QOS");
        }
        if loading.is_clean {
            self.delete_all_but(&loading.associations)?;
        }
        self.report_load();
        Ok(())
    }

    fn read_options(&self, words: &[Text]) -> Result<Loading> {
        let (associations, users) = Default::default();
        let mut loading =
            Loading { is_clean: false, is_renamed: false, parent: ROOT.into(), associations, users };
        for word in words {
            match word.split_once('=') {
                None if word.eq_ignore_ascii_case("clean") => loading.is_clean = true,
                Some((key, cluster)) if key.eq_ignore_ascii_case("cluster") => {
                    self.check_cluster(&[cluster.into()])?;
                    loading.is_renamed = true;
                }
                _ => return fault(format!("Unknown option: {word} (load takes File=, Cluster= and clean)")),
            }
        }
        Ok(loading)
    }

    fn load_line(&mut self, line: &str, loading: &mut Loading) -> Result {
        if line.len() > MOST_LINE_BYTES {
            return fault(format!("a line may have {MOST_LINE_BYTES} bytes"));
        }
        let malformed =
            || ParseError::new("a line is Cluster, Parent, Account, User or QOS, a dash, and a name");
        let (title, rest) = line.split_once('-').ok_or_else(malformed)?;
        let entity = match title.trim().to_lowercase().as_str() {
            "cluster" | "machine" => Entity::Cluster,
            "account" | "project" => Entity::Account,
            "user" => Entity::User,
            "qos" => Entity::Qos,
            "parent" => return self.load_parent(unquoted(rest.trim()), loading),
            _ => return Err(malformed().into()),
        };
        let (mut statement, parts) = (Statement::empty(entity), parts(rest.trim()));
        parts[1..]
            .iter()
            .filter(|part| !part.trim().is_empty())
            .try_for_each(|part| statement.take(part, true))?;
        statement.warnings.drain(..).for_each(|warning| self.warn(warning));
        let (own, mut terms) = (unquoted(parts[0].trim()), statement.settings);
        let partition =
            terms.extract_if(.., |term| term.key == Key::Partition && entity == Entity::User).last();
        check_settings(entity, &terms, &[Key::RawUsage])?;
        let key = match entity {
            Entity::Qos => return self.load_qos(&name(own)?, &terms, loading),
            Entity::Account => self.load_account(&name(own)?, &terms, loading)?,
            Entity::User => {
                let partition = partition
                    .filter(|term| !term.value.is_empty())
                    .map(|term| login(&term.value))
                    .transpose()?;
                let key =
                    AssociationKey { partition, ..AssociationKey::of_user(&loading.parent, &login(own)?) };
                self.load_user(key, &terms, loading)?
            }
            _ if loading.is_renamed || own.eq_ignore_ascii_case(&self.policy.config.cluster_name) => {
                AssociationKey::of_account(&ROOT.into())
            }
            _ => {
                return fault(format!(
                    "the file is of cluster {own}: add Cluster={} to load it here",
                    self.policy.config.cluster_name
                ));
            }
        };
        if let Some(old) = self.book.associations.get(&key).filter(|_| loading.is_clean) {
            let usual = crate::Book::default()
                .associations
                .get(&key)
                .map(|it| Association::clone(it))
                .unwrap_or_default();
            self.put_association(&key, Association { id: old.id, parent: old.parent.clone(), ..usual })?;
        }
        self.set_on_association(&key, &terms)?;
        loading.associations.insert(key);
        Ok(())
    }

    fn load_parent(&mut self, parent: &str, loading: &mut Loading) -> Result {
        loading.parent = name(parent)?;
        if !self.book.accounts.contains_key(&loading.parent) {
            return fault(format!("account {parent} has to come before it is a parent"));
        }
        loading
            .associations
            .extend(self.book.lineage(&AssociationKey::of_account(&loading.parent)).map(|it| it.0.clone()));
        Ok(())
    }

    fn load_qos(&mut self, name: &Text, terms: &[Term], loading: &Loading) -> Result {
        if let Some(old) = self.book.qos.get(name).filter(|_| loading.is_clean) {
            self.put_qos(name, Qos { id: old.id, description: name.clone(), ..Qos::default() });
        }
        self.make_qos(name);
        self.set_on_qos(name, terms)
    }

    fn load_account(&mut self, name: &Text, terms: &[Term], loading: &Loading) -> Result<AssociationKey> {
        let key = AssociationKey::of_account(name);
        self.make_account(name, &loading.parent)?;
        if self.book.associations.get(&key).is_some_and(|it| it.parent.as_ref() != Some(&loading.parent)) {
            self.reparent(&key, &loading.parent)?;
        }
        if let Some(old) = self.book.accounts.get(name).filter(|it| loading.is_clean && it.users_coordinate) {
            self.put_account(name, crate::Account { users_coordinate: false, ..old.clone() });
        }
        self.set_on_account(name, terms).map(|_| key)
    }

    fn load_user(
        &mut self,
        key: AssociationKey,
        terms: &[Term],
        loading: &mut Loading,
    ) -> Result<AssociationKey> {
        self.make_member(&key)?;
        let Some(name) = &key.user else { return Ok(key) };
        if loading.users.insert(name.clone()) && loading.is_clean && **name != *ROOT {
            self.put_user(name, User { default_account: Some(key.account.clone()), ..User::default() });
        }
        self.set_on_user(name, terms).map(|_| key.clone())
    }

    /// QOS stay, since the files of Slurm 24.11 have none.
    fn delete_all_but(&mut self, kept: &BTreeSet<AssociationKey>) -> Result {
        let usual = crate::Book::default().associations;
        let gone =
            self.book.associations.keys().filter(|&key| !kept.contains(key) && !usual.contains_key(key));
        let (members, accounts): (BTreeSet<_>, BTreeSet<_>) =
            gone.cloned().partition(|key| key.user.is_some());
        self.delete_members(members)?;
        self.delete_accounts(accounts.into_iter().map(|key| key.account).collect())
    }

    fn report_load(&mut self) {
        let (old, new) = (&self.policy.book, self.book.clone());
        if (&old.accounts, &old.users, &old.associations, &old.qos)
            == (&new.accounts, &new.users, &new.associations, &new.qos)
        {
            self.edit.changes.clear();
            return self.say(" Nothing new added.");
        }
        let differs = |key: &&AssociationKey| old.associations.get(*key) != new.associations.get(*key);
        let (changed, added): (Vec<_>, Vec<_>) =
            new.associations.keys().filter(differs).partition(|&key| old.associations.contains_key(key));
        self.say_all(
            "Adding or changing QOS...",
            new.qos.keys().filter(|&name| old.qos.get(name) != new.qos.get(name)),
        );
        self.say_all(
            "Changing users...",
            old.users
                .keys()
                .filter(|&name| new.users.get(name).is_some_and(|it| old.users.get(name) != Some(it))),
        );
        self.say_associations("Adding associations...", added);
        self.say_associations("Changing associations...", changed);
    }
}

/// Splits at the colons that stand outside quotes and values. The first part is the name.
fn parts(text: &str) -> Vec<&str> {
    let (mut parts, mut start, mut quote) = (Vec::new(), 0, None);
    for (at, c) in text.char_indices() {
        match (c, quote) {
            ('\'' | '"', None) if at == 0 || text[..at].trim_end().ends_with('=') => quote = Some(c),
            (':', None) if !is_inside_value(&text[start..at], &text[at + 1..]) => {
                parts.push(&text[std::mem::replace(&mut start, at + 1)..at])
            }
            _ if quote == Some(c) => quote = None,
            _ => {}
        }
    }
    parts.push(&text[start..]);
    parts
}

/// As the colons of `GrpTRES=gres/gpu:a100=2` and `MaxWall=1:30:00` are.
fn is_inside_value(before: &str, after: &str) -> bool {
    let item = before.rsplit(['=', ',']).next().unwrap_or_default();
    let is_gres = item.get(..5).is_some_and(|start| start.eq_ignore_ascii_case("gres/"));
    is_gres || (before.contains('=') && after.starts_with(|c: char| c.is_ascii_digit()))
}
