//! The program, run as a user runs it. One module for each topic.

mod devices;
mod init;
mod support;
