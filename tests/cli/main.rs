//! The program, run as a user runs it. One module for each topic.

mod devices;
mod import;
mod init;
mod support;
