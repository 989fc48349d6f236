//! Snapshot, end-to-end and property tests of kdsl, and the manual's examples as doctests.

#[cfg(doctest)]
#[doc = include_str!("../../docs/language.md")]
struct Language;

#[cfg(doctest)]
#[doc = include_str!("../../docs/tutorial.md")]
struct Tutorial;

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;
