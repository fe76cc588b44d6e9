//! The flags that choose what `top` shows.

use super::rows::{Level, Sort};

/// What the view shows at first.
#[derive(Clone, clap::Args)]
pub struct InitialView {
    /// What a row is [default: requests with --requests, else containers if there are any, else processes; in plain text, all]
    #[arg(long, value_name = "UNIT")]
    pub by: Option<Level>,

    /// The column to sort by
    #[arg(long, value_name = "COLUMN", default_value = "cpu")]
    pub sort: Sort,

    /// Only rows with this in their name, container or id
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    pub filter: String,

    /// In plain text, print this many rows of each table, or all for 0
    #[arg(short = 'n', long, value_name = "ROWS", default_value_t = 15)]
    pub limit: usize,
}
