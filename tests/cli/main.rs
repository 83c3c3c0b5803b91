//! The program, run as a user runs it. One module for each topic.

mod devices;
mod examples;
mod import;
mod init;
mod live;
mod run;
mod support;
mod cuda;
mod stub_driver;
