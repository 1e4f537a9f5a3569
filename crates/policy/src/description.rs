//! `job_desc`: a request in the names and numbers of Slurm's, and the way back.

mod fields;

use std::collections::BTreeMap;

use mlua::{IntoLua, Lua, LuaString, Table, Value};
use muster_control::Snapshot;
use muster_model::{Bytes, Identity, Inheritance, JobSpec, ParseError};
use muster_wire::frame;

pub use self::fields::{FIELDS, Field};

#[derive(Clone)]
pub struct Draft {
    pub spec: JobSpec,
    /// Whether it asks for a hold or a release.
    pub hold: Option<bool>,
    pub script: Option<Bytes>,
    pub inheritance: Option<Bytes>,
}

/// What a field holds.
#[derive(Clone, Debug, PartialEq)]
pub enum Datum {
    Nil,
    Number(f64),
    Text(Bytes),
}

pub struct Description {
    table: Table,
    draft: Draft,
    environment: Table,
}

impl Description {
    pub fn new(lua: &Lua, draft: Draft, caller: &Identity, snapshot: &Snapshot) -> mlua::Result<Self> {
        let table = describe(lua, &draft)?;
        table.set("user_id", caller.uid.0)?;
        table.set("user_name", &*caller.user)?;
        table.set("group_id", caller.gid.0)?;
        let default_account =
            snapshot.book.users.get(&caller.user).and_then(|user| user.default_account.as_ref());
        table.set("default_account", default_account.map(|name| name.as_str()))?;
        let account = draft.spec.labels.account.as_ref().or(default_account);
        let key = account.map(|account| muster_accounts::AssociationKey::of_user(account, &caller.user));
        table.set(
            "default_qos",
            key.and_then(|key| snapshot.book.default_qos(&key)).map(|name| name.as_str()),
        )?;
        let command = &draft.spec.origin.command;
        let words = command.iter().filter(|_| command.first().is_some_and(|program| !program.is_empty()));
        table.set("argc", words.clone().count())?;
        let words = words.enumerate().map(|(at, word)| (at, Datum::Text(word.clone())));
        table.set("argv", lua.create_table_from(words)?)?;
        let variables =
            variables(&draft).into_iter().map(|(name, value)| (Datum::Text(name), Datum::Text(value)));
        let environment = lua.create_table_from(variables)?;
        table.set("environment", &environment)?;
        Ok(Self { table, draft, environment })
    }

    pub fn table(&self) -> &Table {
        &self.table
    }

    /// The request as the script has left it, and the fields that it changed.
    pub fn read_back(self) -> mlua::Result<(Draft, Vec<&'static Field>)> {
        let (mut draft, mut edited) = (self.draft.clone(), Vec::new());
        for field in FIELDS {
            let wrong = |cause: String| mlua::Error::runtime(format!("job_desc.{}: {cause}", field.name));
            let after = Datum::of(self.table.raw_get(field.name)?).map_err(wrong)?;
            if after != (field.get)(&self.draft) {
                (field.set)(&mut draft, &after).map_err(|cause| wrong(cause.0))?;
                edited.push(field);
            }
        }
        self.read_environment(&mut draft)?;
        Ok((draft, edited))
    }

    fn read_environment(&self, draft: &mut Draft) -> mlua::Result<()> {
        let Some(mut inherited) = inheritance(draft) else { return Ok(()) };
        let mut after = BTreeMap::new();
        self.environment.for_each(|name: LuaString, value: LuaString| {
            after.insert(Bytes::from(&*name.as_bytes()), Bytes::from(&*value.as_bytes()));
            Ok(())
        })?;
        if after == variables(draft) {
            return Ok(());
        }
        if let Some((name, _)) =
            after.iter().find(|(name, value)| name.contains(&b'=') || name.contains(&0) || value.contains(&0))
        {
            return Err(mlua::Error::runtime(format!("job_desc.environment: {name:?} cannot be a variable")));
        }
        let entries = after.iter().flat_map(|(name, value)| [name, &b"="[..], value, b"\0"].concat());
        inherited.environment = entries.collect::<Vec<u8>>().into();
        draft.inheritance = Some(frame::encode(&inherited).into());
        Ok(())
    }
}

/// The fields alone, which a job's record has too.
pub fn describe(lua: &Lua, draft: &Draft) -> mlua::Result<Table> {
    let table = lua.create_table_with_capacity(0, 2 * FIELDS.len())?;
    FIELDS.iter().try_for_each(|field| table.raw_set(field.name, (field.get)(draft)))?;
    Ok(table)
}

fn inheritance(draft: &Draft) -> Option<Inheritance> {
    frame::decode(draft.inheritance.as_ref()?).ok()
}

fn variables(draft: &Draft) -> BTreeMap<Bytes, Bytes> {
    let environment = inheritance(draft).unwrap_or_default().environment;
    let split = |entry: &[u8]| {
        entry.iter().position(|&byte| byte == b'=').map(|at| (entry[..at].into(), entry[at + 1..].into()))
    };
    environment.split(|&byte| byte == 0).filter_map(split).collect()
}

impl Datum {
    fn of(value: Value) -> Result<Self, String> {
        match value {
            Value::Nil => Ok(Self::Nil),
            Value::Integer(number) => Ok(Self::Number(number as f64)),
            Value::Number(number) => Ok(Self::Number(number)),
            Value::String(text) => Ok(Self::Text(Bytes::from(&*text.as_bytes()))),
            other => Err(format!("it cannot be a {}", other.type_name())),
        }
    }

    /// `None` for nil, and for `unset`. A fraction is dropped, as in Slurm.
    pub fn number<T: TryFrom<i64>>(&self, unset: impl Into<Self>) -> Result<Option<T>, ParseError> {
        let number = match self {
            _ if *self == Self::Nil || *self == unset.into() => return Ok(None),
            Self::Number(number) => Some(*number),
            _ => self.text()?.and_then(|text| text.trim().parse().ok()),
        };
        let fitting =
            number.filter(|number| number.abs() < 1e18).and_then(|number| (number as i64).try_into().ok());
        fitting.map(Some).ok_or_else(|| {
            ParseError(format!("{:?} is not a number that fits", self.bytes().unwrap_or_default().lossy()))
        })
    }

    /// `None` for nil and for an empty text.
    pub fn bytes(&self) -> Option<Bytes> {
        match self {
            Self::Nil => None,
            Self::Number(number) => Some(number.to_string().as_str().into()),
            Self::Text(text) => Some(text.clone()).filter(|text| !text.is_empty()),
        }
    }

    pub fn text(&self) -> Result<Option<muster_model::Text>, ParseError> {
        let text = self.bytes().map(|bytes| str::from_utf8(&bytes).map(Into::into)).transpose();
        text.map_err(|_| ParseError::new("it is not UTF-8 text"))
    }
}

impl From<i64> for Datum {
    fn from(number: i64) -> Self {
        Self::Number(number as f64)
    }
}

impl From<f64> for Datum {
    fn from(number: f64) -> Self {
        Self::Number(number)
    }
}

impl IntoLua for Datum {
    fn into_lua(self, lua: &Lua) -> mlua::Result<Value> {
        Ok(match self {
            Self::Nil => Value::Nil,
            // An integer prints without a point, as every number did in Lua 5.1.
            Self::Number(number) if number.abs() < 1e18 => Value::Integer(number as i64),
            Self::Number(number) => Value::Number(number),
            Self::Text(text) => Value::String(lua.create_string(&*text)?),
        })
    }
}
