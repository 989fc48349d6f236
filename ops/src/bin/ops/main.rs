//! The `ops` command.

fn main() {}
