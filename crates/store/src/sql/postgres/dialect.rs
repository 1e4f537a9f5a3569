//! Turns the store's own statements into PostgreSQL's spelling. Users' text never passes through here.

/// What stands between `/*pg` and `pg*/` is a comment to SQLite alone.
const SPELLINGS: [(&str, &str); 7] = [
    ("INTEGER", "BIGINT"),
    ("BLOB", "BYTEA"),
    (" WITHOUT ROWID", ""),
    (" INDEXED BY history_by_time", ""),
    (" INDEXED BY history_by_owner", ""),
    ("/*pg", ""),
    ("pg*/", ""),
];

pub fn translate(statement: &str) -> String {
    let statement = SPELLINGS.iter().fold(statement.to_owned(), |text, (from, to)| text.replace(from, to));
    let mut parts = statement.split('?');
    let mut translated = parts.next().unwrap_or_default().to_owned();
    // A statement numbers all its parameters, or none.
    for (part, position) in parts.zip(1..) {
        let is_numbered = part.starts_with(|next: char| next.is_ascii_digit());
        translated += &if is_numbered { format!("${part}") } else { format!("${position}{part}") };
    }
    translated
}

#[cfg(test)]
mod tests {
    use super::translate;

    #[test]
    fn types_and_parameters_are_respelt() {
        assert_eq!(translate("(a INTEGER, b BLOB/*pg, c pg*/) WITHOUT ROWID"), "(a BIGINT, b BYTEA, c )");
        assert_eq!(translate("a = ? AND b < ?"), "a = $1 AND b < $2");
        assert_eq!(translate("a = ?2 AND b < ?1 + ?2"), "a = $2 AND b < $1 + $2");
    }
}
