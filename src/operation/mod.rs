//! The operations on a stream that the commands and the API share, apart from running it.

pub mod check;

pub mod families;
pub mod fixtures;
pub mod infer;
pub mod query;
pub mod sandbox;
mod tables;
pub mod verify;
