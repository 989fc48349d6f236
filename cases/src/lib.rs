//! The benchmark case-file format and the built-in suites of kdsl.
