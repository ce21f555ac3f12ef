//! Gathers a batch's set-based writes into one statement, so that round trips grow with neither rows nor tables.

use std::fmt::Write;

use serde::Serialize;
use sqlx::error::BoxDynError;
use sqlx::postgres::{PgArguments, PgHasArrayType};
use sqlx::{Arguments, AssertSqlSafe, Encode, PgConnection, Postgres, Type};

/// The writes share a snapshot and run in no set order, so no two may touch one row.
#[derive(Default)]
pub struct Writes {
    sql: String,
    count: usize,
    arguments: PgArguments,
    error: Option<BoxDynError>,
}

/// Rows for one write, sent as one array per column.
///
/// ```ignore
/// writes
///     .rows(&changed)
///     .column("code", |coupon| &coupon.code)
///     .column("used", |coupon| coupon.used)
///     .write("UPDATE coupons SET used = new.used FROM {rows} WHERE coupons.code = new.code");
/// ```
pub struct Rows<'a, T> {
    writes: &'a mut Writes,
    items: &'a [T],
    names: Vec<&'static str>,
    arrays: Vec<String>,
}

impl Writes {
    pub fn rows<'a, T>(&'a mut self, items: &'a [T]) -> Rows<'a, T> {
        Rows { writes: self, items, names: Vec::new(), arrays: Vec::new() }
    }

    pub async fn execute(mut self, connection: &mut PgConnection) -> sqlx::Result<()> {
        if let Some(error) = self.error {
            return Err(sqlx::Error::Encode(error));
        }
        if self.count > 0 {
            self.sql.push_str(" SELECT");
            sqlx::query_with(AssertSqlSafe(self.sql), self.arguments).execute(connection).await?;
        }
        Ok(())
    }

    pub(crate) fn bind<'v>(&mut self, value: impl Encode<'v, Postgres> + Type<Postgres>) -> String {
        self.error = self.error.take().or(self.arguments.add(value).err());
        format!("${}", self.arguments.len())
    }

    pub(crate) fn push(&mut self, statement: &str) {
        let joint = if self.count == 0 { "WITH" } else { "," };
        self.count += 1;
        _ = write!(self.sql, "{joint} write_{} AS ({statement})", self.count);
    }
}

impl<'a, T> Rows<'a, T> {
    pub fn column<V>(&mut self, name: &'static str, value: impl Fn(&'a T) -> V) -> &mut Self
    where
        V: Encode<'a, Postgres> + Type<Postgres> + PgHasArrayType,
    {
        self.array(name, "", value)
    }

    /// A `json` column. It is cheaper than `jsonb` to write and to read whole.
    pub fn json<V: Serialize>(&mut self, name: &'static str, value: impl Fn(&'a T) -> V) -> &mut Self {
        self.array(name, "::json[]", |item| serde_json::to_string(&value(item)).expect("rows are plain data"))
    }

    /// In `sql`, `{rows}` is a table named `new`, `{columns}` its columns, and `{assignments}` a SET list of all but
    /// the first. Nothing is written when there are no rows.
    pub fn write(&mut self, sql: &str) {
        if self.items.is_empty() {
            return;
        }
        let (columns, arrays) = (self.names.join(", "), self.arrays.join(", "));
        let assignments: Vec<_> = self.names[1..].iter().map(|name| format!("{name} = new.{name}")).collect();
        // The limit cuts nothing. It makes the planner expect one row, and so look each up by key, even in a plan
        // made while the target table was nearly empty.
        let rows = format!("(SELECT * FROM unnest({arrays}) LIMIT cardinality({})) AS new ({columns})", self.arrays[0]);
        let sql = sql.replace("{columns}", &columns).replace("{assignments}", &assignments.join(", "));
        self.writes.push(&sql.replace("{rows}", &rows));
    }

    fn array<V>(&mut self, name: &'static str, cast: &str, value: impl Fn(&'a T) -> V) -> &mut Self
    where
        V: Encode<'a, Postgres> + Type<Postgres> + PgHasArrayType,
    {
        if !self.items.is_empty() {
            let placeholder = self.writes.bind(self.items.iter().map(value).collect::<Vec<_>>());
            self.names.push(name);
            self.arrays.push(placeholder + cast);
        }
        self
    }
}
