//! What every command shares: option tables, help, errors and values.
