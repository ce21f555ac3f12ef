//! Gathers a batch's set-based writes into one statement, so that round trips grow with neither rows nor tables.

use std::fmt::Write;

use serde::Serialize;
use sqlx::encode::IsNull;
use sqlx::error::BoxDynError;
use sqlx::postgres::{PgArgumentBuffer, PgArguments, PgHasArrayType, PgRow, PgTypeInfo};
use sqlx::{Arguments, AssertSqlSafe, Encode, PgConnection, Postgres, Row, Type};

/// The id of the transaction that last wrote a row. PostgreSQL keeps it in every row, whoever the writer is.
#[derive(Clone, Copy)]
pub struct Stamp(pub(super) i32);

impl Stamp {
    pub(super) fn read(row: &PgRow, column: usize) -> sqlx::Result<Self> {
        row.try_get_unchecked(column).map(Self)
    }
}

/// The writes share a snapshot and run in no set order, so no two may touch one row.
#[derive(Default)]
pub struct Writes {
    sql: String,
    count: usize,
    /// The conditions under which the statement may commit.
    checks: String,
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
    /// How many of the last columns are only for comparing.
    expected: usize,
}

impl Writes {
    pub fn rows<'a, T>(&'a mut self, items: &'a [T]) -> Rows<'a, T> {
        Rows { writes: self, items, names: Vec::new(), arrays: Vec::new(), expected: 0 }
    }

    /// Returns the stamp of the rows that it wrote, if there was anything to write.
    pub async fn execute(self, connection: &mut PgConnection) -> sqlx::Result<Option<Stamp>> {
        if let Some(error) = self.error {
            return Err(sqlx::Error::Encode(error));
        }
        if self.count == 0 {
            return Ok(None);
        }
        let sql = format!(
            "{} SELECT CASE WHEN {}true THEN pg_current_xact_id()::xid ELSE lost_race() END",
            self.sql, self.checks
        );
        // Not `fetch_one`: the row arrives before the commit, which may yet fail.
        let rows = sqlx::query_with(AssertSqlSafe(sql), self.arguments).fetch_all(connection).await?;
        rows.first().map(|row| Stamp::read(row, 0)).transpose()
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
        if !self.items.is_empty() {
            self.names.push(name);
            self.arrays.push(self.writes.bind(self.items.iter().map(value).collect::<Vec<_>>()));
        }
        self
    }

    /// A last column, to compare the stored row with. It is not among the `{assignments}`.
    pub fn expecting<V>(&mut self, name: &'static str, value: impl Fn(&'a T) -> V) -> &mut Self
    where
        V: Encode<'a, Postgres> + Type<Postgres> + PgHasArrayType,
    {
        self.expected += 1;
        self.column(name, value)
    }

    /// JSON in a `text` column. PostgreSQL would parse a `json` or `jsonb` value at every write.
    pub fn json<V: Serialize>(&mut self, name: &'static str, value: impl Fn(&'a T) -> V) -> &mut Self {
        self.column(name, |item| Json(value(item)))
    }

    /// In `sql`, `{rows}` is a table named `new`, `{columns}` its columns, and `{assignments}` a SET list of all but
    /// the first. Nothing is written when there are no rows.
    pub fn write(&mut self, sql: &str) {
        if self.items.is_empty() {
            return;
        }
        let (columns, arrays) = (self.names.join(", "), self.arrays.join(", "));
        let assignments: Vec<_> =
            self.names[1..self.names.len() - self.expected].iter().map(|name| format!("{name} = new.{name}")).collect();
        // The limit cuts nothing. It makes the planner expect one row, and so look each up by key, even in a plan
        // made while the target table was nearly empty.
        let rows = format!("(SELECT * FROM unnest({arrays}) LIMIT cardinality({})) AS new ({columns})", self.arrays[0]);
        let sql = sql.replace("{columns}", &columns).replace("{assignments}", &assignments.join(", "));
        self.writes.push(&sql.replace("{rows}", &rows));
    }

    /// Like [`Rows::write`], but unless `sql` returns a row for each, nothing at all is written and the batch is decided
    /// again. Such writes run before the others, in the order given, which is therefore their lock order.
    pub fn write_each(&mut self, sql: &str) {
        self.write(sql);
        if let Some(first) = self.arrays.first() {
            _ = write!(
                self.writes.checks,
                "(SELECT count(*) FROM write_{}) = cardinality({first}) AND ",
                self.writes.count
            );
        }
    }
}

/// Text that is serialised straight into the statement's buffer.
struct Json<T>(T);

impl<T> Type<Postgres> for Json<T> {
    fn type_info() -> PgTypeInfo {
        <str as Type<Postgres>>::type_info()
    }
}

impl<T> PgHasArrayType for Json<T> {
    fn array_type_info() -> PgTypeInfo {
        <&str>::array_type_info()
    }
}

impl<T: Serialize> Encode<'_, Postgres> for Json<T> {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        serde_json::to_writer(&mut **buffer, &self.0)?;
        Ok(IsNull::No)
    }
}
