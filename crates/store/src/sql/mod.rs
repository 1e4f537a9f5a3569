//! One way to talk to both databases, so that each statement is written once.
//!
//! Statements are in the SQL that the two have in common, with SQLite's names for types and parameters.

pub mod postgres;
pub mod sqlite;

use minicbor::Decode;

use crate::Cause;
use crate::stamps::Stamps;

pub enum Database {
    /// The writer has stamps, which are dropped before its connection.
    Sqlite(Option<Stamps>, rusqlite::Connection),
    Postgres(Box<postgres::Session>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    /// Only whole numbers can be missing.
    Null,
    Integer(i64),
    Text(&'a str),
    Blob(&'a [u8]),
}

pub struct Row<'a>(pub &'a [Value<'a>]);

/// The parameters of a statement.
macro_rules! values {
    ($($value:expr),* $(,)?) => { &[$($crate::sql::Value::from($value)),*] };
}
pub(crate) use values;

impl Database {
    /// Within a transaction, PostgreSQL may report a failure only at the next query or at the commit.
    pub fn run(&self, statement: &str, values: &[Value]) -> Result<(), Cause> {
        match self {
            Self::Sqlite(_, connection) => sqlite::run(connection, statement, values),
            Self::Postgres(session) => session.run(statement, values),
        }
    }

    /// `visit` must not use this database.
    pub fn each(
        &self,
        query: &str,
        values: &[Value],
        mut visit: impl FnMut(Row) -> Result<(), Cause>,
    ) -> Result<(), Cause> {
        match self {
            Self::Sqlite(_, connection) => sqlite::each(connection, query, values, &mut visit),
            Self::Postgres(session) => session.each(query, values, &mut visit),
        }
    }

    pub fn all<T>(
        &self,
        query: &str,
        values: &[Value],
        read: impl Fn(Row) -> Result<T, Cause>,
    ) -> Result<Vec<T>, Cause> {
        let mut found = Vec::new();
        self.each(query, values, |row| read(row).map(|item| found.push(item)))?;
        Ok(found)
    }

    /// For a query that finds one row at most.
    pub fn one<T>(
        &self,
        query: &str,
        values: &[Value],
        read: impl Fn(Row) -> Result<T, Cause>,
    ) -> Result<Option<T>, Cause> {
        Ok(self.all(query, values, read)?.pop())
    }

    pub fn has(&self, query: &str, values: &[Value]) -> Result<bool, Cause> {
        Ok(self.one(query, values, |_| Ok(()))?.is_some())
    }

    /// Any number of statements, with no parameters.
    pub fn script(&self, statements: &str) -> Result<(), Cause> {
        match self {
            Self::Sqlite(_, connection) => Ok(connection.execute_batch(statements)?),
            Self::Postgres(session) => session.script(statements),
        }
    }

    /// All of `work` is on disk when this succeeds.
    pub fn writing<T>(&self, work: impl FnOnce() -> Result<T, Cause>) -> Result<T, Cause> {
        self.transaction(if self.is_server() { "BEGIN" } else { "BEGIN IMMEDIATE" }, work)
    }

    /// All of `work` sees the same moment.
    pub fn reading<T>(&self, work: impl FnOnce() -> Result<T, Cause>) -> Result<T, Cause> {
        self.transaction(
            if self.is_server() { "BEGIN ISOLATION LEVEL REPEATABLE READ" } else { "BEGIN" },
            work,
        )
    }

    pub fn is_server(&self) -> bool {
        matches!(self, Self::Postgres(_))
    }

    fn transaction<T>(&self, begin: &str, work: impl FnOnce() -> Result<T, Cause>) -> Result<T, Cause> {
        let open = OpenTransaction(self);
        if let Self::Postgres(session) = self {
            session.defer(true);
        }
        self.run(begin, &[])?;
        let result = work()?;
        self.run("COMMIT", &[])?;
        if let Self::Postgres(session) = self {
            session.settle()?;
        }
        std::mem::forget(open);
        Ok(result)
    }
}

/// Rolls back, after an error or a panic.
struct OpenTransaction<'a>(&'a Database);

impl Drop for OpenTransaction<'_> {
    fn drop(&mut self) {
        if let Database::Postgres(session) = self.0 {
            session.defer(false);
        }
        // It fails if the database has rolled back by itself. If it fails otherwise, so does the next BEGIN.
        let _ = self.0.script("ROLLBACK");
    }
}

impl<'a> Row<'a> {
    pub fn integer<T: TryFrom<i64>>(&self, column: usize) -> Result<T, Cause> {
        match self.0.get(column) {
            Some(&Value::Integer(number)) => number.try_into().map_err(|_| unexpected(column, "such number")),
            _ => Err(unexpected(column, "number")),
        }
    }

    pub fn text(&self, column: usize) -> Result<&'a str, Cause> {
        match self.0.get(column) {
            Some(Value::Text(text)) => Ok(text),
            _ => Err(unexpected(column, "text")),
        }
    }

    pub fn blob(&self, column: usize) -> Result<&'a [u8], Cause> {
        match self.0.get(column) {
            Some(Value::Blob(bytes)) => Ok(bytes),
            _ => Err(unexpected(column, "bytes")),
        }
    }

    pub fn record<T: for<'b> Decode<'b, ()>>(&self, column: usize) -> Result<T, Cause> {
        crate::decoded(self.blob(column)?)
    }
}

fn unexpected(column: usize, wanted: &str) -> Cause {
    Cause::Damaged(format!("column {column} of a row holds no {wanted}"))
}

macro_rules! integers {
    ($($kind:ty),*) => {$(
        impl From<$kind> for Value<'_> {
            fn from(number: $kind) -> Self {
                Self::Integer(number.into())
            }
        }
    )*};
}
integers!(bool, u8, u32, i64);

impl From<Option<u32>> for Value<'_> {
    fn from(number: Option<u32>) -> Self {
        number.map_or(Self::Null, Self::from)
    }
}

impl<'a> From<&'a str> for Value<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text)
    }
}

impl<'a> From<&'a [u8]> for Value<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self::Blob(bytes)
    }
}

impl<'a> From<&'a Vec<u8>> for Value<'a> {
    fn from(bytes: &'a Vec<u8>) -> Self {
        Self::Blob(bytes)
    }
}

impl<'a> From<&'a [u8; 16]> for Value<'a> {
    fn from(bytes: &'a [u8; 16]) -> Self {
        Self::Blob(bytes)
    }
}
