//! A blocking session with a PostgreSQL server. A transaction's writes leave together, so most commits cost one
//! round trip.

mod address;
mod dialect;
mod tls;

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::time::Duration;

use foldhash::HashMap;
use futures_util::TryStreamExt;
use futures_util::future::poll_immediate;
use tokio::runtime::Runtime;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Statement};

pub use self::address::Server;
use super::{Row, Value};
use crate::Cause;

/// A server that is frozen still acknowledges packets, so only a clock can tell that it is gone.
const PATIENCE: Duration = Duration::from_secs(60);
/// Bounds the memory of a long transaction.
const MOST_DEFERRED: usize = 4096;

type Parameters = Vec<Box<dyn ToSql + Send + Sync>>;

pub struct Session {
    client: Client,
    prepared: RefCell<HashMap<String, Statement>>,
    deferred: RefCell<Vec<(Statement, Parameters)>>,
    defers: Cell<bool>,
    /// Set for good after a time-out: nothing can be known of what the server has done since.
    is_lost: Cell<bool>,
    /// `None` only while it is being dropped.
    runtime: Option<Runtime>,
}

impl Session {
    pub fn open(server: &Server) -> Result<Self, Cause> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let client = runtime.block_on(server.connect())?;
        Ok(Self {
            client,
            prepared: RefCell::default(),
            deferred: RefCell::default(),
            defers: Cell::new(false),
            is_lost: Cell::new(false),
            runtime: Some(runtime),
        })
    }

    /// Whether writes wait for the next query or [`Self::settle`]. Those that are waiting are dropped.
    pub fn defer(&self, defers: bool) {
        self.defers.set(defers);
        self.deferred.take();
    }

    pub fn settle(&self) -> Result<(), Cause> {
        self.defers.set(false);
        self.flush()
    }

    pub fn run(&self, statement: &str, values: &[Value]) -> Result<(), Cause> {
        let statement = self.prepare(statement, values)?;
        self.deferred.borrow_mut().push((statement, parameters(values)));
        if self.defers.get() && self.deferred.borrow().len() < MOST_DEFERRED { Ok(()) } else { self.flush() }
    }

    pub fn each(
        &self,
        query: &str,
        values: &[Value],
        visit: &mut dyn FnMut(Row) -> Result<(), Cause>,
    ) -> Result<(), Cause> {
        self.flush()?;
        let query = self.prepare(query, values)?;
        let mut rows = pin!(self.wait(self.client.query_raw(&query, parameters(values)))?);
        while let Some(row) = self.wait(rows.try_next())? {
            let cells = (0..row.len()).map(|column| cell(&row, column));
            visit(Row(&cells.collect::<Result<Vec<_>, _>>()?))?;
        }
        Ok(())
    }

    pub fn script(&self, statements: &str) -> Result<(), Cause> {
        self.flush()?;
        self.wait(self.client.batch_execute(&dialect::translate(statements)))
    }

    fn flush(&self) -> Result<(), Cause> {
        let (statements, all_parameters): (Vec<_>, Vec<_>) = self.deferred.take().into_iter().unzip();
        if statements.is_empty() {
            return Ok(());
        }
        self.wait(async {
            let mut sent = Vec::with_capacity(statements.len());
            for (statement, parameters) in statements.iter().zip(all_parameters) {
                // A statement is sent when its future is first polled, so this keeps them in order.
                let mut reply = Box::pin(self.client.execute_raw(statement, parameters));
                match poll_immediate(reply.as_mut()).await {
                    Some(result) => _ = result?,
                    None => sent.push(reply),
                }
            }
            for reply in sent {
                reply.await?;
            }
            Ok(())
        })
    }

    fn prepare(&self, statement: &str, values: &[Value]) -> Result<Statement, Cause> {
        if let Some(prepared) = self.prepared.borrow().get(statement) {
            return Ok(prepared.clone());
        }
        // What is waiting may make the table that this names.
        self.flush()?;
        let types: Vec<Type> = values.iter().map(type_of).collect();
        let prepared = self.wait(self.client.prepare_typed(&dialect::translate(statement), &types))?;
        self.prepared.borrow_mut().insert(statement.into(), prepared.clone());
        Ok(prepared)
    }

    fn wait<T>(&self, work: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T, Cause> {
        let runtime = self.runtime.as_ref().filter(|_| !self.is_lost.get());
        match runtime.map(|runtime| runtime.block_on(async { tokio::time::timeout(PATIENCE, work).await })) {
            Some(Ok(result)) => Ok(result?),
            _ => {
                self.is_lost.set(true);
                Err(Cause::Away(format!("it has not answered for {PATIENCE:?}")))
            }
        }
    }
}

impl Drop for Session {
    /// A plain drop panics on the thread of another runtime.
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

fn type_of(value: &Value) -> Type {
    match value {
        Value::Null | Value::Integer(_) => Type::INT8,
        Value::Text(_) => Type::TEXT,
        Value::Blob(_) => Type::BYTEA,
    }
}

fn parameters(values: &[Value]) -> Parameters {
    let owned = |value: &Value| -> Box<dyn ToSql + Send + Sync> {
        match *value {
            Value::Null => Box::new(None::<i64>),
            Value::Integer(number) => Box::new(number),
            Value::Text(text) => Box::new(text.to_owned()),
            Value::Blob(bytes) => Box::new(bytes.to_vec()),
        }
    };
    values.iter().map(owned).collect()
}

fn cell(row: &tokio_postgres::Row, column: usize) -> Result<Value<'_>, tokio_postgres::Error> {
    let value = match *row.columns()[column].type_() {
        Type::BYTEA => row.try_get::<_, Option<_>>(column)?.map(Value::Blob),
        Type::TEXT => row.try_get::<_, Option<_>>(column)?.map(Value::Text),
        Type::INT4 => row.try_get::<_, Option<i32>>(column)?.map(|number| Value::Integer(number.into())),
        _ => row.try_get::<_, Option<_>>(column)?.map(Value::Integer),
    };
    Ok(value.unwrap_or(Value::Null))
}

impl From<tokio_postgres::Error> for Cause {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(said) = error.as_db_error() else {
            let cause = std::error::Error::source(&error).map(|cause| format!(": {cause}"));
            return Self::Away(format!("{error}{}", cause.unwrap_or_default()));
        };
        // The classes are in appendix A of PostgreSQL's manual: connection, resources, operator intervention.
        let is_passing = ["08", "53", "57"].iter().any(|class| said.code().code().starts_with(class));
        match said.code() {
            &SqlState::DISK_FULL => Self::Full,
            &SqlState::CHECK_VIOLATION => Self::InUse,
            code if is_passing || *code == SqlState::READ_ONLY_SQL_TRANSACTION => {
                Self::Away(said.message().into())
            }
            _ => Self::Refused(said.message().into()),
        }
    }
}
